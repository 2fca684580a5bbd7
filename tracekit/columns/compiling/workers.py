"""Compiles kernels in several processes at once."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

from tracekit.base.machine import usable_cores
from tracekit.base.progress import PROGRESS_BAR
from tracekit.columns.compiling import cache

Function = Callable[..., Any]

BUILT, UNSUPPORTED, NOT_NOW = "built", "unsupported", "not-now"
"""These are the outcomes for a kernel. Only the last is tried again by the next command."""
ANSWER = "tracekit answers: "
"""This marks an answer, since Python may print a site's banner as it starts."""
_INTERRUPTED = (-signal.SIGINT, -signal.SIGTERM)
_MOST_PROCESSES = 4  # with more, all would wait for the largest kernel
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; import tracekit.columns.compiling.builder as b"
# The builder optimises a kernel once, where numba would do so again for each of its helpers.
_SETTINGS = {"NUMBA_OPT": "0", "NUMBA_DISABLE_JIT": "0", "OPENBLAS_NUM_THREADS": "1"}
_log = logging.getLogger("tracekit")


def _size(function: Function) -> int:
    """Return the length of a kernel's bytecode with its helpers', which its time follows."""
    found = [function]
    for one in found:
        for name in one.__code__.co_names:
            called = one.__globals__.get(name)
            if hasattr(called, "__code__") and called not in found:
                found.append(called)  # type: ignore[arg-type]
    return sum(len(one.__code__.co_code) for one in found)


def _start() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-c", f"{_SERVE}; b.serve()", *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | _SETTINGS,
    )


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), process:  # to close a pipe fails if its reader has gone
        process.kill()


def _ask(process: "subprocess.Popen[bytes]", function: Function) -> tuple[str, str]:
    """Return the outcome for a kernel, and its code in hexadecimal or what went wrong."""
    assert process.stdin is not None
    assert process.stdout is not None
    with suppress(OSError, ValueError):
        process.stdin.write(f"{function.__module__} {function.__name__}\n".encode())
        process.stdin.flush()
        for line in process.stdout:
            if (said := line.partition(ANSWER.encode())[2]).endswith(b"\n"):
                outcome, _, answer = said.decode().strip().partition(" ")
                return outcome, answer
    if (status := process.wait()) in _INTERRUPTED:
        raise KeyboardInterrupt
    return NOT_NOW, f"the process that compiles ended with the status {status}"


def compile_in_parallel(functions: Sequence[Function]) -> tuple[dict[Function, bytes], list[str]]:
    """Compile and save the kernels. Return the code of those that were built, and what failed."""
    sizes = {function: _size(function) for function in functions}
    waiting, built = sorted(functions, key=sizes.__getitem__), dict[Function, bytes]()
    failures: list[str] = []
    later = "; later runs skip this" if cache.is_writable() else ""
    _log.info("compiling %d kernel%s%s", len(sizes), "s" * (len(sizes) > 1), later)

    def feed(process: "subprocess.Popen[bytes]") -> None:
        with suppress(IndexError):
            while process.poll() is None or process.returncode in _INTERRUPTED:
                outcome, answer = _ask(process, function := waiting.pop())
                if outcome == BUILT:
                    built[function] = bytes.fromhex(answer)
                else:
                    failures.append(answer)
                    _log.debug("%s is left to numba: %s", function.__name__, answer)
                if outcome in (BUILT, UNSUPPORTED):
                    cache.save(function, built.get(function, b""))
                if advance:
                    advance(sum(map(sizes.__getitem__, list(built))) / sum(sizes.values()))

    count = min(usable_cores(), _MOST_PROCESSES, len(sizes))
    with PROGRESS_BAR.get()("Compiling") as advance, ExitStack() as stack:
        pool, processes = stack.enter_context(ThreadPoolExecutor(count)), []
        with suppress(OSError):
            for _ in range(count):
                processes.append(_start())
                stack.callback(_end, processes[-1])
        list(pool.map(feed, processes))
    return built, failures
