"""Feeds each family of parsers damaged copies of real files. Each must read them or refuse them.

NUMBA_BOUNDSCHECK=1 python tests/fuzzing.py FAMILY CPU_SECONDS [SEED]
"""

import gzip
import itertools
import pickle
import random
import re
import sys
import tarfile
import tempfile
import time
import traceback
import zipfile
from functools import cache
from pathlib import Path
from unittest import mock

import made_up_rocprof
import perfetto_traces
import scanning
import zstandard
from databases import Export
from made_up_archives import tar_of, zip_of
from made_up_ncu import METRICS, details_page, launch, measured, raw_page
from support import CORPUS, FIXTURES, document, op, read_bytes
from tracekit.ingest.captures import sqlite

from tracekit.analysis.names import name_rules
from tracekit.base.errors import InputError, Unreadable
from tracekit.loading.inputs.archives import is_archive
from tracekit.loading.inputs.remote import all_sources
from tracekit.loading.normalise import link_events, normalise
from tracekit.loading.normalise.costs.sites import Sites
from tracekit.loading.normalise.extent import settle_extent
from tracekit.loading.readers import ReadOptions, installed_readers
from tracekit.store.parquet import RunFiles

PATTERNS = {
    "chrome": ["*/*.json*", "python/*.trace.json.gz"],
    "xplane": ["**/*.xplane.pb*"],
    "tfprof": ["tensorflow/tfprof/*"],
    "snapshot": [],
    "archive": [],
    "ncu": [],
    "database": [],
    "rocprof": [],
    "perfetto": [],
    "text": [
        *("python/*", "pytorch/printed/*", "tfjs/*", "mxnet/*.dumps.*"),
        *("public/nsys-csv/*", "public/nsys-json*/*", "public/nvprof-text/*"),
    ],
}
SPLINTERS = [b"\0", b"\xff" * 9, b"\x80" * 5, b"\n", b",", b'"', b"-", b"]", b"}", b" ", b"\x7f"]
NUMBERS = [b"0", b"-1", b"1e999", b"9" * 19, b"9" * 400, b"nan", b"null", b"0.5", b'"x"', b"[]"]
LARGEST_SEED = 60_000


def snapshots():
    frames = [{"filename": "train.py", "line": 3, "name": "forward"}]
    block = {"size": 512, "requested_size": 9, "state": "active_allocated", "frames": frames}
    segment = {"address": 4096, "total_size": 1024, "stream": 0, "segment_type": "small"}
    segment["blocks"] = [block, block | {"state": "inactive"}]
    actions = [("segment_alloc", 4096, 1024), ("alloc", 4096, 9), ("alloc", 4608, 9)]
    actions += [("oom", 0, 4096), ("free_completed", 4608, 9)]
    trace = [
        {"action": action, "addr": at, "size": size, "stream": 0, "time_us": n, "frames": frames}
        for n, (action, at, size) in enumerate(actions)
    ]
    return [pickle.dumps({"segments": [segment], "device_traces": [trace]}, n) for n in range(6)]


def archives():
    trace = document([op("aten::mm", 0, 5)])
    members = {"job/rank0.json": trace, "job/" + "\xe9" * 99 + ".gz": gzip.compress(trace, mtime=0)}
    tar = tar_of(members | {"job/latest": (tarfile.SYMTYPE, "rank0.json")})
    tar = tar.rstrip(b"\0") + bytes(1500)  # so that few changes fall in the padding
    packed = gzip.compress(tar, mtime=0)
    zips = [zip_of(members), zip_of(members, zipfile.ZIP_STORED), zip_of({"in.tgz": packed})]
    return [tar, packed, zstandard.compress(tar), *zips]


def ncu_pages():
    names = (
        "sm__ops_path_tensor_src_bf16.sum",
        "sm__sass_thread_inst_executed_op_ffma_pred_on.sum",
    )
    counts = measured(**dict.fromkeys(names, "1,024 inst"), **{"dram__bytes.sum": "1.50 Mbyte"})
    launches = launch(metrics=METRICS + counts), launch("_Z1kILi2EEvPf", metrics=METRICS + counts)
    pages = [b"==PROF== Connected\n" + page(*launches) for page in (details_page, raw_page)]
    return [*pages, b"".join(pages), pages[0].replace(b'"ID"', b'"Invocations"')]


def databases():
    found = []
    for launches in (3, 200):  # the second has tables of several pages
        export = Export()
        for n in range(launches):
            export.launch(f"gemm{n % 9}", 1000 * n, n + 1, gridX=n, blockX=32)
            export.nvtx(f"step {n}" if n % 4 else "aten::mm, seq = 3", 1000 * n, 1000 * n + 900)
            export.device("MEMCPY", 1000 * n + 200, 1000 * n + 300, n + 1, bytes=n, copyKind=1)
        with tempfile.TemporaryDirectory() as folder:
            found.append(export.save(Path(folder, "report.sqlite")).read_bytes())
    return found


@cache
def seeds(family):
    if made_up := {"archive": archives, "ncu": ncu_pages, "database": databases}.get(family):
        return made_up()
    if family == "rocprof":
        return made_up_rocprof.every_file()
    if family == "perfetto":
        return perfetto_traces.samples()
    paths = (
        p for root in (FIXTURES, CORPUS) for g in PATTERNS[family] for p in sorted(root.glob(g))
    )
    found = [
        read_bytes(p) for p in paths if ".expected" not in p.name and p.stat().st_size < 50_000
    ]
    found = [
        data[:LARGEST_SEED] for data in found if family != "xplane" or len(data) < LARGEST_SEED
    ]
    return found or snapshots()


def mutant(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 4, 20])):
        at, other = (chance.randrange(len(data) + 1) for _ in range(2))
        how = chance.randrange(8)
        if how < 3:
            data[at : at + 1] = chance.randbytes(1)
        elif how < 5 and (number := re.compile(rb"\d[\d.]*").search(data, at)):
            data[number.start() : number.end()] = chance.choice(NUMBERS)
        else:
            piece = chance.choice([b"", chance.choice(SPLINTERS), data[other : other + 60]])
            data[at : at + chance.choice([0, len(piece), len(piece), 30, len(data)])] = piece
    return bytes(data)


def overwritten(data, chance):
    """Change bytes that are in use, and move none, as that would break every later page."""
    data = bytearray(data)
    used = [at for at, byte in enumerate(data) if byte]
    for at in chance.sample(used, chance.choice([1, 1, 2, 4])):
        data[at] = chance.randrange(256)
    return bytes(data)


def unpack(path):
    """Whether the archive has a trace. Its members' readers have families of their own."""
    try:
        with all_sources([path], path.parent / "store") as (sources, _):
            assert all(".." not in source.path.parts for source in sources)
            return True
    except InputError:
        return False


@mock.patch.object(sqlite, "PAGES_ABOVE_BYTES", 0)
def read(path):
    """Whether it was read."""
    try:
        if is_archive(path):
            return unpack(path)
        readers = (reader for reader in installed_readers() if not reader.takes_folders)
        if reader := next((reader for reader in readers if reader.recognises(path)), None):
            for recording in reader.read([path], ReadOptions(1, lambda count: None)):
                if recording.kernel_counters:  # each value must fit its column
                    files = RunFiles(path.parent / "run", "run")
                    for table in ("kernel_counters", "totals", "devices"):
                        files.write_rows(table, "all", getattr(recording, table))
                settle_extent(recording)
                names = name_rules({})
                normalise(link_events(recording, 1, names), None, set(), [], Sites(names.costs))
        return reader is not None
    except Unreadable:
        return False


def cases(family, seed, path):
    """Writes one case after another to the path."""
    chance = random.Random(f"{family}{seed}")
    damaged = overwritten if family == "database" else mutant
    for number in itertools.count():
        path.write_bytes(damaged(chance.choice(seeds(family)), chance))
        yield number


def main(family, seconds, seed="0"):
    folder, faults, began = Path(tempfile.mkdtemp(prefix="fuzz-")), set(), time.process_time()
    for number in cases(family, seed, path := folder / "case"):
        try:
            read(path)
            if family == "chrome":  # also in chunks, which must not change the result
                scanning.fuzz(10, f"{seed}-{number}")
        except Exception as error:
            place = str(traceback.extract_tb(error.__traceback__)[-1])
            if place not in faults:
                faults.add(place)
                print(path.rename(folder / f"fault{number}"), traceback.format_exc(-3), flush=True)
        if time.process_time() - began > float(seconds):
            print(f"{family}: {number + 1:,} cases, {len(faults)} faults")
            return bool(faults)
    return True


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
