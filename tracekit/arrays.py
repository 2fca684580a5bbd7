"""Array types, and a table of equally long numpy columns."""

import weakref
from collections.abc import Iterable, Mapping
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tracekit.memory_limit import is_spilling, spill_file
from tracekit.readers import Unreadable

Array: TypeAlias = NDArray[Any]
Bytes: TypeAlias = NDArray[np.uint8]
Mask: TypeAlias = NDArray[np.bool_]
Columns: TypeAlias = dict[str, Array]

MISSING = -(2**63)
"""In an int64 column: the trace did not record this value."""
NO_ROW = -1
"""In a column of row numbers: there is no such row."""
MOST_ROWS = 2**31 - 1
"""Row numbers have 32 bits."""


def row_count(table: Mapping[str, Array]) -> int:
    return len(next(iter(table.values()), ()))


def select(table: Mapping[str, Array], rows: Array) -> Columns:
    """The rows that a mask or a list of row numbers picks."""
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    return {name: column.take(rows) for name, column in table.items()}


def is_any_of(codes: Array, wanted: Iterable[int]) -> Mask:
    """For a column of bytes, a few vector compares are far quicker than `np.isin` or a look-up."""
    found = np.zeros(len(codes), bool)
    for code in wanted:
        found |= codes == int(code)
    return found


def no_rows(count: int) -> Array:
    return np.full(count, NO_ROW, np.int32)


def follow(rows: Array, targets: Array, default: int = NO_ROW) -> Array:
    """`targets[rows]`, with `default` wherever `rows` is `NO_ROW`."""
    if not len(targets):
        return np.full(len(rows), default, targets.dtype)
    found: Array = targets.take(rows)
    found[rows == NO_ROW] = default
    return found


def _extend(buffer: bytearray | IO[bytes], values: Array) -> None:
    (buffer.extend if isinstance(buffer, bytearray) else buffer.write)(values.data)


class GrowingColumns:
    """Columns that are appended to in batches. An int64 column may be absent from a batch."""

    def __init__(self) -> None:
        # These grow in place, where joining the batches would need twice the memory.
        self._buffers: dict[str, bytearray | IO[bytes]] = {}
        self._types: dict[str, np.dtype[Any]] = {}
        self._rows = 0

    def append(self, batch: Columns) -> None:
        for name, values in batch.items():
            self._types.setdefault(name, values.dtype)
            _extend(self._padded(name), np.ascontiguousarray(values))
        self._rows += row_count(batch)
        if self._rows > MOST_ROWS:
            raise Unreadable(f"it has over {MOST_ROWS:,} events. Record it as several files")

    def finish(self) -> Columns:
        return {name: self._whole(self._padded(name), kind) for name, kind in self._types.items()}

    @staticmethod
    def _whole(buffer: bytearray | IO[bytes], kind: np.dtype[Any]) -> Array:
        if isinstance(buffer, bytearray):
            return np.frombuffer(buffer, kind)
        with buffer:
            buffer.seek(0)
            return np.fromfile(buffer, kind)

    def _padded(self, name: str) -> bytearray | IO[bytes]:
        if name not in self._buffers:
            self._buffers[name] = made = spill_file() if is_spilling() else bytearray()
            if not isinstance(made, bytearray):
                weakref.finalize(self, made.close)  # reading may fail
        buffer = self._buffers[name]
        size = len(buffer) if isinstance(buffer, bytearray) else buffer.tell()
        if absent := self._rows - size // self._types[name].itemsize:
            _extend(buffer, np.full(absent, MISSING))
        return buffer
