"""Writes results to stdout or a file, and messages and progress to stderr."""

import io
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from tracekit.base.errors import TracekitError
from tracekit.base.paths import replacing
from tracekit.render import Document, write
from tracekit.render.cells import harmless

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BEFORE_PROGRESS = 1.0
_FILE_WIDTH = 200


@dataclass
class _Settings:
    debug: bool = False


settings = _Settings()


def say(label: str, message: str) -> None:
    # Only an error spans lines: DuckDB points at the fault in the query.
    lines = message.split("\n") if label == "error" else [message]
    print(f"{label}: " + "\n".join(map(harmless, lines)), file=sys.stderr)


class MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say("warning" if record.levelno >= logging.WARNING else "note", record.getMessage())


@contextmanager
def diagnostics_once(format: str, output: Path | None) -> Iterator[list[str]]:
    """Hold back an ingest's diagnostics. Drop those that the notes put in the list will repeat."""
    log, held, notes = logging.getLogger("tracekit"), list[logging.LogRecord](), list[str]()

    def hold(record: logging.LogRecord) -> bool:
        if is_held := hasattr(record, "is_diagnostic"):
            held.append(record)
        return not is_held

    # Nobody may read the notes in a file, or in what a program parses.
    if not output and format not in ("json", "html"):
        log.addFilter(hold)
    try:
        yield notes
    finally:
        log.removeFilter(hold)
        for record in held:
            if not any(record.getMessage() in note for note in notes):
                log.handle(record)


def emit(document: Document, format: str, output: Path | None = None) -> None:
    if format in ("csv", "dot", "folded") or (format == "json" and not document.header):
        for note in document.notes:  # these formats have no place for notes
            say("note", note)
    with destination(output, None if format == "table" else "utf-8") as file:
        write(document, format, file, _FILE_WIDTH if output else None)


@contextmanager
def destination(output: Path | None, encoding: str | None = "utf-8") -> Iterator[TextIO]:
    if not output:
        with standard_output(encoding):
            yield sys.stdout
        return
    with replacing(output) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        yield file


@contextmanager
def standard_output(encoding: str | None = None) -> Iterator[None]:
    """Write to stdout, and end quietly if its reader, such as `head`, closes the pipe."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=encoding, errors="replace")
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        if not isinstance(error, BrokenPipeError):
            raise TracekitError(f"cannot write the output: {error.strerror}") from error


@cache
def _bars() -> "Progress":
    """A terminal has one live display, so a compilation's bar stands below its ingest's."""
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None] | None]:
    """Show a progress bar on a terminal, once the work has taken a second."""
    if not sys.stderr.isatty():
        yield None
        return
    task = (bars := _bars()).add_task(label, total=1.0)
    delay = threading.Timer(_SECONDS_BEFORE_PROGRESS, bars.start)
    delay.start()
    try:
        yield lambda fraction: bars.update(task, completed=fraction)
    finally:
        delay.cancel()
        delay.join()
        if len(bars.tasks) == 1:
            _bars.cache_clear()
            if bars.live.is_started:
                bars.stop()
        bars.remove_task(task)
