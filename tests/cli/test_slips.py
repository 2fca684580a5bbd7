"""A slip of the hand loses nothing, and gives no quietly wrong answer."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from support import CNN, FIXTURES, TIMELINE, column

import tracekit


def test_a_name_that_is_taken_is_not_changed_in_silence(cli):
    assert cli("ingest", TIMELINE, "--run", "pr").err == ""
    assert "the name pr is taken, so this run is pr-2" in cli("ingest", CNN, "--run", "pr").err


@pytest.mark.parametrize("command", ["report", "whatif", "export", "sql 'FROM runs'", "diff t t"])
def test_no_output_overwrites_the_trace(command, cli):
    cli("ingest", shutil.copy(TIMELINE, "t.json"))
    status, _, err = cli(*shlex.split(command), "--output", Path("t.json").absolute())
    assert (status, "is a trace of t" in err) == (2, True)
    assert Path("t.json").read_bytes() == TIMELINE.read_bytes()


def test_nor_a_copy_of_a_stored_one(cli):
    cli("ingest", TIMELINE)
    assert cli("report", shutil.copy(TIMELINE, "t.json"), "--output", "t.json").status == 2
    assert Path("t.json").read_bytes() == TIMELINE.read_bytes()


@pytest.mark.parametrize("command", ["report --rank", "report --step", "whatif --rank"])
def test_the_last_of_two_numbers_does_not_just_win(command, cli):
    name, flag = command.split()
    status, _, err = cli(name, TIMELINE, flag, 1, flag, 0)
    assert (status, "takes only one" in err) == (2, True)


def test_an_outputs_suffix_is_its_format_unless_one_is_given(cli, store):
    cli("report", TIMELINE, "--view", "op", "--output", "ops.json")
    assert json.loads(Path("ops.json").read_text())["view"] == "op"
    cli("sql", "SELECT 1 AS n", "--output", "n.json", "--format", "csv")
    assert Path("n.json").read_text().split() == ["n", "1"]
    cli("export", "--output", "all.json.zst", "--no-critical-path")
    assert Path("all.json.zst").read_bytes().startswith(b"\x28\xb5\x2f\xfd")
    assert column(store.ingest("all.json.zst"), "SELECT count(*) FROM events") == [6]


def test_a_runs_name_in_the_place_of_a_path(cli):
    cli("ingest", TIMELINE)
    assert "use --run" in cli("report", "timeline").err


def test_advice_names_a_store_that_is_not_the_default(cli):
    slow = FIXTURES / "pytorch/loader/slow.json.gz"
    report = json.loads(cli("report", slow, "--store", "my store", "--format", "json").out)
    command = shlex.split(report["tables"]["recommendations"][0]["command"])
    assert cli(*command[1:]).out.startswith("input view of slow")


def test_the_same_files_mend_a_damaged_run(cli, store):
    next((store.ingest(TIMELINE).path / "events").iterdir()).write_bytes(b"PAR1")
    assert "is damaged, so it is made again" in cli("ingest", TIMELINE).err
    (run,) = store.runs()
    assert (run.name, column(run, "SELECT count(*) FROM events")) == ("timeline", [6])


def test_python_takes_lists_of_paths_and_refuses_what_it_cannot_use():
    assert tracekit.load((FIXTURES / "pytorch/groups").glob("rank[01].*")).ranks == [0, 1]
    run = tracekit.load([TIMELINE])
    with pytest.raises(tracekit.UsageError, match="min_bytes takes a number"):
        run.report("op", min_bytes="1MB")
    with pytest.raises(tracekit.UsageError, match="apply to an ingest"):
        tracekit.load(run.name, step_marker="x")
    with pytest.raises(tracekit.QueryError, match="cast it"):
        run.sql("SELECT INTERVAL 1 DAY")
