"""Lets work deep inside a command show its progress. The Python API shows none."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

ProgressBar = Callable[[str], AbstractContextManager[Callable[[float], None] | None]]
"""It takes a label, and yields a function to tell the fraction that is done, or None."""

PROGRESS_BAR: ContextVar[ProgressBar] = ContextVar("progress_bar", default=lambda _: nullcontext())
