"""Finds each span's parent and self time, and which spans count as calls."""

import numpy as np

from tracekit.base.schema import DEVICE_WORK, OP_KINDS, Kind
from tracekit.columns.arrays import MISSING, NO_ROW, Mask, follow, no_rows, take
from tracekit.columns.kernels.spans import nest_spans
from tracekit.loading.normalise.timeline import Timeline
from tracekit.loading.recording import Trait


def nest(timeline: Timeline) -> None:
    recording, events, end = timeline.recording, timeline.events, timeline.end
    track, start = events["track"], events["start"]
    parent = events["parent"] = no_rows(len(start))
    self_time = events["self_ns"] = np.maximum(events["dur"], 0)

    # Annotations open in one Python frame and close in another, so frames nest on their own.
    frames = recording.of_kind(Kind.PYTHON) & timeline.timed
    for tree in (timeline.nested, frames):
        overlaps = nest_spans(np.flatnonzero(tree), track, start, end, parent, self_time)
        recording.findings.add("overlapping_spans", overlaps)
    _return_time_to_owners(timeline)
    self_time[recording.of_kind(Kind.META) | recording.with_trait(Trait.DETACHED)] = 0
    # A span with no start has lost its place in the tree, and its time still counts in the others.
    unplaced = ~timeline.timed & ~recording.of_kind(*DEVICE_WORK) & recording.has_clock
    self_time[(events["dur"] == MISSING) | unplaced] = MISSING
    events["counted"] = ~(_repeats_its_parent(timeline) | recording.with_trait(Trait.UNCOUNTED))

    points = np.flatnonzero(recording.of_kind(Kind.INSTANT, Kind.SAMPLE) & timeline.timed)
    parent[points] = timeline.enclosing(timeline.nested, track[points], start[points], end[points])
    if frames.any():
        on_host = recording.of_kind(*OP_KINDS, Kind.API, Kind.SPAN, Kind.INSTANT)
        rows = np.flatnonzero(on_host & timeline.timed)
        events["frame"] = no_rows(len(start))
        events["frame"][rows] = timeline.enclosing(frames, track[rows], start[rows], end[rows])


def _return_time_to_owners(timeline: Timeline) -> None:
    recording, self_time = timeline.recording, timeline.events["self_ns"]
    if (owns := recording.with_trait(Trait.OWNS_ITS_SPANS)).any():
        rows = np.flatnonzero(recording.of_kind(Kind.API, Kind.SPAN))
        ops = timeline.nearest(recording.of_kind(*OP_KINDS))[rows]
        owned = (ops != NO_ROW) & owns[ops]
        np.add.at(self_time, ops[owned], self_time[rows[owned]])
        self_time[rows[owned]] = 0


def _repeats_its_parent(timeline: Timeline) -> Mask:
    """Return which ops are the only child of an op of their own name, and so the same call."""
    parent, name = timeline.events["parent"], timeline.events["name"]
    repeats = (name == take(name, parent)) & (parent != NO_ROW)
    rows = np.flatnonzero(repeats := repeats & timeline.recording.of_kind(*OP_KINDS))
    is_repeated = np.zeros(len(parent), bool)
    is_repeated[parent[rows]] = True
    of_children = np.sort(parent[follow(parent, is_repeated, False)])
    first, stop = (np.searchsorted(of_children, parent[rows], side) for side in ("left", "right"))
    op_type = timeline.events["op_type"]
    repeats[rows] = (stop - first == 1) & (op_type[rows] == op_type[parent[rows]])
    return np.asarray(repeats)
