"""The `tracekit` command. Private."""

import gc
import logging
import os
import signal
import sys
from types import FrameType

from tracekit.cli.commands import app
from tracekit.cli.console import MessageHandler, say, settings
from tracekit.errors import TracekitError, UsageError

_INTERRUPTED = 130


def _interrupt(signal_number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def run(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    log, handler = logging.getLogger("tracekit"), MessageHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    settings.debug = False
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
            say("error", "out of memory. Try --jobs 1, or ingest fewer steps at a time.")
        else:
            say("error", f"unexpected {type(error).__name__}: {error}. --debug shows where.")
        return 2 if isinstance(error, UsageError) else 1
    finally:
        log.removeHandler(handler)
    return 0


def main() -> None:
    # Importing numba makes millions of objects, none of them garbage. Collecting during the
    # command, and again at exit, would cost more than a small ingest does.
    gc.disable()
    # Nothing here multiplies matrices, and starting a thread pool for that delays every command.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, _interrupt)  # so that a half-written run is cleaned up
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
