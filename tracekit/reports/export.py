"""Writes a run as one Chrome trace, which Perfetto opens and tracekit reads back."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import zstandard
from isal import igzip

from tracekit.analysis.collectives.matching import need_clocks
from tracekit.analysis.replay.path import need_critical_path
from tracekit.analysis.session import Session
from tracekit.base.errors import TracekitError
from tracekit.base.machine import usable_cores
from tracekit.base.paths import replacing
from tracekit.base.schema import EXPORTED_COLUMNS, MADE_UP_CORRELATION
from tracekit.columns.kernels.lanes import first_nesting_lanes
from tracekit.reports.building import check_selection
from tracekit.runtime.threads import made_ahead
from tracekit.store.sql import Row, among
from tracekit.views import Selection

_MOST_LANES, _DEEPEST = 1000, 500
_OPENERS: dict[str, Any] = {".gz": igzip.open, ".zst": zstandard.open}
_PARTS = {"main": "", "python": " (Python)", "meta": " (ranges)", "async": " (async)"}
_PATH = """SELECT concat(
        json_head('X', name, 'tracekit', {pid}, 1, aligned_start_ns), ',"dur":', micros(dur_ns),
        ',"args":{{"rank":', rank, ',"activity":"', activity, '","inferred":', is_inferred, '}}}}')
    FROM critical_path
    WHERE {chosen} AND {in_steps}
        AND aligned_start_ns + dur_ns > {start} AND aligned_start_ns < {end}"""


class Part(NamedTuple):
    ranks: Sequence[int]
    steps: Sequence[int]
    start_ns: int | None
    end_ns: int | None
    has_path: bool


def _spread_over_threads(session: Session) -> list[Row]:
    """Move spans that overlap without nesting to extra threads, and return all the threads.

    A viewer would otherwise drop those spans.
    """
    threads, overflow, last = list[Row](), [], None
    open_ends, depths = np.zeros((_MOST_LANES, _DEEPEST), np.int64), np.zeros(_MOST_LANES, np.int64)
    spans = """SELECT rank, track_id, part, start, "end", id FROM kept
        ORDER BY rank, track_id, part, start, "end" DESC, id"""
    for batch in session.batches(spans):
        rank, track, start, end, ids = (
            np.array(batch[name], np.int64) for name in ("rank", "track_id", "start", "end", "id")
        )
        part, lanes = batch["part"].dictionary_encode().indices, np.empty(len(ids), np.int64)
        is_new = np.diff([rank, track, np.asarray(part)], prepend=-1).any(0)
        firsts = np.flatnonzero(is_new).tolist()
        for low, high in zip(firsts, [*firsts[1:], len(ids)], strict=True):
            row = batch.select(["rank", "track_id", "part"]).slice(low, 1).to_pylist()[0]
            if row != last:
                depths[:], last, used = 0, row, 0
            first_nesting_lanes(start[low:high], end[low:high], open_ends, depths, lanes[low:high])
            needed = int(lanes[low:high].max()) + 1
            threads += [row | {"lane": lane} for lane in range(used, needed)]
            used = max(used, needed)
        overflow.append(pa.table({"rank": rank, "id": ids, "lane": lanes}).filter(lanes > 0))
    if overflow:
        session.connection.from_arrow(pa.concat_tables(overflow)).insert_into("overflow")
    return threads


def _name(record: str, name: str, pid: int, tid: int = 0) -> Row:
    return {"ph": "M", "name": f"{record}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def _lay_out(session: Session, ranks: Sequence[int]) -> tuple[list[Row], list[Row]]:
    """Number the threads. Return their tracks, and the records that name them."""
    tracks = {(t["rank"], t["track_id"]): t for t in session.query("FROM tracks")}
    pids, listed, names = dict[object, int](), [], []
    prefix = {rank: f"rank {rank}: " if len(ranks) > 1 else "" for rank in ranks}
    for rank in ranks:
        names += [_name("process", f"{prefix[rank]}steps and counters", rank + 1)]
        names += [_name("thread", "Steps", rank + 1, 1)]
    threads = _spread_over_threads(session)
    for number, thread in enumerate(threads):
        track = tracks[thread["rank"], thread["track_id"]]
        process = track["device"] or track["process"] or f"process {track['pid']}"
        pid = pids.setdefault((track["rank"], track["pid"], process), max(ranks) + 3 + len(pids))
        thread |= {"pid": pid, "tid": max(ranks) + 3 + len(threads) + number}
        name = (track["name"] or f"thread {track['tid']}") + _PARTS[thread["part"]]
        names.append(_name("process", prefix[track["rank"]] + process, pid))
        if thread["lane"]:
            name += " (overlap)"
        names.append(_name("thread", name, pid, thread["tid"]))
        listed.append({"thread": thread["tid"]} | {k: v for k, v in track.items() if k != "run"})
    if threads:
        session.connection.from_arrow(pa.Table.from_pylist(threads)).insert_into("threads")
    return listed, names


def _header(session: Session, ranks: Sequence[int], tracks: list[Row]) -> Row:
    own = f"WHERE {among('rank', ranks)}"
    of_ranks = f"""SELECT rank, min(producer) AS producer, min(host) AS host,
        max(world_size) AS world_size FROM sources {own} GROUP BY rank ORDER BY rank"""
    return {
        "origin_epoch_ns": session.query("FROM runs")[0]["origin_epoch_ns"],
        "ranks": session.query(of_ranks),
        "devices": session.query(f"SELECT * EXCLUDE (run) FROM devices {own}"),
        "tracks": tracks,
    }


def _lines(session: Session, sql: str) -> Iterator[Any]:
    """Yield the records that a query gives, each after a comma, as blocks of bytes."""
    lines = f"SELECT E',\\n' || #1 FROM ({sql})"
    for batch in session.batches(lines):
        _, offsets, text = batch[0].cast(pa.large_string()).buffers()
        yield text[: np.frombuffer(offsets, np.int64)[len(batch)]]


def export(session: Session, part: Part, output: Path) -> int:
    run = session.run.manifest
    for selection in (*map(Selection, part.ranks), *(Selection(step=n) for n in part.steps)):
        check_selection(session, selection)
    need_clocks(session)
    sql: Row = {"start": int(part.start_ns or 0), "in_steps": among("step", part.steps)}
    sql["end"] = 2**62 if part.end_ns is None else int(part.end_ns)
    carried = ", ".join(f"""',"{name}":' || to_json({name})""" for name in EXPORTED_COLUMNS)
    sql |= {"made_up": MADE_UP_CORRELATION, "chosen": among("rank", part.ranks)}
    of_part = Selection(steps=tuple(part.steps))
    session.run_queries("timeline", of_part)
    session.run_queries("export", of_part, carried=carried, **sql)
    if not (count := session.query("SELECT count(*) AS n FROM kept")[0]["n"]):
        raise TracekitError(f"{run.name} has no event with a time in what was asked for")
    if lost := session.query("SELECT count(*) AS n FROM events WHERE start_ns IS NULL")[0]["n"]:
        logging.getLogger("tracekit").warning("%s events have no time, and are left out", lost)

    ranks = sorted(set(part.ranks)) or run.ranks
    tracks, names = _lay_out(session, ranks)
    sources = [f"FROM {name}_records" for name in ("event", "flow", "step", "counter")]
    if part.has_path:
        need_critical_path(session)
        sources.append(_PATH.format(pid=(pid := max(ranks) + 2), **sql))
        names += [_name("process", "Critical path", pid), _name("thread", "Critical path", pid, 1)]

    def pieces() -> Iterator[Any]:
        yield f'{{"tracekit":{json.dumps(_header(session, ranks, tracks))},\n'.encode()
        yield ('"traceEvents":[\n' + ",\n".join(dict.fromkeys(map(json.dumps, names)))).encode()
        for source in sources:
            yield from _lines(session, source)
        yield b"\n]}\n"

    with replacing(output) as draft, _OPENERS.get(output.suffix, open)(draft, "wb") as file:
        for piece in made_ahead(pieces(), usable_cores()):
            file.write(piece)
    return int(count)
