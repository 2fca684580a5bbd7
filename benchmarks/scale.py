"""Many ranks, and very large files."""

from pathlib import Path

from jobs import Rows, heading, main_job, row, tile, view_case
from measure import run_rounds


def pod(shared: Path, folder: Path, rounds: int) -> Rows:
    sources = sorted((shared / "corpus/public/kineto/dlrm_8rank_v100").iterdir())
    (ranks := folder / "ranks").mkdir()
    for rank in range(256):
        tile(shared, sources[rank % 8], ranks / f"{rank}.json", 4, "--rank", str(rank))
    ingest = main_job("tracekit: ingest of 256 ranks", ranks, folder / "store", views=())
    views = [view_case(view, folder / "store") for view in ("pod", "overview", "op")]
    run_rounds([ingest, *views], rounds)
    return [heading("256 ranks"), *(row(case, ingest) for case in (ingest, *views))]
