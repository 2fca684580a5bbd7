"""What every view is made of."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from tracekit.errors import UsageError
from tracekit.results import Field, ResultTable

if TYPE_CHECKING:
    from tracekit.engine import Connection


@dataclass(frozen=True)
class Selection:
    rank: int | None
    step: int | None
    limit: int | None
    order_by: str | None
    skip_first: int = 0


@dataclass(frozen=True)
class View:
    name: str
    description: str
    reads: tuple[str, ...]
    build: Callable[["Connection", Selection], tuple[list[ResultTable], list[str]]]
    options: tuple[str, ...] = ()
    """The fields of `Selection` that it uses, beside those that have no default."""


def run_queries(connection: "Connection", name: str, selection: Selection, **values: int) -> None:
    """Run `queries/<name>.sql`, which leaves each of its results as `view_<table>`."""
    script = files("tracekit.queries").joinpath(f"{name}.sql").read_text("utf-8")
    # Literal integers, unlike parameters, let DuckDB skip row groups and be used in views.
    rank, step = (
        "true" if value is None else f"{column} = {int(value)}"
        for column, value in (("rank", selection.rank), ("step", selection.step))
    )
    texts = {"selected": f"{rank} AND {step}", "selected_rank": rank}
    texts["every_step"] = str(selection.step is None)
    texts |= {key: str(int(value)) for key, value in values.items()}
    connection.execute(re.sub(r"\$([a-z_]+)", lambda found: texts[found[1]], script))


def order_clause(fields: Sequence[Field], order_by: str | None, default: str) -> str:
    """Largest first, or alphabetical for text."""
    styles = {field.name: field.style for field in fields}
    if order_by is None:
        return default
    if order_by not in styles:
        raise UsageError(f"cannot order by {order_by!r}. The columns are: {', '.join(styles)}")
    return f"{order_by} {'ASC' if styles[order_by] in ('name', 'text') else 'DESC'}, {default}"


def side_limit(selection: Selection) -> int | None:
    """The rows for a table other than the main one."""
    return selection.limit and max(selection.limit // 4, 1)


def fetch(
    connection: "Connection",
    name: str,
    fields: Sequence[Field],
    order: str = "ALL",
    limit: int | None = None,
    **presentation: Any,
) -> ResultTable:
    columns = ", ".join(field.name for field in fields)
    rows = connection.execute(f"SELECT {columns} FROM view_{name} ORDER BY {order}").fetchall()
    shown = rows[:limit]
    return ResultTable(name, fields, shown, omitted_rows=len(rows) - len(shown), **presentation)
