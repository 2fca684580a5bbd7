"""The way to an answer: the first report on a machine, each costly command, and a second look."""

import importlib.util
import subprocess
import sys
from pathlib import Path

from jobs import (
    HERE,
    SMALL_TRACE,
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
from scale import COPIES, DDP

from tracekit.views import VIEWS


def _command_case(label: str, store: Path, *words: str | Path, is_first: bool = True) -> Case:
    case = view_case("op", store, label=label)
    case.commands, forget = [[TRACEKIT, *words, "--store", store]], case.prepare

    def prepare() -> dict[str, str]:
        store.with_name("out.json").unlink(missing_ok=True)
        return forget() if is_first else {}

    case.prepare = prepare
    return case


def _second_looks(store: Path, rounds: int) -> list[Case]:
    commands = {f"--view {view}": ["report", "--view", view] for view in VIEWS}
    cases = [
        _command_case(f"`{name}`", store, *words, is_first=False)
        for name, words in (commands | {"whatif": ["whatif"]}).items()
    ]
    subprocess.run([TRACEKIT, "analyse", "--store", store], check=True, capture_output=True)
    for case in cases:
        subprocess.run(case.commands[0], check=True, capture_output=True)
    run_rounds(cases, rounds)
    return cases


def _simdjson(trace: Path, folder: Path) -> list[Case]:
    peer = peer_case("simdjson, parse only", "simdjson", trace, folder)
    return [peer] if importlib.util.find_spec("simdjson") else []


def looks(shared: Path, folder: Path, rounds: int) -> Rows:
    trace = tile(shared, shared / DDP, folder / "trace.json", COPIES["500 MB"])
    store, out = folder / "store", folder / "out.json"
    peers = _simdjson(trace, folder)
    op = from_file("`tracekit report FILE --view op`", trace, store, "op")
    overview = from_file("The same to the overview", trace, store, "overview")
    one_job = main_job("`ingest --jobs 1`", trace, store, views=())
    one_job.commands[0] += ["--jobs", "1"]
    ingest = main_job("`ingest`", trace, store, views=())
    whatif = _command_case("`whatif`, with no change given", store, "whatif")
    export = _command_case("`export`, with the path to find", store, "export", "--output", out)
    path = view_case("critical-path", store, label="`--view critical-path`, the first time")
    again = _command_case(
        "`export`, with the path saved", store, "export", "--output", out, is_first=False
    )
    cases = [*peers, op, overview, one_job, ingest, whatif, export, path, again]
    run_rounds(cases, 2 * rounds)
    slowest = max(_second_looks(store, rounds), key=lambda case: case.seconds)
    slowest.label = f"The slowest second look, of all views and `whatif`: {slowest.label}"
    ingest.label += f", which keeps {ingest.busy_cores:.2f} cores busy"

    warm = from_file("The overview of a small trace", SMALL_TRACE, store, "overview")
    cold = from_file("The same as the first on a machine", SMALL_TRACE, store, "overview", True)
    run_rounds([warm, cold], rounds)
    return [
        heading(f"From a Chrome trace of {trace.stat().st_size / 1e6:.0f} MB to an answer"),
        *(row(peer, peer) for peer in peers),
        row(op, next(iter(peers), None), "1 at most, in 0.5 GB"),
        row(op, op),
        row(overview, op, "1.5 at most"),
        row(ingest, ingest),
        row(one_job, ingest),
        row(whatif, ingest, "2 at most"),
        row(path, ingest, "1 at most, in 0.7 GB"),
        row(export, ingest, "2 at most, in 0.7 GB"),
        row(again, ingest, "2 at most, in 0.7 GB"),
        row(slowest, ingest, "0.33 at most"),
        row(warm, warm),
        row(cold, warm, "7 at most"),
    ]


def variety(shared: Path, folder: Path, rounds: int) -> Rows:
    source = shared / "corpus/public/kineto/llm_eager_b200.pt.trace.json.gz"
    grown, varied = tile(shared, source, folder / "grown.json", 36), folder / "varied.json"
    subprocess.run([sys.executable, HERE / "varied_inputs.py", grown, varied, "36"], check=True)
    peers, stores = _simdjson(varied, folder), (folder / "grown", folder / "varied")
    labels = ("Copies that repeat their text", "Copies with text of their own")
    cases = [from_file(*given, "op") for given in zip(labels, (grown, varied), stores, strict=True)]
    run_rounds([*cases, *peers], rounds)
    for case, trace, store in zip(cases, (grown, varied), stores, strict=True):
        case.label += f", stored in {stored_share(trace, store)}"
    return [
        heading(f"The op report of {varied.stat().st_size / 1e6:.0f} MB with shapes and stacks"),
        *(row(case, cases[0]) for case in (*cases, *peers)),
    ]
