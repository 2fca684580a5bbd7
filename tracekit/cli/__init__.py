"""Implements the `tracekit` command. It is private."""

import atexit
import logging
import os
import signal
import sys
from contextlib import suppress
from types import FrameType

from tracekit.base.errors import TracekitError, UsageError
from tracekit.base.progress import PROGRESS_BAR
from tracekit.cli.commands import app
from tracekit.cli.console import MessageHandler, progress_bar, say, settings
from tracekit.runtime.startup import start_quickly

_INTERRUPTED = 130


def _interrupt(signal_number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def run(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    log, handler = logging.getLogger("tracekit"), MessageHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    settings.debug, without_bars = False, PROGRESS_BAR.set(progress_bar)
    try:
        app(arguments, prog_name="tracekit")
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        if settings.debug:
            raise
        if isinstance(error, TracekitError):
            say("error", str(error))
        elif isinstance(error, MemoryError):
            say(
                "error",
                "out of memory, or of disk to spill to. Lower --memory-limit, or set TMPDIR.",
            )
        else:
            say("error", f"unexpected {type(error).__name__}: {error}. --debug shows where.")
        return 2 if isinstance(error, UsageError) else 1
    finally:
        log.removeHandler(handler)
        PROGRESS_BAR.reset(without_bars)
    return 0


def _leave(status: int) -> None:
    """Flush and exit at once, as Python's own shutdown would take a third of a second."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def main() -> None:
    status = 1
    start_quickly()
    atexit.register(lambda: _leave(status))  # the first is called last
    signal.signal(signal.SIGTERM, _interrupt)  # so that a half-written run is cleaned up
    status = run(sys.argv[1:])
    sys.exit(status)
