import pickle

import pytest
from snapshots import MIB, Allocator
from support import findings, op, record, rows, table

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


class Job:
    """Each step keeps 30 MiB, in a segment of its own."""

    def __init__(self, tick=10):
        self.allocator, self.marks, self.tick = Allocator(), [], tick

    def dump_after(self, steps, ring=0):
        for _ in range(steps):
            for stage in ("START", "END"):
                self.allocator.time += self.tick
                self.marks.append({"name": LOADER, "stage": stage, "time_us": self.allocator.time})
            self.allocator.allocate(30 * MIB, "keep")
            self.allocator.free(self.allocator.allocate(700))
        snapshot = self.allocator.snapshot(-ring)
        return pickle.dumps(snapshot | {"external_annotations": self.marks})


def ingested(store, save, *dumps):
    # The names are in the wrong order.
    return store.ingest([save(dump, f"{9 - n}.pickle") for n, dump in enumerate(dumps)])


@pytest.mark.parametrize(("ring", "files"), [(0, 1), (28, 3), (27, 3), (25, 3)])
def test_the_history_that_dumps_share_counts_once(ring, files, store, save):
    job = Job()
    run = ingested(store, save, job.dump_after(5), *(job.dump_after(4, ring) for _ in range(2)))
    (summary,) = table(run, "memory")
    assert (summary["allocations"], summary["frees"]) == (26, 13)
    assert summary["allocated_bytes"] == 13 * 30 * MIB
    assert rows(run, "SELECT count(*), count(DISTINCT start_ns) FROM events") == [(13, 13)]
    assert (run.sql("FROM sources").height, "concurrent_files" in findings(run)) == (files, False)
    assert table(run, "memory", "leaks")[0]["growth_bytes"] == 30 * MIB
    assert table(run, "fragmentation", at="#3")[0]["reserved_bytes"] == 62 * MIB


def test_dumps_that_share_only_annotations_keep_their_histories(store, save):
    job = Job()
    run = ingested(store, save, job.dump_after(4), job.dump_after(4, ring=10))
    assert table(run, "memory")[0]["allocations"] == 8 + 4
    assert run.sql("FROM events").height == 8


@pytest.mark.parametrize("ring", [0, 1, 6])
def test_each_failure_is_kept_once(ring, store, save):
    job = Job()
    job.dump_after(2)
    job.allocator.fail(900 * MIB)
    before = job.dump_after(2)
    job.allocator.fail(4000 * MIB)
    run = ingested(store, save, before, job.dump_after(0, ring))
    failed = rows(run, "SELECT requested_bytes FROM memory_failures ORDER BY 1")
    assert failed == [(900 * MIB,), (4000 * MIB,)]
    assert table(run, "memory")[0]["allocations"] == 8


def test_the_dumps_of_two_processes_are_both_whole(store, save):
    run = ingested(store, save, Job().dump_after(3), Job(tick=11).dump_after(3))
    assert (table(run, "memory")[0]["allocations"], findings(run)["concurrent_files"]) == (12, 1)


def test_of_two_traces_of_the_same_work_the_one_with_memory_is_kept(store, save):
    marks = [{"ph": "i", "name": "mark", "pid": 1, "tid": 1, "ts": n} for n in (1, 2)]
    run = store.ingest([save([op("a", 0, 9), *marks]), save([op("a", 0, 9), record(1, 64, 8)])])
    assert (findings(run), table(run, "memory")[0]["peak_bytes"]) == (
        {"duplicate_recording": 1},
        64,
    )
