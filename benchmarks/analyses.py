"""The costly views: memory, and the critical path."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

from jobs import HERE, Rows, from_file, heading, main_job, peer_case, row, tile, view_case
from measure import Case, run_rounds


def memory(shared: Path, folder: Path, rounds: int) -> Rows:
    subprocess.run([sys.executable, HERE / "memory_inputs.py", shared, folder], check=True)
    snapshot, rows, cases = folder / "snapshot.pickle", [], []
    for millions in (1, 10):
        trace, store = folder / f"{millions}.json", folder / f"store{millions}"
        label = f"tracekit: ingest of {millions} million memory events"
        cases += [main_job(label, trace, store, views=()), view_case("fragmentation", store)]
    size = snapshot.stat().st_size / 1e6
    peer = peer_case(f"`pickle.load` of a {size:.0f} MB snapshot", "unpickle", snapshot, folder)
    ours = main_job("tracekit: ingest of the snapshot", snapshot, folder / "store", views=())
    run_rounds([*cases, peer, ours], rounds)
    for ingest, view, target in zip(cases[::2], cases[1::2], ("", "below 1"), strict=True):
        rows += [row(ingest, ingest), row(view, ingest, target)]
    target = "2 at most, in 1.5 times the memory"
    return [heading("Memory"), *rows, row(peer, peer), row(ours, peer, target)]


def many_streams(file: Path, count: int) -> Path:
    """Write a trace in which each stream has one kernel, and the host waits for the device."""
    events = [{"cat": "user_annotation", "name": "ProfilerStep#1", "ts": 0, "dur": 100 * count}]
    for n in range(count):
        for name, start, length in (("cudaLaunchKernel", 0, 10), ("cudaDeviceSynchronize", 20, 50)):
            call = {"cat": "cuda_runtime", "name": name, "ts": 100 * n + start, "dur": length}
            events.append(call | {"args": {"correlation": 100 * n + start + 1}})
        kernel = {"cat": "kernel", "name": "k", "pid": 0, "tid": n, "ts": 100 * n + 15, "dur": 50}
        events.append(kernel | {"args": {"correlation": 100 * n + 1, "stream": n, "device": 0}})
    spans = [{"ph": "X", "pid": 1, "tid": 1} | event for event in events]
    file.write_text(json.dumps({"traceEvents": spans}))
    return file


def path(shared: Path, folder: Path, rounds: int) -> Rows:
    trace = shared / "corpus/public/kineto/large_memory_nccl_v100.pt.trace.json.gz"

    def path_of(label: str, file: Path) -> Case:
        return from_file(label, file, folder / "store", "critical-path")

    ours = path_of("tracekit: every step, from the file", trace)
    peers = [peer_case("HolisticTraceAnalysis: the same", "hta_paths", trace, folder)]
    peers *= bool(importlib.util.find_spec("hta"))
    tenfold = path_of("tracekit: ten times the events", tile(shared, trace, folder / "10.json", 10))
    few, many = (
        path_of(f"tracekit: {count:,} streams", many_streams(folder / f"{count}.json", count))
        for count in (300, 3000)
    )
    run_rounds([ours, *peers, tenfold, few, many], rounds)
    return [
        heading("Critical path of `large_memory_nccl_v100`"),
        row(ours, ours),
        *(row(case, ours, "5 or more") for case in peers),
        row(tenfold, ours, "10 at most"),
        row(few, few),
        row(many, few, "10 at most"),
    ]
