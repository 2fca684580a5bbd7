"""The readers that are installed. Each is a `tracekit.readers` entry point."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracekit.recording import Recording


@dataclass(frozen=True)
class ReadOptions:
    jobs: int
    on_progress: Callable[[int], None]  # with the count of the file's bytes that were just read


@dataclass(frozen=True)
class Reader:
    """Importing the module that defines one must be cheap: every ingest imports them all."""

    format: str
    description: str
    recognises: Callable[[Path], bool]
    read: Callable[[Path, ReadOptions], "Recording"]


@cache
def installed_readers() -> list[Reader]:
    found = {entry.name: entry for entry in entry_points(group="tracekit.readers")}
    return [found[name].load() for name in sorted(found)]
