"""Nesting, launches, autograd and steps."""

import pytest
from support import (
    CNN,
    annotation,
    call,
    column,
    event,
    findings,
    kernel,
    op,
    op_rows,
    read_json,
    rows,
    span,
)


def linked(run, link):
    return dict(rows(run, f"SELECT a.name, b.name FROM events a JOIN events b ON b.id = a.{link}"))


def test_partly_overlapping_children_are_subtracted_by_their_union(ingest):
    run = ingest([op("c", 40, 40), op("b", 10, 50), op("a", 0, 100)])
    assert rows(run, "SELECT name, parent_id, self_ns FROM events") == [
        ("a", None, 30_000),
        ("b", 0, 50_000),
        ("c", 0, 40_000),
    ]
    assert findings(run) == {"overlapping_spans": 1}


def test_python_frames_nest_apart_and_take_nothing_from_ops(ingest):
    frames = [
        span(n, ts, dur, "python_function")
        for n, ts, dur in [("main", 0, 50), ("enter", 1, 3), ("f", 10, 20)]
    ]
    run = ingest([*frames, annotation("region", 2, 40), op("aten::mm", 12, 5)])
    assert dict(rows(run, "SELECT name, self_ns // 1000 FROM events")) == {
        "main": 27, "enter": 3, "f": 20, "region": 35, "aten::mm": 5,
    }  # fmt: skip
    assert linked(run, "parent_id") == {"enter": "main", "f": "main", "aten::mm": "region"}
    assert linked(run, "frame_id") == {"region": "main", "aten::mm": "f"}


def test_a_stack_ten_thousand_deep(ingest):
    run = ingest([op(f"level{n % 2}", n, 20_001 - 2 * n) for n in range(10_000)])
    assert column(run, "SELECT sum(self_ns)::BIGINT FROM events") == [20_001_000]


def test_device_work_is_linked_to_its_call_and_credited_to_the_op_around_it(ingest):
    run = ingest(
        [
            annotation("forward", 0, 50),
            op("aten::linear", 1, 20),
            call("cudaLaunchKernel", 2, 5, 11),
            op("aten::addmm", 2, 5),  # as long as its call, and later in the file
            call("cudaGraphLaunch", 30, 5, 12),
            kernel("gemm", 10, 100, 11),
            kernel("node1", 120, 7, 12),
            kernel("node2", 125, 3, 12),
        ]
    )
    assert linked(run, "launcher_id") == {
        "gemm": "cudaLaunchKernel",
        "node1": "cudaGraphLaunch",
        "node2": "cudaGraphLaunch",
    }
    assert linked(run, "op_id") == {"gemm": "aten::addmm", "node1": "forward", "node2": "forward"}
    assert {n: (r["device_ns"], r["total_device_ns"]) for n, r in op_rows(run).items()} == {
        "aten::addmm": (100_000, 100_000),
        "aten::linear": (0, 100_000),
        "forward": (10_000, 110_000),
    }
    assert column(run, "SELECT self_ns FROM events WHERE kind = 'kernel'") == [
        100_000,
        7_000,
        3_000,
    ]
    assert findings(run) == {}


def test_the_recorded_op_is_used_only_where_it_can_be_true(ingest):
    run = ingest(
        [
            op("launches at its last tick", 0, 5, External_id=1),
            call("a", 5, 0, 11, External_id=1),
            op("shares an id by chance", 10, 5, External_id=12),
            call("b", 12, 1, 12, tid=2, External_id=12),
            op("lost its call", 20, 5, External_id=3),
            kernel("first", 30, 1, 11, External_id=1),
            kernel("second", 31, 1, 12, External_id=12),
            kernel("third", 32, 1, 13, External_id=3),
        ]
    )
    assert linked(run, "op_id") == {"first": "launches at its last tick", "third": "lost its call"}
    assert linked(run, "launcher_id")["third"] == "lost its call"


def test_a_flow_links_a_launch_that_has_no_correlation(ingest):
    run = ingest(
        [
            span("launch", 0, 2, "cuda_runtime"),
            span("work", 5, 2, "kernel", 0, 7),
            event("s", "ac2g", 0, id=2**70, cat="ac2g"),
            event("f", "ac2g", 5, 0, 7, id=2**70, cat="ac2g", bp="e"),
        ]
    )
    assert linked(run, "launcher_id") == {"work": "launch"}


def test_an_incomplete_capture_is_reported(ingest):
    run = ingest(
        [
            kernel("queued before the recording", 0, 5, 1),
            call("cudaLaunchKernel", 10, 1, 2),
            call("cuLaunchKernelEx", 20, 1, 3),
            kernel("early", 19, 5, 3),
        ]
    )
    assert findings(run) == {
        "work_without_launch": 1,
        "launch_without_work": 1,
        "work_before_launch": 1,
    }
    assert any("device time may be too low" in note for note in run.report("op").notes)


def test_sequence_numbers_give_the_links_that_the_recorded_flows_do(store, ingest):
    query = "SELECT id, forward_id FROM events WHERE forward_id IS NOT NULL"
    run = store.ingest(CNN)
    assert set(rows(run, "SELECT to_id, from_id FROM flows")) < set(rows(run, query))
    assert linked(run, "forward_id")["AddmmBackward0"] == "aten::addmm"
    without_flows = ingest([e for e in read_json(CNN)["traceEvents"] if e.get("cat") != "fwdbwd"])
    assert rows(without_flows, query) == rows(run, query)


def test_a_flow_decides_between_two_forward_threads(ingest):
    run = ingest(
        [
            op("aten::mul", 0, 1, Sequence_number=5),
            op("aten::add", 2, 1, tid=2, Sequence_number=5),
            op("autograd::engine::evaluate_function: MulBackward0", 9, 5, tid=3, Sequence_number=5),
            op("MulBackward0", 10, 2, tid=3, Sequence_number=5),
            event("s", "fwdbwd", 0, id=1, cat="fwdbwd"),
            event("f", "fwdbwd", 10, tid=3, id=1, cat="fwdbwd", bp="e"),
        ]
    )
    assert list(linked(run, "forward_id").values()) == ["aten::mul", "aten::mul"]


def test_device_work_belongs_to_the_step_that_launched_it(ingest):
    run = ingest(
        [
            annotation("ProfilerStep#7", 0, 10),
            annotation("ProfilerStep#8", 12, 10),
            op("between", 10, 1),
            op("backward", 5, 3, tid=2),
            call("cudaLaunchKernel", 6, 1, 1, tid=2),
            kernel("late", 15, 30, 1),
            kernel("never launched", 13, 1, 99),
        ]
    )
    steps = dict(rows(run, "SELECT name, step FROM events WHERE kind IN ('op', 'kernel')"))
    assert steps == {"between": None, "backward": 7, "late": 7, "never launched": None}
    assert rows(run, "SELECT step, start_ns, dur_ns, device_ns FROM steps") == [
        (7, 0, 10_000, 30_000),
        (8, 12_000, 10_000, 0),
    ]


@pytest.mark.parametrize(
    ("marker", "steps", "found"),
    [
        ("^batch", [(3, 0), (4, 10_000)], {}),
        ("load", [(0, 1_000), (1, 11_000)], {}),
        ("batch|load", [(3, 0), (4, 10_000)], {}),
        ("nothing", [(0, 0)], {"unmatched_step_marker": 1}),
    ],
)
def test_steps_named_by_a_pattern(marker, steps, found, store, save):
    trace = save(
        [span("batch 3", 0, 9), span("load", 1, 2), span("batch 4", 10, 9), span("load", 11, 2)]
    )
    run = store.ingest(trace, step_marker=marker)
    assert (rows(run, "SELECT step, start_ns FROM steps"), findings(run)) == (steps, found)
