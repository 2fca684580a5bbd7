import json

import pytest
from protos import message, node_stats, run_metadata, varint
from support import FIXTURES, TIMELINE, column, corpus, findings, op_rows, read_json, rows

TOPK = FIXTURES / "tensorflow/tfprof"
GRAPH, LOG, RUN, PROFILE = (
    TOPK / f"topk.{n}.pb" for n in ("graphdef", "op_log", "run_metadata", "tfprof")
)
CPU, GPU = (
    "/job:localhost/replica:0/task:0/device:CPU:0",
    "/job:localhost/replica:0/task:0/device:GPU:0",
)
FIELDS = (
    "exec_micros",
    "requested_bytes",
    "peak_bytes",
    "residual_bytes",
    "output_bytes",
    "parameters",
    "float_ops",
)


def tfprof_nodes(node):
    for child in node.get("children", []):
        yield child
        yield from tfprof_nodes(child)


@pytest.mark.parametrize("parts", [["tfprof"], ["run_metadata", "graphdef", "op_log"]], ids=str)
@pytest.mark.parametrize("profile", corpus("recorded/tf1/*.tfprof.pb"))
def test_every_node_has_tfprofs_figures(profile, parts, store):
    stem = profile.name.partition(".")[0]
    run = store.ingest(
        *(p for part in parts for p in profile.parent.glob(f"{stem}.*{part}.pb")), strict=True
    )
    query = """SELECT name, sum(dur_ns) // 1000, sum(requested_bytes), sum(peak_bytes),
            sum(residual_bytes), sum(output_bytes), any_value(params), any_value(graph_nodes.flops)
        FROM graph_nodes LEFT JOIN (FROM events WHERE step = 0) USING (name) GROUP BY name"""
    ours = {name: [figure or 0 for figure in figures] for name, *figures in rows(run, query)}
    answers = read_json(next(profile.parent.glob(f"{stem}.expected.json*")))["answers"]
    scopes = [a for a in answers if a["view"] == "scope" and a["changed"] in ({}, {"step": 0})]
    theirs = {n["name"]: [n.get(f, 0) for f in FIELDS] for n in tfprof_nodes(scopes[-1]["tree"])}
    assert {n: f for n, f in ours.items() if any(f)} == {n: f for n, f in theirs.items() if any(f)}


@pytest.mark.parametrize("files", [[PROFILE], [RUN, GRAPH, LOG]], ids=["profile", "parts"])
def test_a_node_keeps_its_type_device_inputs_stack_and_shapes(files, store):
    run = store.ingest(*files)
    query = """SELECT op_type, device, types, output_shapes, stacks.name
        FROM graph_nodes JOIN stacks USING (stack_id) WHERE graph_nodes.name = 'TopKV2'"""
    ((op_type, device, types, shapes, frame),) = rows(run, query)
    assert (op_type, device, json.loads(types)) == ("TopKV2", "cpu:0", [CPU.lower()])
    assert len(json.loads(shapes)) == 2
    assert "ops.py:" in frame
    query = "SELECT from_node FROM graph_edges WHERE to_node = 'TopKV2' ORDER BY input"
    assert column(run, query) == ["random_normal", "TopKV2/k"]
    assert op_rows(run)["TopKV2"]["self_ns"] == 61_224_000


def test_every_form_of_one_step_counts_once(store):
    run = store.ingest(TOPK, TIMELINE)
    assert op_rows(run)["TopKV2"]["calls"] == 1
    assert findings(run) == {"repeated_step": 1, "duplicate_recording": 1}


def test_a_graph_alone_says_that_it_holds_no_times(store):
    run = store.ingest(GRAPH)
    assert "TopKV2" in column(run, "SELECT name FROM graph_nodes")
    assert any("no times" in note for note in run.report().notes)


def test_a_graph_in_text_form(ingest):
    run = ingest(b"""node { name: "w" op: "VariableV2"
            attr { key: "dtype" value { type: DT_FLOAT } }
            attr { key: "shape" value { shape { dim { size: 3 } dim { size: 4 } } } } }
        node { name: "y" op: "Relu" input: "w:1" input: "^w" } versions { producer: 27 }""")
    assert rows(run, "SELECT name, params FROM graph_nodes") == [("w", 12), ("y", None)]
    assert column(run, "SELECT output FROM graph_edges") == [1, None]


def test_steps_are_numbered_by_their_files_and_each_gets_its_own_graph(store, save):
    for model, op_type, step in (("a", "Relu", 10), ("a", "Relu", 20), ("b", "Tanh", 30)):
        save(
            run_metadata({CPU: [node_stats("n", step * 100, 5, "n = Fused(x)")]}),
            f"m/{model}.step{step}.pb",
        )
        save(message(_1=message(_1="n", _2=op_type)), f"m/{model}.graph.pb")
    query = "SELECT step, op_type, args ->> 'ran_as' FROM events WHERE kind = 'op' ORDER BY 1"
    assert rows(store.ingest("m"), query) == [
        (10, "Relu", "Fused"),
        (20, "Relu", "Fused"),
        (30, "Tanh", "Fused"),
    ]


def test_accelerator_time_counts_once_and_apart_from_host_time(ingest):
    kernel, copy = node_stats("a/mm:MatMul", 20, 30), node_stats("edge_3_x:MEMCPYHtoD", 0, 4)
    devices = {GPU: [node_stats("a/mm", 10, 7, "[GPU_0_bfc 256B] a/mm = MatMul(x, w)")]}
    devices |= {f"/device:GPU:0/stream:{name}": [kernel, copy] for name in ("all", "14")}
    run = ingest(run_metadata(devices | {"/device:GPU:0/memcpy": [copy]}))
    assert [op_rows(run)["MatMul"][c] for c in ("calls", "self_ns", "device_ns")] == [
        1,
        7000,
        30_000,
    ]
    assert rows(run, "SELECT activity, dur_ns FROM events WHERE kind = 'memcpy'") == [
        ("input", 4000)
    ]


@pytest.mark.parametrize("file", [RUN, GRAPH, PROFILE], ids=lambda path: path.name)
def test_a_cut_file_gives_the_nodes_before_the_cut(file, store, ingest):
    query, data = "SELECT name, op_type FROM graph_nodes", file.read_bytes()
    whole, cut = rows(store.ingest(file), query), ingest(data[: len(data) // 2])
    assert set() < set(rows(cut, query)) < set(whole)
    assert "missing_ending" in findings(cut)


def test_a_length_past_the_end_allocates_nothing(ingest):
    run = ingest(RUN.read_bytes() + b"\x0a" + varint(2**62) + b"\x0a" + varint(2**61))
    assert op_rows(run)["TopKV2"]["calls"] == 1
    assert "missing_ending" in findings(run)


def test_profiles_of_two_batch_sizes_keep_their_own_float_ops(store, save):
    for step, flops in ((1, 100), (2, 400)):
        times = message(_1=CPU, _2=message(_1=message(_1=varint(step * 50) + varint(5))))
        node = message(_1="mm", _8=flops, _9="MatMul", _12=message(_1=step, _2=message(_5=times)))
        save(message(_1=message(_1=1, _2=node)), f"m/batch{step}.pb")
    query = "SELECT flops FROM events WHERE kind = 'op' ORDER BY start_ns"
    assert column(store.ingest("m"), query) == [100, 400]
