"""Sorts a recording's events, and provides the searches that this order allows."""

from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracekit.base.meanings import Meaning
from tracekit.base.schema import OP_KINDS, Kind
from tracekit.columns.arrays import MISSING, NO_ROW, Array, Columns, Mask, follow, no_rows, select
from tracekit.columns.arrow import PackedColumn, release_freed_memory
from tracekit.columns.joins import rank_among
from tracekit.columns.kernels.spans import climb_until_open, find_nearest_marked
from tracekit.loading.readers import NameRules
from tracekit.loading.recording import Recording, Trait
from tracekit.runtime.threads import thread_pool
from tracekit.store.parquet import ROW_GROUP_ROWS

PACKED_ABOVE_ROWS = 2_000_000


@dataclass
class Timeline:
    """Holds events sorted by track, start and latest end, so parents precede their children.

    The columns `parent`, `launcher`, `op`, `frame` and `forward` hold rows of `events`.
    """

    recording: Recording
    names: NameRules
    end: Array
    timed: Mask
    nested: Mask
    """This marks the host spans that contain one another. Python frames are not among them."""
    is_captured: Mask
    """This marks what the host did while it captured a graph."""
    packer: Executor | None = None
    captures: Array = field(default_factory=lambda: np.empty((0, 2), np.int32))
    """These are the rows of the calls that begin and end each capture."""
    flows: Columns = field(default_factory=dict)
    steps: Columns = field(default_factory=dict)
    collectives: Columns = field(default_factory=dict)
    op_costs: Columns = field(default_factory=dict)
    finished: "dict[str, Future[PackedColumn] | Array]" = field(default_factory=dict)
    """These columns of `events` have been taken out of it, as no later pass reads them."""

    @property
    def events(self) -> Columns:
        return self.recording.events

    def finish(self, *names: str) -> None:
        """Take columns out of `events`. Large ones are packed, on another core if there is one."""
        for name in self.events.keys() & names:
            values = self.finished[name] = self.events.pop(name)
            if self.packer and len(values) > PACKED_ABOVE_ROWS:
                self.finished[name] = self.packer.submit(PackedColumn, values, ROW_GROUP_ROWS)
                self.packer.submit(release_freed_memory)

    def all_columns(self) -> dict[str, Any]:
        return self.events | {
            name: own.result() if isinstance(own, Future) else own
            for name, own in self.finished.items()
        }

    def enclosing(self, among: Mask, track: Array, start: Array, end: Array) -> Array:
        """Return the innermost of the spans `among` that contains each interval on its track."""
        rows = self._neighbour(among, track, start, 0)
        climb_until_open(rows, self.events["parent"], self.end, end)
        return rows

    def following(self, among: Mask, track: Array, time: Array) -> Array:
        """Return the first of the spans `among` to start at or after each time on its track."""
        return self._neighbour(among, track, time - 1, 1)

    def nearest(self, marked: Mask) -> Array:
        """Return each row itself if it is marked, else its nearest marked ancestor."""
        nearest = no_rows(len(marked))
        find_nearest_marked(self.events["parent"], marked, nearest)
        return nearest

    def is_replayed(self, rows: Array) -> Mask:
        """Return which of these pieces of device work a graph's launch ran."""
        calls = self.events["launcher"][rows]
        return np.asarray(follow(calls, self.events["meaning"], 0) == Meaning.GRAPH_LAUNCH)

    def running_at(self, ranges: Mask, times: Array) -> Array:
        """Return the one of the ranges, on any thread, that is open at each time."""
        start = self.events["start"]
        rows = np.flatnonzero(ranges)[np.argsort(start[ranges], kind="stable")]
        # Of ranges that nest, the outermost stands for all.
        rows = rows[self.end[rows] == np.maximum.accumulate(self.end[rows])]
        found = follow(np.searchsorted(start[rows], times, "right") - 1, rows)
        return np.where(times < self.end[found], found, NO_ROW)

    def _neighbour(self, among: Mask, track: Array, time: Array, side: int) -> Array:
        rows = np.flatnonzero(among).astype(np.int32)
        if not len(track):
            return no_rows(0)
        tracks = self.events["track"]
        index = rank_among(tracks[rows], self.events["start"][rows], track, time) - 1 + side
        index[index == len(rows)] = NO_ROW
        found = follow(index, rows)
        found[follow(found, tracks) != track] = NO_ROW
        return found


def _event_order(events: Columns) -> Array:
    # A stable sort is near linear on the long sorted runs that traces have, and on 16-bit keys.
    track, start = events["track"], events["start"]
    order = np.argsort(start, kind="stable")
    narrow = track.astype(np.uint16) if track.max(initial=0) < 1 << 16 else track
    order = order[np.argsort(narrow[order], kind="stable")]
    # Few events share a start, so only those are sorted again.
    start, track = start[order], narrow[order]
    same = (start[1:] == start[:-1]) & (track[1:] == track[:-1])
    same &= start[1:] != MISSING  # those keep the order in which they were recorded
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    rows = order[tied]
    is_call = events["kind"][rows] == Kind.API  # goes inside an op of the very same extent
    length = np.maximum(events["dur"][rows], 0)
    order[tied] = rows[np.lexsort((is_call, -length, start[tied], track[tied]))]
    return order


def sort_events(recording: Recording, jobs: int, names: NameRules) -> Timeline:
    events, memory = recording.events, recording.memory
    order = _event_order(events)

    def reorder(name: str) -> None:
        events[name] = events[name].take(order)

    with thread_pool(jobs) as pool:
        list(pool.map(reorder, list(events)))
    recording.renumber(order, len(order))
    if not recording.memory_in_order:
        recording.memory = select(memory, np.argsort(memory["start"], kind="stable"))

    timed = events["start"] != MISSING
    nested = recording.of_kind(*OP_KINDS, Kind.API, Kind.SPAN) & timed
    nested &= ~recording.with_trait(Trait.FLAT | Trait.DETACHED)
    end = events["start"] + np.maximum(events["dur"], 0)
    return Timeline(recording, names, end, timed, nested, np.zeros(len(end), bool))
