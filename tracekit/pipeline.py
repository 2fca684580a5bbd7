"""From files to a run's tables: read each, place them on one clock, then write rank by rank."""

import json
import pickle
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tracekit.arrays import MISSING, row_count
from tracekit.diagnostics import Diagnostic, Findings, refuse_damage
from tracekit.errors import InputError
from tracekit.inputs.files import Source, printable
from tracekit.normalise.extent import settle_extent
from tracekit.normalise.ranks import Window, align
from tracekit.readers import ReadOptions
from tracekit.recording import Recording
from tracekit.schema import Kind
from tracekit.store.parquet import RunFiles
from tracekit.store.ranks import RankWriter
from tracekit.version import VERSION

Item = TypeVar("Item")
Result = TypeVar("Result")

# A file of this size keeps every core busy alone, and several at once would strain memory.
_LARGE_FILE_BYTES = 32 << 20
_USUAL_COMPRESSION = 15
_READING_SHARE = 0.6


@dataclass(frozen=True)
class Options:
    strict: bool
    step_marker: re.Pattern[str] | None
    jobs: int
    on_progress: Callable[[float], None]


@dataclass
class Outcome:
    diagnostics: list[Diagnostic]
    ranks: list[int]
    event_count: int
    dur_ns: int
    size_bytes: int


@dataclass
class _Read:
    source: Source
    window: Window
    world_size: int | None
    recording: Recording | Path | None  # in memory, set aside on disk, or taken

    def take(self) -> Recording:
        held, self.recording = self.recording, None
        if isinstance(held, Path):
            with held.open("rb") as file:
                recording: Recording = pickle.load(file)
            held.unlink()
            recording.findings = self.window.findings
            return recording
        assert held
        return held


def _work_of(recording: Recording) -> tuple[Any, ...]:
    """Equal for two files of the same spans, whatever else either of them holds."""
    events = recording.events
    spans = ~recording.of_kind(Kind.META, Kind.ASYNC, Kind.INSTANT) & (events["start"] != MISSING)
    if not spans.any():
        return (object(),)
    names = sorted(recording.strings.distinct(events["name"][spans])[0])
    threads = [
        (t.pid, t.tid) for t in map(recording.tracks.__getitem__, np.unique(events["track"][spans]))
    ]
    sums = [int(events[name].sum(where=spans)) for name in ("start", "dur")]
    return recording.epoch_ns, int(spans.sum()), *sums, hash((*names, frozenset(threads)))


class Pipeline:
    def __init__(self, sources: Sequence[Source], options: Options) -> None:
        self._sources, self._options = sources, options
        self._total_bytes = max(sum(source.size_bytes for source in sources), 1)
        self._done = 0.0
        self._lock = threading.Lock()
        self._reads: list[_Read] = []

    def read(self, scratch: Path | None) -> None:
        """Read every file. With a scratch folder, each waits there instead of in memory."""

        def read_one(index: int, jobs: int) -> _Read:
            read = self._read(self._sources[index], jobs)
            if scratch:
                with (scratch / str(index)).open("wb") as file:
                    pickle.dump(read.recording, file, pickle.HIGHEST_PROTOCOL)
                read.recording = scratch / str(index)
            return read

        self._reads = self._map(read_one, range(len(self._sources)))

    def write(self, files: RunFiles, skipped: list[Diagnostic]) -> Outcome:
        origin_epoch_ns = align([read.window for read in self._reads])
        by_rank: dict[int, list[_Read]] = defaultdict(list)
        for read in sorted(self._reads, key=lambda read: (read.window.rank, read.window.place())):
            if not read.window.is_duplicate:
                by_rank[read.window.rank].append(read)

        def write_rank(rank: int, jobs: int) -> list[dict[str, Any]]:
            writer = RankWriter(files, rank, self._options.step_marker, jobs)
            rows = [self._write_recording(writer, read) for read in by_rank[rank]]
            writer.finish()
            return rows

        sources = [row for rows in self._map(write_rank, list(by_rank)) for row in rows]
        diagnostics = list(skipped)
        for read in self._reads:
            diagnostics += read.window.findings.rows(printable(read.source.path), read.window.rank)
        world_size = max(read.world_size or 0 for read in self._reads)
        of_run = Findings()
        present = sum(rank < world_size for rank in by_rank)
        of_run.add(
            "missing_ranks", world_size - present, detail=f"it has {present} of {world_size}"
        )
        diagnostics += of_run.rows(None)

        files.write_rows("sources", "all", sources)
        files.write_rows("diagnostics", "all", [asdict(row) for row in diagnostics])
        run = {"origin_epoch_ns": origin_epoch_ns, "tracekit_version": VERSION}
        files.write_rows("runs", "all", [run])
        event_count = sum(row["event_count"] for row in sources)
        dur_ns = max(row["end_ns"] or 0 for row in sources)
        return Outcome(diagnostics, list(by_rank), event_count, dur_ns, files.complete())

    def _map(self, work: Callable[[Item, int], Result], items: Sequence[Item]) -> list[Result]:
        """Small files share the cores between them; large ones take turns with all of them."""
        largest = max(
            source.size_bytes * (_USUAL_COMPRESSION if source.is_compressed else 1)
            for source in self._sources
        )
        jobs = self._options.jobs
        at_once = 1 if largest > _LARGE_FILE_BYTES else min(jobs, len(items))
        if at_once == 1:
            return [work(item, jobs) for item in items]
        with ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(lambda item: work(item, jobs // at_once), items))

    def _advance(self, byte_count: int, share: float) -> None:
        with self._lock:
            self._done += share * byte_count / self._total_bytes
            self._options.on_progress(min(self._done, 1.0))

    def _read(self, source: Source, jobs: int) -> _Read:
        options = ReadOptions(jobs, lambda count: self._advance(count, _READING_SHARE))
        try:
            recording = source.reader.read(source.path, options)
        except OSError as error:
            raise InputError(f"{printable(source.path)}: {error.strerror or error}") from error
        findings = recording.findings
        extent = settle_extent(recording)
        rows = sum(map(row_count, recording.timed_tables))
        findings.add("no_events", rows == 0)
        if self._options.strict:
            refuse_damage(findings.rows(printable(source.path)))
        rank = recording.rank
        if rank is None:
            rank = source.rank_in_name or 0
            findings.add("rank_from_name", source.rank_in_name is not None, detail=f"rank {rank}")
        work = _work_of(recording) if len(self._sources) > 1 else None
        window = Window(
            printable(source.path.name), rank, extent, recording.epoch_ns, work, rows, findings
        )
        return _Read(source, window, recording.world_size, recording)

    def _write_recording(self, writer: RankWriter, read: _Read) -> dict[str, Any]:
        recording, window, first_id = read.take(), read.window, writer.event_count
        writer.add(recording, window)
        self._advance(read.source.size_bytes, 1 - _READING_SHARE)
        start, end = [time + window.shift_ns for time in window.extent or ()] or (None, None)
        return {
            "rank": window.rank,
            "source": printable(read.source.path),
            "format": read.source.reader.format,
            "producer": recording.producer,
            "size_bytes": read.source.size_bytes,
            "start_ns": start,
            "end_ns": end,
            "clock_offset_ns": window.clock_offset_ns,
            "first_event_id": first_id,
            "event_count": writer.event_count - first_id,
            "host": recording.host,
            "world_size": recording.world_size,
            "metadata": json.dumps(recording.metadata, separators=(",", ":")),
        }
