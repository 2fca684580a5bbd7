"""What the suites share: tracekit's commands as cases, and their rows."""

import compileall
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import EARLIER, TRACEKIT, Case, for_earlier

HERE = Path(__file__).parent
SMALL_TRACE = HERE.parent / "tests/fixtures/pytorch/cnn.pt.trace.json.gz"
Rows = list[list[str]]


def main_job(label: str, trace: Path, store: Path, cold: bool = False, views=("op",)) -> Case:
    def prepare() -> dict[str, str]:
        shutil.rmtree(store, ignore_errors=True)
        cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=store.parent)} if cold else {}
        return {"TRACEKIT_STORE": str(store), **cache}

    commands = [[TRACEKIT, "ingest", trace], *([TRACEKIT, "report", "--view", v] for v in views)]
    return Case(label, commands, prepare)


def from_file(label: str, trace: Path, store: Path, view: str, cold: bool = False) -> Case:
    case = main_job(label, trace, store, cold)
    case.commands = [[TRACEKIT, "report", trace, "--view", view]]
    return case


def stored_share(trace: Path, store: Path) -> str:
    stored = sum(path.stat().st_size for path in store.glob("runs/*/*/*.parquet"))
    return f"1/{trace.stat().st_size / stored:.0f} of the file"


def view_case(view: str, store: Path, *options: str, label: str = "") -> Case:
    def prepare() -> dict[str, str]:
        for saved in store.glob("runs/*/derived"):  # each look is timed as the first
            shutil.rmtree(saved)
        return {}

    command = [TRACEKIT, "report", "--view", view, "--store", store, *options]
    return Case(label or f"`--view {view}`", [command], prepare)


def peer_case(label: str, name: str, trace: Path, folder: Path, once: bool = False) -> Case:
    return Case(label, [[sys.executable, HERE / "peers.py", name, trace, folder]], once=once)


def tile(shared: Path, source: Path, out: Path, copies: int, *options: str, tool="trace") -> Path:
    command = [sys.executable, shared / f"tools/tile_{tool}.py", source, out, str(copies), *options]
    subprocess.run(command, check=True, capture_output=True)
    return out


def heading(text: str) -> list[str]:
    return [f"**{text}**", "", "", "", "", ""]


def row(case: Case, against: Case | None = None, target: str = "") -> list[str]:
    ratio = f"{case.seconds / against.seconds:.2f}" if against else ""
    seconds, peak = f"{case.seconds:.{2 + (case.seconds < 0.2)}f}", f"{case.peak_bytes / 1e9:.2f}"
    earlier = case.earlier_times and f"{case.seconds / min(case.earlier_times):.2f}"
    return [case.label, seconds, peak if case.peak_bytes else "", ratio, target, earlier or ""]


def warm_up(folder: Path) -> None:
    """Compile the bytecode and the kernels, and leave a small run in `folder / "small"`."""
    for package in ("tracekit", "tracekit.ingest"):
        for location in importlib.util.find_spec(package).submodule_search_locations:
            compileall.compile_dir(location, quiet=2)
    subprocess.run([TRACEKIT, "compile"], check=True, capture_output=True)
    command = [TRACEKIT, "whatif", SMALL_TRACE, "--store", folder / "small"]
    subprocess.run(command, check=True, capture_output=True)
    if EARLIER:
        subprocess.run(for_earlier(command), check=True, capture_output=True)
