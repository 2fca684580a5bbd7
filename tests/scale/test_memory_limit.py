import gzip
import random
import subprocess
import sys
import threading

import numpy as np
import pytest
import zstandard
from snapshots import Allocator
from support import (
    CNN,
    FIXTURES,
    GPU_JOB,
    all_rows,
    annotation,
    call,
    column,
    kernel,
    notes,
    op,
    rows,
    table,
)

import tracekit
from tracekit.analysis.replay import stretches
from tracekit.analysis.steps import sample
from tracekit.loading import rank_writer
from tracekit.loading.normalise import timeline
from tracekit.runtime import arena, memory_limit, spilling

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux spills")


def many_ops(count):
    spans = (f'{{"ph":"X","name":"n{n % 7}","ts":{n},"dur":{2 - n % 2}}}' for n in range(count))
    return f"[{','.join(spans)}]".encode()


@on_linux
@pytest.mark.parametrize("files", [1, 2])
def test_an_ingest_that_spills_gives_the_same_tables(files, store, save, monkeypatch):
    paths = [save(many_ops(150_000 + n), f"rank{n}.json") for n in range(files)]
    usual = store.ingest(*paths, run="a")
    monkeypatch.setattr(memory_limit, "PROGRAM_BYTES", 499 * 10**6)
    used, spill_file = [], memory_limit.spill_file
    monkeypatch.setattr(
        "tracekit.runtime.growing.spill_file", lambda: used.append(1) or spill_file()
    )
    spilled = tracekit.Store("other", memory_limit="500MB").ingest(*paths, run="a")
    assert used
    monkeypatch.undo()
    assert all_rows(spilled) == all_rows(usual)


@on_linux
def test_arrays_far_beyond_the_limit_keep_their_values_and_stay_within_it():
    script = """if True:
        import resource
        import numpy as np
        resource.setrlimit(resource.RLIMIT_AS, (64 << 30, 64 << 30))  # as batch systems do
        from tracekit.runtime.memory_limit import expect, limited
        with limited(600 * 10**6):
            expect(10**10)
            arrays = [np.full(5_000_000, n) for n in range(30)]
            del arrays[3]
            assert not np.zeros(5_000_000).any()
            arrays[0].resize(9_000_000, refcheck=False)
            assert [int(a.mean()) for a in arrays] == [n for n in range(30) if n != 3]
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) * 1024 < 600 * 10**6


def test_blocks_take_the_first_gap_that_fits():
    state, chance, taken = np.zeros(arena.STATE_WORDS, np.int64), random.Random(0), {}
    state[arena.CAPACITY] = 40 * 4096
    for _ in range(300):
        if taken and chance.random() < 0.45:
            arena.release_block(state, 4096 * (start := chance.choice([*taken])))
            del taken[start]
            continue
        pages, used = chance.randint(1, 6), {page for own in taken.values() for page in own}
        free = (at for at in range(41 - pages) if used.isdisjoint(range(at, at + pages)))
        if (start := next(free, None)) is not None:
            taken[start] = range(start, start + pages)
        assert arena.take_block(state, pages * 4096 - 9) == (-1 if start is None else start * 4096)


PATH = "SELECT * EXCLUDE (run) FROM critical_path ORDER BY aligned_start_ns"
REPLAYED = "SELECT rank, event_id, step FROM slack ORDER BY ALL"
PAIRS = ["pairs/three_ranks/before", "pairs/teacher_halved/before"]


@pytest.mark.parametrize("trace", PAIRS)
def test_a_path_in_stretches_is_the_path_of_the_whole(trace, store, monkeypatch):
    run = store.ingest(FIXTURES / trace)
    query = "SELECT step, rank, name, start_ns, dur_ns FROM critical_path ORDER BY start_ns"
    whole = rows(run, query), rows(run, REPLAYED)
    monkeypatch.setattr(stretches, "_SHARE_OF_LIMIT", 0)
    run = tracekit.Store("other").ingest(FIXTURES / trace)  # the first has its path saved
    assert (rows(run, query), rows(run, REPLAYED)) == whole
    assert "in 3 stretches" in notes(run, "critical-path")
    assert "only steps 6 to 7" in " ".join(run.whatif().notes)


@pytest.fixture
def in_stretches(monkeypatch):
    """Ingests a trace again, as a large run whose stretches have three steps."""

    def ingest(trace):
        monkeypatch.setattr(stretches, "_QUICKEST_EVENTS", 1)
        monkeypatch.setattr(stretches, "_FILL", 0)
        monkeypatch.setattr(stretches, "_QUICKEST_STEPS", 3)
        monkeypatch.setattr(stretches, "usable_cores", lambda: 2)
        monkeypatch.setattr(sample, "WHOLE_RUN_EVENTS", 0)
        return tracekit.Store("other").ingest(trace)

    return ingest


def host_running_ahead(steps=24, between_syncs=8):
    events, at, free = [], 0, 0
    for n in range(steps):
        start = max(free, at + 20)
        events += [call("cudaLaunchKernel", at + 5, 10, n + 1), kernel("k", start, 400, n + 1)]
        free, length = start + 400, 100
        if n % between_syncs == between_syncs - 1:
            events.append(call("cudaDeviceSynchronize", at + 30, free - at - 25, 1000 + n))
            length = free - at + 10
        events.append(annotation(f"ProfilerStep#{n}", at, length))
        at += length
    return events


def test_a_large_run_is_cut_only_where_the_host_is_not_ahead(save, store, in_stretches):
    expected = rows(store.ingest(trace := save(host_running_ahead())), PATH)
    assert rows(run := in_stretches(trace), PATH) == expected
    assert "in 3 stretches" in notes(run, "critical-path")


def test_a_cut_that_the_limit_forces_counts_no_time_twice(save, store, monkeypatch):
    query = "SELECT name, sum(dur_ns) FROM critical_path GROUP BY name HAVING name = 'k'"
    whole = store.ingest(trace := save(host_running_ahead()))
    expected = rows(whole, query), column(whole, "SELECT sum(dur_ns) FROM critical_path")
    monkeypatch.setattr(stretches, "_SHARE_OF_LIMIT", 0)
    run = tracekit.Store("other").ingest(trace)
    assert (rows(run, query), column(run, "SELECT sum(dur_ns) FROM critical_path")) == expected


@pytest.mark.parametrize("start", [0, 100], ids=["before the steps", "with the first"])
def test_a_range_around_the_steps_names_their_gaps_in_every_stretch(
    start, save, store, in_stretches
):
    events = [annotation("train_epoch", start, 12_000)]
    for n in range(12):
        events += [annotation(f"ProfilerStep#{n}", 100 + 1000 * n, 700)]
        events += [call("cudaLaunchKernel", 700 + 1000 * n, 10, n + 1)]
        events += [kernel("k", 720 + 1000 * n, 200, n + 1)]  # so the step's time reaches the gap
    events.append(annotation("prefetch", 150, 11_000, tid=2))
    whole = store.ingest(trace := save(events))
    expected = rows(whole, PATH), rows(whole, REPLAYED)
    assert "train_epoch" in column(whole, "SELECT name FROM critical_path WHERE start_ns > 9e6")
    assert (rows(run := in_stretches(trace), PATH), rows(run, REPLAYED)) == expected


def test_stretches_on_several_threads_keep_the_work_between_steps(save, store, in_stretches):
    events = []
    for n in range(9):  # each step's kernel queues behind one that is launched before the step
        at = 1000 * n
        events += [
            call("cudaLaunchKernel", at, 10, 2 * n + 1),
            kernel("a", at + 20, 500, 2 * n + 1),
        ]
        events += [annotation(f"ProfilerStep#{n}", at + 100, 800)]
        events += [call("cudaLaunchKernel", at + 110, 10, 2 * n + 2)]
        events += [kernel("b", at + 521, 300, 2 * n + 2)]
        events += [call("cudaDeviceSynchronize", at + 130, 700, 100 + n)]
    whole = store.ingest(trace := save(events))
    expected = rows(whole, PATH), rows(whole, REPLAYED)
    assert column(whole, "SELECT count(*) FROM critical_path WHERE name = 'a'") == [9]
    run = in_stretches(trace)
    assert (rows(run, PATH), rows(run, REPLAYED)) == expected
    assert "in 3 stretches" in notes(run, "critical-path")


@pytest.mark.parametrize("rank", [None, 0, 1])
@pytest.mark.parametrize("meets", [None, 1, 7, 11])
def test_ranks_that_seldom_meet_keep_one_path_through_the_stretches(
    rank, meets, save, store, in_stretches
):
    """Rank 0 waits for rank 1 in at most one step, and is the last to end in every other step."""
    for own in range(2):
        events = []
        for n in range(12):
            at, work = 1000 * n, 300 + 400 * own
            events += [annotation(f"ProfilerStep#{n}", at, 950 + 40 * ((n + own) % 2))]
            events += [op(f"aten::mm_{own}", at + 10, work)]
            if n == meets:
                events += [annotation("gloo:all_reduce", at + 10 + work, 890 - work)]
        path = save(events, f"job/{own}.json", distributedInfo={"rank": own, "world_size": 2})
    expected = table(store.ingest(path.parent), "critical-path", "path", rank=rank, limit=0)
    assert len(expected) > 24
    run = in_stretches(path.parent)
    assert table(run, "critical-path", "path", rank=rank, limit=0) == expected
    assert "in 4 stretches" in notes(run, "critical-path", rank=rank)


@pytest.mark.parametrize("trace", ["pytorch/groups", "pytorch/cnn.pt.trace.json.gz"])
def test_packing_finished_columns_changes_no_table(trace, store, monkeypatch):
    expected = all_rows(store.ingest(FIXTURES / trace))
    monkeypatch.setattr(timeline, "PACKED_ABOVE_ROWS", 0)
    for module in (timeline, rank_writer):
        monkeypatch.setattr(module, "ROW_GROUP_ROWS", 700)
    assert all_rows(tracekit.Store("packed").ingest(FIXTURES / trace)) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux spills")
def test_a_numpy_that_cannot_spill_costs_only_memory(store, monkeypatch, caplog):
    expected = all_rows(store.ingest(CNN))
    monkeypatch.setattr(memory_limit, "PROGRAM_BYTES", 500 * 10**6)
    monkeypatch.setattr(spilling, "_arenas_of", lambda process: ([], threading.Lock()))
    monkeypatch.setattr(spilling, "_KNOWN_ABI", 3)
    assert all_rows(tracekit.Store("other", memory_limit="500MB").ingest(CNN)) == expected
    assert "may exceed the memory limit" in caplog.text


def test_a_query_gets_its_share_of_the_limit(ingest, cli):
    ingest(GPU_JOB)
    hungry = "SELECT len(list(range)) FROM range(300_000_000)"
    result = cli("sql", hungry, "--memory-limit", "500MB")
    assert result.status == 1
    assert "Raise --memory-limit" in result.err
    assert cli("report", "--memory-limit", "1MB").status == 2
    assert cli("report", "--memory-limit", "lots").status == 2


def test_a_snapshot_that_would_not_fit_is_refused_before_it_is_loaded(save, cli, store):
    (allocator := Allocator()).allocate(512)
    path = save(allocator.dumps() + bytes(60 << 20), "big.pickle")
    result = cli("ingest", path, "--memory-limit", "500MB")
    assert (result.status, store.path.exists()) == (1, False)
    assert "big.pickle: this format must be loaded whole" in result.err
    assert table(store.ingest(path), "memory")[0]["peak_bytes"] == 512


def test_more_events_than_rows_can_number_are_refused(ingest, monkeypatch):
    monkeypatch.setattr("tracekit.runtime.growing.MOST_ROWS", 20)
    with pytest.raises(tracekit.InputError, match=r"trace0\.json: it has over 20 events"):
        ingest(GPU_JOB)


def test_a_cgroup_above_the_own_one_limits_it_too(save, tmp_path):
    membership = save(b"4:memory:/job\n1:cpu:/job\n0::/pod/own\n", "cgroup")
    save(b"max\n", "groups/pod/own/memory.max")
    save(b"700\n", "groups/pod/memory.max")
    save(b"900\n", "groups/memory/job/memory.limit_in_bytes")
    assert list(memory_limit._cgroup_limits(membership, tmp_path / "groups")) == [900, 700]


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_a_file_that_expands_without_end_is_refused(compress, save, cli):
    bomb = compress(b'[{"ph":"X","name":"a","ts":0,"dur":1},') + compress(b" " * 10**7) * 3000
    result = cli("ingest", save(bomb), CNN, "--memory-limit", "1GB")
    assert result.status == 1
    assert "expands over 500 times" in result.err
