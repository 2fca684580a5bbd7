"""A database's tables, whatever holds them, read in batches of integer and text columns."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tracekit.columns.arrays import MISSING, Mask, select

Batch: TypeAlias = dict[str, Any]
"""Integers are numpy arrays, with `MISSING` for null. Text is an Arrow array without nulls."""
BATCH_ROWS = 1 << 17


def keep(batch: Batch, rows: Mask) -> Batch:
    return batch if rows.all() else select(batch, rows)


def valid_utf8(text: bytes | bytearray) -> bytes | bytearray:
    """Return the text with any bytes that are not UTF-8 replaced."""
    return text if text.isascii() else text.decode(errors="replace").encode()


def valid_text(column: Any) -> Any:
    """Neither SQLite nor Parquet checks that text is UTF-8."""
    raw = column.cast(pa.large_binary()).fill_null(b"")
    try:
        return raw.cast(pa.large_string())
    except pa.ArrowInvalid:
        return pa.array(
            [text.decode(errors="replace") for text in raw.to_pylist()], pa.large_string()
        )


def to_batch(table: Any, integers: Sequence[str], texts: Sequence[str]) -> Batch:
    """A column that the table lacks is all missing, or all empty."""
    batch: Batch = {}
    for name in (*integers, *texts):
        absent = name not in table.column_names
        column = pa.nulls(table.num_rows, pa.int64()) if absent else table[name].combine_chunks()
        if name in texts:
            batch[name] = valid_text(pa.nulls(len(column), pa.string()) if absent else column)
        else:
            column = column.cast(pa.int64(), safe=pa.types.is_floating(column.type))
            batch[name] = np.asarray(column.fill_null(MISSING) if column.null_count else column)
    return batch


class Tables:
    """Any table or column may be absent: exports differ by version and by what was recorded."""

    jobs = 1

    def columns(self, table: str) -> set[str]:
        raise NotImplementedError

    def _read(self, table: str, integers: Sequence[str], texts: Sequence[str]) -> Iterator[Any]:
        """Arrow tables of these columns, which exist."""
        raise NotImplementedError

    def scan(self, table: str, integers: str, texts: str = "") -> Iterator[Batch]:
        present = self.columns(table)
        wanted = [
            [name for name in group.split() if name in present] for group in (integers, texts)
        ]
        for part in self._read(table, *wanted) if any(wanted) else ():
            if part.num_rows:
                yield to_batch(part, integers.split(), texts.split())

    def whole(self, table: str, integers: str, texts: str = "") -> Batch:
        nothing = to_batch(pa.table({}), integers.split(), texts.split())
        batches = [nothing, *self.scan(table, integers, texts)]
        join = dict.fromkeys(texts.split(), pa.concat_arrays)
        return {n: join.get(n, np.concatenate)([batch[n] for batch in batches]) for n in nothing}

    def rows(self, table: str, integers: str, texts: str = "") -> list[dict[str, Any]]:
        """A small table, with None for a missing integer."""
        columns = {name: c.tolist() for name, c in self.whole(table, integers, texts).items()}
        return [
            {
                name: None if value == MISSING else value
                for name, value in zip(columns, row, strict=True)
            }
            for row in zip(*columns.values(), strict=True)
        ]


class StringTable:
    """An export's strings by id. It holds secrets too, so only those that events name are taken."""

    def __init__(self, ids: Any, values: Any) -> None:
        order = np.argsort(ids)
        self._ids = np.append(ids[order], np.iinfo(np.int64).max)
        self._values = pa.concat_arrays([values.take(order), pa.array([""], pa.large_string())])

    def texts(self, ids: Any) -> Any:
        """A dictionary array; an unknown id is empty."""
        coded = pa.array(ids).dictionary_encode()
        distinct = np.asarray(coded.dictionary)
        rows = np.searchsorted(self._ids, distinct)
        rows[self._ids[rows] != distinct] = len(self._ids) - 1
        return pa.DictionaryArray.from_arrays(coded.indices, self._values.take(rows))

    def text(self, text_id: int | None) -> str:
        return str(self.texts(np.array([MISSING if text_id is None else text_id]))[0].as_py())
