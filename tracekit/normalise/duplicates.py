"""Two recordings of the same work count once."""

import itertools
import uuid
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tracekit.arrays import MISSING, Mask
from tracekit.normalise.ranks import Window
from tracekit.recording import Recording
from tracekit.schema import DEVICE_WORK, OP_KINDS, Activity, Kind


class Contents(NamedTuple):
    """What must be remembered of a recording while it waits on disk."""

    is_excerpt: bool
    kinds: set[str]
    device_events: int
    calls: Counter[str]  # by kind, in its events or its totals


def contents_of(recording: Recording) -> Contents:
    counts = np.bincount(recording.events["kind"], minlength=len(Kind)).tolist()
    calls = Counter({kind.name.lower(): counts[kind] for kind in Kind if counts[kind]})
    kinds = set(calls)
    for row in recording.totals:
        calls[row["kind"]] += 0 if row["kind"] in kinds else row["calls"] or 0
    calls["range"] = sum(calls[kind.name.lower()] for kind in OP_KINDS)
    device_events = sum(counts[kind] for kind in DEVICE_WORK)
    return Contents(recording.is_excerpt, kinds, device_events, calls)


def mark_excerpts(captures: list[list[tuple[Window, Contents]]]) -> None:
    """A printed report with just as many kernels, calls or ranges as a capture came from it."""

    def count(capture: list[tuple[Window, Contents]], kind: str) -> int:
        return sum(contents.calls[kind] for _, contents in capture)

    wholes = [capture for capture in captures if not capture[0][1].is_excerpt]
    for excerpt in (capture for capture in captures if capture[0][1].is_excerpt):
        kind = next((kind for kind in ("kernel", "api", "range") if count(excerpt, kind)), "")
        window = excerpt[0][0]
        for whole in wholes if kind else ():
            source = whole[0][0]
            # A report prints no rank, so only one in its file's name can rule a capture out.
            may_match = window.rank <= 0 or window.rank == source.rank
            same_count = count(whole, kind) == count(excerpt, kind)
            if may_match and source.producer == window.producer and same_count:
                window.findings.add("duplicate_recording", detail=f"{source.file_name} is used")
                for part, _ in excerpt:
                    part.is_duplicate, part.rank = True, max(part.rank, 0)
                break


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
        self._fuller: dict[int, str] = {}
        on_device = [pair for pair in recordings if pair[1].device_events]
        if len({window.producer for window, _ in on_device}) > 1:
            on_device.sort(key=lambda pair: -pair[1].device_events)
            for (fuller, _), (other, _) in itertools.combinations(on_device, 2):
                starts, ends = zip(fuller.place(), other.place(), strict=True)
                if fuller.producer != other.producer and max(starts) < min(ends):
                    self._fuller.setdefault(id(other), fuller.file_name)

    def remove_from(self, recording: Recording, window: Window) -> None:
        totals = [row for row in recording.totals if row["kind"] not in self._timeline_kinds]
        window.findings.add("duplicate_totals", len(recording.totals) - len(totals))
        recording.totals = totals
        # Two profilers that ran at once, such as TensorFlow's and nvprof, saw the same kernels.
        if used := self._fuller.get(id(window)):
            work = recording.of_kind(*DEVICE_WORK)
            recording.events["kind"][work] = Kind.META
            recording.events["activity"][work] = Activity.NONE
            window.findings.add("duplicate_device_work", work.sum(), detail=f"{used} is used")
