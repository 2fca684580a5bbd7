"""Defines what every view is made of."""

from collections.abc import Callable
from dataclasses import dataclass

from tracekit.analysis.selection import Selection
from tracekit.analysis.session import Session
from tracekit.base.results import ResultTable

Result = tuple[list[ResultTable], list[str]]
"""A view returns its tables, in the order in which they are shown, and its notes."""


@dataclass(frozen=True)
class View:
    name: str
    description: str
    reads: tuple[str, ...]
    build: Callable[[Session, Selection], Result]
    options: tuple[str, ...] = ()
    """The view takes these fields of `Selection`, beside the common ones."""
    terminal_rows: int = 20
    sums_ranks: bool = True
    explains_flaws: bool = False
    """The view's own notes say what is wrong with the capture, so none are added."""
    is_saved: bool = True
    """Its result follows from the run, the selection and `variant`, and from no other code."""
    variant: str = ""
    prefers_saved_path: bool = False
    """It replays a sample of a large run, unless the whole critical path is saved."""
