import pytest
from support import call, corpus, expected_for, kernel, notes, op, span, table

TRACE = [
    *(call("cudaLaunchKernel", 2 * n, 1, n + 1) for n in range(4)),
    kernel("a", 10, 40, 1),
    kernel("b", 55, 10, 2),
    kernel("ncclKernel_AllReduce", 30, 50, 3, tid=8),
    kernel("Memcpy DtoH", 200, 10, 4, "gpu_memcpy", bytes=1000),
    op("tokenise", 220, 200),
    call("cudaLaunchKernel", 430, 4, 5),
    kernel("a", 440, 2, 5),
]


def test_time_is_measured_by_union_and_idle_time_has_a_cause(ingest):
    run = ingest(TRACE)
    (device,) = table(run, "gpu")
    columns = ("busy_ns", "idle_ns", "compute_ns", "copy_ns", "communication_ns", "hidden_ns")
    assert [device[column] // 1000 for column in columns] == [82, 350, 52, 10, 50, 30]
    gaps = [(g["gap_ns"], g["cause"], g["host_activity"]) for g in table(run, "gpu", "gaps")]
    assert gaps == [(230_000, "host", "tokenise"), (120_000, "dependency", None)]
    assert [row["max_queue_depth"] for row in table(run, "gpu", "streams")] == [3, 1]
    (launches,) = table(run, "gpu", "launches")
    assert (launches["calls"], launches["max_delay_ns"], launches["shorter_share"]) == (
        5,
        193_000,
        0.2,
    )


def test_the_time_between_two_files_is_not_idle(store, save):
    files = [save([kernel("k", 1.7e15 + at + n, 1, 1 + n) for n in (0, 3)]) for at in (0, 10**6)]
    assert table(store.ingest(*files), "gpu")[0]["idle_ns"] == 4000


def test_sequences_and_hardware_counters(ingest):
    events = [kernel(name, 10 * n, 1, n + 1) for n, name in enumerate("abcxabcyabc")]
    events += [span("gemm", n, 1, "cuda_profiler_range", **{"sm.ops": 5 + n}) for n in (1, 3)]
    run = ingest(events)
    assert [tuple(row.values()) for row in table(run, "gpu", "sequences")] == [
        ("a", "b", "c", 3, 9000)
    ]
    assert [tuple(row.values()) for row in table(run, "gpu", "counters")] == [
        ("gemm", "sm.ops", 2, 14, 7)
    ]


@pytest.mark.parametrize("trace", corpus("public/kineto/ddp_*", "public/kineto/large_*"))
def test_overlap_and_idle_time_equal_the_references(trace, store):
    want, run = expected_for(trace), store.ingest(trace)
    ((rank, raw),), (device,) = want["raw"].items(), table(run, "gpu")
    assert (device["compute_ns"], device["communication_ns"], device["hidden_ns"]) == (
        raw["compute_busy_ns"],
        raw["comm_busy_ns"],
        raw["comm_compute_overlap_ns"],
    )
    idle = want["hta_unrounded_all_steps"]["idle"][rank]
    got = {str(row["stream"]): row["host_wait_ns"] / 1000 for row in table(run, "gpu", "streams")}
    assert got == pytest.approx(
        {stream: row["host_wait_us"] for stream, row in idle.items()}, abs=1
    )


def test_a_summary_of_kernels_points_to_the_kernel_view(ingest):
    header = "Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns)"
    run = ingest(f"{header},Name\n100.0,50,1,50.0,50.0,50,50,0.0,saxpy\n".encode())
    assert "--view kernel has its totals" in notes(run, "gpu")


@pytest.mark.parametrize("streams", [(7, 8), (8, 7)])
def test_a_gap_ends_with_the_work_that_was_launched_first(streams, ingest):
    calls = [call("cudaLaunchKernel", ts, 1, n) for n, ts in enumerate((0, 2, 90), 1)]
    work = [kernel("b", 100, 5, n, tid=stream) for n, stream in enumerate(streams, 2)]
    run = ingest([*calls, kernel("a", 5, 5, 1), *sorted(work, key=lambda event: event["tid"])])
    assert [row["cause"] for row in table(run, "gpu", "gaps")] == ["dependency"]


def test_of_two_spans_that_are_equally_long_the_inner_explains_a_gap(ingest):
    run = ingest([*TRACE, op("split", 220, 200)])
    assert table(run, "gpu", "gaps")[0]["host_activity"] == "split"


def test_only_numbers_are_counters_or_an_occupancy(ingest):
    args = {'a"b': 1, "endless": "inf", "lost": "nan", "none": None, "list": [1], "sm.cycles": 7}
    launched = kernel("k", 0, 5, 1) | {"args": {"est. achieved occupancy %": "inf"}}
    run = ingest([span("k", 0, 5, "cuda_profiler_range") | {"args": args}])
    assert [(r["counter"], r["total"]) for r in table(run, "gpu", "counters")] == [("sm.cycles", 7)]
    assert table(ingest([launched]), "kernel")[0]["occupancy"] is None
