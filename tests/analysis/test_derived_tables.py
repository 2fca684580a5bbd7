"""The derived tables, as the user's own SQL sees them."""

import json

import pytest
from support import CNN, FIXTURES, GPU_JOB, column, rows

import tracekit
from tracekit.analysis.tables import DERIVED
from tracekit.server.console import run_query

GROUPS = FIXTURES / "pytorch/groups"
COSTLY = [name for name, derived in DERIVED.items() if derived.is_costly]
OF_COLLECTIVES = {"process_groups", "clocks", "matched_collectives", "collective_waits"}


def saved(run):
    return {path.name.partition(".")[0] for path in run.path.glob("derived/*/*.parquet")}


def in_console(run, query):
    return [tuple(row) for row in run_query(run._stored, query).tables[0].rows]


def test_each_table_has_the_figures_of_a_known_job(ingest):
    run = ingest(GPU_JOB)
    expected = {
        "SELECT step, step_ns, status FROM step_times": [(n, 10**6, "typical") for n in range(3)],
        "SELECT step_ns, mean_step_ns, steps FROM step_summary": [(10**6, 10**6, 3)],
        "SELECT DISTINCT name, dur_ns, call FROM device_work": [
            ("gemm", 500_000, "cudaLaunchKernel")
        ],
        "SELECT start_ns, gap_ns FROM idle_gaps WHERE step > 0": [
            (700_000, 500_000),
            (1_700_000, 500_000),
        ],
        "SELECT DISTINCT busy_ns, idle_ns FROM step_devices": [(500_000, 500_000)],
        "SELECT name, class, calls, total_ns FROM kernel_classes": [("gemm", "gemm", 3, 1_500_000)],
        "SELECT sum(dur_ns) FROM critical_path": [(3 * 10**6,)],
        "SELECT dur_ns FROM bound_by WHERE activity = 'device_compute'": [(1_500_000,)],
        "SELECT DISTINCT slack_ns FROM slack JOIN events ON id = event_id AND kind = 'kernel'": [
            (0,)
        ],
        "SELECT rank, offset_ns FROM clocks": [(0, 0)],
    }
    assert {query: sorted(rows(run, query)) for query in expected} == expected


def test_the_command_the_console_and_the_shell_see_the_same_rows(store, save, cli, shell):
    filled = set()
    for trace in (GROUPS, save(GPU_JOB)):
        run = store.ingest(trace)
        query = " UNION ALL ".join(
            f"SELECT '{name}' AS name, count(*) AS count, bit_xor(hash(one))::VARCHAR AS digest "
            f"FROM {name} AS one"
            for name in DERIVED
        )
        query += " ORDER BY name"
        from_console = in_console(run, query)
        found = json.loads(cli("sql", query, "--format", "json").out)
        assert [tuple(row.values()) for row in found] == from_console
        assert shell(query) == found
        filled |= {row["name"] for row in found if row["count"]}
    assert filled == set(DERIVED)


def test_each_table_has_its_declared_columns_before_and_after_it_is_built(store, shell):
    run = store.ingest(GROUPS)
    declared = [
        {"table_name": name, "column_name": one.name, "data_type": one.type}
        for name in sorted(DERIVED)
        for one in DERIVED[name].table.columns
    ]
    query = """SELECT table_name, column_name, replace(data_type, 'JSON', 'VARCHAR') AS data_type
        FROM duckdb_columns() WHERE schema_name = 'analysis' ORDER BY table_name, column_index"""
    assert run.sql(query).to_dicts() == shell(query) == declared
    run.analyse()
    assert shell(query) == declared


@pytest.mark.parametrize(
    "query", ["SELECT count(*) FROM slack", "FROM clocks LIMIT 0", "FROM bound_by WHERE false"]
)
def test_a_shell_that_asks_too_early_is_told_what_to_run(query, ingest, cli, shell):
    ingest(GPU_JOB)
    with pytest.raises(tracekit.QueryError, match=r"not been computed .* `tracekit analyse`"):
        shell(query)
    assert all(name in cli("analyse").out for name in COSTLY)
    assert len(shell(f"SELECT count(*) FROM ({query})")) == 1


def test_a_shell_has_the_cheap_tables_at_once_and_for_all_runs(store, ingest, shell):
    store.ingest(CNN)
    run = ingest(GPU_JOB)
    assert shell("SELECT max(busy_ns) AS ns FROM step_devices") == [{"ns": 500_000}]
    query = "SELECT run, step_ns FROM all_runs.step_summary ORDER BY run"
    own = [one.sql("SELECT run, step_ns FROM step_summary").to_dicts()[0] for one in store.runs()]
    assert shell(query) == run.sql(query).to_dicts() == own
    assert saved(run) == set()


def test_only_a_table_that_a_query_reads_is_built(store):
    run = store.ingest(GROUPS)
    named = """WITH slack AS (SELECT 'critical_path' AS clocks) -- FROM kernel_classes
        SELECT clocks AS matched_collectives FROM slack"""
    assert column(run, named) == ["critical_path"]
    assert saved(run) == set()
    assert column(run, "SELECT count(*) FROM query_table('clo' || 'cks')") == [4]
    assert saved(run) == OF_COLLECTIVES


@pytest.mark.parametrize("name", ["step_times", "critical_path", "device_work"])
@pytest.mark.parametrize("kind", ["TABLE", "VIEW", "TEMP TABLE", "TEMP VIEW"])
def test_the_user_may_take_a_derived_tables_name(kind, name, ingest, shell):
    run = ingest(GPU_JOB)
    query = f"""CREATE {kind} {name} AS SELECT 7 AS own;
        SELECT own, (SELECT step_ns FROM step_summary) AS step_ns,
            (SELECT max(busy_ns) FROM step_devices) AS busy_ns,
            (SELECT max(dur_ns) FROM bound_by) AS path_ns,
            (SELECT (count(*) > 1)::INTEGER FROM analysis.{name}) AS is_still_there
        FROM {name}"""
    expected = {"own": 7, "step_ns": 10**6, "busy_ns": 500_000, "path_ns": 1_500_000}
    assert run.sql(query).to_dicts() == shell(query) == [expected | {"is_still_there": 1}]


@pytest.mark.parametrize("kind", ["TEMP TABLE", "OR REPLACE VIEW"])
def test_a_stored_tables_name_that_the_user_takes_changes_no_figure(kind, ingest, shell):
    run = ingest(GPU_JOB)
    query = f"""CREATE {kind} steps AS SELECT 7 AS own;
        CREATE TABLE figures AS SELECT step_ns FROM step_summary; FROM steps, figures"""
    assert run.sql(query).to_dicts() == shell(query) == [{"own": 7, "step_ns": 10**6}]


@pytest.mark.parametrize(
    "query",
    [
        "CREATE TABLE mine AS FROM clocks; SELECT count(*) FROM mine",
        "CREATE VIEW mine AS FROM clocks; SELECT count(*) FROM mine",
        "CREATE MACRO mine() AS TABLE FROM clocks; SELECT count(*) FROM mine()",
        "PREPARE mine AS SELECT count(*) FROM clocks; EXECUTE mine",
        "COPY clocks TO 'mine.csv'; SELECT count(*) FROM 'mine.csv'",
        "BEGIN; CREATE TABLE mine AS FROM clocks; COMMIT; SELECT count(*) FROM mine",
        "BEGIN; FROM clocks; ROLLBACK; SELECT count(*) FROM clocks",
        "ATTACH 'mine.db'; USE mine; SELECT count(*) FROM memory.analysis.clocks",
        "ATTACH 'mine.db'; USE mine; SELECT count(DISTINCT rank) FROM memory.analysis.step_times",
        "SELECT count(*) FROM (PIVOT step_times ON status USING count(*) GROUP BY rank)",
        "ATTACH 'mine.db'; USE mine; SELECT count(DISTINCT rank) FROM memory.all_runs.step_times",
        "ATTACH 'mine.db'; USE mine; SELECT max(steps) FROM memory.analysis.step_summary",
        "SELECT max(count) FROM (SUMMARIZE clocks)",
        "SET VARIABLE n = (SELECT count(*) FROM clocks); SELECT getvariable('n')",
        "CREATE TABLE mine (n INT); INSERT INTO mine SELECT rank FROM clocks; "
        "SELECT count(*) FROM mine",
    ],
)
def test_any_kind_of_statement_may_be_the_first_to_read_a_table(query, store):
    assert column(store.ingest(GROUPS), query) == [4]
