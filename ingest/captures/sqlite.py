"""Reads a SQLite file into Arrow, read-only, with a connection for each thread."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import adbc_driver_manager
import adbc_driver_sqlite
import pyarrow as pa

from tracekit.base.diagnostics import Findings
from tracekit.base.errors import Unreadable
from tracekit.loading.inputs.streams import plain_file
from tracekit.loading.readers import ReadOptions
from tracekit.runtime.threads import map_ahead

from .tables import BATCH_ROWS, Batch, Tables, to_batch

PAGES_ABOVE_BYTES = 16 << 20
"""To query a smaller file takes less time than to compile the kernels that read its pages."""
_AGAIN = "Copy or export it again."


def _corrupt(cause: str) -> Unreadable:
    return Unreadable(f"the database is corrupt ({cause}). {_AGAIN}")


def _as_text(expression: str) -> str:
    return f"CAST(coalesce({expression}, '') AS TEXT)"


class Join(NamedTuple):
    """Adds the row of `table` whose `id` is in the column `key`."""

    table: str
    alias: str
    key: str
    kind: str = "INNER"

    def as_sql(self) -> str:
        return f'{self.kind} JOIN "{self.table}" AS {self.alias} ON {self.alias}.id = {self.key}'


class Database(Tables):
    def __init__(self, path: Path, jobs: int, on_rows: Callable[[int], None]) -> None:
        # With `immutable`, SQLite takes no lock and writes no journal beside the file.
        self._uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        self._path, self._size = path, path.stat().st_size
        self.jobs, self._on_rows = jobs, on_rows
        self._checked: set[str] = set()
        self._check_pages("sqlite_master")  # a row that is lost there is a whole table
        listed = self._query(
            """SELECT tables.name, columns.name, columns.type FROM sqlite_master AS tables,
            pragma_table_info(tables.name) AS columns
            WHERE tables.type = 'table' AND tables.sql NOT LIKE 'CREATE VIRTUAL%'"""
        )
        self._types: dict[str, dict[str, str]] = {}
        for table, column, declared in zip(*(c.to_pylist() for c in listed.columns), strict=True):
            self._types.setdefault(table, {})[column] = declared

    def columns(self, table: str) -> set[str]:
        return set(self._types.get(table, ()))

    def column_order(self, table: str) -> list[str]:
        return list(self._types.get(table, ()))

    def table_names(self) -> list[str]:
        return list(self._types)

    def _query(self, query: str) -> Any:
        with (
            adbc_driver_sqlite.connect(self._uri) as database,
            adbc_driver_manager.AdbcConnection(database) as connection,
            adbc_driver_manager.AdbcStatement(connection) as statement,
        ):
            # Without this check, a damaged page makes SQLite return what lies past it in memory.
            statement.set_sql_query("PRAGMA cell_size_check = ON")
            statement.execute_update()
            # The driver infers types from its first batch, so let that be the whole result.
            statement.set_options(**{"adbc.sqlite.query.batch_rows": str(2 * BATCH_ROWS)})
            statement.set_sql_query(query)
            return pa.RecordBatchReader.from_stream(statement.execute_query()[0]).read_all()

    def _read(self, table: str, integers: Sequence[str], texts: Sequence[str]) -> Iterator[Any]:
        last = None
        if self._size > PAGES_ABOVE_BYTES:
            from .sqlite_pages import NotSimpleError

            with suppress(NotSimpleError):
                for part, last in self._from_pages(table, integers, texts):  # noqa: B007
                    self._on_rows(part.num_rows)
                    yield part
                return
        selected = [f'"{name}"' for name in integers]
        for name in texts:
            text = f'hex("{name}")' if self._is_blob(table, name) else _as_text(f'"{name}"')
            selected.append(f'{text} AS "{name}"')
        yield from self._parts(table, selected, after=last)

    def _is_blob(self, table: str, column: str) -> bool:
        return self._types[table][column].upper() == "BLOB"

    def _from_pages(
        self, table: str, integers: Sequence[str], texts: Sequence[str]
    ) -> Iterator[tuple[Any, int]]:
        from .sqlite_pages import INTEGER, ROW_ID, TEXT, NotSimpleError, Pages, Wanted

        # A key that has no index of its own is the row id. A generated column may not be stored.
        columns = self._query(
            f"""SELECT name, hidden, pk AND NOT EXISTS (
                    SELECT 1 FROM pragma_index_list('{table}') WHERE origin = 'pk') AS is_row_id,
                (SELECT rootpage FROM sqlite_master WHERE type = 'table' AND name = '{table}') root
            FROM pragma_table_xinfo('{table}')"""
        ).to_pylist()
        wanted = {
            one["name"]: Wanted(position, ROW_ID if one["is_row_id"] else INTEGER)
            for position, one in enumerate(columns)
            if one["name"] in (*integers, *texts)
        }
        is_odd = (self._is_blob(table, name) or wanted[name].kind == ROW_ID for name in texts)
        if any(one["hidden"] for one in columns) or any(is_odd):
            raise NotSimpleError
        wanted |= {name: wanted[name]._replace(kind=TEXT) for name in texts}
        return Pages(self._path).read(columns[0]["root"], wanted, self.jobs)

    def select(
        self, table: str, integers: Mapping[str, str], texts: Mapping[str, str], *joins: Join
    ) -> Iterator[Batch]:
        """Yield batches of SQL expressions, by name. In them and in `joins`, the table is `own`."""
        for join in joins:
            self._check_pages(join.table)
        expressions = {**integers, **{name: _as_text(text) for name, text in texts.items()}}
        selected = [f'{expression} AS "{name}"' for name, expression in expressions.items()]
        for part in self._parts(table, selected, " ".join(join.as_sql() for join in joins)):
            if part.num_rows:
                yield to_batch(part, list(integers), list(texts))

    def has_rows(self, table: str) -> bool:
        return table in self._types and self._row_ids(table)[0] is not None

    def _row_ids(self, table: str) -> list[Any]:
        """Return the lowest and the highest, which are None for an empty table."""
        ends = f'SELECT (SELECT min(rowid) FROM "{table}"), (SELECT max(rowid) FROM "{table}")'
        return [column[0].as_py() for column in self._query(ends).columns]

    def _check_pages(self, table: str) -> None:
        """Refuse a damaged table, where a query might skip rows or stop early without an error."""
        if table not in self._checked:
            found = self._query(f"SELECT * FROM pragma_quick_check('{table}')").column(0)
            # A fault in the pages has this heading. A broken constraint has none, and does no harm.
            if found[0].as_py().startswith("*** in database"):
                raise _corrupt("malformed")
            self._checked.add(table)

    def _parts(
        self, table: str, selected: list[str], join: str = "", after: int | None = None
    ) -> Iterator[Any]:
        self._check_pages(table)
        first, last = self._row_ids(table)
        if first is None:
            return
        first = first if after is None else after + 1
        # Row ids may be sparse, but there are no more rows than the file has bytes.
        stride = max(BATCH_ROWS, (last - first) * BATCH_ROWS // self._size)
        queries = (
            f'SELECT {", ".join(selected)} FROM "{table}" AS own {join} '
            f"WHERE own.rowid BETWEEN {low} AND {min(low + stride - 1, last)}"
            for low in range(first, last + 1, stride)
        )
        for part in map_ahead(self._query, queries, self.jobs):
            self._on_rows(part.num_rows)
            yield part


def _check_length(path: Path) -> None:
    with path.open("rb") as file:
        header = file.read(100)
    page_bytes = int.from_bytes(header[16:18], "big")
    stated = int.from_bytes(header[28:32], "big") * (1 << 16 if page_bytes == 1 else page_bytes)
    if (size := path.stat().st_size) < max(stated, 512):
        raise Unreadable(
            f"the database is truncated: it has {size:,} of {stated:,} bytes. {_AGAIN}"
        )


@contextmanager
def open_database(
    path: Path, findings: Findings, jobs: int = 1, on_rows: Callable[[int], None] = lambda n: None
) -> Iterator[Database]:
    log = Path(f"{path.resolve()}-wal")
    findings.add("unmerged_log", log.is_file() and log.stat().st_size > 0)
    with plain_file(path, findings) as plain:
        _check_length(plain)
        try:
            yield Database(plain, jobs, on_rows)
        except (adbc_driver_manager.Error, pa.ArrowException, OSError, UnicodeError) as error:
            cause = (
                "malformed" if "malformed" in str(error) else str(error).partition("\n")[0][:150]
            )
            raise _corrupt(cause) from error


@contextmanager
def read_database(
    path: Path, findings: Findings, options: ReadOptions, usual_row_bytes: int
) -> Iterator[Database]:
    """Open the database, and report progress as its rows are read."""
    unreported = path.stat().st_size

    def on_rows(count: int) -> None:
        nonlocal unreported
        done = min(count * usual_row_bytes, unreported)
        unreported -= done
        options.on_progress(done)

    with open_database(path, findings, options.jobs, on_rows) as database:
        yield database
    options.on_progress(unreported)
