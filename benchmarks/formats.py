"""Ingest and the first report, for each large format, beside its own tools."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from jobs import (
    HERE,
    TRACEKIT,
    Rows,
    from_file,
    heading,
    main_job,
    peer_case,
    row,
    stored_share,
    tile,
    view_case,
)
from measure import Case, run_rounds

PEERS = {
    "duckdb": "DuckDB: `read_json`, unnest, Parquet, totals by name",
    "orjson": "`orjson.loads`, parse only",
    "hta": "HolisticTraceAnalysis: load and temporal breakdown",
}
VIEW_TARGETS = dict.fromkeys(("op", "kernel"), "below 0.25") | dict.fromkeys(
    ("scope", "graph", "code", "roofline", "layers"), "below 1"
)


def chrome(shared: Path, folder: Path, rounds: int) -> Rows:
    # In a process of its own, because a child's peak memory starts from its parent's.
    subprocess.run([sys.executable, HERE / "inputs.py", shared, folder], check=True)
    small = ["--store", folder / "small"]
    trace, store = folder / "plain.json", folder / "store"
    frames_trace = folder / "frames.json"
    plain = main_job("tracekit: ingest and op report", trace, folder / "plain")
    minified = main_job("tracekit, minified", folder / "minified.json", store)
    gzipped = main_job("tracekit, gzipped", folder / "gzip.json.gz", store)
    damaged = main_job("tracekit, 1,000 damaged records", folder / "damaged.json", store)
    frames = main_job("tracekit, a trace with Python frames", frames_trace, folder / "frames")
    report = Case(
        "tracekit, op report on a small stored run", [[TRACEKIT, "report", "--view", "op", *small]]
    )
    overview = main_job("tracekit: ingest and overview", trace, store, views=("overview",))
    ingest = main_job("tracekit, ingest alone", trace, store, views=())
    views = {view: view_case(view, folder / "plain") for view in VIEW_TARGETS}
    views["code"] = view_case("code", folder / "frames", label="`--view code`, with Python frames")
    # The plain trace has no shapes, and so nothing to count.
    counted = [
        main_job("tracekit, ingest alone, with shapes and modules", frames_trace, store, views=())
    ]
    counted += [view_case(view, folder / "frames") for view in ("roofline", "layers")]
    floor = Case('`python -c "import duckdb"`', [[sys.executable, "-c", "import duckdb"]])
    peers = {
        name: peer_case(work, name, trace, folder, once=name in ("hta", "duckdb"))
        for name, work in PEERS.items()
        if importlib.util.find_spec(name)
    }
    run_rounds([plain, overview, minified, gzipped, damaged, frames, *peers.values()], rounds)
    run_rounds([ingest, *views.values(), *counted], rounds)
    run_rounds([report, floor], 5 * rounds)

    targets = {"duckdb": "7 or more", "orjson": "above 1"}
    size, share = trace.stat().st_size, stored_share(trace, folder / "plain")
    return [
        heading(f"Chrome-trace JSON: {size / 1e6:.0f} MB, stored in {share}"),
        row(plain, plain, "1 GB at most"),
        *(row(case, plain, targets.get(name, "")) for name, case in peers.items() if name != "hta"),
        row(overview, plain),
        *(row(peers[name], overview, "15 or more") for name in peers if name == "hta"),
        row(minified, plain, "1.5 at most"),
        row(gzipped, plain, "1.5 at most"),
        row(damaged, plain, "1.2 at most"),
        row(frames, plain),
        row(ingest, ingest),
        *(row(case, ingest, VIEW_TARGETS[view]) for view, case in views.items()),
        row(counted[0], counted[0]),
        *(row(case, counted[0], "below 1") for case in counted[1:]),
        row(floor, floor),
        row(report, floor, "3 at most"),
    ]


def nsight(shared: Path, folder: Path, rounds: int) -> Rows:
    source = shared / "corpus/public/nsys-sqlite/torch_emit_nvtx_baseline.sqlite.gz"
    export = tile(shared, source, folder / "export.sqlite", 180, tool="nsys")
    label = "tracekit: ingest, op and kernel reports"
    ours, peers = main_job(label, export, folder / "store", views=("op", "kernel")), []
    if nsys := shutil.which(os.environ.get("TRACEKIT_NSYS") or "nsys"):
        copy = shutil.copy(export, folder / "copy.sqlite")  # it may write indexes into the file
        reports = ("cuda_gpu_kern_sum", "nvtx_kern_sum")
        commands = [[nsys, "stats", "--report", report, copy] for report in reports]
        version = subprocess.check_output([nsys, "--version"], text=True).split()[-1]
        peers = [Case(f"`nsys stats` {version}: {' and '.join(reports)}", commands, once=True)]
    run_rounds([ours], rounds)  # the peer takes so long that the machine's speed drifts meanwhile
    run_rounds([*peers, ours], rounds)
    return [
        heading(f"Nsight Systems export: {export.stat().st_size / 1e6:.0f} MB"),
        row(ours, ours, "1 GB at most"),
        *(row(case, ours, "20 or more") for case in peers),
    ]


def rocprof(shared: Path, folder: Path, rounds: int) -> Rows:
    source = shared / "corpus/public/nsys-sqlite/torch_emit_nvtx_baseline.sqlite.gz"
    export = tile(shared, source, folder / "export.sqlite", 60, tool="nsys")
    subprocess.run([sys.executable, HERE / "amd_inputs.py", export, folder], check=True)
    inputs = {
        "Nsight Systems export": export,
        "rocpd database": folder / "7_results.db",
        "CSV files of rocprofv3": folder / "csv",
        "JSON of rocprofv3": folder / "7_results.json",
    }
    nsys, *cases = (
        main_job(f"tracekit: ingest of the {label}", path, folder / "store", views=())
        for label, path in inputs.items()
    )
    run_rounds([nsys, *cases], rounds)
    return [
        heading("The same calls, ranges and kernels, from Nsight Systems and from rocprofv3"),
        row(nsys, nsys),
        *(row(case, nsys, "1 at most") for case in cases),
    ]


def xplane(shared: Path, folder: Path, rounds: int) -> Rows:
    source = shared / "corpus/public/xplane_gpu/tf_bert_v100.xplane.pb"
    trace = tile(shared, source, folder / "host.xplane.pb", 100, tool="xplane")
    ours, peers = from_file("`tracekit report FILE --view op`", trace, folder / "store", "op"), {}
    if xprof := shutil.which(os.environ.get("XPROF") or "xprof"):
        python = Path(xprof).with_name("python")

        def prepare() -> dict[str, str]:
            for cached in folder.glob("*.op_stats*"):
                cached.unlink()
            return {"TMPDIR": tempfile.mkdtemp(dir=folder)}

        asking = "import importlib.metadata as m; print(m.version('xprof'))"
        name = f"XProf {subprocess.check_output([python, '-c', asking], text=True).strip()}"
        table = [xprof, "create_events_db", trace, "--bypass_cache", "True"]
        stats = [python, HERE / "peers.py", "xprof", trace, folder]
        peers["4.5 or more"] = Case(f"{name}: its own Parquet table", [table], prepare)
        peers["2 or more"] = Case(f"{name}: op stats alone", [stats], prepare)
    run_rounds([ours, *peers.values()], 2 * rounds)
    return [
        heading(f"XPlane: {trace.stat().st_size / 1e6:.0f} MB"),
        row(ours, ours, "0.7 GB at most"),
        *(row(case, ours, target) for target, case in peers.items()),
    ]
