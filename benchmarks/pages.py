"""The HTML page of every view, beside its run's ingest."""

import json
import random
from pathlib import Path

from jobs import TRACEKIT, Rows, heading, main_job, row, tile, view_case
from measure import run_rounds
from scale import COPIES, DDP

RANKS, STEPS, COLLECTIVES_A_STEP = 8, 100, 100


def _events(rank: int) -> list[dict]:
    """Each layer multiplies, and then reduces. Every rank's collective ends at the same time."""
    chance, events = random.Random(rank), []

    def add(name: str, category: str, start: float, length: float, **args: object) -> None:
        place = (0, args["stream"]) if category == "kernel" else (1, 1)
        event = {"ph": "X", "cat": category, "name": name, "pid": place[0], "tid": place[1]}
        events.append(event | {"ts": 1.7e15 + start, "dur": length, "args": args})

    for step in range(STEPS):
        first = step * COLLECTIVES_A_STEP
        add(f"ProfilerStep#{step}", "user_annotation", 500 * first, 500 * COLLECTIVES_A_STEP)
        for number in range(first, first + COLLECTIVES_A_STEP):
            at, work = 500 * number, chance.randrange(200, 260) + 40 * (rank == 5)
            add("aten::mm", "cpu_op", at + 5, 30)
            add("cudaLaunchKernel", "cuda_runtime", at + 15, 10, correlation=2 * number + 1)
            add("gemm", "kernel", at + 30, work, correlation=2 * number + 1, stream=7, device=0)
            add("nccl:all_reduce", "user_annotation", at + 40, 30)
            add("cudaLaunchKernel", "cuda_runtime", at + 50, 10, correlation=2 * number + 2)
            facts = {"Collective name": "allreduce", "In msg nelems": 1 << 20, "dtype": "Float"}
            facts |= {"Group size": RANKS, "correlation": 2 * number + 2, "stream": 7, "device": 0}
            add("ncclDevKernel_AllReduce_Sum_f32", "kernel", at + 32 + work, 450 - work, **facts)
    return events


def many_collectives(folder: Path) -> Path:
    folder.mkdir()
    for rank in range(RANKS):
        trace = {"distributedInfo": {"backend": "nccl", "rank": rank, "world_size": RANKS}}
        (folder / f"{rank}.json").write_text(json.dumps(trace | {"traceEvents": _events(rank)}))
    return folder


def pages(shared: Path, folder: Path, rounds: int) -> Rows:
    inputs = {
        "500 MB": (tile(shared, shared / DDP, folder / "trace.json", COPIES["500 MB"]), "2GB"),
        "8 ranks with 10,000 collectives each": (many_collectives(folder / "ranks"), "1GB"),
    }
    rows, page = [heading("The HTML page of every view")], folder / "page.html"
    for number, (label, (path, limit)) in enumerate(inputs.items()):
        store, options = folder / f"store{number}", ("--memory-limit", limit)
        ingest = main_job(f"tracekit: ingest of {label}", path, store, views=())
        whole = view_case("overview", store, label=f"Its page, with `--memory-limit {limit}`")
        whole.commands = [[TRACEKIT, "report", "--output", page, "--store", store, *options]]
        run_rounds([ingest, whole], rounds)
        whole.label += f", which has {page.stat().st_size / 1e6:.1f} MB"
        rows += [row(ingest, ingest), row(whole, ingest, f"4 at most, in {limit[0]} GB")]
    return rows
