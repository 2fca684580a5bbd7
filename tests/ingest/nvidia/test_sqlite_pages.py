"""Reading a database's pages gives what SQLite's library gives."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from databases import Export
from hypothesis import given, settings
from hypothesis import strategies as st
from support import all_rows, column, corpus, findings
from tracekit.ingest.captures import sqlite, sqlite_pages

import tracekit
from tracekit.base.diagnostics import Findings
from tracekit.base.errors import Unreadable

ROWS = [(n, n * 7 ** (n % 19) * (-1) ** n, None if n % 5 else "é" * (n % 40)) for n in range(3000)]
PLAIN = "CREATE TABLE t (id INTEGER, number INTEGER, text TEXT)"


def database(path, script, rows=ROWS, afterwards=""):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA page_size = 512; {script}")
        connection.executemany("INSERT INTO t (id, number, text) VALUES (?, ?, ?)", rows)
        connection.executescript(afterwards)
    return path


def read(path, from_pages, integers="id number"):
    """Return the table, and how many of its rows the library read."""
    queried, parts = [], sqlite.Database._parts

    def counting(*arguments, **options):
        for part in parts(*arguments, **options):
            queried.append(part.num_rows)
            yield part

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite, "PAGES_ABOVE_BYTES", 0 if from_pages else 1 << 60)
        patch.setattr(sqlite_pages, "BATCH_BYTES", 4096)
        patch.setattr(sqlite.Database, "_parts", counting)
        with sqlite.open_database(Path(path), Findings(), jobs=2) as opened:
            return opened.rows("t", integers, "text"), sum(queried)


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.none() | st.integers(-(2**63) + 1, 2**63 - 1), st.none() | st.text(max_size=50)
        ),
        max_size=60,
    ),
    st.sampled_from([512, 4096, 65536]),
)
def test_any_integers_and_texts(values, page_bytes):
    with TemporaryDirectory() as folder:
        rows = [(n, *pair) for n, pair in enumerate(values)]
        path = database(Path(folder, "a.db"), f"PRAGMA page_size = {page_bytes}; {PLAIN}", rows)
        expected = [{"id": n, "number": number, "text": text or ""} for n, number, text in rows]
        assert read(path, True) == (expected, 0)


SIMPLE = {
    "deep": (PLAIN, ""),
    "the row id as a column": ("CREATE TABLE t (id INTEGER PRIMARY KEY, number, text)", ""),
    "another key": ("CREATE TABLE t (id INT PRIMARY KEY, number, text)", ""),
    "a descending key": ("CREATE TABLE t (id INTEGER PRIMARY KEY DESC, number, text)", ""),
    "rows deleted": (PLAIN, "DELETE FROM t WHERE id % 3 = 0 OR id BETWEEN 500 AND 2000"),
    "other columns": ("CREATE TABLE t (a DEFAULT 1.5, text, b DEFAULT x'00', id, number, c)", ""),
    "with pointer maps": (f"PRAGMA auto_vacuum = FULL; {PLAIN}", ""),
}
NOT_SIMPLE = {
    "a long text": (PLAIN, "UPDATE t SET text = printf('%.2000c', 'x') WHERE id = 2000"),
    "a number as text": ("CREATE TABLE t (id, number, text)", "UPDATE t SET text = 5 WHERE id = 9"),
    "a float": ("CREATE TABLE t (id, number, text)", "UPDATE t SET number = 5.0"),
    "a column added later": (
        "CREATE TABLE t (id, number, text)",
        "ALTER TABLE t RENAME number TO old; ALTER TABLE t ADD number DEFAULT 4",
    ),
    "a generated column": ("CREATE TABLE t (id, twice AS (2 * id), number, text)", ""),
    "negative row ids": (PLAIN, "UPDATE t SET rowid = rowid - 5000"),
    "UTF-16": (f"PRAGMA encoding = 'UTF-16'; {PLAIN}", ""),
}


@pytest.mark.parametrize("form", SIMPLE | NOT_SIMPLE)
def test_the_library_reads_on_from_where_a_table_is_not_simple(form):
    script, afterwards = (SIMPLE | NOT_SIMPLE)[form]
    path = database("a.db", script, afterwards=afterwards)
    (expected, count), (found, queried) = read(path, False), read(path, True)
    assert found == expected != []
    assert (queried > 0) == (form in NOT_SIMPLE)
    assert form != "a long text" or queried < count / 2


@pytest.mark.parametrize("from_pages", [True, False])
def test_damage_to_the_layout_of_a_page_is_refused_or_changes_no_row(from_pages):
    whole = Path(database("a.db", PLAIN, ROWS[:600])).read_bytes()
    intact, chance, refused = read("a.db", False)[0], random.Random(0), 0
    for _ in range(400):
        data, page = bytearray(whole), chance.randrange(1, len(whole) // 512)
        data[512 * page + chance.randrange(16)] = chance.randrange(256)
        Path("b.db").write_bytes(data)
        try:
            assert read("b.db", from_pages)[0] == intact
        except Unreadable:
            refused += 1
    assert refused > 200


def test_changes_that_are_only_in_a_write_ahead_log_get_a_warning(store):
    export = Export()
    for n in range(3):
        export.launch("gemm", 1000 * n, n + 1)
    path, kernels = export.save(Path("a.sqlite")), "SELECT count(*) FROM device_work"
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute("DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL WHERE rowid = 3")
        run = store.ingest(path, run="before")
        assert (column(run, kernels), findings(run)["unmerged_log"]) == ([3], 1)
        writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        run = store.ingest(path, run="after")
    assert (column(run, kernels), "unmerged_log" in findings(run)) == ([2], False)


def test_a_broken_constraint_is_not_taken_for_damage():
    declare = "UPDATE sqlite_master SET sql = replace(sql, 'text TEXT', 'text TEXT NOT NULL')"
    path = database("a.db", PLAIN, afterwards=f"PRAGMA writable_schema = ON; {declare}")
    assert len(read(path, False)[0]) == len(ROWS)


@pytest.mark.parametrize("export", corpus("public/nsys-sqlite/*.sqlite*", "public/nvprof-sqlite/*"))
def test_a_real_export_gives_the_same_tables(export, store, monkeypatch):
    expected = all_rows(store.ingest(export))
    monkeypatch.setattr(sqlite, "PAGES_ABOVE_BYTES", 0)
    assert all_rows(tracekit.Store("pages").ingest(export)) == expected
