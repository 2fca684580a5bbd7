"""Compiles every kernel ahead of its use, as for a container's image."""

import os
import re
from importlib import import_module
from importlib.resources import files
from pathlib import Path

from tracekit.base.errors import TracekitError

_PACKAGES = ("tracekit", "tracekit.ingest")
_DEFINES_A_KERNEL = re.compile(rb"^@(kernel|callback)\b", re.M)


def _import_every_kernel() -> None:
    for package in _PACKAGES:
        for source in sorted((root := Path(str(files(package)))).rglob("*.py")):
            if _DEFINES_A_KERNEL.search(source.read_bytes()):
                import_module(".".join((package, *source.relative_to(root).with_suffix("").parts)))


def compile_kernels() -> Path:
    """Compile all that tracekit may need, so that no later command does. Return the cache's folder.

    The code runs on any CPU of this machine's architecture.
    """
    from tracekit.columns.compiling import cache
    from tracekit.columns.kernels import jit

    wanted = Path(os.environ.get("NUMBA_CACHE_DIR") or cache.folder().parent)
    if not (cache.is_writable() and cache.folder().parent == wanted):
        raise TracekitError(f"cannot write to {wanted}. Set NUMBA_CACHE_DIR to another folder.")
    _import_every_kernel()
    if cause := jit.compile_ahead():
        raise TracekitError(f"not every kernel could be compiled ahead of its use: {cause}")
    return cache.folder()
