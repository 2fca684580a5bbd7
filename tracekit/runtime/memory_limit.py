"""The limit on memory, and the switch to spilling once work is expected to exceed it."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import IO

from tracekit.base.errors import UsageError
from tracekit.base.units import parse_size

PROGRAM_BYTES = 300 << 20
"""The interpreter, the libraries and their buffers."""
_LEAST_LIMIT, _DEFAULT_SHARE, _UNKNOWN_MACHINE = 500 * 10**6, 0.6, 16 << 30

_limited = ContextVar[tuple[int, ExitStack] | None]("limited", default=None)
_is_spilling = ContextVar("is_spilling", default=False)


def _cgroup_limits(membership: Path, mount: Path) -> Iterator[int]:
    """Those of its group and of each group above, in either version of the files."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, own = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers):
            for group in (Path(own), *Path(own).parents):
                with suppress(OSError, ValueError):
                    yield int((mount / controllers / group.relative_to("/") / name).read_text())


@cache
def _machine_bytes() -> int:
    if not hasattr(os, "sysconf"):
        return _UNKNOWN_MACHINE
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *_cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def checked_limit(given: int | str | None) -> int | None:
    limit = parse_size(given, "--memory-limit") if isinstance(given, str) else given
    if limit is not None and limit < _LEAST_LIMIT:
        raise UsageError(f"--memory-limit must be 500MB or more, not {given}")
    return limit


def limit_bytes() -> int:
    own = _limited.get()
    return own[0] if own else max(int(_DEFAULT_SHARE * _machine_bytes()), _LEAST_LIMIT)


@contextmanager
def limited(limit: int | None) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(_limited.reset, _limited.set((limit or limit_bytes(), stack)))
        yield


def fits(byte_count: float) -> bool:
    return PROGRAM_BYTES + byte_count <= limit_bytes()


def expect(byte_count: float) -> None:
    """If arrays of that size would not fit, spill from now to the end of `limited`."""
    if fits(byte_count) or is_spilling() or not (own := _limited.get()):
        return
    cause = "only Linux spills"
    if sys.platform == "linux":
        from tracekit.runtime.spilling import CannotSpillError, spilling

        with suppress(CannotSpillError):
            own[1].enter_context(spilling(own[0]))
            own[1].callback(_is_spilling.reset, _is_spilling.set(True))
            return
        cause = "this release of numpy cannot be made to spill"
    logging.getLogger("tracekit").warning("this may exceed the memory limit: %s", cause)


def is_spilling() -> bool:
    return _is_spilling.get()


def _spill_root() -> str | None:
    """`/tmp` is often memory itself."""
    return "/var/tmp" if not os.environ.get("TMPDIR") and os.access("/var/tmp", os.W_OK) else None


def spill_file() -> IO[bytes]:
    return tempfile.TemporaryFile(prefix="tracekit-", dir=_spill_root())


@contextmanager
def spill_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tracekit-", dir=_spill_root()) as folder:
        yield Path(folder)
