"""Reads a large table straight from a SQLite file's pages, which is five times as quick as a query.

It takes only the simple case: rows that fit their page, with integers and UTF-8 text. At anything
else it raises `NotSimpleError`, and the library reads on. The layout is that of
https://www.sqlite.org/fileformat2.html.
"""

import mmap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracekit.columns.arrays import MISSING, Array, Bytes, Int64Rows, Int64s
from tracekit.columns.kernels.jit import inline, kernel
from tracekit.columns.kernels.primitives import byte_at, put_byte
from tracekit.runtime.threads import map_ahead

BATCH_BYTES = 6 << 20
INTEGER, TEXT, ROW_ID = range(3)
_INTERIOR, _LEAF, _UTF8, _DEEPEST = 5, 13, 1, 20
_LEAF_HEADER, _INTERIOR_HEADER = 8, 12
_FIRST_TEXT_TYPE, _LENGTH_BITS = 13, 16
_LARGEST_OVERHEAD = 35  # a longer row goes on in other pages


class NotSimpleError(Exception):
    """The rest of the table is damaged, or is stored in a way that is left to the library."""


class Wanted(NamedTuple):
    position: int
    """This is its place among the table's columns."""
    kind: int


@inline
def _big_endian(data: Bytes, at: int, size: int) -> int:
    value = 0
    for position in range(at, at + size):
        value = value << 8 | byte_at(data, position)
    return value


@inline
def _varint(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Return a number of up to 56 bits and where it ends, which is past `stop` if it is broken."""
    value, last = 0, at + 8
    while at < stop and at < last:
        byte = byte_at(data, at)
        value, at = value << 7 | byte & 0x7F, at + 1
        if byte < 0x80:
            return value, at
    return 0, stop + 1


@inline
def _decode_row(
    data: Bytes, at: int, stop: int, slots: Array, kinds: Array, values: Array, row: int
) -> bool:
    header_bytes, types_at = _varint(data, at, stop)
    at = types_end = at + header_bytes
    if types_end > stop:
        return False
    for column in range(len(slots)):
        kind, types_at = _varint(data, types_at, types_end)
        size = (kind - 12) >> 1 if kind >= 12 else (0x0088643210 >> (4 * kind)) & 15
        if types_at > types_end or at + size > stop or kind == 10 or kind == 11:
            return False
        slot = slots[column]
        if slot >= 0 and kinds[slot] == TEXT:
            if kind and (kind < _FIRST_TEXT_TYPE or not kind & 1):
                return False
            values[slot, row] = at << _LENGTH_BITS | size
        elif slot >= 0 and kinds[slot] == INTEGER:
            if kind == 7 or kind > 9:  # a float, text or a blob
                return False
            value = MISSING if kind == 0 else kind - 8
            if size:
                unused = 64 - 8 * size
                value = _big_endian(data, at, size) << unused >> unused
            values[slot, row] = value
        at += size
    return types_at < types_end or at == stop  # the last column ends where the row does


@inline
def _content(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """Return where a page's cells begin, and the bytes they fill without the gaps between them.

    Cells that add up to another size show that a count or a pointer is damaged.
    """
    content = start + (_big_endian(data, start + 5, 2) or 1 << 16)
    free, previous = byte_at(data, start + 7), start
    block = start + _big_endian(data, start + 1, 2)
    while previous < block <= end - 4:
        free += _big_endian(data, block + 2, 2)
        previous, block = block, start + _big_endian(data, block, 2)
    return content, end - content - free


@kernel
def list_children(data: Bytes, starts: Int64s, usable_bytes: int, children: Int64s) -> bool:
    """Put the pages below those at `starts` in `children`, and return whether all were whole."""
    child = 0
    for start in starts:
        end, cells = start + usable_bytes, _big_endian(data, start + 3, 2)
        content, unexplained = _content(data, start, end)
        pointers = start + _INTERIOR_HEADER
        if not pointers + 2 * cells <= content <= end or child + cells >= len(children):
            return False
        for cell in range(cells):
            first = start + _big_endian(data, pointers + 2 * cell, 2)
            _, at = _varint(data, first + 4, end)
            if first < content or at > end:
                return False
            children[child + cell] = _big_endian(data, first, 4)
            unexplained -= at - first
        if unexplained:
            return False
        children[child + cells] = _big_endian(data, start + 8, 4)  # the header has the last
        child += cells + 1
    return True


@kernel
def decode_leaves(
    data: Bytes,
    starts: Int64s,
    usable_bytes: int,
    slots: Int64s,
    kinds: Int64s,
    values: Int64Rows,
    row_ids: Int64s,
) -> bool:
    """Decode the rows of the pages at `starts`, and return whether all were simple.

    `slots` gives each column its row of `values`, or -1. A text becomes its place and its length.
    """
    row = 0
    for start in starts:
        end, cells = start + usable_bytes, _big_endian(data, start + 3, 2)
        content, unexplained = _content(data, start, end)
        if not start + _LEAF_HEADER + 2 * cells <= content <= end or row + cells > len(row_ids):
            return False
        for cell in range(cells):
            first = start + _big_endian(data, start + _LEAF_HEADER + 2 * cell, 2)
            size, at = _varint(data, first, end)
            row_ids[row], at = _varint(data, at, end)
            if first < content or at + size > end or size > usable_bytes - _LARGEST_OVERHEAD:
                return False
            if not _decode_row(data, at, at + size, slots, kinds, values, row):
                return False
            unexplained -= at + size - first
            row += 1
        if unexplained:
            return False
    return row == len(row_ids)


@kernel
def copy_texts(data: Bytes, starts: Int64s, offsets: Int64s, text: Bytes) -> None:
    for row in range(len(starts)):
        for index in range(offsets[row + 1] - offsets[row]):
            put_byte(text, offsets[row] + index, byte_at(data, starts[row] + index))


def _texts(data: Bytes, places: Array) -> Any:
    offsets = np.append(0, np.cumsum(places & ((1 << _LENGTH_BITS) - 1)))
    copy_texts(data, places >> _LENGTH_BITS, offsets, text := np.empty(offsets[-1], np.uint8))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_binary(), len(places), buffers)


def _cell_counts(data: Bytes, starts: Array) -> Array:
    return np.asarray(data[starts + 3].astype(np.int64) << 8 | data[starts + 4])


class Pages:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._data, header = np.frombuffer(self._map, np.uint8), self._map[:100]
        stated = int.from_bytes(header[16:18], "big")
        self._page_bytes = 1 << 16 if stated == 1 else stated
        self._usable_bytes = self._page_bytes - header[20]
        if int.from_bytes(header[56:60], "big") != _UTF8 or self._usable_bytes < 480:
            raise NotSimpleError

    def _leaves(self, root: int) -> Array:
        """Return where each of a table's leaf pages starts, in the order of their rows."""
        data, pages, count = self._data, np.array([root]), len(self._data) // self._page_bytes
        for _ in range(_DEEPEST):
            if not (pages.min() > 1 and pages.max() <= count and len(pages) <= count):
                break
            starts = (pages - 1) * self._page_bytes
            if data[starts[0]] == _LEAF:
                return np.asarray(starts)
            cells = _cell_counts(data, starts)
            if (data[starts] != _INTERIOR).any() or 6 * cells.max() > self._usable_bytes:
                break
            pages = np.empty(cells.sum() + len(starts), np.int64)
            if not list_children(data, starts, self._usable_bytes, pages):
                break
        raise NotSimpleError

    def _decode(self, starts: Array, wanted: Mapping[str, Wanted]) -> tuple[Any, Array]:
        data, kinds = self._data, np.array([one.kind for one in wanted.values()], np.int64)
        slots = np.full(max(one.position for one in wanted.values()) + 1, -1)
        slots[[one.position for one in wanted.values()]] = np.arange(len(wanted))
        cells = _cell_counts(data, starts)
        if (data[starts] != _LEAF).any() or 4 * cells.max() > self._usable_bytes:
            raise NotSimpleError
        values, ids = (
            np.empty((len(wanted), cells.sum()), np.int64),
            np.empty(cells.sum(), np.int64),
        )
        if not decode_leaves(data, starts, self._usable_bytes, slots, kinds, values, ids):
            raise NotSimpleError
        columns = [
            _texts(data, own) if kind == TEXT else ids if kind == ROW_ID else own
            for own, kind in zip(values, kinds.tolist(), strict=True)
        ]
        if hasattr(mmap, "MADV_DONTNEED"):  # else the whole file ends up resident
            self._map.madvise(mmap.MADV_DONTNEED)
        return pa.table(columns, list(wanted)), ids

    def read(self, root: int, wanted: Mapping[str, Wanted], jobs: int) -> Iterator[tuple[Any, int]]:
        """Yield parts of a table in order, each with its last row id. A null is `MISSING`."""
        starts, stride, last = self._leaves(root), max(BATCH_BYTES // self._page_bytes, 1), -1
        batches = (starts[first : first + stride] for first in range(0, len(starts), stride))
        for part, ids in map_ahead(lambda own: self._decode(own, wanted), batches, jobs):
            if (np.diff(ids, prepend=last) <= 0).any():
                raise NotSimpleError
            if len(ids):
                yield part, (last := int(ids[-1]))
