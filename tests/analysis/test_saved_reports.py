"""A second look at a large run runs no query, and shows what the first did."""

import pytest
from support import FIXTURES

import tracekit
from tracekit.analysis.session import Session
from tracekit.analysis.steps import sample
from tracekit.reports import saved
from tracekit.views import VIEWS

GROUPS = FIXTURES / "pytorch/groups"


@pytest.fixture(autouse=True)
def every_run_is_large(monkeypatch):
    monkeypatch.setattr(saved, "SAVED_ABOVE_BYTES", 0)


@pytest.fixture
def sessions(monkeypatch):
    opened, start = [], Session.__init__
    monkeypatch.setattr(Session, "__init__", lambda *given: opened.append(start(*given)))
    return opened


@pytest.mark.parametrize("trace", ["pytorch/groups", "tensorflow/timeline.json", "fit/mlp.json.gz"])
def test_every_view_is_shown_again_without_a_query(trace, store, sessions):
    run = store.ingest(FIXTURES / trace)
    run.analyse()

    def looks():
        reports = [*map(run.report, VIEWS), run.whatif(), run.report("op", limit=2, rank=0)]
        forms = ("table", "json", "html")
        return [[report.render(form, width=120) for form in forms] for report in reports]

    first = looks()
    sessions.clear()
    assert looks() == first
    assert sessions == []


def test_other_options_changes_and_limits_get_their_own_reports(store, sessions):
    run = store.ingest(GROUPS)
    assert len(run.report("op", limit=2).tables["ops"]) == 2
    assert len(run.report("op", limit=3).tables["ops"]) == 3
    half, none = (run.whatif(f"activity:collective={n}").tables["prediction"] for n in (0.5, 0))
    assert half["predicted_ns"][0] > none["predicted_ns"][0]
    sessions.clear()
    tracekit.Store(memory_limit="1GB").run().report("op", limit=2)
    assert sessions


def test_advice_names_the_store_where_it_now_is(store, tmp_path):
    store.ingest(FIXTURES / "problems/lightning_denoiser/slow").report()
    moved = tracekit.Store(store.path.rename(tmp_path / "moved")).run()
    assert f"--store {tmp_path / 'moved'}" in moved.report().tables["recommendations"]["command"][0]


def test_the_overview_takes_its_limit_from_a_path_that_is_saved_later(store, sessions, monkeypatch):
    monkeypatch.setattr(sample, "WHOLE_RUN_EVENTS", 0)
    (run := store.ingest(GROUPS)).report()
    run.report("critical-path")
    sessions.clear()
    run.report()
    assert sessions


def test_a_damaged_report_is_made_again_and_a_damaged_run_is_still_refused(store, cli):
    run = store.ingest(GROUPS)
    first = cli("report", "--view", "op")
    (file,) = run.path.glob("derived/*/report-*")
    file.write_bytes(file.read_bytes().replace(b"aten", b"nate"))
    assert cli("report", "--view", "op") == first

    events = next(run.path.glob("events/*"))
    events.write_bytes(events.read_bytes()[:-1] + b"?")
    assert "is damaged" in cli("report", "--view", "op").err


def test_only_so_many_are_kept(store, monkeypatch):
    monkeypatch.setattr(saved, "_MOST_REPORTS", 2)
    run = store.ingest(GROUPS)
    assert [len(run.report("op", limit=n).tables["ops"]) for n in (1, 2, 3)] == [1, 2, 3]
    assert len(list(run.path.glob("derived/*/report-*"))) == 2
