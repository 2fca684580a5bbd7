"""Reads one field of many messages at once, from the rows that the kernel lists."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from tracekit.base.diagnostics import Findings
from tracekit.columns.arrays import MISSING, NO_ROW, Array, Bytes, Mask, no_rows
from tracekit.columns.kernels.interning import NO_TEXT, InternTable, new_table
from tracekit.columns.strings import Strings

from . import decoding
from .decoding import PACKET, SKIPPED, Fields, Schema
from .layout import FREQUENT

_NUMBERS = 128  # every field of the layout has a lower one


def _compile_layout() -> tuple[Schema, dict[tuple[int, str], int]]:
    """Return the kernel's tables, and the code of each field by its message and name."""
    kinds = {"int": decoding.INT, "fixed": decoding.FIXED, "text": decoding.TEXT}
    kinds |= {name: number for number, name in enumerate(FREQUENT)}
    codes, types, named = np.zeros((len(FREQUENT), _NUMBERS), np.int64), [0, 0], {}
    for message, layout in enumerate(FREQUENT.values()):
        for number, name, kind in map(str.split, layout.split(",")):
            codes[message, int(number)] = named[message, name] = len(types)
            types.append(kinds[kind])
    return Schema(codes, np.array(types)), named


SCHEMA, _CODES = _compile_layout()


def _text_ids(table: InternTable, strings: Strings, findings: Findings) -> Array:
    """Add a batch's texts to the recording's, and return their ids there."""
    buffers = [None, pa.py_buffer(table.offsets), pa.py_buffer(table.text)]
    texts = pa.Array.from_buffers(pa.large_binary(), int(table.size[0]), buffers)
    try:
        return strings.add_all(texts)
    except pa.ArrowInvalid:
        raw = texts.to_pylist()
        mended = [text.decode(errors="replace") for text in raw]
        pairs = zip(raw, mended, strict=True)
        findings.add("invalid_utf8", sum(old != new.encode() for old, new in pairs))
        return strings.add_all(mended)


class _Batch:
    def __init__(self, fields: Fields, text_ids: Array) -> None:
        self.fields, self.text_ids = fields, text_ids
        order = np.argsort(fields.code, kind="stable")
        sizes = np.bincount(fields.code, minlength=len(SCHEMA.types))
        self.rows_by_code = np.split(order, np.cumsum(sizes)[:-1])


@dataclass
class Messages:
    """Holds messages of one type, in order. A field's owner is its message's index among them."""

    batch: _Batch
    type: int
    count: int
    index_of_row: Array

    @classmethod
    def of_packets(
        cls, data: Bytes, spans: Array, strings: Strings, findings: Findings
    ) -> tuple[Array, Self]:
        """Decode the packets, and return which of the spans were intact, and their messages."""
        room = len(data) + len(spans)
        fields = Fields(
            np.empty(room, np.uint8), np.empty(room, np.int32), np.empty(room, np.int64)
        )
        texts, stack = new_table(room // 2, room), np.empty((decoding.DEEPEST, 3), np.int64)
        count = decoding.list_fields(data, spans, SCHEMA, stack, texts, fields)
        fields = Fields._make(column[:count] for column in fields)
        batch = _Batch(fields, _text_ids(texts, strings, findings))
        rows = batch.rows_by_code[PACKET]
        return fields.value[rows], cls._at(batch, 0, len(rows), rows, np.arange(len(rows)))

    @classmethod
    def _at(cls, batch: _Batch, kind: int, count: int, rows: Array, indices: Array) -> Self:
        index_of_row = no_rows(len(batch.fields.code) if len(rows) else 0)
        index_of_row[rows] = indices
        return cls(batch, kind, count, index_of_row)

    def _find(self, name: str) -> tuple[int, Array, Array]:
        """Return a field's type, owners and rows. One that this type lacks never occurs."""
        code = _CODES.get((self.type, name), SKIPPED)
        rows = self.batch.rows_by_code[code if len(self.index_of_row) else SKIPPED]
        owners = self.index_of_row[self.batch.fields.parent[rows]]
        return int(SCHEMA.types[code]), owners[owners != NO_ROW], rows[owners != NO_ROW]

    def values(self, name: str) -> tuple[Array, Array]:
        """Return the owner and the value of each occurrence of a field. Text is a string id."""
        kind, owners, rows = self._find(name)
        values = self.batch.fields.value[rows]
        return owners, self.batch.text_ids[values] if kind == decoding.TEXT else values

    def value(self, name: str, default: int = MISSING) -> Array:
        """Return each message's value of a field."""
        column, (owners, values) = np.full(self.count, default), self.values(name)
        column[owners] = values
        return column

    def text(self, name: str) -> Array:
        return self.value(name, NO_TEXT).astype(np.int32)

    def has(self, name: str) -> Mask:
        found = np.zeros(self.count, bool)
        found[self._find(name)[1]] = True
        return found

    def children(self, name: str) -> tuple[Array, Self]:
        """Return the owners and the messages of a repeated field."""
        kind, owners, rows = self._find(name)
        return owners, self._at(self.batch, kind, len(rows), rows, np.arange(len(rows)))

    def child(self, name: str) -> Self:
        """Return each message's inner message, which is empty where it has none."""
        kind, owners, rows = self._find(name)
        return self._at(self.batch, kind, self.count, rows, owners)

    def only(self, kept: Mask) -> Self:
        rows = np.flatnonzero(self.index_of_row != NO_ROW)
        rows = rows[kept[self.index_of_row[rows]]]
        indices = (np.cumsum(kept) - 1)[self.index_of_row[rows]]
        return self._at(self.batch, self.type, int(kept.sum()), rows, indices)


def places_in_lists(owners: Array) -> Array:
    """Return each value's index among those of its owner."""
    return np.arange(len(owners)) - np.searchsorted(owners, owners)


def first_recorded(*columns: Array) -> Array:
    """Return each row's first value that is not `MISSING`."""
    found = columns[0]
    for column in columns[1:]:
        found = np.where(found == MISSING, column, found)
    return found
