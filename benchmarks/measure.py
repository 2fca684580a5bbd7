"""Times whole commands, and lays the results out as a table."""

import importlib.metadata
import os
import platform
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

MEMORY_CAP_BYTES = 12 << 30
TRACEKIT = Path(sys.executable).with_name("tracekit")
EARLIER = os.environ.get("TRACEKIT_EARLIER")
"""The `tracekit` command of another version, which then runs each of tracekit's cases too."""
Command = Sequence[str | Path]


def for_earlier(command: Command) -> Command:
    words = (f"{w} earlier" if flag == "--store" else w for flag, w in pairwise(command))
    return [EARLIER, *words]


@dataclass
class Case:
    """Commands that run one after another, and are timed as one."""

    label: str
    commands: Sequence[Command]
    prepare: Callable[[], dict[str, str]] = dict  # not timed; returns environment variables
    once: bool = False
    times: list[float] = field(default_factory=list)
    earlier_times: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    busy_cores: float = 0  # in the quickest round

    @property
    def seconds(self) -> float:
        """Return the best time, as whatever else a machine does can only add to it."""
        return min(self.times)

    def _run_earlier(self) -> None:
        """Run the other version, with stores of its own."""
        environment = os.environ | (prepared := self.prepare())
        if store := prepared.get("TRACEKIT_STORE"):
            environment["TRACEKIT_STORE"] = f"{store} earlier"
            shutil.rmtree(f"{store} earlier", ignore_errors=True)
        started = time.perf_counter()
        for command in self.commands:
            run_capped(for_earlier(command), environment)
        self.earlier_times.append(time.perf_counter() - started)

    def run(self) -> None:
        if EARLIER and self.commands[0][0] == TRACEKIT:
            self._run_earlier()
        environment = os.environ | self.prepare()
        started = time.perf_counter()
        usages = [run_capped(command, environment) for command in self.commands]
        self.times.append(seconds := time.perf_counter() - started)
        peak = max(usage.ru_maxrss for usage in usages) * (1 if sys.platform == "darwin" else 1024)
        self.peak_bytes = max(self.peak_bytes, peak)
        if seconds == self.seconds:
            self.busy_cores = sum(usage.ru_utime + usage.ru_stime for usage in usages) / seconds


def run_capped(command: Command, environment: dict[str, str]) -> resource.struct_rusage:
    """Run a command under the memory cap, and return what it used."""

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))

    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, preexec_fn=cap)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode(errors='replace')[-2000:]}")
    return usage


def run_rounds(cases: Sequence[Case], rounds: int) -> None:
    """The cases take turns, so that a slow minute of the machine's hits them all alike."""
    for number in range(rounds):
        for case in cases:
            if not (case.once and number):
                case.run()
                print(f"{case.times[-1]:7.2f} s  {case.label}", file=sys.stderr)


def describe_machine(packages: Sequence[str]) -> str:
    processor = platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        models = [line for line in info.read_text().splitlines() if line.startswith("model name")]
        processor = models[0].partition(":")[2].strip() if models else processor
    installed = (
        found for name in packages for found in importlib.metadata.distributions(name=name)
    )
    versions = ", ".join(dict.fromkeys(f"{found.name} {found.version}" for found in installed))
    return f"{os.cpu_count()} cores of {processor}; Python {platform.python_version()}; {versions}."


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))
