"""JAX, ONNX Runtime and Horovod."""

import re

from support import (
    FIXTURES,
    column,
    event,
    findings,
    op_rows,
    process,
    read_json,
    rows,
    span,
    thread,
)
from tracekit.ingest.producers import jax

JAX = FIXTURES / "jax/mlp_python_tracer.trace.json.gz"


def test_a_jax_trace_has_steps_frames_and_hlo_ops(store):
    run = store.ingest(JAX)
    assert column(run, "SELECT step FROM steps") == [0, 1, 2, 3, 4]
    assert column(run, "SELECT DISTINCT kind FROM events WHERE name LIKE '$%'") == ["python"]
    ops = op_rows(run)
    dots = [
        e for e in read_json(JAX)["traceEvents"] if re.fullmatch(r"dot(\.\d+)?", e.get("name", ""))
    ]
    assert (ops["PjitFunction(train_step)"]["calls"], ops["dot"]["calls"]) == (5, len(dots))
    assert not any(name.startswith("end: ") for name in ops)


def test_jax_device_time_goes_to_the_op_in_the_program_and_derived_lines_do_not_count(ingest):
    gemm = {"correlation_id": "6", "hlo_op": "custom-call.1", "name": "jit(f)/dense/dot_general"}
    run = ingest(
        [
            process(701, "/host:CPU"),
            process(1, "/device:GPU:0"),
            thread(1, 1, "Stream #13(Compute)"),
            thread(1, 2, "XLA Ops"),
            span("gemm", 0, 1, pid=701) | {"args": {"correlation_id": "6"}},
            span("gemm", 2, 10) | {"args": gemm},
            span("fusion_1", 12, 3) | {"args": {"hlo_op": "loop_fusion.12"}},
            span("MemcpyD2H", 20, 1),
            span("custom-call.1", 2, 10, tid=2),
        ]
    )
    assert rows(run, "SELECT kind, activity, scope, launcher_id FROM events") == [
        ("api", "launch", None, None),
        ("kernel", "device_compute", "jit(f)/dense", 0),
        ("kernel", "device_compute", None, None),
        ("memcpy", "output", None, None),
        ("meta", None, None, None),
    ]
    assert {n: (r["calls"], r["self_ns"], r["device_ns"]) for n, r in op_rows(run).items()} == {
        "dot_general": (1, None, 10_000),
        "loop_fusion": (1, None, 3_000),
    }


def test_a_tpus_ops_are_kernels_but_its_loops_are_not(ingest):
    ops = [span("while.2", 0, 9), span("fusion.3", 1, 2), span("all-reduce.1", 4, 2)]
    run = ingest([process(1, "/device:TPU:0"), thread(1, 1, "XLA Ops"), *ops])
    assert rows(run, "SELECT kind, activity, op_type FROM events") == [
        ("meta", None, None),
        ("kernel", "device_compute", "fusion"),
        ("kernel", "collective", "all-reduce"),
    ]


def test_tensorflow_2_ops_in_the_same_format(ingest):
    cast = span("Cast", 0, 2) | {"args": {"long_name": "model/embed/Cast:Cast"}}
    run = ingest([process(1, "/host:CPU"), cast])
    assert rows(run, "SELECT kind, op_type, scope FROM events") == [("op", "Cast", "model/embed")]
    assert column(run, "SELECT producer FROM sources") == ["tensorflow"]


def test_an_export_that_stops_at_the_event_limit_says_so(ingest, monkeypatch):
    monkeypatch.setattr(jax, "_EVENT_LIMIT", 200)
    events = [process(1, "/host:CPU"), *(span("a", n, 1) for n in range(200))]
    assert findings(ingest(events)) == {"event_limit": 1}
    assert findings(ingest(events[:-9])) == {}


def test_onnx_runtime_nodes_group_by_op_type_and_each_run_is_a_step(store):
    run = store.ingest(FIXTURES / "onnxruntime/encoder.json")
    assert {name: row["calls"] for name, row in op_rows(run).items()} == {
        "MatMul": 6,
        "Relu": 3,
        "model_run": 3,
    }
    assert rows(
        run, "SELECT step, count(*) FROM events WHERE kind = 'op' GROUP BY 1 ORDER BY 1"
    ) == [(0, 3), (1, 3), (2, 3)]
    assert column(run, "SELECT DISTINCT scope FROM events WHERE op_type = 'Relu'") == ["encoder"]


def test_onnx_runtime_kernels_belong_to_their_node(ingest):
    run = ingest(
        [
            span("fc_kernel_time", 0, 5, "Node") | {"args": {"op_name": "Gemm"}},
            span("fc_fence_after", 5, 0, "Node"),
            span("sgemm", 3, 9, "Kernel", -1, -1) | {"args": {"parent_name": "fc_kernel_time"}},
        ]
    )
    assert {name: row["device_ns"] for name, row in op_rows(run).items()} == {"Gemm": 9_000}


def test_horovod_phases_are_collective_ops_scoped_by_tensor(ingest):
    clock = process(0, "") | {"args": {"start_time_since_epoch_in_micros": 1592860687560103}}
    run = ingest(
        [
            clock,
            process(1, "grad/dense"),
            {"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": 10, "pid": 1},
            {"ph": "X", "name": "4", "ts": 12, "pid": 1, "dur": 0},
            {"ph": "E", "ts": 19, "pid": 1},
            event("i", "CYCLE_START", 20, pid=None, tid=None),
        ]
    )
    assert rows(run, "SELECT kind, activity, scope, dur_ns FROM events") == [
        ("op", "collective", "grad/dense", 9_000),
        ("meta", None, "grad/dense", 0),
        ("instant", None, None, 0),
    ]
    assert column(run, "SELECT origin_epoch_ns FROM runs") == [1592860687560113000]


def test_other_producers_keep_plain_spans_whatever_words_they_share(ingest):
    worker = process(1, "/job:w/device:GPU:0 trainer")
    run = ingest([worker, span("main", 0, 9, "app"), span("read", 1, 2, "kernel")])
    assert column(run, "SELECT kind FROM events") == ["span", "span"]


def test_clangs_sums_are_spans_but_no_further_time(ingest):
    run = ingest([span("ExecuteCompiler", 0, 9), span("Total ExecuteCompiler", 0, 9, tid=2)])
    assert column(run, "SELECT kind FROM events") == ["span", "span"]
    assert list(op_rows(run)) == ["ExecuteCompiler"]
