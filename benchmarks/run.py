"""Times tracekit beside its peers on large traces, and prints a table for each format."""

import argparse
import compileall
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import Case, describe_machine, markdown_table, run_rounds

HERE = Path(__file__).parent
TRACEKIT = Path(sys.executable).with_name("tracekit")
SMALL_TRACE = HERE.parent / "tests/fixtures/pytorch/cnn.pt.trace.json.gz"
HEADER = ["Work", "Seconds", "Peak GB", "Time ratio", "Target"]
PEERS = {  # module: its distribution, and its work
    "duckdb": ("duckdb", "DuckDB: `read_json`, unnest, Parquet, totals by name"),
    "orjson": ("orjson", "`orjson.loads`, parse only"),
    "simdjson": ("pysimdjson", "simdjson, parse only"),
    "hta": ("HolisticTraceAnalysis", "HolisticTraceAnalysis: load and temporal breakdown"),
}
VIEW_TARGETS = dict.fromkeys(("op", "kernel"), "below 0.25") | dict.fromkeys(
    ("scope", "graph", "code", "roofline"), "below 1"
)


def main_job(label: str, trace: Path, store: Path, cold: bool = False, views=("op",)) -> Case:
    def prepare() -> dict[str, str]:
        shutil.rmtree(store, ignore_errors=True)
        cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=store.parent)} if cold else {}
        return {"TRACEKIT_STORE": str(store), **cache}

    commands = [[TRACEKIT, "ingest", trace], *([TRACEKIT, "report", "--view", v] for v in views)]
    return Case(label, commands, prepare, once=cold)


def row(case: Case, against: Case | None = None, target: str = "") -> list[str]:
    ratio = f"{case.seconds / against.seconds:.2f}" if against else ""
    return [case.label, f"{case.seconds:.2f}", f"{case.peak_bytes / 1e9:.2f}", ratio, target]


def warm_up(folder: Path) -> None:
    """Compile the bytecode and the kernels, and leave a small run in `folder / "small"`."""
    for package in ("tracekit", "tracekit.ingest"):
        for location in importlib.util.find_spec(package).submodule_search_locations:
            compileall.compile_dir(location, quiet=2)
    command = [TRACEKIT, "ingest", SMALL_TRACE, "--store", folder / "small"]
    subprocess.run(command, check=True, capture_output=True)


def nsight(shared: Path, folder: Path, rounds: int) -> str:
    export = folder / "export.sqlite"
    source = shared / "corpus/public/nsys-sqlite/torch_emit_nvtx_baseline.sqlite.gz"
    subprocess.run(
        [sys.executable, shared / "tools/tile_nsys.py", source, export, "180"], check=True
    )
    label = "**tracekit: ingest, op and kernel reports**"
    ours = main_job(label, export, folder / "store", views=("op", "kernel"))
    cases, peer = [ours], "nsys is not installed."
    if nsys := shutil.which(os.environ.get("TRACEKIT_NSYS") or "nsys"):
        copy = shutil.copy(export, folder / "copy.sqlite")  # it may write indexes into the file
        reports = ("cuda_gpu_kern_sum", "nvtx_kern_sum")
        commands = [[nsys, "stats", "--report", report, copy] for report in reports]
        cases.append(
            Case("`nsys stats`: `cuda_gpu_kern_sum` and `nvtx_kern_sum`", commands, once=True)
        )
        peer = subprocess.run([nsys, "--version"], capture_output=True, text=True).stdout.strip()
    run_rounds(cases, rounds)
    table = [
        HEADER,
        row(ours, ours, "1.5 GB at most"),
        *(row(c, ours, "8 or more") for c in cases[1:]),
    ]
    machine = describe_machine(["tracekit", "adbc-driver-sqlite"])
    return f"{markdown_table(table)}\n\nMedians of {rounds} rounds on {machine}\n{peer}"


def xplane(shared: Path, folder: Path, rounds: int) -> str:
    trace, tile = folder / "host.xplane.pb", shared / "tools/tile_xplane.py"
    source = shared / "corpus/public/xplane_gpu/tf_bert_v100.xplane.pb"
    subprocess.run([sys.executable, tile, source, trace, "100"], check=True)
    subprocess.run([TRACEKIT, "ingest", source, "--store", folder / "small"], capture_output=True)
    ours = main_job("**tracekit: ingest and op report**", trace, folder / "store")
    peers, versions = {}, "xprof is not installed."
    if xprof := shutil.which(os.environ.get("XPROF") or "xprof"):
        python = Path(xprof).with_name("python")

        def prepare() -> dict[str, str]:
            for cached in folder.glob("*.op_stats*"):
                cached.unlink()
            return {"TMPDIR": tempfile.mkdtemp(dir=folder)}

        table = [xprof, "create_events_db", trace, "--bypass_cache", "True"]
        stats = [python, HERE / "peers.py", "xprof", trace, folder]
        peers["2.5 or more"] = Case("XProf: its own Parquet table", [table], prepare)
        peers["1 or more"] = Case("XProf: op stats alone", [stats], prepare)
        asking = "import importlib.metadata as m; print('xprof', m.version('xprof'))"
        versions = subprocess.check_output([python, "-c", asking], text=True).strip()
    run_rounds([ours, *peers.values()], rounds)
    rows = [row(ours, ours, "0.7 GB at most"), *(row(c, ours, t) for t, c in peers.items())]
    machine = describe_machine(["tracekit", "protobuf"])
    return (
        f"{markdown_table([HEADER, *rows])}\n\nMedians of {rounds} rounds on {machine}\n{versions}"
    )


def pod(shared: Path, folder: Path, rounds: int) -> str:
    sources = sorted((shared / "corpus/public/kineto/dlrm_8rank_v100").iterdir())
    (ranks := folder / "ranks").mkdir()
    for rank in range(256):
        tile = [shared / "tools/tile_trace.py", sources[rank % 8], ranks / f"{rank}.json", "4"]
        subprocess.run(
            [sys.executable, *tile, "--rank", str(rank)], check=True, capture_output=True
        )
    ingest = main_job("tracekit: ingest of 256 ranks", ranks, folder / "store", views=())
    views = [
        Case(
            f"`--view {view}`", [[TRACEKIT, "report", "--view", view, "--store", folder / "store"]]
        )
        for view in ("pod", "overview", "op")
    ]
    run_rounds([ingest, *views], rounds)
    table = markdown_table([HEADER, *(row(case, ingest) for case in (ingest, *views))])
    return f"{table}\n\nMedians of {rounds} rounds on {describe_machine(['tracekit'])}"


def memory(shared: Path, folder: Path, rounds: int) -> str:
    subprocess.run([sys.executable, HERE / "memory_inputs.py", shared, folder], check=True)
    tiny = shared / "corpus/public/memory-snapshot/tiny_full_history.pickle.gz"
    warming = [TRACEKIT, "report", tiny, "--view", "fragmentation", "--store", folder / "small"]
    subprocess.run(warming, check=True, capture_output=True)
    snapshot, rows, cases = folder / "snapshot.pickle", [], []
    for millions in (1, 10):
        trace, store = folder / f"{millions}.json", folder / f"store{millions}"
        cases.append(
            main_job(
                f"tracekit: ingest of {millions} million memory events", trace, store, views=()
            )
        )
        command = [TRACEKIT, "report", "--view", "fragmentation", "--store", store]
        cases.append(Case("`--view fragmentation`", [command]))
    peer = Case(
        "`pickle.load`", [[sys.executable, HERE / "peers.py", "unpickle", snapshot, folder]]
    )
    ours = main_job("**tracekit: ingest of the snapshot**", snapshot, folder / "store", views=())
    run_rounds([*cases, peer, ours], rounds)
    for ingest, view, target in zip(cases[::2], cases[1::2], ("", "below 1"), strict=True):
        rows += [row(ingest, ingest), row(view, ingest, target)]
    rows += [row(peer, peer), row(ours, peer, "2 at most, in 1.5 times the memory")]
    machine = describe_machine(["tracekit"])
    size = f"The snapshot has {snapshot.stat().st_size / 1e6:.0f} MB."
    return f"{markdown_table([HEADER, *rows])}\n\n{size} Medians of {rounds} rounds on {machine}"


def chrome(shared: Path, folder: Path, rounds: int) -> str:
    # In a process of its own, because a child's peak memory starts from its parent's.
    subprocess.run([sys.executable, HERE / "inputs.py", shared, folder], check=True)
    small = ["--store", folder / "small"]
    trace, store = folder / "plain.json", folder / "store"
    plain = main_job("**tracekit: ingest and op report**", trace, folder / "plain")
    minified = main_job("tracekit, minified", folder / "minified.json", store)
    gzipped = main_job("tracekit, gzipped", folder / "gzip.json.gz", store)
    damaged = main_job("tracekit, 1,000 damaged records", folder / "damaged.json", store)
    frames = main_job(
        "tracekit, a trace with Python frames", folder / "frames.json", folder / "frames"
    )
    cold = main_job("tracekit, first run (cold numba cache)", trace, store, cold=True)
    report = Case(
        "tracekit, op report on a small stored run", [[TRACEKIT, "report", "--view", "op", *small]]
    )
    overview = main_job("tracekit: ingest and overview", trace, store, views=("overview",))
    ingest = main_job("tracekit, ingest alone", trace, store, views=())
    views = {
        view: Case(
            f"`--view {view}`", [[TRACEKIT, "report", "--view", view, "--store", folder / "plain"]]
        )
        for view in VIEW_TARGETS
    }
    code = [TRACEKIT, "report", "--view", "code", "--store", folder / "frames"]
    views["code"] = Case("`--view code`, on the trace with Python frames", [code])
    floor = Case('`python -c "import duckdb"`', [[sys.executable, "-c", "import duckdb"]])
    peers = {
        name: Case(
            work, [[sys.executable, HERE / "peers.py", name, trace, folder]], once=name == "hta"
        )
        for name, (_, work) in PEERS.items()
        if importlib.util.find_spec(name)
    }
    run_rounds([plain, overview, minified, gzipped, damaged, frames, *peers.values(), cold], rounds)
    run_rounds([ingest, *views.values()], rounds)
    run_rounds([report, floor], 5 * rounds)

    targets = {"duckdb": "7 or more", "orjson": "above 1"}
    table = [
        HEADER,
        row(plain, plain, "1 GB at most"),
        *(row(case, plain, targets.get(name, "")) for name, case in peers.items() if name != "hta"),
        row(overview, plain),
        *(row(peers[name], overview, "15 or more") for name in peers if name == "hta"),
        row(minified, plain, "1.5 at most"),
        row(gzipped, plain, "1.5 at most"),
        row(damaged, plain, "1.2 at most"),
        row(frames, plain),
        row(cold, plain),
        row(ingest, ingest),
        *(row(case, ingest, VIEW_TARGETS[view]) for view, case in views.items()),
        row(floor, floor),
        row(report, floor, "3 at most"),
    ]
    stored = sum(path.stat().st_size for path in (folder / "plain").rglob("*") if path.is_file())
    size = trace.stat().st_size
    packages = ["tracekit", "numba", "pyarrow", *(PEERS[name][0] for name in peers)]
    return (
        f"{markdown_table(table)}\n\n"
        f"The store takes {stored / 1e6:.1f} MB, 1/{size / stored:.0f} of the {size / 1e6:.0f} MB "
        "of JSON (target: 1/15 at most).\n"
        f"Medians of {rounds} rounds on {describe_machine(packages)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shared",
        type=Path,
        default=HERE.parent.parent / "shared",
        help="the folder that holds corpus/public/ and tools/",
    )
    suites = {suite.__name__: suite for suite in (chrome, nsight, xplane, pod, memory)}
    parser.add_argument("--only", choices=suites)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not (arguments.shared / "corpus/public").is_dir():
        parser.error(f"{arguments.shared} holds no corpus/public")
    for name in [arguments.only] if arguments.only else suites:
        with tempfile.TemporaryDirectory(prefix="tracekit-benchmark-") as folder:
            warm_up(Path(folder))
            print(suites[name](arguments.shared, Path(folder), arguments.rounds), end="\n\n")


if __name__ == "__main__":
    main()
