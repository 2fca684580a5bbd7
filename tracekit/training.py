"""From `torch.profiler` straight into the store."""

import logging
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tracekit.api import Store, StrPath

_log = logging.getLogger("tracekit")


def _job_and_rank(own: str, run: str | None) -> tuple[str, int]:
    """The first rank to ask names the job. It is no collective, so not every rank need profile."""
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return own, 0
    shared = distributed.distributed_c10d._get_default_store()
    agreed = shared.compare_set(f"tracekit/job/{run or ''}", "", own)
    return agreed.decode(), distributed.get_rank()


def _ingest(folder: Path, options: list[str]) -> None:
    """The ranks take turns, and one whose files have been ingested meanwhile does nothing."""
    from filelock import FileLock

    with FileLock(folder / ".lock"):
        traces, done = "\n".join(sorted(p.name for p in folder.glob("rank*"))), folder / ".ingested"
        if done.exists() and done.read_text() == traces:
            return
        command = [sys.executable, "-m", "tracekit", "ingest", str(folder), "--replace", *options]
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if ended.returncode:
            _log.warning("%s was not ingested: %s", folder, ended.stderr)
        else:
            done.write_text(traces)


def trace_handler(
    run: str | None = None, *, store: Store | StrPath | None = None, folder: StrPath = "traces"
) -> Callable[[Any], None]:
    """For `torch.profiler.profile(on_trace_ready=...)`, on any number of ranks.

    Each trace is saved below `folder`, which the ranks must share. A process in the background then
    makes one run of all that the job has saved, and the program waits for that before it exits.
    An earlier run of the same name is replaced.
    """
    store = store if isinstance(store, Store) else Store(store)
    root, own = Path(folder).absolute(), f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    cluster, limit = store._catalog.cluster, store._catalog.memory_limit
    given = {"store": store.path, "run": run, "memory-limit": limit}
    given |= {"engine": "ray", "ray-address": cluster.address} if cluster else {}
    options = [f"--{flag}={value}" for flag, value in given.items() if value is not None]

    def handle(profiler: Any) -> None:
        job, rank = _job_and_rank(own, run)
        draft = (traces := root / job) / f".{socket.gethostname()}.{os.getpid()}.json"
        try:
            traces.mkdir(parents=True, exist_ok=True)
            profiler.export_chrome_trace(str(draft))
            draft.replace(traces / f"rank{rank}.{time.time_ns()}.pt.trace.json")
        except OSError as error:  # the training is worth more than its trace
            _log.warning("a trace was not saved in %s: %s", traces, error)
        else:
            threading.Thread(target=_ingest, args=(traces, options), daemon=False).start()

    return handle
