"""Gives each Python frame, op and piece of device work its call stack."""

import numpy as np

from tracekit.base.schema import Kind
from tracekit.columns.arrays import NO_ROW, Array, follow, no_rows
from tracekit.columns.joins import distinct_paths
from tracekit.loading.normalise.timeline import Timeline


def _add_frames(timeline: Timeline, frames: Array, stack: Array) -> None:
    recording, events, known = timeline.recording, timeline.events, timeline.recording.stacks
    # An address in a name would make each object's method a function of its own.
    names = recording.strings.rewrite(events["name"][frames], timeline.names.without_address)
    position = no_rows(len(stack))
    position[frames] = np.arange(len(frames))
    path_of, paths = distinct_paths(follow(events["parent"][frames], position), names, len(frames))
    texts, text_index = recording.strings.distinct(paths[:, 1])
    first = len(known)
    described = zip(paths[:, 0].tolist(), text_index.tolist(), strict=True)
    recording.stacks = known + [
        {"stack_id": own, "name": texts[text], "parent_id": None if above < 0 else first + above}
        for own, (above, text) in enumerate(described, first)
    ]
    stack[frames] = path_of + first
    np.copyto(stack, follow(events["frame"], stack), where=stack == NO_ROW)


def assign_stacks(timeline: Timeline) -> None:
    events = timeline.events
    frames = np.flatnonzero(timeline.recording.of_kind(Kind.PYTHON) & timeline.timed)
    if not len(frames) and "stack" not in events:
        return
    stack = events.setdefault("stack", no_rows(len(timeline.end)))
    if len(frames):
        _add_frames(timeline, frames, stack)
    # The autograd engine's thread runs no Python, so its work goes under the forward op's line.
    if "forward" in events:
        np.copyto(stack, follow(events["forward"], stack), where=stack == NO_ROW)
    stack[:] = follow(timeline.nearest(stack != NO_ROW), stack)
    np.copyto(stack, follow(events["launcher"], stack), where=stack == NO_ROW)
