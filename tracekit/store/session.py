"""A DuckDB connection in which a run's tables are views."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields

import duckdb

from tracekit.diagnostics import Diagnostic
from tracekit.engine import Connection, connect
from tracekit.errors import StoreError
from tracekit.schema import TABLES
from tracekit.store.catalog import Catalog
from tracekit.store.manifest import Manifest
from tracekit.store.views_sql import all_runs_views, run_views, set_root


@contextmanager
def open_session(
    catalog: Catalog, run: Manifest, tables: Iterable[str] = TABLES, all_runs: bool = False
) -> Iterator[Connection]:
    """Each view opens a file, so ask only for those that are needed."""
    with connect() as connection:
        try:
            connection.execute("\n".join([set_root(catalog.root), *run_views(run, tables)]))
        except duckdb.Error as error:
            raise StoreError(
                f"the run {run.name!r} was removed or is damaged; ingest it again with --replace. "
                + str(error).splitlines()[0]
            ) from error
        if all_runs:
            connection.execute("\n".join(all_runs_views(catalog.runs())))
        yield connection


def stored_diagnostics(connection: Connection, rank: int | None = None) -> list[Diagnostic]:
    columns = ", ".join(field.name for field in fields(Diagnostic))
    query = f"SELECT {columns} FROM diagnostics WHERE coalesce(rank = $rank, true)"
    return [Diagnostic(*row) for row in connection.execute(query, {"rank": rank}).fetchall()]
