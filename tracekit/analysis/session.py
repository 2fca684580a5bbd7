"""A session on one run, with its derived tables and the project's SQL files."""

import re
import shutil
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from uuid import uuid4

from tracekit.analysis import definitions, saved
from tracekit.analysis.selection import Selection, selected
from tracekit.analysis.tables import DERIVED
from tracekit.runtime.threads import map_ahead
from tracekit.store.catalog import StoredRun
from tracekit.store.session import StoreSession
from tracekit.store.sql import Row, quote
from tracekit.store.views_sql import for_duckdb

if TYPE_CHECKING:
    from tracekit.runtime.database import Connection

Item = TypeVar("Item")
Result = TypeVar("Result")


class Session(StoreSession):
    def __init__(self, connection: "Connection", run: StoredRun) -> None:
        super().__init__(connection, run)
        self._made_from: dict[str, object] = {}
        """For each derived table that exists, what it was made from."""

    def _source(self, table: str, names: Sequence[str]) -> str:
        return definitions.stored_query(table, [self.run.manifest], names)

    def need(self, *tables: str) -> None:
        """Define stored and derived tables. A costly one must come from `load_or_build`."""
        for table in tables:
            if table not in DERIVED:
                super().need(table)
            elif includes := definitions.includes_of(table):
                self.need(*includes)
                # It is made again once `only_ranks` has changed what it would read.
                inputs = [self._views.get(name) or self._made_from.get(name) for name in includes]
                if self._made_from.get(table) != inputs:
                    self._made_from[table] = inputs
                    query = definitions.derived_query(table)
                    if table == "step_times":
                        query = self._kept_step_times(query)
                    self.execute(f"CREATE OR REPLACE TEMP TABLE {table} AS {query}")

    def _once(self, query: str, work: Callable[[], Result]) -> Result:
        from tracekit.runtime.database import once_if_shared

        key = str(self.run.folder), repr(self._made_from["step_times"]), query
        return once_if_shared(key, work)

    def _kept_step_times(self, query: str) -> str:
        """Return a query for the steps, which a page's many reports then work out only once."""

        def keep() -> str:
            self.execute(f"CREATE TABLE {(name := f'memory.steps_{uuid4().hex}')} AS {query}")
            return f"FROM {name}"

        return self._once(query, keep)

    def query_steps(self, sql: str) -> list[Row]:
        """Return the rows of a query that reads no table but `step_times`."""
        return [dict(row) for row in self._once(sql, lambda: self.query(sql))]

    def has(self, table: str) -> bool:
        return table in self._made_from

    def derive(self, table: str, **sources: str) -> str:
        """Return a derived table as a subquery, with `sources` in place of what it includes."""
        self.need(*(name for name in definitions.includes_of(table) if name not in sources))
        return f"({definitions.derived_query(table, sources)})"

    def load(self, files: Mapping[str, str]) -> list[str]:
        """Define costly tables from the saved files of these names. Return those that have none."""
        missing = [table for table, name in files.items() if self._made_from.get(table) != name]
        found = saved.whole_files(self.verifier, [files[t] for t in missing]) if missing else {}
        for table in [table for table in missing if files[table] in found]:
            query = saved.saved_query(self.run, found[files[table]])
            self.execute(f"CREATE OR REPLACE TEMP VIEW {table} AS {query}")
            self._made_from[table] = files[table]
            missing.remove(table)
        return missing

    def load_or_build(
        self, files: Mapping[str, str], build: Callable[[], Mapping[str, Path] | None]
    ) -> None:
        """Define costly tables. `build` returns a table's file, or leaves it as `built_<table>`."""
        if not (missing := self.load(files)):
            return
        written = build() or {}
        for table in missing:
            query = f"SELECT {quote(self.run.manifest.name)} AS run, * FROM built_{table}"
            query = definitions.typed(table, f"({query})") if table in DERIVED else query
            query = saved.file_query(written[table]) if table in written else query
            self.execute(f"CREATE OR REPLACE TEMP VIEW {table} AS {query}")
            self._made_from[table] = files[table]
            saved.save(self.run, files[table], partial(self._write, table, written.get(table)))
        self.run.catalog.runs()  # which brings init.sql up to date

    def _write(self, table: str, written: Path | None, path: Path) -> None:
        import duckdb

        if written:
            with written.open("rb") as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy)
            return
        target = quote(for_duckdb(path))
        try:
            self.execute(f"COPY {table} TO {target} (FORMAT parquet, USE_TMP_FILE false)")
        except duckdb.IOException as error:
            raise OSError(error) from error

    def run_queries(self, name: str, selection: Selection, **sql: object) -> None:
        """Run `queries/<name>.sql`, with `sql` in place of each `$name`: never the user's text."""
        script = definitions.script(name)
        self.need(*script.includes)
        sql |= {
            "selected": selected(selection),
            "selected_rank": selected(Selection(selection.rank)),
        }
        sql["every_step"] = selection.step is None and not selection.steps
        self.execute(re.sub(r"\$([a-z_]+)", lambda found: str(sql[found[1]]), script.sql))

    def producers(self) -> set[str]:
        """Return what wrote the files. Only advice may depend on it, never a figure."""
        self.need("sources")
        rows = self.execute("SELECT DISTINCT producer FROM sources WHERE producer IS NOT NULL")
        return {producer for (producer,) in rows.fetchall()}

    def map(
        self, work: Callable[["Session", Item], Result], items: Sequence[Item], threads: int
    ) -> Generator[Result, None, None]:
        """Work on each item in this session or, on threads or a cluster, in one of its own."""
        from tracekit.runtime.database import sharing_a_database

        run = self.run

        def apart(item: Item) -> Result:
            with Session.open(run) as own:
                return work(own, item)

        if run.catalog.cluster:
            yield from run.catalog.cluster.map(apart, items, run.catalog.memory_limit or 1 << 30)
        elif min(threads, len(items)) == 1:
            yield from (work(self, item) for item in items)
        else:
            with sharing_a_database():
                yield from map_ahead(apart, items, threads)
