"""Views from other packages, each a `tracekit.views` entry point that names a function."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tracekit.analysis.selection import Selection
from tracekit.analysis.session import Session
from tracekit.analysis.user_session import UserSession
from tracekit.base.errors import StoreError, TracekitError
from tracekit.base.results import Field, Style
from tracekit.store.sql import Row
from tracekit.views.layout.columns import main_table
from tracekit.views.layout.tables import table_of
from tracekit.views.view import Result, View

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    import polars as pl

_OTHER_PAGES = ("whatif", "diff", "timeline", "sql")


class PlugInError(TracekitError):
    """A view from another package failed."""


class ViewContext:
    """What the function of a view from another package is given."""

    def __init__(self, session: UserSession, selection: Selection) -> None:
        self._session, self._selection, self._notes = session, selection, list[str]()

    @property
    def rank(self) -> int | None:
        """The value of `--rank`. The view applies it itself."""
        return self._selection.rank

    @property
    def step(self) -> int | None:
        """The value of `--step`. The view applies it itself."""
        return self._selection.step

    def sql(self, query: str) -> "pl.DataFrame":
        """Query the run's stored and derived tables."""
        return self._session.frame(query)

    def note(self, text: str) -> None:
        """Add a note to the report."""
        self._notes.append(str(text))


def _column(series: "pl.Series") -> tuple[Field, list[Any]]:
    """Return a column's field and values. Its type and the end of its name say how to show it."""
    name, kind, values = series.name, series.dtype, series.to_list()
    label, _, unit = name.rpartition("_")
    if kind.is_numeric() and not kind.is_integer():
        values = [float(v) if v is not None and math.isfinite(v) else None for v in values]
    if kind.is_numeric() and label and unit in ("ns", "bytes"):
        field = Field(name, label.replace("_", " ").capitalize(), "ns" if unit == "ns" else "bytes")
        return field, [value if value is None else round(value) for value in values]
    style: Style = "text"
    if kind.is_integer():
        style = "number" if name in ("rank", "step") else "count"
    elif kind.is_numeric():
        style = "share" if unit == "share" else "amount"
    elif kind.to_python() is bool:
        style = "flag"
    else:
        values = [value if value is None else str(value) for value in values]
    return Field(name, name.replace("_", " ").capitalize(), style), values


def _tables(frames: Any) -> Iterator[tuple[str, Sequence[Field], list[Row]]]:
    import polars as pl

    given = frames.values() if isinstance(frames, Mapping) else ()
    if not (given and all(isinstance(frame, pl.DataFrame) and frame.width for frame in given)):
        raise TypeError("it must return a dict of one or more polars DataFrames with columns")
    for name, frame in frames.items():
        fields, columns = zip(*map(_column, frame.iter_columns()), strict=True)
        rows = [dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)]
        yield str(name), fields, rows


def _build(
    name: str, function: Callable[..., Any], session: Session, selection: Selection
) -> Result:
    from tracekit.runtime.plug_ins import describe

    try:
        # The session sees an error first, and so can tell if a damaged file caused it.
        with UserSession.open(session.run) as own:
            first, *others = _tables(function(context := ViewContext(own, selection)))
    except StoreError:
        raise
    except (Exception, SystemExit) as error:
        raise PlugInError(f"the plug-in view {name} failed: {describe(error)}") from error
    tables = [main_table(*first, selection), *(table_of(*one, selection.limit) for one in others)]
    return tables, context._notes


def load_views(taken: Mapping[str, View]) -> dict[str, View]:
    from tracekit.runtime.plug_ins import load_plug_ins  # importlib.metadata is slow to import

    names = {*taken, *_OTHER_PAGES}

    def check(entry: "EntryPoint", found: object) -> None:
        if entry.name in names:
            raise ValueError("another view has that name")
        if not callable(found):
            raise TypeError(f"it is a {type(found).__name__}, not a function")
        names.add(entry.name)

    return {
        entry.name: View(
            entry.name,
            (inspect.getdoc(function) or f"From {entry.module}").partition("\n")[0].rstrip("."),
            (),
            partial(_build, entry.name, function),
            sums_ranks=False,
            is_saved=False,
        )
        for entry, function in load_plug_ins("tracekit.views", check).items()
    }
