"""Defines an ingest's two tasks: to read one capture, and to write one rank.

The same functions run on threads, in processes and on a cluster. Each leaves its result in the
scratch folder, so that a task that is run again finds it there.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from tracekit.base.diagnostics import Findings, refuse_damage
from tracekit.base.errors import InputError, Unreadable
from tracekit.base.schema import Kind
from tracekit.columns.arrays import row_count
from tracekit.columns.arrow import release_freed_memory
from tracekit.loading import scratch
from tracekit.loading.appending import RankSoFar
from tracekit.loading.inputs.files import Source, printable
from tracekit.loading.inputs.names import Named
from tracekit.loading.inputs.remote import fetched
from tracekit.loading.normalise.counters import only_counters
from tracekit.loading.normalise.dumps import Dump, describe_dump, leave_shared_history
from tracekit.loading.normalise.duplicates import Contents, Overlaps, contents_of, fingerprint
from tracekit.loading.normalise.extent import settle_extent
from tracekit.loading.normalise.graphs.lending import GraphRole, graph_role, lenders, without_events
from tracekit.loading.normalise.ranks import UNNUMBERED, Placement
from tracekit.loading.rank_writer import RankWriter
from tracekit.loading.readers import NameRules, ReadOptions
from tracekit.loading.recording import Recording
from tracekit.runtime.memory_limit import expect, limited
from tracekit.store.manifest import Parts
from tracekit.store.parquet import RunFiles

_READING_SHARE, _LARGE_BYTES = 0.6, 256 << 20
_SAY_WHY_NO_EVENTS = ("no_timeline", "graph_only", "sampled_time")


@dataclass(frozen=True)
class Settings:
    strict: bool
    step_marker: re.Pattern[str] | None
    sample_rate: float | None
    memory_limit: int | None
    jobs: int
    names: NameRules
    pids_are_ranks: bool = False
    advance: Callable[[float], None] = lambda byte_count: None
    scratch: Path | None = None
    """Without a scratch folder there is only one file, and its recordings wait in memory."""
    home: Path = field(default_factory=Path.cwd)
    """Relative paths start here, as a worker may run in another folder."""


@dataclass
class Read:
    """Holds a recording that waits to be written."""

    files: list[dict[str, Any]]  # those of its capture, as rows of `sources`
    share: float  # of those files, which may hold several ranks
    memory_bytes: int
    placement: Placement
    contents: Contents
    recording: Recording | str | None  # in memory, by its name in the scratch folder, or taken
    dump: Dump | None
    graph_role: GraphRole

    def load(self, folder: Path | None) -> Recording:
        """Return the recording. From the scratch folder, each call gives a fresh copy."""
        held = self.recording
        if folder and isinstance(held, str):
            held = scratch.load_checkpoint(folder / held)
        assert isinstance(held, Recording)
        return held

    def take(self, folder: Path | None) -> Recording:
        recording, self.recording = self.load(folder), None
        recording.findings = self.placement.findings
        return recording


@dataclass
class Written:
    sources: list[dict[str, Any]]
    findings: list[Findings]
    parts: Parts


def memory_for(sources: Sequence[Source]) -> int:
    return int(sum(source.plain_bytes * source.reader.memory_per_byte for source in sources))


def _host_processes(recording: Recording) -> frozenset[str]:
    calls = recording.events["track"][recording.of_kind(Kind.OP, Kind.API)]
    tracks = (recording.tracks[number] for number in np.flatnonzero(np.bincount(calls)))
    return frozenset(track.pid for track in tracks if track.pid and not track.device)


def _describe(
    sources: Sequence[Source], recording: Recording, share: float, settings: Settings
) -> Read:
    source, findings = sources[0], recording.findings
    extent = settle_extent(recording)
    rows = sum(map(row_count, recording.timed_tables))
    if rows == 0 and not any(code in findings for code in _SAY_WHY_NO_EVENTS):
        findings.add("totals_only" if recording.totals else "no_events")
    if settings.strict:
        refuse_damage(findings.rows(source.label))
    contents, is_alone = contents_of(recording), share == 1
    # The name of a file that holds several ranks is not that of any one.
    named = source.named if is_alone else Named(None, recording.coordinates, None)
    placement = Placement(
        printable(source.path.name),
        UNNUMBERED if recording.rank is None else recording.rank,
        extent,
        recording.epoch_ns,
        fingerprint(recording) if settings.scratch or not is_alone else None,
        rows,
        findings,
        source.label,
        recording.producer,
        recording.host if recording.is_one_host else None,
        named,
        recording.world_size,
        not is_alone,
        frozenset(row["name"] for row in recording.devices if row.get("name")),
        _host_processes(recording),
        bool(row_count(recording.memory) or recording.memory_failures),
        bool(recording.batches),
        contents.device_events > 0,
        recording.is_one_process,
        (recording.host or str(PurePath(source.label).parent))
        if recording.is_one_process or recording.on_host_clock
        else None,
        source.reader.replays_kernels,
    )
    files = [
        {
            "source": s.label,
            "size_bytes": s.size_bytes,
            "format": recording.format or s.reader.format,
        }
        for s in sources
    ]
    need = int(memory_for(sources) * share)
    dump = describe_dump(recording) if settings.scratch else None
    role = graph_role(recording, settings.names) if settings.scratch else GraphRole.NONE
    return Read(files, share, need, placement, contents, recording, dump, role)


def _recordings(sources: Sequence[Source], settings: Settings) -> list[Recording]:
    options = ReadOptions(
        settings.jobs,
        lambda count: settings.advance(count * _READING_SHARE),
        settings.sample_rate,
        settings.pids_are_ranks,
    )
    try:
        with fetched(sources) as paths:
            return sources[0].reader.read([settings.home / path for path in paths], options)
    except (OSError, Unreadable) as error:
        names = ", ".join(source.label for source in sources)
        raise InputError(f"{names}: {getattr(error, 'strerror', None) or error}") from error


def read_capture(number: int, sources: Sequence[Source], settings: Settings) -> list[Read]:
    done = settings.scratch and settings.scratch / f"capture{number}"
    if done and done.exists():
        return list(scratch.load_checkpoint(done))
    with limited(settings.memory_limit):
        expect(memory_for(sources))
        recordings = _recordings(sources, settings)
        if settings.jobs > 1 and memory_for(sources) > _LARGE_BYTES:
            release_freed_memory()
        reads = [_describe(sources, one, 1 / len(recordings), settings) for one in recordings]
        if done:
            for index, read in enumerate(reads):
                scratch.save_checkpoint(
                    done.with_name(name := f"{done.name}-{index}"), read.recording
                )
                read.recording = name
            scratch.save_checkpoint(done, reads)
    return reads


def _write(
    writer: RankWriter, read: Read, overlaps: Overlaps, settings: Settings
) -> list[dict[str, Any]]:
    """Store a recording, and return its rows of `sources`."""
    recording, placement, first_id = read.take(settings.scratch), read.placement, writer.event_count
    if read.dump:
        leave_shared_history(recording, read.dump)
    if placement.lends_counters:
        recording = only_counters(recording)
    overlaps.remove_from(recording, placement)
    if placement.is_graph_capture:
        recording = without_events(recording)
    writer.add(recording, placement)
    size_bytes = sum(file["size_bytes"] for file in read.files)
    settings.advance(size_bytes * read.share * (1 - _READING_SHARE))
    start, end = [time + placement.shift_ns for time in placement.extent or ()] or (None, None)
    places = dict(placement.named.coordinates)
    facts = {
        "rank": placement.rank,
        "producer": recording.producer,
        "start_ns": start,
        "end_ns": end,
        "clock_offset_ns": placement.clock_offset_ns,
        "first_event_id": first_id,
        "host": recording.host,
        "world_size": recording.world_size,
        "metadata": json.dumps(recording.metadata, separators=(",", ":")),
        "role": placement.role,
        "coordinates": json.dumps(places, separators=(",", ":")) if places else None,
        "replica": placement.replica,
        "recorded_rank": placement.recorded_rank,
    }
    counts = [writer.event_count - first_id] + [0] * (len(read.files) - 1)
    return [file | facts | {"event_count": n} for file, n in zip(read.files, counts, strict=True)]


def write_rank(
    rank: int, reads: Sequence[Read], so_far: RankSoFar, files: RunFiles, settings: Settings
) -> Written:
    """Normalise and write one rank. A retry overwrites the files of a lost attempt."""
    done = settings.scratch and settings.scratch / f"rank{rank}"
    if done and done.exists():
        written: Written = scratch.load_checkpoint(done)
        return written
    names = [read.recording for read in reads if isinstance(read.recording, str)]
    files = RunFiles(files.folder, files.run_name)  # which lists only this rank's
    with limited(settings.memory_limit):
        expect(max(read.memory_bytes for read in reads))
        writer = RankWriter(
            files, rank, settings.step_marker, settings.jobs, settings.names, so_far
        )
        overlaps = Overlaps([(read.placement, read.contents) for read in reads])
        for index in lenders([read.graph_role for read in reads]):
            writer.learn_graphs(reads[index].load(settings.scratch))
        rows = [row for read in reads for row in _write(writer, read, overlaps, settings)]
        writer.finish()
    written = Written(rows, [read.placement.findings for read in reads], files.parts)
    if done:
        scratch.save_checkpoint(done, written)
        for name in names:
            scratch.discard(done.with_name(name))
    return written
