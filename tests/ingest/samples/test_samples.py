import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FIXTURES, column, corpus, findings, read_bytes, rows
from tracekit.ingest.call_tree import CallTree, function_totals

import tracekit

PYTHON = FIXTURES / "python"


def stats(run, *columns):
    return {
        n: tuple(f) for n, *f in run.report("stats").tables["stats"].select("name", *columns).rows()
    }


def speedscope(*profiles):
    frames = [{"name": "main", "file": "a.py", "line": 1}, {"name": "work"}]
    schema = "https://www.speedscope.app/file-format-schema.json"
    return json.dumps(
        {"$schema": schema, "shared": {"frames": frames}, "profiles": profiles}
    ).encode()


@pytest.mark.parametrize(
    "name", ["py-spy.txt", "py-spy.speedscope.json.gz", "pyinstrument.speedscope.json.gz"]
)
def test_samples_give_estimates_that_are_marked_as_such(name, store):
    run = store.ingest(PYTHON / name, strict=True)
    found = {
        n.partition(" ")[0]: f for n, f in stats(run, "total_ns", "calls", "estimated").items()
    }
    assert found["load_batch"] == (pytest.approx(6e8, rel=0.2), None, True)  # 20 times 30 ms
    assert any("estimates" in note for note in run.report().notes)
    assert column(run, "SELECT count(*) FROM events") == [0]


def test_the_sampling_rate_is_assumed_aloud_or_given(store, cli):
    file = PYTHON / "py-spy-250hz.txt"
    assert "assumed_sample_rate" in findings(store.ingest(file))
    assert cli("ingest", file, "--sample-rate", 250).status == 0
    assert "assumed_sample_rate" not in findings(store.run())
    assert stats(store.run(), "samples", "total_ns")["spin (workload.py)"] == (210, 840 * 10**6)
    assert cli("ingest", file, "--sample-rate", 0).status == 2


def test_py_spys_chrome_trace_is_frames_with_a_warning(store):
    run = store.ingest(PYTHON / "py-spy.trace.json.gz")
    assert column(run, "SELECT DISTINCT kind FROM events") == ["python"]
    assert "sampled_time" in findings(run)


@pytest.mark.parametrize("file", corpus("recorded/pytorch/*.stacks.txt*"))
def test_export_stacks_is_measured_microseconds(file, store, save):
    total = 1000 * sum(int(line.rpartition(b" ")[2]) for line in read_bytes(file).splitlines())
    run = store.ingest(file)
    assert rows(run, "SELECT sum(self_ns), any_value(estimated) FROM totals") == [(total, None)]
    assert "nn.Module: Linear_0" in stats(run)
    on_device = store.ingest(save(read_bytes(file) + b"\n", "stacks_cuda.txt"))
    assert rows(on_device, "SELECT sum(self_ns), sum(device_ns) FROM stacks") == [(None, total)]


def test_a_banner_and_a_stack_10000_deep(ingest):
    run = ingest(b"py-spy> Sampling process\r\nmain;idle 1\r\n" + b"f;" * 10_000 + b"g 2\r\n")
    assert stats(run, "samples") == {"f": (2,), "g": (2,), "main": (1,), "idle": (1,)}
    assert findings(run)["skipped_text"] == 1


def test_an_evented_profile_is_a_timeline(ingest):
    marks = [("O", 0, 0), ("O", 1, 0), ("C", 1, 2.5), ("C", 0, 2.5)]
    events = [{"type": kind, "frame": frame, "at": at} for kind, frame, at in marks]
    run = ingest(speedscope({"type": "evented", "unit": "milliseconds", "events": events}))
    assert rows(run, "SELECT name, kind, self_ns FROM events ORDER BY id") == [
        ("main (a.py:1)", "python", 0),
        ("work", "python", 2_500_000),
    ]


def test_threads_are_roots_but_no_functions_and_a_bad_sample_costs_itself(ingest):
    sampled = {
        "type": "sampled",
        "unit": "none",
        "samples": [[0, 1], [0], [7]],
        "weights": [3, 1, 1],
    }
    run = ingest(speedscope(sampled | {"name": "one"}, sampled | {"name": "two"}))
    assert stats(run, "samples", "self_ns") == {
        "main (a.py)": (8, 2 * 10**7),
        "work": (6, 6 * 10**7),
    }
    assert column(run, "SELECT name FROM stacks WHERE parent_id IS NULL") == ["one", "two"]
    assert findings(run)["broken_record"] == 2


@pytest.mark.parametrize(
    ("data", "cause"), [(speedscope()[:-9], "cut short"), (speedscope({}), "lacks 'unit'")]
)
def test_a_bad_speedscope_file_is_refused_by_cause(data, cause, ingest):
    with pytest.raises(tracekit.InputError, match=cause):
        ingest(data)


def test_a_chrome_sample_lasts_until_the_next_unless_sampling_paused(ingest):
    frames = {"1": {"name": "main", "parent": 1}, "2": {"name": "work", "parent": "1"}}
    samples = [
        {"ts": ts, "tid": 1, "sf": sf} for ts, sf in ((0, 1), (10, 2), (22, 2), (30, 2), (9000, 1))
    ]
    run = ingest([], samples=samples, stackFrames=frames)
    assert stats(run, "samples", "total_ns", "estimated") == {
        "main": (5, 52_000, True),
        "work": (3, 31_000, True),
    }


@given(st.lists(st.tuples(st.text("abc", min_size=1, max_size=6), st.integers(1, 99))))
def test_a_functions_total_is_the_weight_of_the_stacks_that_it_is_in(stacks):
    tree = CallTree()
    for stack, weight in stacks:
        tree.weigh(tree.path(stack), self_ns=weight)
    assert {
        row["name"]: (row["total_ns"], row.get("self_ns", 0))
        for row in function_totals(tree.rows, str)
    } == {
        name: (sum(w for s, w in stacks if name in s), sum(w for s, w in stacks if s[-1] == name))
        for stack, _ in stacks
        for name in stack
    }


def test_a_long_run_of_blanks_does_not_stall_the_search_for_a_weight(ingest):
    run = ingest(b"main;work \t 2\nbanner" + b" " * 900_000 + b"end\n")
    assert stats(run, "samples") == {"main": (2,), "work": (2,)}


def test_weights_too_large_for_a_column_are_capped(ingest):
    cycles = "".join(f"main;f{number} {10**10}\n" for number in range(2000))
    assert stats(ingest(cycles.encode()), "total_ns")["main"] == (2**53,)
    marks = [("O", 0, 0), ("O", 1, 0), ("C", 1, 1e30), ("C", 0, 1)]
    events = [{"type": kind, "frame": frame, "at": at} for kind, frame, at in marks]
    run = ingest(speedscope({"type": "evented", "unit": "none", "events": events}))
    assert stats(run, "self_ns")["work"] == (2**53,)
