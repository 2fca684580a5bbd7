import pytest
from support import CNN, annotation, call, kernel, op

import tracekit


def test_kernels_by_name_and_op_with_copies_apart(ingest):
    run = ingest(
        [
            annotation("ProfilerStep#1", 0, 9),
            annotation("ProfilerStep#2", 10, 19),
            *(op(name, 10 * n + 1, 3) for n, name in enumerate(["mm", "mm", "bmm"])),
            *(call("cudaLaunchKernel", 10 * n + 2, 1, n + 1) for n in range(3)),
            *(kernel("gemm", 40 + 50 * n, dur, n + 1) for n, dur in enumerate([10, 30, 20])),
            kernel("Memcpy HtoD", 200, 20, 9, "gpu_memcpy", bytes=64),
        ]
    )
    tables = run.report("kernel").tables
    assert tables["kernels"].columns == [
        "name",
        "op",
        "calls",
        "total_ns",
        "share",
        "mean_ns",
        "min_ns",
        "max_ns",
    ]
    assert tables["kernels"].rows() == [
        ("gemm", "mm", 2, 40_000, 0.5, 20_000, 10_000, 30_000),
        ("gemm", "bmm", 1, 20_000, 0.25, 20_000, 20_000, 20_000),
    ]
    assert tables["copies"].select("name", "size_bytes", "share").rows() == [
        ("Memcpy HtoD", 64, 0.25)
    ]
    assert run.report("kernel", step=1).tables["kernels"]["total_ns"].to_list() == [10_000]


@pytest.mark.parametrize("table", ["kernels", "copies", "graphs"])
def test_without_device_work_the_tables_are_empty_and_a_note_says_how_to_record(table):
    report = tracekit.load(CNN).report("kernel")
    assert report.tables[table].is_empty()
    assert "ProfilerActivity.CUDA" in report.notes[0]
