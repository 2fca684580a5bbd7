"""The views, which know only the tables. Private."""

from dataclasses import MISSING, fields
from typing import TYPE_CHECKING

from tracekit.diagnostics import summarise
from tracekit.errors import UsageError
from tracekit.report import Report
from tracekit.store.catalog import Catalog
from tracekit.store.manifest import Manifest
from tracekit.views import kernel, op, stats
from tracekit.views.view import Selection, View

if TYPE_CHECKING:
    from tracekit.engine import Connection

__all__ = ["DEFAULT_VIEW", "VIEWS", "Selection", "build_report", "find_view"]

VIEWS = {view.name: view for view in (op.VIEW, kernel.VIEW, stats.VIEW)}
DEFAULT_VIEW = "op"


def find_view(name: str) -> View:
    if name not in VIEWS:
        raise UsageError(f"there is no view {name!r}. The views are: {', '.join(VIEWS)}")
    return VIEWS[name]


def check_options(view: View, selection: Selection) -> None:
    for field in fields(selection):
        is_given = field.default not in (MISSING, getattr(selection, field.name))
        if is_given and field.name not in view.options:
            users = ", ".join(name for name, other in VIEWS.items() if field.name in other.options)
            raise UsageError(f"--{field.name.replace('_', '-')} is for these views only: {users}")
    if selection.skip_first < 0:
        raise UsageError(f"--skip-first must be 0 or more, not {selection.skip_first}")


def _some_of(numbers: list[int]) -> str:
    shown = numbers if len(numbers) <= 12 else [*numbers[:10], "...", numbers[-1]]
    return ", ".join(map(str, shown))


def _check_selection(connection: "Connection", run: Manifest, selection: Selection) -> None:
    if selection.limit is not None and selection.limit < 0:
        raise UsageError(f"--limit must be 0 or more, not {selection.limit}")
    if selection.rank is not None and selection.rank not in run.ranks:
        raise UsageError(f"{run.name} has no rank {selection.rank}. It has: {_some_of(run.ranks)}")
    if selection.step is not None:
        query = "SELECT DISTINCT step FROM steps WHERE coalesce(rank = $rank, true) ORDER BY 1"
        steps = [step for (step,) in connection.execute(query, {"rank": selection.rank}).fetchall()]
        if selection.step not in steps:
            hint = (
                f"It has: {_some_of(steps)}" if steps else "Mark steps with ingest --step-marker."
            )
            raise UsageError(f"{run.name} has no step {selection.step}. {hint}")


def build_report(catalog: Catalog, run: Manifest, view_name: str, selection: Selection) -> Report:
    from tracekit.store.session import open_session, stored_diagnostics

    view = find_view(view_name)
    check_options(view, selection)
    needed = {*view.reads, "diagnostics", *(["steps"] if selection.step is not None else [])}
    with open_session(catalog, run, needed) as connection:
        _check_selection(connection, run, selection)
        tables, notes = view.build(connection, selection)
        diagnostics = stored_diagnostics(connection, selection.rank)
    if selection.rank is None and len(run.ranks) > 1:
        notes.append(f"Figures are sums over {len(run.ranks)} ranks; --rank picks one.")
    notes += [line for severity, line in summarise(diagnostics) if severity != "info"]
    return Report(view.name, run.name, tables, notes)
