"""Opens a DuckDB connection in which a run's stored tables are views."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tracekit.base.diagnostics import Diagnostic
from tracekit.base.errors import QueryError, StoreError
from tracekit.base.paths import filesystem, is_url
from tracekit.runtime.memory_limit import limited, spill_folder
from tracekit.store.catalog import StoredRun
from tracekit.store.checksums import Verifier
from tracekit.store.manifest import Manifest, part_prefix
from tracekit.store.sql import Row
from tracekit.store.views_sql import parquet_source, set_root

if TYPE_CHECKING:
    from tracekit.runtime.database import Connection

_BATCH_ROWS = 1 << 17


def _damaged(run: Manifest, cause: str) -> StoreError:
    return StoreError(
        f"the run {run.name!r} was removed or is damaged: {cause.rstrip('.')}. "
        f"Ingest it again with --run {shlex.quote(run.name)} --replace."
    )


class StoreSession:
    """Queries a run. Defining a view opens a file, so each table is defined on first use."""

    may_share = True
    _at_the_end: ExitStack

    def __init__(self, connection: "Connection", run: StoredRun) -> None:
        self.connection, self.run = connection, run
        self._files = {table: list(names) for table, names in run.manifest.parts.items()}
        self._runs_read: dict[str, Verifier] = {}
        self.verifier = self._verifier_of(run)
        self._views: dict[str, list[str]] = {}
        """This maps each defined view to the files that it reads."""
        self._narrowed: dict[str, list[str]] = {}
        # DuckDB's own reader of URLs is an extension to download.
        if is_url(run.catalog.root):
            connection.register_filesystem(filesystem(run.catalog.root))
        connection.execute(set_root(run.catalog.root))

    @classmethod
    @contextmanager
    def open(cls, run: StoredRun, tables: Iterable[str] = ()) -> Iterator[Self]:
        """Open a session. An error that comes from the run's own files names the run."""
        from tracekit.runtime.database import connect, may_be_a_bad_file

        session, may_share = None, cls.may_share and not is_url(run.folder)
        try:
            with (
                limited(run.catalog.memory_limit),
                ExitStack() as at_the_end,
                connect(may_share) as connection,
            ):
                (session := cls(connection, run))._at_the_end = at_the_end
                session.need(*tables)
                yield session
            for read in (verifier.run for verifier in session._runs_read.values()):
                if not read.catalog.holds(read.manifest):
                    raise _damaged(read.manifest, "it went while it was read")
        except (QueryError, OSError) as error:
            if session and may_be_a_bad_file(error):
                session._check_files()
            raise

    def scratch_folder(self) -> Path:
        """Return a new folder, which lasts as long as the session."""
        return self._at_the_end.enter_context(spill_folder())

    def _verifier_of(self, run: StoredRun) -> Verifier:
        if run.manifest.id not in self._runs_read:
            for fault in (verifier := Verifier(run)).shortfall():
                raise _damaged(run.manifest, fault)
            self._runs_read[run.manifest.id] = verifier
        return self._runs_read[run.manifest.id]

    def verify(self, table: str, run: Manifest | None = None, names: Sequence[str] = ()) -> None:
        """Fail if a file of the table is missing or damaged, as sums would then be wrong."""
        stored = StoredRun(self.run.catalog, run or self.run.manifest)
        try:
            for fault in self._verifier_of(stored).faults(table, names):
                raise _damaged(stored.manifest, fault)
        except OSError as error:
            raise StoreError(f"cannot read the run {stored.manifest.name!r}: {error}") from error

    def _check_files(self) -> None:
        """Find the run whose file made a query fail: one with no checksums, or one that changed."""
        for verifier in self._runs_read.values():
            if fault := unreadable_table(verifier.run, self._views):
                raise _damaged(verifier.run.manifest, fault)

    def need(self, *tables: str) -> None:
        """Define these tables, unless they are defined already."""
        for table in tables:
            names = self._narrowed.get(table, self._files.get(table, []))
            if self._views.get(table) != names:
                self._views[table] = names
                self.verify(table, names=names)
                source = self._source(table, names)
                self.connection.execute(f"CREATE OR REPLACE TEMP VIEW {table} AS {source}")

    def _source(self, table: str, names: Sequence[str]) -> str:
        return parquet_source(table, [self.run.manifest], names)

    def narrow_to(self, ranks: Iterable[int | None], *more: str) -> None:
        """Read only these ranks' files of `events` and of `more`. None stands for all ranks.

        A filter on `rank` alone would still open and verify each of the run's files.
        """
        starts = tuple("" if rank is None else part_prefix(rank) for rank in ranks)
        self._narrowed = dict(self._narrowed)
        for table in (tables := ("events", *more)):
            every = self._files.get(table, [])
            self._narrowed[table] = [name for name in every if name.startswith(starts)] or every
        self.need(*(self._views.keys() & tables))

    @contextmanager
    def only_ranks(self, ranks: Iterable[int | None], *more: str) -> Iterator[None]:
        """Narrow the session to these ranks until the block ends."""
        before = self._narrowed
        self.narrow_to(ranks, *more)
        yield
        self._narrowed = before
        self.need(*(self._views.keys() & {"events", *more}))

    def execute(self, sql: str, values: Mapping[str, object] | None = None) -> "Connection":
        return self.connection.execute(sql, values)

    def query(self, sql: str, **values: object) -> list[Row]:
        result = self.connection.execute(sql, values)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def batches(self, sql: str, **values: object) -> Any:
        """Return a large result as Arrow batches. Nothing else may use the session meanwhile."""
        from tracekit.runtime.database import arrow_batches

        return arrow_batches(self.connection.sql(sql, params=values or None), _BATCH_ROWS)

    def exists(self, source: str) -> bool:
        return bool(self.connection.execute(f"SELECT 1 FROM {source} LIMIT 1").fetchall())

    def create_table(
        self, name: str, types: Mapping[str, str], rows: Iterable[Sequence[Any]]
    ) -> None:
        """Create a small table from rows.

        They are passed as JSON, which needs no further import.
        """
        text = json.dumps([dict(zip(types, row, strict=True)) for row in rows])
        records = f"unnest(from_json($rows, '{json.dumps([types])}'), max_depth := 2)"
        self.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS SELECT {records}", {"rows": text})

    def diagnostics(self, rank: int | None = None) -> list[Diagnostic]:
        self.need("diagnostics")
        columns = ", ".join(one.name for one in fields(Diagnostic))
        sql = f"SELECT {columns} FROM diagnostics WHERE coalesce(rank = $rank, true)"
        return [Diagnostic(*row) for row in self.execute(sql, {"rank": rank}).fetchall()]


def unreadable_table(run: StoredRun, tables: Iterable[str]) -> str | None:
    """Read every value of these tables, and return the first error."""
    from tracekit.runtime.database import connect

    try:
        with connect() as connection:
            session = StoreSession(connection, run)
            for table in (table for table in tables if table in run.manifest.parts):
                session.need(table)
                session.query(f"SELECT min(hash(COLUMNS(*))) FROM {table}")
    except (QueryError, OSError) as error:
        return str(error).splitlines()[0]
    return None
