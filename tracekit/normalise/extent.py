"""Finds when a recording starts and ends, and clears the times that cannot be true."""

from typing import NamedTuple

import numpy as np

from tracekit.arrays import MISSING, Array
from tracekit.recording import Recording
from tracekit.schema import Kind

_MINUTE = 60 * 10**9
_DAY = 24 * 60 * _MINUTE
# To be a stray, a time must lie this far from the rest, and this many times their length.
_FAR = 10 * _MINUTE
_FAR_LENGTHS = 100


class Extent(NamedTuple):
    start: int
    end: int


def _are_few(count: np.integer | Array, among: int) -> Array:
    """When many records agree, they are not strays."""
    return np.asarray((count <= max(3, among // 100)) & (2 * count <= among))


def plausible_starts(starts: Array, ends: Array) -> Extent:
    """The first and last start, when the small clusters far from the largest are left out."""
    order = np.argsort(starts, kind="stable")[np.count_nonzero(starts == MISSING) :]
    starts, ends = starts[order], ends[order]
    # A start of zero is an unset field. Its end says nothing, and any number of records have it.
    zeros, later = np.searchsorted(starts, [0, 1])
    if zeros == 0 < later < len(starts):
        distance, length = int(starts[later]), int(starts[-1]) - int(starts[later])
        gap = distance - int(ends[:later].max())
        if distance > _DAY or gap > max(_FAR, _FAR_LENGTHS * length):
            starts, ends = starts[later:], ends[later:]

    believable_ends = np.where(ends - starts > _DAY, starts, ends)
    reach = np.maximum.accumulate(believable_ends)
    firsts = np.flatnonzero(np.concatenate([[True], starts[1:] - reach[:-1] > _FAR]))
    lasts = np.append(firsts[1:], len(starts)) - 1
    sizes = lasts - firsts + 1
    main = int(sizes.argmax())
    low, high = starts[firsts[main]], reach[lasts[main]]
    distances = np.maximum(starts[firsts] - high, low - reach[lasts])
    far = distances > _FAR_LENGTHS * float(high - low)
    kept = np.flatnonzero(~(far & _are_few(sizes, int(sizes[main]))))
    return Extent(int(starts[firsts[kept[0]]]), int(starts[lasts[kept[-1]]]))


def _start_range(recording: Recording) -> Extent | None:
    columns = [table["start"] for table in recording.timed_tables]
    last = max(int(start.max(initial=MISSING)) for start in columns)
    first = min(int(start.min(initial=last, where=start != MISSING)) for start in columns)
    return None if last == MISSING else Extent(first, last)


def _clear_strays(recording: Recording) -> None:
    starts = np.concatenate([table["start"] for table in recording.timed_tables])
    ends = starts.copy()
    ends[: len(recording.events["dur"])] += np.maximum(recording.events["dur"], 0)
    first, last = plausible_starts(starts, ends)
    for table in recording.timed_tables:
        start = table["start"]
        stray = ((start < first) | (start > last)) & (start != MISSING)
        recording.note("stray_time", table, stray)
        start[stray] = MISSING


def settle_extent(recording: Recording) -> Extent | None:
    """The recording's first and last instant, or None if it has no times."""
    events = recording.events
    for table in recording.timed_tables:
        recording.note("missing_time", table, table["start"] == MISSING)
    starts = _start_range(recording)
    if starts and starts.end - starts.start > _FAR:
        _clear_strays(recording)
        starts = _start_range(recording)
    if not starts:
        return None

    start, dur = events["start"], events["dur"]
    timed = start != MISSING
    end = np.where(timed, start, starts.start) + np.maximum(dur, 0)
    latest = starts.end + max(_DAY, _FAR_LENGTHS * (starts.end - starts.start))
    endless = end > min(latest, -MISSING - 1)
    recording.note("impossible_duration", events, endless)
    believed = endless & timed & ~recording.of_kind(Kind.META)
    dur[endless if _are_few(np.count_nonzero(believed), len(dur)) else endless & ~believed] = (
        MISSING
    )
    return Extent(starts.start, int(end.max(initial=starts.end, where=timed & ~endless)))
