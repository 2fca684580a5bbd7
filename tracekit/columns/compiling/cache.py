"""Keeps the kernels' object code between runs."""

import logging
import os
import platform
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import platformdirs
import xxhash

from tracekit.base.paths import replace_bytes

_COLUMNS = Path(__file__).parent.parent
_FAILED = b"not built with "
_CHECKSUM_BYTES, _LONGEST_WAIT_SECONDS = 8, 300


def checks_bounds() -> bool:
    return os.environ.get("NUMBA_BOUNDSCHECK", "0") not in ("", "0")


def _private_temporary_folder() -> Path:
    """Return a folder that nobody else can write to, as what is cached there gets run."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    (folder := Path(tempfile.gettempdir(), f"tracekit-cache-{user}")).mkdir(0o700, exist_ok=True)
    facts = folder.lstat()
    if facts.st_uid != user or facts.st_mode != stat.S_IFDIR | 0o700:
        raise PermissionError(f"{folder} is not private")
    return folder


@cache
def folder() -> Path:
    """Return the cache's folder. It may be read-only, or not even exist."""
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("tracekit")
    own = Path(root, f"kernels-{sys.platform}-{platform.machine()}-{llvmlite.__version__}")
    try:
        own.mkdir(parents=True, exist_ok=True)
    except OSError:
        with suppress(OSError):
            (own := _private_temporary_folder() / own.name).mkdir(exist_ok=True)
    return own


@cache
def _digest(source: Path) -> bytes:
    paths = sorted(source.glob("*.py")) if source.is_dir() else [source]
    return xxhash.xxh3_64_digest(b"".join(path.read_bytes() for path in paths))


def _file(function: Callable[..., Any]) -> Path:
    """Return a kernel's file, which is named after all the sources that its code may depend on."""
    home = Path(function.__code__.co_filename).parent
    sources = (_COLUMNS / "arrays.py", _COLUMNS / "compiling", _COLUMNS / "kernels", home)
    key = xxhash.xxh3_64_hexdigest(b"".join([*map(_digest, sources), bytes([checks_bounds()])]))
    return folder() / f"{function.__module__}.{function.__name__}.{key}"


@cache
def _failure() -> bytes:
    """Return what is saved for a kernel that cannot be built. It holds until numba is upgraded."""
    from importlib.metadata import distributions

    versions = (one.version for name in ("numba", "numpy") for one in distributions(name=name))
    return _FAILED + " ".join(versions).encode()


def read(function: Callable[..., Any]) -> bytes | None:
    """Return a kernel's code, which is empty if it cannot be built, or None if none is saved."""
    with suppress(OSError):
        saved = _file(function).read_bytes()
        if xxhash.xxh3_64_digest(code := saved[_CHECKSUM_BYTES:]) == saved[:_CHECKSUM_BYTES]:
            if not code.startswith(_FAILED):
                return code
            return b"" if code == _failure() else None
    return None


def save(function: Callable[..., Any], code: bytes) -> None:
    code = code or _failure()
    try:
        replace_bytes(_file(function), xxhash.xxh3_64_digest(code) + code)
    except OSError as error:
        _warn_of_unsaved(error.strerror)


@cache
def _warn_of_unsaved(cause: str) -> None:
    logging.getLogger("tracekit").warning(
        "cannot save compiled code in %s (%s), so the next run compiles it again. "
        "Set NUMBA_CACHE_DIR to a folder that can be written to.",
        folder().parent,
        cause,
    )


def is_writable() -> bool:
    return os.access(folder(), os.W_OK)


@contextmanager
def turn_to_compile() -> Iterator[None]:
    """Wait for any other process that compiles, as an ingest's workers all start at once."""
    from filelock import FileLock

    with ExitStack() as stack:
        if is_writable():
            with suppress(OSError, NotImplementedError):  # a time-out is an OSError too
                stack.enter_context(FileLock(folder() / "lock", _LONGEST_WAIT_SECONDS))
        yield
