"""Many ranks, and very large files."""

import json
import re
import shutil
import statistics
import subprocess
import time
from pathlib import Path
from urllib.request import urlopen

from isal import igzip
from jobs import TRACEKIT, Rows, heading, main_job, row, tile, view_case
from measure import Case, run_rounds

DDP = "corpus/public/kineto/ddp_collective_args_a100.pt.trace.json.gz"
DLRM, STEPS = "corpus/public/kineto/dlrm_8rank_v100", 10
COPIES = {"500 MB": 52, "5 GB": 520}
RANK_COPIES = 11  # about 10 MB
LIMIT = ("--memory-limit", "2GB")
VIEWS = ("overview", "op", "critical-path")


def pod(shared: Path, folder: Path, rounds: int) -> Rows:
    sources = sorted((shared / DLRM).iterdir())
    (ranks := folder / "ranks").mkdir()
    for rank in range(256):
        tile(shared, sources[rank % 8], ranks / f"{rank}.json", RANK_COPIES, "--rank", str(rank))
    whole = tile(shared, sources[0], folder / "whole.json", 256 * RANK_COPIES)
    sizes = [sum(path.stat().st_size for path in files) for files in ([whole], ranks.iterdir())]
    one = main_job(
        f"tracekit: ingest of one file, {sizes[0] / 1e9:.2f} GB", whole, folder / "one", views=()
    )
    many = main_job(
        f"tracekit: ingest of 256 ranks, {sizes[1] / 1e9:.2f} GB", ranks, folder / "many", views=()
    )
    views = [view_case(view, folder / "many") for view in ("pod", "overview", "op")]
    run_rounds([one, many, *views], rounds)
    targets = ("below 0.1", "below 0.1", "")
    return [
        heading("Many ranks"),
        row(one, one),
        row(many, one, f"{1.5 * sizes[1] / sizes[0]:.2f} at most"),
        *(row(case, many, target) for case, target in zip(views, targets, strict=True)),
    ]


def grow_ranks(shared: Path, folder: Path, count: int) -> Path:
    """Write ranks of ten steps. gzip's members can be joined, so each body is compressed once."""
    folder.mkdir()
    traces = [
        json.loads(igzip.decompress(p.read_bytes())) for p in sorted((shared / DLRM).iterdir())
    ]
    events = [event for trace in traces for event in trace["traceEvents"] if "ts" in event]
    ends = (
        pick(event["ts"] + event.get("dur", 0) * (pick is max) for event in events)
        for pick in (min, max)
    )
    # With the same first and last time, the ranks' copies stay in step, so collectives match.
    marks = [
        {"ph": "X", "name": "mark", "pid": "marks", "tid": 0, "ts": ts, "dur": 0} for ts in ends
    ]
    for first, trace in enumerate(traces):
        trace["traceEvents"] += marks
        (source := folder / "tiled.json").write_text(json.dumps(trace))
        text = tile(shared, source, source, STEPS).read_bytes()
        text = re.sub(rb'"world_size": ?\d+', b'"world_size": %d' % count, text)
        before, after = (igzip.compress(part) for part in re.split(rb'"rank": ?\d+', text))
        for rank in range(first, count, 8):
            own = igzip.compress(b'"rank": %d' % rank)
            (folder / f"{rank}.json.gz").write_bytes(before + own + after)
    (folder / "tiled.json").unlink()
    return folder


def thousands(shared: Path, folder: Path, rounds: int) -> Rows:
    rows, fewer = [heading("Thousands of ranks, of ten steps each")], []
    for count in (410, 4096):
        ranks, store = grow_ranks(shared, folder / f"{count} ranks", count), folder / f"{count}"
        ingest = main_job(f"tracekit: ingest of {count:,} ranks", ranks, store, views=())
        ingest.once = True
        views = [view_case(view, store) for view in ("pod", "overview")]
        run_rounds([ingest, *views], rounds)
        target = "0.05 at most, in 1 GB" if fewer else ""
        rows += [row(ingest, ingest), *(row(case, ingest, target) for case in views)]
        for case, small in zip(views, fewer, strict=False):
            case.label += ", over the same on 410 ranks"
            rows.append(row(case, small, "12 at most"))
        fewer = views
        shutil.rmtree(ranks)
    return rows


def timeline_requests(store: Path) -> dict[str, Case]:
    """Every row at once, 1,500 pixels wide, at new places each time."""
    command = [TRACEKIT, "serve", "--port", "0", "--store", store, *LIMIT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            base, token = server.stdout.readline().strip().split("?")

            def ask(route: str, query: str = ""):
                began = time.perf_counter()
                with urlopen(f"{base}api/{route}?{token}&run=trace&{query}") as response:
                    text = response.read()
                return time.perf_counter() - began, json.loads(text)

            surveying, outline = ask("tracks")
            keys = ",".join(r["key"] for section in outline["sections"] for r in section["rows"])

            def request(start: float, length: float) -> float:
                window = f"start={int(start)}&end={int(start + length)}"
                return ask("slices", f"rows={keys}&pixels=1500&{window}")[0]

            end = outline["end"]
            times = {"first opening": [surveying + request(0, end)]}
            for zoom, length in {
                "all": 0.99 * end,
                "10 s": 1e10,
                "200 ms": 2e8,
                "1 ms": 1e6,
            }.items():
                times[zoom] = [request(n / 21 * (end - length), length) for n in range(21)]
        finally:
            server.terminate()
    # These requests differ from each other, so the quickest would not stand for them.
    return {
        name: Case(f"timeline, {name}", [], times=[statistics.median(found)])
        for name, found in times.items()
    }


def large(shared: Path, folder: Path, rounds: int) -> Rows:
    """Each job on 5 GB takes turns with the same on 500 MB. Its first round may read from disk."""
    cases: dict[str, dict[str, Case]] = {}
    for size, copies in COPIES.items():
        (inputs := folder / f"{copies} copies").mkdir()
        trace, store = tile(shared, shared / DDP, inputs / "trace.json", copies), folder / size
        with trace.open("rb") as plain, igzip.open(gz := inputs / "trace.json.gz", "wb") as packed:
            shutil.copyfileobj(plain, packed)
        own = cases[size] = {}
        for name, path in (("ingest, gzipped", gz), ("ingest", trace)):
            own[name] = main_job(name, path, store, views=())
            own[name].commands[0] += LIMIT
        own |= {view: view_case(view, store, *LIMIT) for view in VIEWS}
    for name, small in cases["500 MB"].items():  # the machine's speed drifts within minutes
        run_rounds([small, small, cases["5 GB"][name]], rounds)
    for size, own in cases.items():
        own |= timeline_requests(folder / size)

    rows = [heading("Ten times the size, with `--memory-limit 2GB`")]
    for name, small in cases["500 MB"].items():
        big, target = (
            cases["5 GB"][name],
            "12 at most, in 2 GB" if small.commands else "2 at most, and 0.1 s",
        )
        small.label, big.label = f"500 MB: {small.label}", f"5 GB: {big.label}"
        rows += [row(small, small), row(big, small, "" if name == "first opening" else target)]
    return rows
