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

from tracekit.arrays import row_count
from tracekit.diagnostics import Diagnostic, Findings, refuse_damage
from tracekit.errors import InputError
from tracekit.inputs.files import Source, printable
from tracekit.normalise.duplicates import (
    Contents,
    Overlaps,
    contents_of,
    fingerprint,
    mark_excerpts,
)
from tracekit.normalise.extent import settle_extent
from tracekit.normalise.ranks import UNNUMBERED, Window, align, number_hosts, number_processes
from tracekit.readers import ReadOptions, Unreadable
from tracekit.recording import Recording
from tracekit.store.parquet import RunFiles
from tracekit.store.ranks import RankWriter
from tracekit.version import VERSION

Item = TypeVar("Item")
Result = TypeVar("Result")

# A file of this size keeps every core busy alone, and several at once would strain memory.
_LARGE_FILE_BYTES = 32 << 20
_USUAL_COMPRESSION = 15
_READING_SHARE = 0.6
_SAY_WHY_NO_EVENTS = ("no_timeline", "graph_only", "sampled_time")


@dataclass(frozen=True)
class Options:
    strict: bool
    step_marker: re.Pattern[str] | None
    sample_rate: float | None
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
    sources: Sequence[Source]  # the files of one capture
    share: float  # of those files, which may hold several ranks
    window: Window
    world_size: int | None
    contents: Contents
    recording: Recording | Path | None  # in memory, set aside on disk, or taken

    @property
    def label(self) -> str:
        return printable(self.sources[0].path)

    def set_aside(self, path: Path) -> None:
        with path.open("wb") as file:
            pickle.dump(self.recording, file, pickle.HIGHEST_PROTOCOL)
        self.recording = path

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


def _captures(sources: Sequence[Source]) -> list[list[Source]]:
    by_path = {source.path: source for source in sources}
    return [
        [by_path[path] for path in paths]
        for reader in dict.fromkeys(source.reader for source in sources)
        for paths in reader.group([source.path for source in sources if source.reader is reader])
    ]


class Pipeline:
    def __init__(self, sources: Sequence[Source], options: Options) -> None:
        self._sources, self._options = sources, options
        self._total_bytes = max(sum(source.size_bytes for source in sources), 1)
        self._done = 0.0
        self._lock = threading.Lock()
        self._reads: list[_Read] = []

    def read(self, scratch: Path | None) -> None:
        """Read every file. With a scratch folder, each waits there instead of in memory."""
        captures = _captures(self._sources)

        def read_one(index: int, jobs: int) -> list[_Read]:
            reads = self._read(captures[index], jobs)
            if scratch:
                for number, read in enumerate(reads):
                    read.set_aside(scratch / f"{index}-{number}")
            return reads

        by_capture = self._map(read_one, range(len(captures)))
        mark_excerpts([[(read.window, read.contents) for read in reads] for reads in by_capture])
        number_hosts([read.window for reads in by_capture for read in reads])
        number_processes([[read.window for read in reads] for reads in by_capture])
        self._reads = [read for reads in by_capture for read in reads]

    def write(self, files: RunFiles, skipped: list[Diagnostic]) -> Outcome:
        origin_epoch_ns = align([read.window for read in self._reads])
        by_rank: dict[int, list[_Read]] = defaultdict(list)
        for read in sorted(self._reads, key=lambda read: (read.window.rank, read.window.place())):
            if not read.window.is_duplicate:
                by_rank[read.window.rank].append(read)

        def write_rank(rank: int, jobs: int) -> list[dict[str, Any]]:
            writer = RankWriter(files, rank, self._options.step_marker, jobs)
            overlaps = Overlaps([(read.window, read.contents) for read in by_rank[rank]])
            rows = [row for read in by_rank[rank] for row in self._write(writer, read, overlaps)]
            writer.finish()
            return rows

        sources = [row for rows in self._map(write_rank, list(by_rank)) for row in rows]
        diagnostics = list(skipped)
        for read in self._reads:
            diagnostics += read.window.findings.rows(read.label, read.window.rank)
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

    def _read(self, sources: Sequence[Source], jobs: int) -> list[_Read]:
        options = ReadOptions(
            jobs, lambda count: self._advance(count, _READING_SHARE), self._options.sample_rate
        )
        try:
            recordings = sources[0].reader.read([source.path for source in sources], options)
        except (OSError, Unreadable) as error:
            names = ", ".join(printable(source.path) for source in sources)
            raise InputError(f"{names}: {getattr(error, 'strerror', None) or error}") from error
        return [self._place(sources, recording, 1 / len(recordings)) for recording in recordings]

    def _place(self, sources: Sequence[Source], recording: Recording, share: float) -> _Read:
        source, findings = sources[0], recording.findings
        extent = settle_extent(recording)
        rows = sum(map(row_count, recording.timed_tables))
        if rows == 0 and not any(code in findings for code in _SAY_WHY_NO_EVENTS):
            findings.add("totals_only" if recording.totals else "no_events")
        if self._options.strict:
            refuse_damage(findings.rows(printable(source.path)))
        rank = recording.rank
        if rank is None and share == 1:
            rank = source.rank_in_name if recording.is_one_host else source.rank_in_name or 0
            findings.add("rank_from_name", source.rank_in_name is not None, detail=f"rank {rank}")
        work = fingerprint(recording) if len(self._sources) > 1 else None
        name, rank = printable(source.path.name), UNNUMBERED if rank is None else rank
        window = Window(
            name,
            rank,
            extent,
            recording.epoch_ns,
            work,
            rows,
            findings,
            source.path,
            recording.producer,
            recording.host if recording.is_one_host else None,
        )
        return _Read(
            sources, share, window, recording.world_size, contents_of(recording), recording
        )

    def _write(self, writer: RankWriter, read: _Read, overlaps: Overlaps) -> list[dict[str, Any]]:
        """Store a recording, and return its rows of `sources`."""
        recording, window, first_id = read.take(), read.window, writer.event_count
        overlaps.remove_from(recording, window)
        writer.add(recording, window)
        size_bytes = sum(source.size_bytes for source in read.sources)
        self._advance(size_bytes, read.share * (1 - _READING_SHARE))
        start, end = [time + window.shift_ns for time in window.extent or ()] or (None, None)
        return [
            {
                "rank": window.rank,
                "source": printable(source.path),
                "format": recording.format or source.reader.format,
                "producer": recording.producer,
                "size_bytes": source.size_bytes,
                "start_ns": start,
                "end_ns": end,
                "clock_offset_ns": window.clock_offset_ns,
                "first_event_id": first_id,
                "event_count": writer.event_count - first_id if source is read.sources[0] else 0,
                "host": recording.host,
                "world_size": recording.world_size,
                "metadata": json.dumps(recording.metadata, separators=(",", ":")),
            }
            for source in read.sources
        ]
