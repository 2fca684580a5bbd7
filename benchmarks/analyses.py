"""The costly views: memory, and the critical path."""

import importlib.util
import subprocess
import sys
from pathlib import Path

from jobs import HERE, TRACEKIT, Rows, heading, main_job, peer_case, row, tile, view_case
from measure import run_rounds


def memory(shared: Path, folder: Path, rounds: int) -> Rows:
    subprocess.run([sys.executable, HERE / "memory_inputs.py", shared, folder], check=True)
    tiny = shared / "corpus/public/memory-snapshot/tiny_full_history.pickle.gz"
    warming = [TRACEKIT, "report", tiny, "--view", "fragmentation", "--store", folder / "small"]
    subprocess.run(warming, check=True, capture_output=True)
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


def path(shared: Path, folder: Path, rounds: int) -> Rows:
    trace = shared / "corpus/public/kineto/large_memory_nccl_v100.pt.trace.json.gz"

    def from_file(label: str, file: Path):
        case = main_job(label, file, folder / "store", views=())
        case.commands = [[TRACEKIT, "report", file, "--view", "critical-path"]]
        return case

    ours = from_file("tracekit: every step, from the file", trace)
    peers = [peer_case("HolisticTraceAnalysis: the same", "hta_paths", trace, folder)]
    peers *= bool(importlib.util.find_spec("hta"))
    tenfold = from_file(
        "tracekit: ten times the events", tile(shared, trace, folder / "10.json", 10)
    )
    run_rounds([ours, *peers, tenfold], rounds)
    return [
        heading("Critical path of `large_memory_nccl_v100`"),
        row(ours, ours),
        *(row(case, ours, "5 or more") for case in peers),
        row(tenfold, ours, "10 at most"),
    ]
