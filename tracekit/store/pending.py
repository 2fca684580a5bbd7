"""A run that is being written. It has no manifest, so no reader sees it."""

import itertools
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tracekit.store.catalog import Catalog
from tracekit.store.manifest import MANIFEST

_SCRATCH = "pending"


@dataclass(frozen=True)
class PendingRun:
    name: str
    folder: Path

    @property
    def scratch(self) -> Path:
        """A folder that is gone once the ingest ends."""
        return self.folder / _SCRATCH


def _sweep(catalog: Catalog) -> set[str]:
    """Remove what killed ingests left behind, and return the names that live ones hold."""
    names: set[str] = set()
    for folder in catalog.runs_folder.glob("*/"):
        scratch, published = folder / _SCRATCH, (folder / MANIFEST).exists()
        try:
            if scratch.exists():
                with FileLock(scratch / "lock", timeout=0):
                    pass
            shutil.rmtree(scratch if published else folder, ignore_errors=True)
        except (Timeout, PermissionError):
            names.update(name.read_text("utf-8") for name in scratch.glob("name"))
    return names


@contextmanager
def pending_run(catalog: Catalog, wanted_name: str, replace: bool) -> Iterator[PendingRun]:
    """Reserve a name and a folder. The folder is removed unless a manifest is written into it."""
    catalog.create()
    with catalog.writing(), ExitStack() as held:
        with catalog.locked():
            taken = _sweep(catalog) | {run.name for run in catalog.all_manifests()}
            numbered = (f"{wanted_name}-{number}" for number in itertools.count(2))
            names = itertools.chain([wanted_name], numbered)
            name = next(name for name in names if replace or name not in taken)
            readable = re.sub(r"[^A-Za-z0-9_]+", "-", name)[:40].strip("-") or "run"
            run = PendingRun(name, catalog.runs_folder / f"{readable}-{secrets.token_hex(4)}")
            # The lock dies with the process, which is how a later ingest knows a leftover.
            alive = FileLock(run.scratch / "lock")
            held.callback(_clean_up, catalog, run, alive)
            run.scratch.mkdir(parents=True)
            alive.acquire()
            (run.scratch / "name").write_text(name, "utf-8")
        yield run


def _clean_up(catalog: Catalog, run: PendingRun, alive: FileLock) -> None:
    with catalog.locked():
        alive.release()
        published = (run.folder / MANIFEST).exists()
        shutil.rmtree(run.scratch if published else run.folder, ignore_errors=True)
