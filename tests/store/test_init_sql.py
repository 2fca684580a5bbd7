"""`duckdb -init` with the stock shell."""

import subprocess
import sys

import pytest
from support import CNN, TIMELINE

import tracekit

QUERY = "SELECT count(*), (SELECT count(DISTINCT run) FROM all_runs.events) FROM events"


def duckdb(init, folder):
    command = [sys.executable, "-m", "duckdb_cli", "-init", init, "-csv", "-noheader", "-c", QUERY]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.stdout.strip() or done.stderr


@pytest.mark.parametrize("project", ["plain", "it's [1], a=b é*"])
def test_from_anywhere_and_after_a_move(project, tmp_path):
    store = tracekit.Store(tmp_path / project / ".tracekit")
    store.ingest(CNN)
    store.ingest(TIMELINE)
    assert duckdb(".tracekit/init.sql", store.path.parent) == "6,2"
    assert duckdb(store.path / "init.sql", "/") == "6,2"

    (tmp_path / "far/away").mkdir(parents=True)
    moved = store.path.rename(tmp_path / "far/away/renamed [2]")
    assert duckdb("renamed [2]/init.sql", moved.parent) == "6,2"
    assert duckdb("init.sql", moved) == "6,2"
    assert "Cannot find the store" in duckdb(moved / "init.sql", tmp_path)
    tracekit.Store(moved).runs()
    assert duckdb(moved / "init.sql", tmp_path) == "6,2"


def test_it_follows_the_latest_run_and_is_mended_when_lost(store, tmp_path):
    store.ingest(CNN)
    store.ingest(TIMELINE)
    store.remove("timeline")
    assert duckdb(".tracekit/init.sql", tmp_path) == "930,1"
    (store.path / "init.sql").unlink()
    store.run()
    assert duckdb(".tracekit/init.sql", tmp_path) == "930,1"


def test_the_shell_command_opens_the_chosen_run(store):
    store.ingest(CNN)
    store.ingest(TIMELINE)
    command = [sys.executable, "-m", "tracekit", "shell", "--run", "cnn"]
    script = f".mode csv\n.headers off\n{QUERY};\n"
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, "930,2")
