"""Builds one view of one run."""

import shlex
from collections.abc import Sequence

from tracekit.analysis.diff.gate import Limits
from tracekit.analysis.replay.selectors import Scale
from tracekit.analysis.selection import Selection
from tracekit.analysis.session import Session
from tracekit.base.diagnostics import summarise
from tracekit.base.errors import UsageError
from tracekit.reports.report import Report
from tracekit.reports.saved import SavedReport
from tracekit.runtime.memory_limit import limited
from tracekit.store.catalog import StoredRun
from tracekit.views import check_options
from tracekit.views.view import Result, View


def _some_of(numbers: list[int]) -> str:
    shown = numbers if len(numbers) <= 12 else [*numbers[:10], "...", numbers[-1]]
    return ", ".join(map(str, shown))


def check_selection(session: Session, selection: Selection) -> None:
    run = session.run.manifest
    if selection.rank is not None and selection.rank not in run.ranks:
        raise UsageError(f"{run.name} has no rank {selection.rank}. It has: {_some_of(run.ranks)}")
    if selection.step is not None:
        query = "SELECT DISTINCT step FROM steps WHERE coalesce(rank = $rank, true) ORDER BY 1"
        steps = [step for (step,) in session.execute(query, {"rank": selection.rank}).fetchall()]
        if selection.step not in steps:
            hint = (
                f"It has: {_some_of(steps)}" if steps else "Mark steps with ingest --step-marker."
            )
            raise UsageError(f"{run.name} has no step {selection.step}. {hint}")


def _build(stored: StoredRun, view: View, selection: Selection, place: SavedReport) -> Result:
    run, needed = stored.manifest, {*view.reads, "diagnostics", "sources"}
    if selection.step is not None:
        needed.add("steps")
    with Session.open(stored) as session:
        session.narrow_to([selection.rank])
        session.need(*needed)
        check_selection(session, selection)
        tables, notes = view.build(session, selection)
        diagnostics = session.diagnostics(selection.rank)
    if view.sums_ranks and selection.rank is None and len(run.ranks) > 1:
        notes.append(f"Figures are sums over {len(run.ranks)} ranks; --rank picks one.")
    if not view.explains_flaws:
        notes += [line for severity, line in summarise(diagnostics) if severity != "info"]
    place.save((tables, notes), session.verifier)
    return tables, notes


def build_report(stored: StoredRun, view: View, selection: Selection) -> Report:
    check_options(view, selection)
    place = SavedReport(stored, view, selection)
    tables, notes = place.load() or _build(stored, view, selection, place)
    report = Report(view.name, stored.manifest.name, tables, notes)
    report._document.selection = selection.as_flags()
    return report


def build_whatif(stored: StoredRun, scales: Sequence[Scale], rank: int | None) -> Report:
    from tracekit.views.whatif import view_of  # here, because it brings numpy

    report = build_report(stored, view_of(scales), Selection.of({"rank": rank}))
    changes = " ".join(shlex.join(scale.as_flag()) for scale in scales)
    report._document.selection = f"{changes} {report._document.selection}".strip()
    return report


def build_diff(
    before: StoredRun, after: StoredRun, limit: int | None, limits: Limits | None = None
) -> Report:
    from tracekit.advice.changes import cause_rows
    from tracekit.advice.diagnosis import plan_of
    from tracekit.analysis.diff.sides import read_side
    from tracekit.runtime.database import sharing_a_database
    from tracekit.views.diff import compare

    sides, plans = [], []
    with limited(after.catalog.memory_limit), sharing_a_database():
        for run in (before, after):
            with Session.open(run) as session:
                sides.append(read_side(session))
            with Session.open(run) as session:
                plans.append(plan_of(session))
    title = f"{before.manifest.name} to {after.manifest.name}"
    causes = cause_rows(*plans)
    return Report("diff", title, *compare(sides[0], sides[1], causes, limit, limits or Limits()))
