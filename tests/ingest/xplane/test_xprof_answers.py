"""The tables beside XProf's, on real files."""

from collections import Counter

import pytest
from support import corpus, read_json, rows

RECORDED = corpus("recorded/tf2/*.xplane.pb")
PUBLIC = corpus("public/xplane_*/*.xplane.pb")


def answer(trace):
    return read_json(next(trace.parent.glob(trace.name.replace("xplane.pb", "expected.json*"))))


def xprof_ops(trace, side):
    listed = answer(trace)["framework_op_stats"]["without_idle"]
    return [op for op in listed if op["host_or_device"] == side and op["total_time"]]


@pytest.mark.parametrize("trace", [*RECORDED, *corpus("public/xplane_gpu/tf_*.xplane.pb")])
def test_host_ops(trace, store):
    run = store.ingest(trace, strict=True)
    query = """SELECT name, op_type, count(*), sum(dur_ns), sum(self_ns) FROM events
        WHERE kind = 'op' GROUP BY ALL"""
    ours = {(name, op_type): figures for name, op_type, *figures in rows(run, query)}
    # XProf counts each of an op's allocations as one more occurrence of it.
    allocations = dict(rows(run, "SELECT op_name, count(*) FROM memory_events GROUP BY 1"))
    for op in (listed := xprof_ops(trace, "Host")):
        calls, total, own = ours[op["operation"], op["type"]]
        assert calls <= op["occurrences"] <= calls + allocations.get(op["operation"], 0)
        assert (total, own) == pytest.approx(
            (op["total_time"] * 1000, op["total_self_time"] * 1000), abs=calls
        )
    assert listed


@pytest.mark.parametrize("trace", PUBLIC)
def test_kernels_or_a_tpus_ops(trace, store):
    run, theirs = store.ingest(trace, strict=True), Counter()
    if kernels := answer(trace)["kernel_stats"]:
        table = run.report("kernel").tables["kernels"]
        ours = dict(table.select("name", "total_ns").group_by("name").sum().rows())
        for kernel in kernels:
            theirs[kernel["kernel_name"]] += kernel["total_duration_us"] * 1000
    else:
        table = run.report("op").tables["ops"]
        ours = {name: ns for name, ns in table.select("name", "device_ns").rows() if ns}
        for op in xprof_ops(trace, "Device"):
            name = op["operation"].partition(".")[0] if op["type"] == "Unknown" else op["type"]
            theirs[name] += op["total_self_time"] * 1000
    assert ours == pytest.approx(dict(theirs), abs=table["calls"].max())


@pytest.mark.parametrize("trace", [*RECORDED, *PUBLIC, *corpus("recorded/jax/*.xplane.pb")])
def test_steps_and_peak_memory(trace, store):
    run, theirs = store.ingest(trace), answer(trace)
    if steps := theirs["pod_viewer"]:
        ours = dict(rows(run, "SELECT step, dur_ns FROM steps"))
        assert ours == pytest.approx(
            {step["step"]: step["total_us"] * 1000 for step in steps}, abs=1
        )
    peaks = rows(
        run, "SELECT max(allocated_bytes + stack_bytes) FROM memory_events GROUP BY allocator"
    )
    profiles = (theirs["memory_profile"] or {}).values()
    assert sorted(peak for (peak,) in peaks) == sorted(
        int(p["summary"]["peakStats"]["peakBytesInUse"]) for p in profiles
    )
