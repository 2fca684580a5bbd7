import pytest
from support import (
    FIXTURES,
    TIMELINE,
    column,
    corpus,
    findings,
    op_rows,
    process,
    read_json,
    rows,
    span,
)

CONVNET = FIXTURES / "tensorflow/convnet.timeline_memory.json.gz"


def node(name, op_type, ts, dur, pid):
    return span(op_type, ts, dur, "Op", pid, 0) | {"args": {"name": name, "op": op_type}}


def test_nodes_have_a_name_a_type_a_scope_and_inputs(store):
    run = store.ingest(TIMELINE)
    query = (
        "SELECT op_type, scope, kind FROM events WHERE name = 'random_normal/RandomStandardNormal'"
    )
    assert rows(run, query) == [("RandomStandardNormal", "random_normal", "op")]
    query = "SELECT from_node, output FROM graph_edges WHERE to_node = 'TopKV2' ORDER BY input"
    recorded = next(e["args"] for e in read_json(TIMELINE)["traceEvents"] if e["name"] == "TopKV2")
    assert rows(run, query) == [(recorded["input0"], 0), (recorded["input1"], 0)]


def test_nodes_never_nest(ingest):
    run = ingest(
        [
            process(1, "/job:a/device:CPU:0 Compute"),
            node("a", "MatMul", 0, 9, 1),
            node("b", "Add", 1, 2, 1),
        ]
    )
    assert rows(run, "SELECT parent_id, self_ns FROM events") == [(None, 9000), (None, 2000)]


def test_dataflow_runs_from_a_tensors_node_to_one_that_takes_it(store):
    query = """SELECT split_part(flows.name, ':', 1) = tail.name AND edge.input IS NOT NULL
        FROM flows LEFT JOIN events tail ON tail.id = from_id
        LEFT JOIN events head ON head.id = to_id
        LEFT JOIN graph_edges edge ON from_node = tail.name AND to_node = head.name"""
    assert column(store.ingest(CONVNET), query) == [True] * 10


def test_tensors_add_up_to_the_timelines_own_memory_counter(store):
    run = store.ingest(CONVNET)
    last_at_each_time = """SELECT {0}, time_ns, last({1})::BIGINT FROM {2}
        GROUP BY ALL HAVING {0} <> 'No allocator' ORDER BY ALL"""
    from_tensors = rows(
        run, last_at_each_time.format("allocator", "allocated_bytes", "memory_events")
    )
    counted = rows(run, last_at_each_time.format("name", "value", "counters"))
    assert len(from_tensors) > 100
    assert set(from_tensors) <= set(counted)
    query = "SELECT size_bytes, dtype, shape FROM memory_events WHERE tensor = 'net/conv1/Relu'"
    (size, dtype, shape), freed = rows(run, query)
    assert (dtype, shape, freed[0]) == ("DT_FLOAT", "[16, 16, 16, 8]", -size)
    assert size == 16 * 16 * 16 * 8 * 4


def test_gpu_work_listed_three_times_counts_once(ingest):
    listings = [
        "/job:a/device:GPU:0",
        "/device:GPU:0/stream:all",
        "/device:GPU:0/stream:14",
        "/device:GPU:0/memcpy",
    ]
    run = ingest(
        [
            *(process(pid, f"{name} Compute") for pid, name in enumerate(listings)),
            node("dense/MatMul", "MatMul", 0, 3, 0),
            *(node("dense/MatMul", "MatMul", 5, 20, pid) for pid in (1, 2)),
            *(node("edge_1_x", "MEMCPYHtoD", 30, 4, pid) for pid in (1, 2, 3)),
            node("dense/MatMul", "MatMul", 40, 1, 1),
        ]
    )
    query = """SELECT kind, activity, stream, dur_ns, launcher_id
        FROM events JOIN tracks USING (track_id)
        WHERE device = 'gpu:0' AND kind <> 'meta' ORDER BY start_ns"""
    assert rows(run, query) == [
        ("kernel", "device_compute", 14, 20_000, 0),
        ("memcpy", "input", 14, 4_000, None),
        ("kernel", "device_compute", None, 1_000, 0),
    ]
    matmul = op_rows(run)["MatMul"]
    assert (matmul["calls"], matmul["total_ns"], matmul["device_ns"]) == (1, 3_000, 21_000)


@pytest.mark.parametrize("trace", corpus("public/tf1_gpu_timeline/*step1*"))
def test_a_real_gpu_timeline(trace, store):
    query = (
        "SELECT count(*), sum(dur_ns)::BIGINT, count(launcher_id) FROM events WHERE kind = 'kernel'"
    )
    assert rows(store.ingest(trace), query) == [(38, 698_000, 38)]


def test_a_timeline_that_lost_its_device_names_says_so_and_counts_nothing_twice(ingest):
    run = ingest([node("dense/MatMul", "MatMul", 5, 20, pid) for pid in (1, 2)])
    assert (op_rows(run)["MatMul"]["calls"], findings(run)) == (1, {"unknown_devices": 1})
