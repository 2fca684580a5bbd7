import json
import shutil

import pytest
from protos import field, message, plane, xevent, xspace
from support import FIXTURES, column, findings, op_rows, rows

HOSTS = FIXTURES / "jax/hosts"
INPUT = FIXTURES / "tensorflow/xplane/input_parallel.xplane.pb.gz"


def host(**lines):
    return plane("/host:CPU", lines)


def test_an_op_has_its_name_type_and_scope_and_owns_the_spans_within_it(ingest):
    matmul = xevent(("net/dense/MatMul:MatMul", "MatMul", {}), 1, 10, shape="(float[2,3])")
    run = ingest(xspace(host(main=[matmul, xevent("ParallelFor", 2, 6)])))
    query = "SELECT name, op_type, scope, self_ns, args FROM events ORDER BY id"
    assert rows(run, query) == [
        ("net/dense/MatMul", "MatMul", "net/dense", 10_000, '{"shape":"(float[2,3])"}'),
        ("ParallelFor", None, None, 0, None),
    ]


def test_an_eager_op_counts_once_whether_or_not_its_kernel_was_recorded(ingest):
    events = [
        xevent("EagerExecute", 0, 5, eager_op="AddV2"),
        xevent("EagerExecute", 10, 5, eager_op="MatMul"),
        xevent("MatMul:MatMul", 11, 3),
        xevent("EagerExecute", 20, 5, eager_op="__inference_train_7"),
    ]
    ops = op_rows(ingest(xspace(host(main=events))))
    assert {name: (op["calls"], op["total_ns"]) for name, op in ops.items()} == {
        "AddV2": (1, 5000),
        "MatMul": (1, 3000),
    }


def test_stats_of_every_type_stay_text_in_valid_json(ingest):
    stats = {"q": 'a"\\\n', "raw": b"\xff", "big": 2**64 - 1, "id": 2**64 - 2, "r": 0.5}
    run = ingest(xspace(host(main=[xevent(b"bad\xfe", 0, 1, **stats, nan=float("nan"))])))
    ((name, args),) = rows(run, "SELECT name, args FROM events")
    assert name == "bad\ufffd"
    assert json.loads(args) == stats | {"raw": "\ufffd", "id": -2, "nan": None}


def test_gpu_work_has_its_details_and_its_launch_and_is_counted_once(ingest):
    details = "regs:38 static_shared:16 dynamic_shared:32 grid:160,1,1 block:1024,1,1 occ_pct:62.5"
    device = {
        "Stream #7(Compute)": [
            xevent("gemm", 20, 8, correlation_id=1, kernel_details=details),
            xevent("MemcpyH2D", 30, 2, memcpy_details="size:112 dest:4"),
        ],
        "TensorFlow Ops": [xevent("a/MatMul:MatMul", 20, 8)],
        "XLA Modules": [xevent("jit_f(3)", 20, 8)],
    }
    launching = [xevent("a/MatMul:MatMul", 0, 10), xevent("cuLaunchKernel", 1, 2, correlation_id=1)]
    run = ingest(xspace(host(main=launching), plane("/device:GPU:2", device, core_count=80)))
    assert op_rows(run)["MatMul"]["device_ns"] == 8000
    assert run.report("op").tables["totals"]["device_ns"][0] == 10_000
    args = json.loads(column(run, "SELECT args FROM events WHERE kind = 'kernel'")[0])
    assert args["grid"] == [160, 1, 1]
    assert (args["registers per thread"], args["shared memory"]) == (38, 48)
    assert run.report("kernel").tables["copies"]["size_bytes"].to_list() == [112]
    assert rows(run, "SELECT device, sm_count FROM devices") == [("gpu:2", 80)]
    assert findings(run)["derived_lines"] == 1


@pytest.mark.parametrize("stack", ["a.py:1:0\nb.py:2:4", "b.py:2:4\na.py:1:0"])
def test_a_tpu_op_has_its_program_its_costs_its_source_and_its_launch(ingest, stack):
    costs = {"flops": 64, "bytes_accessed": 32, "program_id": 9, "tf_op": "jit(f)/dense/add:"}
    fusion = (
        "%fusion.1 = f32[8] fusion()",
        "fusion.1",
        costs | {"source": "b.py:2", "source_stack": stack},
    )
    lines = {
        "XLA Modules": [xevent("jit_f(9)", 10, 20, _ct=12, _c=5)],
        "XLA Ops": [xevent(fusion, 11, 4, device_duration_ps=5 * 10**6)],
    }
    run = ingest(
        xspace(plane("/device:TPU:0", lines), host(q=[xevent("Enqueue", 1, 1, _pt=12, _p=5)]))
    )
    query = """SELECT w.name, w.op_type, w.scope, w.hlo_module, w.flops, w.accessed_bytes, w.dur_ns,
        l.name AS launcher, s.name AS frame
        FROM events w JOIN events l ON l.id = w.launcher_id
        JOIN stacks s ON s.stack_id = w.stack_id"""
    assert rows(run, query) == [
        ("fusion.1", "add", "jit(f)/dense", "jit_f", 64, 32, 5000, "Enqueue", "b.py:2")
    ]


def test_work_belongs_to_the_step_that_handed_it_over_however_late_it_runs(ingest):
    main = [
        xevent("train", 0, 10, _r=1, step_num=4),
        xevent("FunctionRun", 1, 2, _r=1, _pt=2, _p=2**63 + 1),
        xevent("train", 10, 10, _r=1, step_num=5),
    ]
    executor = [
        xevent("ExecutorState::Process", 12, 3, _ct=2, _c=1 - 2**63),
        xevent("ThreadpoolListener::Record", 13, 0, _pt=15, _p=1),
    ]
    pool = [
        xevent("ThreadpoolListener::StartRegion", 30, 0, _ct=15, _c=1),
        xevent("late:Relu", 31, 1),
        xevent("ThreadpoolListener::StopRegion", 33, 0),
        xevent("unlinked:Tanh", 15, 1),
    ]
    run = ingest(xspace(host(main=main, executor=executor, pool=pool)))
    assert column(run, "SELECT step FROM steps") == [4, 5]
    assert dict(rows(run, "SELECT name, step FROM events WHERE kind = 'op'")) == {
        "late": 4,
        "unlinked": 5,
    }
    query = """SELECT a.name, b.name AS head FROM flows
        JOIN events a ON a.id = from_id JOIN events b ON b.id = to_id ORDER BY flows.start_ns"""
    assert rows(run, query) == [
        ("FunctionRun", "ExecutorState::Process"),
        ("ExecutorState::Process", "ThreadpoolListener::Region"),
    ]


def test_allocator_events_keep_the_stack_apart_and_a_free_without_a_size_gets_one(ingest):
    state = {"index_on_host": 1, "bytes_reserved": 7, "addr": 64}
    events = [
        xevent("a:Relu", 0, 5),
        xevent(
            "MemoryAllocation",
            1,
            0,
            **state,
            bytes_allocated=600,
            allocation_bytes=512,
            shape="f32[2,4]{1,0}",
        ),
        xevent("MemoryDeallocation", 9, 0, **state, bytes_allocated=88),
    ]
    run = ingest(xspace(host(main=events)))
    query = """SELECT device, size_bytes, stack_bytes, reserved_bytes, dtype, shape, event_id
        FROM memory_events"""
    assert rows(run, query) == [
        ("tpu:1", 512, 7, None, "f32", "[2, 4]", 0),
        ("tpu:1", -512, 7, None, None, None, None),
    ]


def test_a_log_folder_has_a_rank_for_each_host_and_its_json_is_the_same_recording(store):
    run = store.ingest(HOSTS)
    assert rows(run, "SELECT rank, host, format FROM sources ORDER BY 1") == [
        (0, "127.0.0.1", "xplane"),
        (1, "127.0.0.2", "xplane"),
    ]
    assert findings(run)["duplicate_recording"] == 2
    waits = column(
        run,
        "SELECT sum(dur_ns) FROM events WHERE activity = 'collective' GROUP BY rank ORDER BY rank",
    )
    assert waits[0] > 5 * waits[1]  # rank 1 sleeps
    assert store.ingest(HOSTS / "**/*.json.gz").ranks == [0, 1]


def test_hlo_ops_get_their_scope_and_stack_from_the_embedded_program(store):
    query = """SELECT DISTINCT scope, stacks.name FROM events JOIN stacks USING (rank, stack_id)
        WHERE op_type = 'dot' AND hlo_module IS NOT NULL"""
    ((scope, frame),) = rows(store.ingest(HOSTS), query)
    assert "dense" in scope
    assert frame.endswith(":loss")


def test_sessions_of_one_host_are_windows_of_one_rank(store, save):
    for number in (0, 1):
        clock = plane("Task Environment", {}, profile_start_time=2 * 10**18 + number * 10**9)
        space = xspace(host(main=[xevent("a:Relu", 0, 5 + number)]), clock)
        save(space, f"logs/plugins/profile/{number}/gpu-box.xplane.pb")
    run = store.ingest("logs")
    assert rows(run, "SELECT rank, start_ns FROM events ORDER BY 2") == [(0, 0), (0, 10**9)]


def test_the_json_agrees_with_its_xplane_and_is_known_by_content_under_any_name(store):
    names = [FIXTURES / f"jax/mlp_python_tracer.{end}.gz" for end in ("xplane.pb", "trace.json")]
    query = """SELECT kind, op_type, count(*), sum(dur_ns) FROM events
        WHERE kind IN ('op', 'step', 'python') GROUP BY ALL ORDER BY ALL"""
    whole, converted = (rows(store.ingest(path), query) for path in names)
    assert whole == converted != []
    both = store.ingest(shutil.copy(names[0], "a.pb"), shutil.copy(names[1], "b.json"))
    assert column(both, "SELECT source FROM sources") == ["a.pb"]


def test_each_element_of_an_asynchronous_stage_is_linked_to_its_producer(store):
    query = """SELECT count(*), count(*) FILTER (
            a.args ->> 'element_id' = (b.args ->> 'element_id') AND a.name LIKE '%Produce')
        FROM flows JOIN events a ON a.id = from_id JOIN events b ON b.id = to_id
        WHERE flows.category = 'tf.data'"""
    ((count, sound),) = rows(store.ingest(INPUT), query)
    assert count == sound > 40


def test_unknown_fields_are_skipped_at_every_level(ingest):
    extra = field(99, "later") + field(98, 7) + field(97, 1.5) + b"\x8d\x06abcd"
    event = extra + message(_1=1, _2=0, _3=10**6, _4=message(_1=1, _4=3) + extra)
    names = {
        "_4": message(_1=1, _2=message(_2="a:Relu") + extra),
        "_5": message(_1=1, _2=message(_2="n")),
    }
    line = extra + message(_4=event) + extra + message(_4=event, _2="main")
    run = ingest(extra + message(_1=extra + message(_2="/host:CPU", _3=line, **names)) + extra)
    assert rows(run, "SELECT op_type, dur_ns, args FROM events") == [("Relu", 1000, '{"n":3}')] * 2
    assert findings(run) == {}


def test_a_failed_profilers_message_is_shown(store, save):
    run = store.ingest(save(message(_2="CUPTI is not available", _4="h"), "h.xplane.pb"))
    assert any("CUPTI is not available" in note for note in run.report().notes)
