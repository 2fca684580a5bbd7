"""States in plain Python the operations that compile to a few instructions each.

`compiling/lowering.py` has their machine code. With NUMBA_BOUNDSCHECK=1 each access is checked.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from tracekit.columns.arrays import Bytes

LANES = 16
"""A run is measured, and a block is copied, this many bytes at a time."""
FIRST_MARK = 0xFE
"""UTF-8 has no byte from this one up, so a pattern can use those as marks."""


def byte_at(data: Bytes, position: int) -> int:
    return int(data[position])


def word_at(data: Bytes, position: int) -> int:
    return int.from_bytes(data[position : position + 8].tobytes(), "little", signed=True)


def put_byte(data: Bytes, position: int, byte: int) -> int:
    """Write one byte, and return the position after it."""
    data[position] = byte & 0xFF
    return position + 1


def copy_block(source: Bytes, start: int, target: Bytes, at: int) -> None:
    target[at : at + LANES] = source[start : start + LANES]


def _run(data: Bytes, position: int, belongs: Callable[[int], bool]) -> int:
    return next((n for n in range(LANES) if not belongs(int(data[position + n]))), LANES)


def plain_run(data: Bytes, position: int) -> int:
    """Count the ASCII characters that a JSON string holds unescaped."""
    return _run(data, position, lambda byte: 32 <= byte < 128 and byte not in b'"\\')


def digit_run(data: Bytes, position: int) -> int:
    return _run(data, position, lambda byte: byte in b"0123456789")


def space_run(data: Bytes, position: int) -> int:
    return _run(data, position, lambda byte: byte in b" \n\r\t")


def matching_run(pattern: Bytes, start: int, data: Bytes, position: int) -> int:
    """Count the bytes that equal the pattern's, up to its first mark."""
    same = (FIRST_MARK > pattern[start + n] == data[position + n] for n in range(LANES))
    return next((n for n, is_same in enumerate(same) if not is_same), LANES)


def words_at(address: int) -> Any:
    """Return a pointer to 64-bit integers."""
    return ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))
