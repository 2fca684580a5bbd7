"""Settings for a process that is tracekit's own: the command, or one of its workers."""

import ctypes
import gc
import os
import sys
import threading
from contextlib import suppress
from importlib import import_module

from tracekit.base.machine import usable_cores

_MOST_HEAPS = -8  # M_ARENA_MAX
_USUAL_THRESHOLDS = gc.get_threshold()
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


class _HideUnusedLibraries:
    """pyarrow and numba import these wherever they are installed, which takes most of a second."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in ("pandas", "scipy"):
            raise ModuleNotFoundError(f"the tracekit command does not load {name}", name=name)


def _share_freed_memory() -> None:
    """glibc gives each thread a heap of its own, so what one frees is of no use to the next."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no such setting
            ctypes.CDLL(None).mallopt(_MOST_HEAPS, max(usable_cores() // 2, 1))


def start_quickly() -> None:
    """The Python API does none of this."""
    # Importing makes many objects and no garbage, and events are not objects at all.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Nothing here multiplies matrices, so BLAS needs no threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator keeps what it frees, and numpy cannot use it.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    _share_freed_memory()
    sys.meta_path.insert(0, _HideUnusedLibraries())


def show_all_libraries() -> None:
    """Another package's code may need any library."""
    sys.meta_path[:] = [one for one in sys.meta_path if not isinstance(one, _HideUnusedLibraries)]


def collect_as_usual() -> None:
    """A process that lives on, as the server does, must not let garbage pile up."""
    if gc.get_threshold()[0] == _OBJECTS_BETWEEN_COLLECTIONS:
        gc.set_threshold(*_USUAL_THRESHOLDS)


def import_meanwhile(package: str) -> None:
    """Import a package on another thread. An error shows when the package is really needed."""

    def load() -> None:
        with suppress(Exception):
            import_module(package)

    threading.Thread(target=load, daemon=True).start()
