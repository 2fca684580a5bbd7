import json
import re

import pytest
from support import FIXTURES, column, corpus, event, findings, process, read_bytes, rows

MXNET = FIXTURES / "mxnet"
TRACE, TABLE, JSON = (MXNET / f"custom.{end}" for end in ("json.gz", "dumps.txt", "dumps.json"))


def stats(run):
    tables = run.report("stats").tables
    spans = tables["stats"].filter(tables["stats"]["kind"] != "instant")
    return (
        sorted(
            spans.select("category", "name", "kind", "calls", "total_ns", "min_ns", "max_ns").rows()
        ),
        sorted(tables["counters"].select("category", "name", "samples", "min", "max").rows()),
    )


@pytest.mark.parametrize(
    "table", [*sorted(MXNET.glob("*.dumps.txt")), *corpus("recorded/mxnet/*.dumps.txt")]
)
def test_the_trace_gives_the_figures_that_mxnet_printed(table, store):
    (trace,) = table.parent.glob(table.name.partition(".")[0] + ".json*")
    spans, counters = stats(store.ingest(trace, strict=True))
    assert (spans, counters) == stats(store.ingest(table, strict=True))
    assert len(spans + counters) == len(re.findall(r"(?m)\d\.\d{4}$", table.read_text()))


def test_the_json_summary_has_the_same_rows_to_four_digits(store):
    for exact, rounded in zip(stats(store.ingest(TABLE)), stats(store.ingest(JSON)), strict=True):
        assert [row[:-3] for row in rounded] == [row[:-3] for row in exact]
        assert [row[-3:] for row in rounded] == [pytest.approx(row[-3:], rel=1e-3) for row in exact]


@pytest.mark.parametrize("files", [(TRACE, TABLE, JSON), (JSON, TABLE)], ids=["trace", "table"])
def test_several_forms_count_once_from_the_most_exact(files, store):
    assert stats(store.ingest(*files)) == stats(store.ingest(TABLE))


def test_operators_calls_and_custom_ranges_stay_apart(store):
    run = store.ingest(TRACE)
    query = "SELECT DISTINCT name, kind, activity FROM events WHERE kind <> 'meta'"
    assert set(rows(run, query)) >= {
        ("dot", "op", "host_compute"),
        ("WaitForVar", "op", "other"),
        ("MXImperativeInvokeEx", "api", "launch"),
        ("MXNDArrayWaitAll", "api", "other"),
        *((name, "annotation", None) for name in ("epoch", "train_step", "compute")),
        ("step_done", "instant", None),
    }
    query = """SELECT DISTINCT p.name FROM events c JOIN events p ON p.id = c.parent_id
        WHERE c.name = 'load_batch'"""
    assert column(run, query) == ["train_step"]


def test_device_storage_becomes_memory_over_time(store):
    query = """SELECT device,
        allocated_bytes = sum(size_bytes) OVER (ORDER BY time_ns ROWS UNBOUNDED PRECEDING),
        max(allocated_bytes) OVER () FROM memory_events"""
    assert rows(store.ingest(TRACE), query) == [("cpu", True, 32768)] * 12
    assert column(store.ingest(TABLE), "SELECT peak_bytes FROM memory_totals") == [32768]


def test_a_child_that_starts_with_its_parent_and_is_written_first(ingest):
    pairs = [("child", 5), ("parent", 9)]
    events = [
        event(ph, n, ts, cat="event") for n, end in pairs for ph, ts in (("B", 0), ("E", end))
    ]
    run = ingest([process(1, "cpu/0"), *events])
    assert rows(run, "SELECT name, self_ns FROM events ORDER BY id") == [
        ("parent", 4000),
        ("child", 5000),
    ]


def test_an_unfinished_dump_keeps_what_it_has_and_says_so(ingest):
    text = read_bytes(TRACE)
    records = json.loads(text)["traceEvents"]
    run = ingest(text[: text.rindex(b"}", 0, text.rindex(b"]")) + 1])
    assert column(run, "SELECT count(*) FROM events WHERE kind = 'op'") == [
        sum(e["ph"] == "B" and e["cat"] == "operator" for e in records)
    ]
    assert findings(run) == {"missing_ending": 1}


def test_a_summary_that_was_printed_twice_into_a_log_counts_once(store, ingest):
    logged = "".join(
        f"12:00:{n % 60:02} INFO {line}\r\n"
        for n, line in enumerate(TABLE.read_text().splitlines() * 2)
    )
    assert stats(ingest(logged.encode())) == stats(store.ingest(TABLE))


@pytest.mark.parametrize("key", ["Count", "Total", "Avg"])
def test_an_unreadable_figure_in_the_json_summary_costs_its_own_row(key, store, ingest):
    run = ingest(re.sub(rf'("dot": [^}}]*"{key}": )[0-9.]+', r"\1nan", JSON.read_text()).encode())
    spans, counters = stats(store.ingest(JSON))
    assert stats(run) == ([row for row in spans if row[1] != "dot"], counters)
    assert findings(run)["broken_record"] == 1


def test_an_unfinished_copy_gives_way_to_the_finished_dump(store, save):
    text = read_bytes(TRACE)
    run = store.ingest(save(text[: len(text) * 3 // 4]), TRACE)
    assert stats(run) == stats(store.ingest(TRACE))
    assert findings(run)["duplicate_recording"] == 1
