from collections import defaultdict
from pathlib import Path

import pytest
from support import CNN, FIXTURES, GPU_JOB, HOSTILE, TIMELINE, corpus, op, read_json, rows, table

from tracekit import InputError

OWN = [CNN, TIMELINE, *map(FIXTURES.joinpath, ("pytorch/groups", "pytorch/schedule", "jax/hosts"))]
SHARED = corpus(
    "public/kineto/vllm_decode*",
    "public/kineto/event_sync_multi*",
    "public/nsys-sqlite/pyprof_markers*",
    "public/xplane_gpu/jax_conv*",
    "public/tf1_gpu_timeline/mlp_step1*",
    "recorded/mxnet/train.json.gz",
)


def totals(run):
    ops = run.report("op").tables["ops"].select("name", "calls", "self_ns", "total_ns", "device_ns")
    kernels = run.report("kernel").tables["kernels"].select("name", "op", "calls", "total_ns")
    return {row for row in ops.rows() if row[0] != "[memory]"}, set(kernels.rows()), run.ranks


def assert_threads_nest(events):
    threads = defaultdict(list)
    for e in (e for e in events if e["ph"] == "X"):
        start = round(e["ts"] * 1000)
        assert start >= 0
        assert type(e["pid"]) is type(e["tid"]) is int
        threads[e["pid"], e["tid"]].append((start, -start - round(e["dur"] * 1000)))
    for spans in threads.values():
        ends = []
        for start, negated_end in sorted(spans):
            ends = [end for end in ends if end > start]
            assert -negated_end <= min(ends, default=-negated_end)
            ends.append(-negated_end)


@pytest.mark.parametrize("trace", [*OWN, *SHARED])
def test_an_export_nests_and_gives_the_same_totals(trace, store):
    (run := store.ingest(trace)).export("out.json.gz")
    assert_threads_nest(read_json(Path("out.json.gz"))["traceEvents"])
    assert totals(store.ingest("out.json.gz", strict=True)) == totals(run)


def test_it_has_the_path_and_the_launch_arrows_and_is_repaired(cli, save, store):
    whole = save([*GPU_JOB, op("staggered", 120, 900), op("cut", 1, 2)]).read_bytes()
    assert cli("export", save(whole[:-30]), "--output", "out.json").status == 0
    events = read_json(Path("out.json"))["traceEvents"]
    assert_threads_nest(events)
    (pid,) = {e["pid"] for e in events if e.get("args") == {"name": "Critical path"}}
    assert sum(e["dur"] for e in events if e["pid"] == pid and e["ph"] == "X") == 3000
    assert sorted(e["ts"] for e in events if e["ph"] == "f") == [200, 1200, 2200]
    assert HOSTILE in [row["name"] for row in table(store.ingest("out.json", strict=True), "op")]


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        (["--step", "1"], [1]),
        (["--step", "0", "--step", "2"], [0, 2]),
        (["--start", "1.5ms"], [1, 2]),
        (["--start", "800us", "--end", "2ms", "--no-critical-path"], [1]),
    ],
)
def test_a_part_is_cut_out(cli, ingest, options, starts):
    ingest(GPU_JOB)
    cli("export", "--output", "out.json", *options)
    events = read_json(Path("out.json"))["traceEvents"]
    assert sorted(e["ts"] // 1000 for e in events if e.get("cat") == "kernel") == starts


def test_some_ranks_keep_their_numbers(store):
    store.ingest(FIXTURES / "pytorch/groups").export("out.json", ranks=[3, 1])
    assert rows(store.ingest("out.json"), "SELECT DISTINCT rank FROM events ORDER BY 1") == [
        (1,),
        (3,),
    ]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--rank", "5"], 2, "no rank 5"),
        (["--step", "9"], 2, "no step 9"),
        (["--start", "soon"], 2, "such as 120ms"),
        (["--start", "9s"], 1, "no event"),
        (["--output", "nowhere/out.json"], 1, "cannot write nowhere/out.json"),
    ],
)
def test_a_bad_request_leaves_the_old_file(cli, ingest, options, status, message):
    ingest(GPU_JOB)
    Path("out.json").write_text("old")
    result = cli("export", "--output", "out.json", *options)
    assert (result.status, Path("out.json").read_text()) == (status, "old")
    assert message in result.err


def test_an_export_with_damaged_fields_is_named(ingest, store, save):
    ingest(GPU_JOB).export("out.json")
    with pytest.raises(InputError, match=r"edited\.json: it is a tracekit export"):
        store.ingest(save(Path("out.json").read_bytes().replace(b':"op"', b":7"), "edited.json"))


def test_one_ranks_export_has_only_its_pieces_of_the_path(store):
    store.ingest(FIXTURES / "pytorch/groups").export("out.json", ranks=3)
    events = read_json(Path("out.json"))["traceEvents"]
    assert {e["args"]["rank"] for e in events if "inferred" in e.get("args", ())} == {3}
