"""The SQL console, which can only read the store."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import duckdb

from tracekit.analysis.user_session import UserSession
from tracekit.base.errors import QueryError, UsageError
from tracekit.render import Document
from tracekit.render.data import write_csv
from tracekit.reports.query_table import query_fields, query_table
from tracekit.server.tables import Wanted
from tracekit.store.catalog import StoredRun
from tracekit.store.sql import quote
from tracekit.store.views_sql import for_duckdb

TIME_LIMIT_SECONDS = 20.0
FIRST_ROWS = Wanted(count=1000)
_CHANGES_SETTINGS = re.compile(
    r'"function_name":"(enable_\w+|query|json_execute_serialized_sql)"', re.IGNORECASE
)


@contextmanager
def _time_limit(session: UserSession) -> Iterator[None]:
    timer = threading.Timer(TIME_LIMIT_SECONDS, session.connection.interrupt)
    timer.start()
    try:
        yield
    except duckdb.InterruptException as error:
        raise QueryError(
            f"stopped after {TIME_LIMIT_SECONDS:g} s. `tracekit sql` has no time limit."
        ) from error
    finally:
        timer.cancel()


def _refuse_changes_of_settings(session: UserSession, text: str) -> None:
    """DuckDB 1 lets a table function turn on a log file, though its settings are locked.

    Functions that run other SQL could hide such a call, so they are refused too.
    """
    if duckdb.__version__.startswith("1."):
        (parsed,) = session.query("SELECT json_serialize_sql($text::VARCHAR) AS tree", text=text)
        if found := _CHANGES_SETTINGS.search(parsed["tree"]):
            raise QueryError(f"with DuckDB 1, the console cannot call {found[1]}()")


def _narrowed(result: duckdb.DuckDBPyRelation, wanted: Wanted) -> duckdb.DuckDBPyRelation:
    if wanted.text:
        cells = ", ".join(f"#{n + 1}::VARCHAR" for n in range(len(result.columns)))
        result = result.filter(f"contains(lower(concat_ws(chr(0), {cells})), {quote(wanted.text)})")
    if wanted.sort:
        number = wanted.column_among([field.name for field in query_fields(result)]) + 1
        result = result.order(f"#{number} {'DESC' if wanted.is_descending else 'ASC'} NULLS LAST")
    return result


@contextmanager
def _result(run: StoredRun, text: str, wanted: Wanted) -> Iterator[duckdb.DuckDBPyRelation]:
    if not text.strip("; \t\r\n"):
        raise UsageError("the query is empty")
    with UserSession.open(run) as session:
        _refuse_changes_of_settings(session, text)
        folders = [f"{for_duckdb(one)}/" for one in (run.catalog.runs_folder, run.cache_folder)]
        session.execute("SET allowed_directories = $folders", {"folders": folders})
        session.execute("SET VARIABLE console_query = $text", {"text": text})
        session.execute("SET enable_external_access = false; SET lock_configuration = true")
        # A statement's type proves nothing, as WITH may hold a COPY. query() refuses that too.
        # It has its own limit, because to bind it may be to build a table.
        with _time_limit(session):
            result = session.sql("FROM query(getvariable('console_query'))")
        assert result is not None
        with _time_limit(session):
            yield _narrowed(result, wanted)


def run_query(run: StoredRun, text: str, wanted: Wanted = FIRST_ROWS) -> Document:
    with _result(run, text, wanted) as result:
        return Document([query_table(result, wanted.count)])


def save_query(run: StoredRun, text: str, wanted: Wanted, file: TextIO) -> None:
    """Write every row of the result as CSV."""
    with _result(run, text, wanted) as result:
        write_csv(query_table(result, None), file)
