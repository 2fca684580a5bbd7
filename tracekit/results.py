"""A table of results, and how its columns should be shown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Style = Literal["name", "text", "flag", "number", "amount", "count", "ns", "bytes", "share"]


class Field(NamedTuple):
    name: str
    label: str
    style: Style
    priority: int = 0
    """In a narrow terminal, the highest number is hidden first. 0 is never hidden."""


@dataclass
class ResultTable:
    name: str
    fields: Sequence[Field]
    rows: Iterable[Sequence[Any]]
    title: str = ""
    omitted_rows: int = 0
    is_record: bool = False
    """It has one row, which reads best as labelled values."""
    hide_empty_columns: bool = True
