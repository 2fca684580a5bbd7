"""Makes numpy keep its large arrays in a temporary file, of which only a part stays resident.

Every pass over events is written for whole columns. So this, and no second version of each pass,
is what lets them run within a limit, with the same results. It needs Linux.
"""

import ctypes
import mmap
import os
import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from tracekit.runtime import arena
from tracekit.runtime.memory_limit import spill_file

_LARGEST_FILE = 1 << 40
# These are places in numpy's table of C functions, which is stable within one ABI.
_GET_ABI, _SET_HANDLER, _KNOWN_ABI = 0, 304, 2
_CAPSULE_NAME = b"mem_handler"
_RESIDENT_SHARE, _LEAST_MAPPED_SHARE = 0.8, 0.1
_OWN_BYTES = 300 << 20  # what is resident beyond this at the start is the calling program's


class CannotSpillError(Exception):
    """This release of numpy takes no allocator in the way that is known here."""


class _Handler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("calls", ctypes.c_void_p * 5),
    )


def _capacity() -> int:
    """Batch systems often limit the address space, or a file's size."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_FSIZE))
    most = min([_LARGEST_FILE, *(n // 2 for n in limits if n != resource.RLIM_INFINITY)])
    return most - most % mmap.PAGESIZE


class _Arena:
    """An allocator that maps its file only while some work is spilling."""

    def __init__(self) -> None:
        self._state = np.zeros(arena.STATE_WORDS, np.int64)
        calls = (arena.allocate, arena.allocate_zeros, arena.resize, arena.release)
        addresses = (self._state.ctypes.data, *(call.address for call in calls))
        self._handler = _Handler(b"tracekit", 1, addresses)

        pointer, text, anything = ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object
        new_capsule = ctypes.PYFUNCTYPE(anything, pointer, text, pointer)
        unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(pointer), anything, text)
        self.capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(
            ctypes.addressof(self._handler), _CAPSULE_NAME, None
        )
        try:
            exported = np._core.multiarray._ARRAY_API  # type: ignore[attr-defined]
            table = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(exported, None)
        except (AttributeError, ValueError) as error:
            raise CannotSpillError from error
        if ctypes.PYFUNCTYPE(ctypes.c_uint)(table[_GET_ABI])() >> 24 != _KNOWN_ABI:
            raise CannotSpillError
        self.use = ctypes.PYFUNCTYPE(anything, anything)(table[_SET_HANDLER])
        # An array may be freed as late as the interpreter's last moment.
        ctypes.pythonapi.Py_IncRef(anything(self))
        self.users = 0

    def _watch(self, limit: int) -> None:
        with open("/proc/self/statm", "rb") as statm:
            resident, mapped = map(int, statm.read().split()[1:3])
            pages = limit // mmap.PAGESIZE
            most = int(_RESIDENT_SHARE * pages) + max(resident - _OWN_BYTES // mmap.PAGESIZE, 0)
            least = mapped + int(_LEAST_MAPPED_SHARE * pages)
            arena.watch_resident(self._state, statm.fileno(), np.empty(256, np.uint8), most, least)

    @property
    def is_available(self) -> bool:
        """An array that has outlived the last spilling keeps its arena for itself."""
        return bool(self.users or not self._state[arena.COUNT])

    def open(self, limit: int) -> None:
        with spill_file() as file:
            os.ftruncate(file.fileno(), capacity := _capacity())
            base = _map_file(file.fileno(), capacity)
            self._file = os.dup(file.fileno())
        self._state[[arena.BASE, arena.CAPACITY, arena.FILE]] = base, capacity, self._file
        self._state[[arena.USED, arena.CLOSED]] = 0
        self._watch(limit)  # returns at once, and is compiled
        self._state[arena.WATCHED] = 1
        self._watcher = threading.Thread(target=self._watch, args=(limit,), daemon=True)
        self._watcher.start()

    def close(self) -> None:
        self._state[arena.WATCHED] = 0
        self._watcher.join()
        os.ftruncate(self._file, arena.close(self._state))
        os.close(self._file)


def _map_file(file: int, length: int) -> int:
    """Python's own mmap could not be unmapped in parts."""
    pointer, number, offset = ctypes.c_void_p, ctypes.c_int, ctypes.c_int64
    signature = ctypes.CFUNCTYPE(
        offset, pointer, ctypes.c_size_t, *[number] * 3, offset, use_errno=True
    )
    protection = mmap.PROT_READ | mmap.PROT_WRITE
    base: int = signature(("mmap", ctypes.CDLL(None)))(
        None, length, protection, mmap.MAP_SHARED, file, 0
    )
    if base == -1:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return base


@cache
def _arenas_of(process: int) -> tuple[list[_Arena], "threading.Lock"]:
    """A forked process must not share its parent's."""
    return [], threading.Lock()


@contextmanager
def spilling(limit: int) -> Iterator[None]:
    """Spill the arrays that this thread makes, and those of the pools that it starts."""
    arenas, lock = _arenas_of(os.getpid())
    with lock:
        available = (one for one in arenas if one.is_available)
        if (own := max(available, key=lambda one: one.users, default=None)) is None:
            arenas.append(own := _Arena())
        if not own.users:
            own.open(limit)
        own.users += 1
    before = own.use(own.capsule)
    try:
        yield
    finally:
        own.use(before)
        with lock:
            own.users -= 1
            if not own.users:
                own.close()
