import csv
import io
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from support import CNN, TIMELINE

import tracekit


def test_the_main_job(cli):
    status, out, err = cli("ingest", TIMELINE)
    assert (status, out.startswith("timeline: 6 events over "), err) == (0, True, "")
    lines = cli("report", "--view", "op").out.splitlines()
    assert lines[0] == "op view of timeline"
    assert next(line for line in lines if line.startswith("TopKV2")).split()[1] == "1"


def test_report_ingests_first_and_json_has_every_row(cli, store):
    report = json.loads(cli("report", CNN, "--view=op", "--format", "json").out)
    assert list(report) == ["view", "run", "tables", "notes"]
    assert report["tables"] == {n: t.to_dicts() for n, t in store.run().report("op").tables.items()}
    count = len(report["tables"]["ops"])
    assert f"{count - 20} more rows" in cli("report", "--view=op").out
    assert "more row" not in cli("report", "--view=op", "--limit", "0").out


def test_csv_is_one_table_and_output_is_a_file(cli):
    cli("report", CNN, "--view=op", "--format", "csv", "--limit", "2", "--output", "ops.csv")
    first, _ = csv.DictReader(io.StringIO(Path("ops.csv").read_text()))
    assert (first["device_ns"], int(first["self_ns"]) > 0) == ("", True)
    assert cli("report", "--view=op", "--format=csv", "--table=totals").out.startswith("host_ns,")
    assert "cannot write no/such/file" in cli("report", "--output", "no/such/file").err


def test_sql_values_in_json(cli):
    cli("ingest", TIMELINE)
    query = """SELECT sum(2::BIGINT ** 0)::HUGEINT n, 1.5 d, 'inf'::DOUBLE f, [1] l, {a: NULL} s,
        DATE '2020-01-02' t, now() IS NULL b, 1 n"""
    assert json.loads(cli("sql", query, "--format", "json").out) == [
        {
            "n": 1,
            "d": 1.5,
            "f": None,
            "l": [1],
            "s": {"a": None},
            "t": "2020-01-02",
            "b": False,
            "n_1": 1,
        }
    ]
    assert cli("sql", "SELECT now()").status == 0
    assert cli("sql", "FROM events WHERE false", "--format", "json").out == "[]\n"
    assert cli("sql", "CREATE TABLE t AS SELECT 7 x; FROM t", "--format", "csv").out == "x\n7\n"
    assert "950 more rows" in cli("sql", "FROM range(1000)").out


def test_the_store_comes_from_the_option_then_the_environment(cli, monkeypatch):
    monkeypatch.setenv("TRACEKIT_STORE", "from-env")
    cli("ingest", TIMELINE, "--run", "a")
    cli("ingest", TIMELINE, "--run", "b", "--store", "from-option")
    cli("--store", "from-option", "ingest", TIMELINE, "--run", "c")
    assert [run.name for run in tracekit.Store("from-env").runs()] == ["a"]
    assert [run.name for run in tracekit.Store("from-option").runs()] == ["b", "c"]


def test_runs_rm_and_views(cli):
    assert "no runs" in cli("runs").out
    cli("ingest", CNN)
    cli("ingest", TIMELINE)
    listed = json.loads(cli("runs", "--format", "json").out)
    assert [(r["name"], r["latest"], r["events"]) for r in listed] == [
        ("cnn", False, 930),
        ("timeline", True, 6),
    ]
    assert (cli("rm", "timeline").status, cli("rm", "timeline").status) == (0, 1)
    assert "timeline" not in cli("runs").out
    assert "op" in [view["name"] for view in json.loads(cli("views", "--format", "json").out)]


def test_version(cli):
    assert cli("--version") == (0, f"tracekit {tracekit.__version__}\n", "")


def test_the_shell_completes_run_names(cli):
    cli("ingest", TIMELINE)
    request = {
        "_TRACEKIT_COMPLETE": "complete_bash",
        "COMP_WORDS": "tracekit report --run t",
        "COMP_CWORD": "3",
    }
    done = subprocess.run(
        [sys.executable, "-m", "tracekit"], env=os.environ | request, capture_output=True
    )
    assert done.stdout.split() == [b"timeline"]


def test_a_terminal_gets_a_progress_bar(cli):
    ours, theirs = pty.openpty()
    script = "import tracekit.cli as c; c.console._SECONDS_BEFORE_PROGRESS = 0; c.main()"
    command = [sys.executable, "-c", script, "ingest", CNN]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal says that the other side has closed
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert b"Ingesting" in shown
    assert b"100%" in shown


def test_an_ingest_does_not_load_pandas_or_scipy(tmp_path):
    for name in ("pandas", "scipy"):
        (tmp_path / f"{name}.py").write_text("import os; os._exit(9)")
    command = [sys.executable, "-m", "tracekit", "report", TIMELINE]
    assert subprocess.run(command, capture_output=True).returncode == 0


def test_a_report_imports_no_library_that_it_does_not_need(cli):
    cli("ingest", TIMELINE)
    script = """import sys, tracekit.cli
for view in ("op", "steps", "kernel", "gpu"):
    assert tracekit.cli.run(["report", "--view", view]) == 0
assert not {"numba", "numpy", "polars", "pyarrow"} & set(sys.modules)
assert tracekit.cli.run(["report"]) == 0  # which replays the steps, to find what limits them
assert not {"numba", "polars"} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b""
