"""Stray times, ranks, and several files of one rank."""

import pytest
from databases import Export
from support import (
    FIXTURES,
    annotation,
    call,
    column,
    event,
    findings,
    kernel,
    op,
    op_rows,
    read_bytes,
    rows,
    span,
)

EPOCH_US = 1_615_207_264_505_000
HOUR_US = 3600 * 10**6
BUSY = [op("work", EPOCH_US + 10 * n, 5) for n in range(10)]
LENGTH = "SELECT min(start_ns), max(start_ns + coalesce(dur_ns, 0)) FROM events"


def test_kernels_at_time_zero_keep_their_launch_and_stretch_nothing(ingest):
    launches = [call("cudaLaunchKernel", EPOCH_US + 10 * n + 1, 1, n + 1) for n in range(10)]
    run = ingest([*BUSY, *launches, *(kernel("lost", 0, 2, n % 10 + 1) for n in range(100))])
    assert rows(run, LENGTH) == [(0, 95_000)]
    assert rows(run, "SELECT count(start_ns), count(op_id) FROM events WHERE kind = 'kernel'") == [
        (0, 100)
    ]
    assert findings(run) == {"stray_time": 100}


@pytest.mark.parametrize(
    ("stray", "found"),
    [
        (event("i", "Record Window End", EPOCH_US + 25 * HOUR_US), {"stray_time": 1}),
        (op("long before", EPOCH_US - 48 * HOUR_US, 1), {"stray_time": 1}),
        (event("C", "heap", 5, args={"used": 1}), {"stray_time": 1}),
        (op("start unset", 0, EPOCH_US + 50), {"stray_time": 1, "impossible_duration": 1}),
        (op("end unset", EPOCH_US + 7, EPOCH_US), {"impossible_duration": 1}),
        (op("past int64", 2**64, 1), {"missing_time": 1}),
    ],
)
def test_one_wild_time_does_not_stretch_the_recording(stray, found, ingest):
    run = ingest([*BUSY, stray])
    assert rows(run, LENGTH) == rows(run, "SELECT start_ns, end_ns FROM sources") == [(0, 95_000)]
    assert findings(run) == found
    assert op_rows(run)["work"]["self_ns"] == 50_000


@pytest.mark.parametrize(
    "events",
    [
        [span("a", n * HOUR_US, 1) for n in range(5)],
        [span("a", 0, 1), span("b", HOUR_US, 1)],
        [span("job", EPOCH_US + at, 5) for at in (0, 6, HOUR_US, 2 * HOUR_US)],
        [span("a", EPOCH_US + n + (n >= 1000) * HOUR_US, 1) for n in range(1008)],
        [span("main", 0, HOUR_US), *(span("late", HOUR_US - 99 + n, 1) for n in range(50))],
        [span("main", 0, 2 * HOUR_US), *(span("early", n, 1) for n in range(50))],
        [span("two windows", start + n, 1) for start in (5, HOUR_US) for n in range(20)],
    ],
)
def test_a_long_or_sparse_recording_is_left_alone(events, ingest):
    assert findings(ingest(events)) == {}


def test_one_record_an_hour_from_a_busy_second_is_a_stray(ingest):
    run = ingest([*(op("a", EPOCH_US + n, 1) for n in range(200)), op("b", EPOCH_US + HOUR_US, 1)])
    assert findings(run) == {"stray_time": 1}


def test_a_span_without_its_start_adds_no_self_time(ingest):
    run = ingest([*BUSY, annotation("ProfilerStep#1", 0, 95)])
    assert run.report("op").tables["totals"]["host_ns"].item() == 50_000


def test_many_impossible_durations_count_in_no_total(ingest):
    run = ingest([*BUSY, *(kernel("k", EPOCH_US + n, EPOCH_US, n + 1) for n in range(9))])
    assert run.report("op").tables["totals"]["device_ns"].item() is None
    assert findings(run) == {"impossible_duration": 9}


def test_ranks_share_one_clock_whatever_their_base_times(store, save):
    base = 1_711_964_646 * 10**9
    run = store.ingest(
        save([op("a", 1000, 1)], baseTimeNanoseconds=base, distributedInfo={"rank": 0}),
        save([op("a", 2.5, 1)], baseTimeNanoseconds=base + 10**6, distributedInfo={"rank": 1}),
    )
    assert rows(run, "SELECT rank, id, start_ns FROM events") == [(0, 0, 0), (1, 0, 2_500)]
    assert findings(run) == {}


@pytest.mark.parametrize(
    ("name", "recorded", "rank"),
    [
        ("rank3.json", {}, 3),
        ("worker12_step_4.json", {}, 12),
        ("host-TP-5.json", {}, 5),
        ("dp0_tp1_rank9.json", {}, 9),
        ("http2_frank1.json", {}, 0),
        ("rank3.json", {"distributedInfo": {"rank": 1}}, 1),
    ],
)
def test_the_rank_is_recorded_or_in_the_name(name, recorded, rank, store, save):
    assert store.ingest(save([op("a", 1, 1)], name, **recorded)).ranks == [rank]


def test_a_repeating_schedule_makes_one_timeline(store):
    windows = sorted(FIXTURES.glob("pytorch/schedule/*.trace.json.gz"))
    run = store.ingest(*reversed(windows))
    assert column(run, "SELECT step FROM steps") == [2, 3, 6, 7]
    assert column(run, "SELECT count(DISTINCT id) = count(*) FROM events") == [True]
    assert column(run, "SELECT count(DISTINCT track_id) FROM events WHERE kind = 'op'") == [1]
    (_, first_end), (second_start, _) = rows(run, "SELECT start_ns, end_ns FROM sources")
    assert first_end < second_start
    links = """SELECT count(*), count(*) FILTER (a.step = b.step)
        FROM events a JOIN events b ON b.id = a.forward_id"""
    ((count, in_one_step),) = rows(run, links)
    assert count == in_one_step > 0
    apart = [op_rows(store.ingest(window))["aten::addmm"]["self_ns"] for window in windows]
    assert op_rows(run)["aten::addmm"]["self_ns"] == sum(apart)


def window(start, name):
    return [
        annotation("ProfilerStep#0", start, 9),
        op(name, start + 1, 5),
        call("launch", start + 2, 1, 1),
        kernel(name, start + 3, 1, 1),
    ]


def test_ids_that_each_window_uses_again_stay_apart(store, save):
    run = store.ingest(save(window(EPOCH_US, "a")), save(window(EPOCH_US + 100, "b")))
    assert rows(run, "SELECT name, op_type, step FROM events WHERE kind = 'kernel'") == [
        ("a", "a", 0),
        ("b", "b", 1),
    ]
    assert findings(run) == {"renumbered_step": 1}


def test_files_of_one_rank_at_one_time_keep_their_own_tracks(store, save):
    run = store.ingest(save([op("a", EPOCH_US, 9)]), save([op("b", EPOCH_US + 1, 2)]))
    assert rows(run, "SELECT track_id, self_ns FROM events") == [(0, 9_000), (1, 2_000)]
    assert findings(run) == {"concurrent_files": 1}


def test_files_that_each_start_at_zero_take_turns(store, save):
    run = store.ingest(
        save([op("b", 0, 4)], "run10.json").parent, save([op("a", 0, 9)], "run9.json")
    )
    assert rows(run, "SELECT name, start_ns FROM events") == [("a", 0), ("b", 9_000)]
    assert column(run, "SELECT clock_offset_ns FROM sources") == [0, 9_000]
    assert findings(run) == {"unaligned_clock": 1}


def test_two_recordings_of_the_same_work_count_once_and_the_fuller_is_used(store, save):
    spans = [op("a", EPOCH_US, 9)]
    fuller = save([*spans, event("C", "heap", EPOCH_US, args={"used": 1})], "fuller.json")
    run = store.ingest(save(spans), fuller, save(read_bytes(fuller)))
    assert column(run, "SELECT source FROM sources") == [str(fuller)]
    assert op_rows(run)["a"]["calls"] == 1
    assert findings(run) == {"duplicate_recording": 2}


def test_two_profilers_at_once_count_the_device_work_once(store, save):
    export = Export().launch("gemm", 1000, 1).launch("relu", 3000, 2)
    export.add("TARGET_INFO_SESSION_START_TIME", utcEpochNs=EPOCH_US * 1000)
    framework = save([op("aten::mm", EPOCH_US, 2), kernel("gemm", EPOCH_US + 1, 0.1, 1)])
    run = store.ingest(framework, export.save())
    assert column(run, "SELECT name FROM events WHERE kind IN ('op', 'kernel') ORDER BY 1") == [
        "aten::mm",
        "gemm",
        "relu",
    ]
    assert findings(run) == {"duplicate_device_work": 1}
