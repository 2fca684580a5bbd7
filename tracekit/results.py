"""A table of results, and how its columns should be shown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Style = Literal[
    "name",
    "text",
    "flag",
    "number",
    "amount",
    "count",
    "large",
    "ns",
    "time",
    "bytes",
    "share",
    "change",
]
FOR_PROGRAMS = -1
"""The priority of a column that people see only when they ask for it."""


class Field(NamedTuple):
    name: str
    label: str
    style: Style
    priority: int = 0
    """In a narrow terminal, the highest number is hidden first. 0 is never hidden."""
    is_key: bool = False
    """It says which row this is, so `--select` keeps it."""
    on_request: bool = False
    """It is costly, and made only for `--select`."""


class Chart(NamedTuple):
    """`stacked` and `bars` give each row a bar. The others stand in for the rows.

    `series` is one line. `area` stacks the first two series before the third, above the fourth.
    """

    kind: Literal["stacked", "bars", "series", "area"]
    series: tuple[str, ...]


@dataclass
class ResultTable:
    name: str
    fields: Sequence[Field]
    rows: Iterable[Sequence[Any]]
    title: str = ""
    omitted_rows: int = 0
    layout: Literal["rows", "record", "line", "prose"] = "rows"
    """For people: one row as labelled values, or as one line; or a paragraph for each row."""
    chart: Chart | None = None
    hide_empty_columns: bool = True
    flame_column: str | None = None
    """Set for a tree, which has `name`, `label` and `depth`: the total that sizes its nodes."""
