"""Two recordings of the same work count once."""

import itertools
import uuid
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tracekit.arrays import MISSING, Mask
from tracekit.normalise.ranks import Window
from tracekit.recording import Recording
from tracekit.schema import DEVICE_WORK, Activity, Kind


class Contents(NamedTuple):
    """What must be remembered of a recording while it waits on disk."""

    producer: str | None
    kinds: set[str]
    device_events: int


def contents_of(recording: Recording) -> Contents:
    kinds = {kind.name.lower() for kind in Kind if recording.of_kind(kind).any()}
    return Contents(recording.producer, kinds, int(recording.of_kind(*DEVICE_WORK).sum()))


def fingerprint(recording: Recording) -> Hashable:
    """Equal for two files of the same work, whatever else either of them holds."""
    events = recording.events

    def sums(rows: Mask) -> tuple[int, ...]:
        return int(rows.sum()), *(int(events[name].sum(where=rows)) for name in ("start", "dur"))

    timed = events["start"] != MISSING
    # Every export of a capture has its kernels, but not the same names, threads or epoch.
    if (kernels := recording.of_kind(Kind.KERNEL) & timed).any():
        return sums(kernels)
    if (spans := ~recording.of_kind(Kind.META, Kind.ASYNC, Kind.INSTANT) & timed).any():
        names = frozenset(recording.strings.distinct(events["name"][spans])[0])
        tracks = [recording.tracks[index] for index in np.unique(events["track"][spans])]
        threads = frozenset((track.pid, track.tid) for track in tracks)
        return *sums(spans), recording.epoch_ns, hash((names, threads))
    return repr(recording.totals) if recording.totals else uuid.uuid4()


class Overlaps:
    """What each of a rank's recordings must leave to the others."""

    def __init__(self, recordings: list[tuple[Window, Contents]]) -> None:
        self._timeline_kinds = {kind for _, contents in recordings for kind in contents.kinds}
        self._fuller: dict[int, list[str]] = defaultdict(list)
        on_device = [pair for pair in recordings if pair[1].device_events]
        if len({contents.producer for _, contents in on_device}) > 1:
            on_device.sort(key=lambda pair: -pair[1].device_events)
            for (fuller, its), (other, others) in itertools.combinations(on_device, 2):
                starts, ends = zip(fuller.place(), other.place(), strict=True)
                if its.producer != others.producer and max(starts) < min(ends):
                    self._fuller[id(other)].append(fuller.file_name)

    def remove_from(self, recording: Recording, window: Window) -> None:
        totals = [row for row in recording.totals if row["kind"] not in self._timeline_kinds]
        window.findings.add("duplicate_totals", len(recording.totals) - len(totals))
        recording.totals = totals
        # Two profilers that ran at once, such as TensorFlow's and nvprof, saw the same kernels.
        if used := self._fuller[id(window)]:
            work = recording.of_kind(*DEVICE_WORK)
            recording.events["kind"][work] = Kind.META
            recording.events["activity"][work] = Activity.NONE
            window.findings.add("duplicate_device_work", work.sum(), detail=f"{used[0]} is used")
