"""DuckDB, set up so that it never downloads anything."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from tracekit.errors import QueryError

Connection = duckdb.DuckDBPyConnection


@contextmanager
def connect() -> Iterator[Connection]:
    """An in-memory database. A DuckDB error inside the block becomes a `QueryError`."""
    # Left alone, DuckDB would spill into the working folder.
    with tempfile.TemporaryDirectory(prefix="tracekit-") as spill:
        config = {"autoinstall_known_extensions": "false", "temp_directory": spill}
        try:
            with duckdb.connect(config={**config}) as connection:
                connection.execute("SET enable_progress_bar = false")
                yield connection
        except duckdb.Error as error:
            raise QueryError(str(error)) from error
