"""Writes the Parquet files of a run."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from tracekit.base.paths import make_folder
from tracekit.base.schema import TABLES, Column, Table
from tracekit.store.manifest import Parts, part_files

ROW_GROUP_ROWS = 122_880  # DuckDB's unit of work
RowGroup = Mapping[str, Any]
"""It maps columns to an Arrow array or to a single value. Other columns are null."""

_TEXT = pa.dictionary(pa.int32(), pa.large_string())
_TYPES = {
    "VARCHAR": _TEXT,
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
}
# Small pages are slower, and compress worse. Before 23, pyarrow had no limit to raise.
_LARGE_PAGES = {"max_rows_per_page": ROW_GROUP_ROWS} if pa.cpp_version_info.major >= 23 else {}
# The columns by which a query can skip row groups.
_INDEXED = ("rank", "id", "track_id", "start_ns", "time_ns", "step")


@cache
def _nulls(kind: str) -> Any:
    return pa.nulls(ROW_GROUP_ROWS, _TYPES[kind])


def _array(values: list[Any], kind: str) -> Any:
    if kind == "VARCHAR":
        return pa.array(values, pa.large_string()).dictionary_encode()
    return pa.array(values, _TYPES[kind])


def _filled(column: Column, value: Any, rows: int) -> Any:
    if value is None and rows > ROW_GROUP_ROWS:
        return pa.nulls(rows, _TYPES[column.type])
    if value is None:
        return _nulls(column.type)[:rows]
    if column.type == "VARCHAR":
        text = pa.array([value], pa.large_string())
        return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), text, safe=False)
    return pa.repeat(pa.scalar(value, _TYPES[column.type]), rows)


@contextmanager
def table_writer(file: Any, table: Table, run_name: str) -> Iterator[Callable[[RowGroup], None]]:
    """Yield a function that adds rows to a Parquet file."""
    columns = table.columns
    schema = pa.schema([(column.name, _TYPES[column.type]) for column in columns])
    integers = [column.name for column in columns if column.type in ("INTEGER", "BIGINT")]

    def write(group: RowGroup) -> None:
        if unknown := set(group) - set(schema.names):
            raise KeyError(f"{table.name} has no column {unknown}")
        values = {"run": run_name, **group}
        rows = max(len(array) for array in group.values() if isinstance(array, pa.Array))
        arrays = [
            value if isinstance(value, pa.Array) else _filled(column, value, rows)
            for column in columns
            for value in [values.get(column.name)]
        ]
        writer.write_table(pa.Table.from_arrays(arrays, schema=schema), ROW_GROUP_ROWS)

    with pq.ParquetWriter(
        file,
        schema,
        compression="zstd",
        use_dictionary=[column.name for column in columns if column.type == "VARCHAR"],
        dictionary_pagesize_limit=64 << 20,
        write_batch_size=ROW_GROUP_ROWS,
        column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        write_statistics=[name for name in _INDEXED if name in schema.names],
        store_schema=False,  # so that every reader sees plain strings
        **_LARGE_PAGES,
    ) as writer:
        yield write


class RunFiles:
    def __init__(self, folder: Path, run_name: str) -> None:
        self.folder, self.run_name = folder, run_name
        self.parts: Parts = {}

    def include(self, parts: Parts) -> None:
        """List files that another task has put in the folder."""
        for table, checksums in parts.items():
            self.parts.setdefault(table, {}).update(checksums)

    def write(self, table: str, part: str, row_groups: Iterable[RowGroup]) -> None:
        """Write one file of a table."""
        # In memory, the writer needs no GIL, and the checksum no second reading of object storage.
        with table_writer(sink := pa.BufferOutputStream(), TABLES[table], self.run_name) as write:
            for group in row_groups:
                write(group)
        make_folder(self.folder / table)
        with (self.folder / table / f"{part}.parquet").open("wb") as file:
            file.write(data := memoryview(sink.getvalue()))
        self.include({table: {f"{part}.parquet": xxhash.xxh3_64_hexdigest(data)}})

    def write_rows(
        self, table: str, part: str, rows: Sequence[Mapping[str, Any]], **of_all: Any
    ) -> None:
        """Write a small table, if it has any rows. `of_all` has the values that all rows share."""
        if rows:
            types = {column.name: column.type for column in TABLES[table].columns}
            names = set[str]().union(*rows)
            group = {name: _array([row.get(name) for row in rows], types[name]) for name in names}
            self.write(table, part, [of_all | group])

    def complete(self) -> int:
        """Give every table a file, which has its columns, and return the run's size."""
        for table in TABLES.keys() - self.parts.keys():
            self.write(table, "empty", [])
        self.parts = {table: dict(sorted(own.items())) for table, own in sorted(self.parts.items())}
        listed = {(table, name) for table, names in self.parts.items() for name in names}
        paths = [path for path in part_files(self.folder) if path.parts[-2:] in listed]
        if len(paths) < len(listed):
            raise OSError("some of the new run's files were removed while it was written")
        return sum(path.stat().st_size for path in paths)
