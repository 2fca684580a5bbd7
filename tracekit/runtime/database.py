"""DuckDB, set up so that it never downloads anything and keeps to the memory limit."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

import duckdb

from tracekit.base.errors import QueryError
from tracekit.runtime.memory_limit import PROGRAM_BYTES, limit_bytes, spill_folder

Connection = duckdb.DuckDBPyConnection
_SHARE, _BYTES_PER_THREAD = 0.4, 150 << 20  # the rest is for arrays and results
_PYTHON_ROWS = 1024


class _Shared(NamedTuple):
    database: Connection
    answers: dict[Hashable, Any]


_shared: ContextVar[_Shared | None] = ContextVar("shared", default=None)
Answer = TypeVar("Answer")


@contextmanager
def _database() -> Iterator[Connection]:
    # Left alone, DuckDB would spill into the working folder.
    with spill_folder() as spill:
        config = {"autoinstall_known_extensions": "false", "temp_directory": str(spill)}
        config["memory_limit"] = f"{(own := int(_SHARE * (limit_bytes() - PROGRAM_BYTES // 2)))}B"
        with duckdb.connect(config={**config}) as connection:
            threads = f"least(current_setting('threads'), {max(own // _BYTES_PER_THREAD, 1)})"
            connection.execute(f"SET threads = {threads}")
            yield connection


@contextmanager
def connect(may_share: bool = False) -> Iterator[Connection]:
    """Connect to an in-memory database. A DuckDB error inside the block becomes a `QueryError`.

    A connection that may share its database must change no setting, and create only what is TEMP.
    """
    try:
        with (
            shared.database.cursor()
            if may_share and (shared := _shared.get())
            else _database() as found
        ):
            found.execute("SET enable_progress_bar = false")
            yield found
    except duckdb.OutOfMemoryException as error:
        cause = str(error).splitlines()[0]
        raise QueryError(f"{cause}. Raise --memory-limit, or pick a --rank or --step.") from error
    except duckdb.Error as error:
        raise QueryError(str(error)) from error


@contextmanager
def sharing_a_database() -> Iterator[None]:
    """Have the connections within the block share one database, which takes 20 ms to start."""
    with connect() as database:
        token = _shared.set(_Shared(database, {}))
        try:
            yield
        finally:
            _shared.reset(token)


def once_if_shared(key: Hashable, work: Callable[[], Answer]) -> Answer:
    """Return the work's answer, which is worked out only once while a database is shared."""
    answers = shared.answers if (shared := _shared.get()) else {}
    if key not in answers:
        answers[key] = work()
    return cast(Answer, answers[key])


def may_be_a_bad_file(error: Exception) -> bool:
    """Return False for an error that the query itself, or the limits on it, must have caused."""
    of_the_query = (
        *(duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException),
        *(duckdb.DataError, duckdb.InterruptException, duckdb.OutOfMemoryException),
        duckdb.PermissionException,
    )
    return not isinstance(error.__cause__, of_the_query)


def arrow_batches(result: Any, rows: int) -> Any:
    """Return a query's result as a reader of Arrow batches."""
    is_old = not hasattr(type(result), "to_arrow_reader")  # before DuckDB 1.5
    return (result.fetch_arrow_reader if is_old else result.to_arrow_reader)(rows)


def python_rows(result: Any) -> Iterator[tuple[Any, ...]]:
    """Yield a query's rows without holding them all."""
    if hasattr(type(result), "iter_rows"):  # from DuckDB 2 on
        yield from result.iter_rows()
        return
    while rows := result.fetchmany(_PYTHON_ROWS):
        yield from rows
