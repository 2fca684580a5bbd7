"""Real captures against what `nsys stats` and `nvprof -i` printed for them."""

import os
import re
import shutil
from collections import Counter

import pytest
from support import corpus, read_json, rows

NSYS = shutil.which(os.environ.get("TRACEKIT_NSYS") or "nsys")
BY_NAME = "SELECT name, count(*), sum(dur_ns)::BIGINT FROM events WHERE kind = '{}' GROUP BY name"


def reference_for(path):
    return read_json(path.with_name(path.name.removesuffix(".gz") + ".expected.json"))


def tally(found):
    calls, times = Counter(), Counter()
    for name, count, total in found:
        calls[name] += count
        times[name] += total
    return calls, times


def listed(reference, key):
    return [(row["name"], row["calls"], row["total_ns"]) for row in reference.get(key) or ()]


def without_version(found):
    return tally((re.sub(r"_v\d{4,5}$", "", name), *figures) for name, *figures in found)


@pytest.mark.parametrize("path", corpus("public/nsys-sqlite/*", "public/nsys-other/*"))
def test_kernel_and_api_totals_equal_nsys_stats(path, store):
    if path.suffix == ".nsys-rep" and not NSYS:
        pytest.skip("nsys is not installed")
    reference, run = reference_for(path), store.ingest(path)
    kernels = run.report("kernel").tables["kernels"].select("name", "calls", "total_ns").rows()
    assert tally(kernels) == tally(listed(reference, "kernels"))
    calls = rows(run, BY_NAME.format("api"))
    assert sum(count for _, count, _ in calls) == reference["api_count"]
    if reference.get("nsys_api") and reference["api_count"] == reference["api_table_rows"]:
        assert tally(calls) == without_version(listed(reference, "nsys_api"))
    if "kernels_with_launch_call" in reference:
        query = "SELECT count(launcher_id) FROM events WHERE kind = 'kernel'"
        assert rows(run, query) == [(reference["kernels_with_launch_call"],)]


@pytest.mark.parametrize("path", corpus("public/nvprof-sqlite/*"))
def test_kernel_and_api_totals_equal_nvprofs(path, store):
    reference, run = reference_for(path), store.ingest(path)
    kernels = rows(run, BY_NAME.format("kernel"))
    assert sorted(row[1:] for row in kernels) == sorted(
        row[1:] for row in listed(reference, "kernels")
    )
    assert not any(name.startswith("_Z") for name, *_ in kernels)
    calls, times = tally(rows(run, BY_NAME.format("api")))
    their_calls, their_times = tally(listed(reference, "nvprof_api"))
    assert calls == their_calls
    assert dict(times) == pytest.approx(dict(their_times), rel=1e-4, abs=1)


@pytest.mark.parametrize("path", corpus("public/nsys-csv/*", "public/nvprof-text/[blt]*"))
def test_a_printed_report_holds_what_its_capture_did(path, store):
    reference, run = reference_for(path), store.ingest(path, strict=True)
    query = """SELECT kind, sum(calls)::BIGINT FROM (
        SELECT kind, 1 AS calls FROM events
        UNION ALL SELECT kind, calls FROM totals) GROUP BY kind"""
    counts = dict(rows(run, query))
    counts["nvtx"] = counts.get("annotation", 0) + counts.get("op", 0)
    wanted = {
        kind: reference[f"{kind}_count"]
        for kind in ("kernel", "memcpy", "api", "nvtx")
        if f"{kind}_count" in reference
    }
    assert {kind: counts.get(kind, 0) for kind in wanted} == wanted != {}
