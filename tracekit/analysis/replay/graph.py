"""Weighs the edges so that a replay with nothing changed gives the recorded times."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracekit.analysis.replay.events import Events
from tracekit.analysis.replay.waits import PAUSES, Link, Waits
from tracekit.base.schema import Activity
from tracekit.columns.arrays import NO_ROW, Array, follow, is_any_of, sort_order
from tracekit.columns.joins import latest_match
from tracekit.columns.kernels.graphs import earliest_times, latest_times, order_points, walk_back

CUT = -1
"""The weight of an edge that a change removes."""
# What an edge costs when it was not the one that its head waited for.
_USUAL_NS = {Link.ORDER: 1500, Link.LAUNCH: 5000, Link.STREAM_WAIT: 1500}
_USUAL_NS |= dict.fromkeys((Link.PEER, Link.MESSAGE), 1 << 62)
_USUAL_TAKE_NS = 300_000  # to take a batch that a loader has ready
_LONGEST_LAUNCH_NS = 1_000_000  # work that starts later than this waited for something unrecorded


class Times(NamedTuple):
    time: Array
    binding: Array
    weight: Array


def _order_edges(events: Events) -> Waits:
    heads = np.flatnonzero(events.point_lane[1:] == events.point_lane[:-1]) + 1
    heads = heads[heads != events.host_points]
    # Work on one stream may overlap. It then follows the start of the work before it.
    return Waits(
        heads - 1 - (events.time[heads - 1] > events.time[heads]), heads, Link.ORDER, False
    )


def _pulled_back(events: Events, tails: Array, times: Array) -> Array:
    """Where clocks put an effect before its cause, it follows what came before that cause."""
    lanes = events.point_lane[tails]
    points = np.flatnonzero(np.isin(events.point_lane, lanes))
    return latest_match(points, events.point_lane, events.time, lanes, times)


class Graph:
    """Its points are those of the events, and then `extra_times`. Edges are sorted by head."""

    def __init__(
        self, events: Events, waits: Sequence[Waits], extra_times: Array, stages: Array
    ) -> None:
        self.stages = stages
        """Each rank's stage of a pipeline."""
        self.events, self.time = events, np.append(events.time, extra_times).astype(np.int64)
        parts = [*waits, _order_edges(events)]
        tail, head = (np.concatenate([part[n] for part in parts]).astype(np.int64) for n in (0, 1))
        counts = [len(part.head) for part in parts]
        link = np.repeat(np.array([part.link for part in parts], np.int8), counts)
        inferred = np.repeat([part.is_inferred for part in parts], counts)
        is_early = (tail != NO_ROW) & (self.time[tail] > self.time[head])
        skewed = np.flatnonzero(is_early & ~inferred)
        tail[skewed] = _pulled_back(events, tail[skewed], self.time[head[skewed]])
        is_early[skewed] = self.time[tail[skewed]] > self.time[head[skewed]]
        kept = np.flatnonzero((tail != NO_ROW) & ~is_early)
        # The edge that a point really waited for comes first. Of equals, that is its own order.
        kept = kept[sort_order(head[kept], -self.time[tail[kept]], link[kept])]
        self._connect(tail[kept], head[kept])
        closes_cycle = self._sort()
        self.mended = len(skewed)
        if closes_cycle.any():
            kept = kept[~closes_cycle]
            self._connect(tail[kept], head[kept])

        # A point that waits for nothing keeps its time.
        loose = np.flatnonzero(np.diff(self._first_edge) == 0)[1:]
        at = self._first_edge[loose]
        self._connect(np.insert(self.tail, at, 0), np.insert(self.head, at, loose))
        self.link, self.is_inferred = (
            np.insert(link[kept], at, Link.ORDER),
            np.insert(inferred[kept], at, False),
        )
        self._weigh()

    def _connect(self, tail: Array, head: Array) -> None:
        self.tail, self.head = tail, head
        self._first_edge = np.append(0, np.cumsum(np.bincount(head, minlength=len(self.time))))

    def _sort(self) -> Array:
        """Order the points, and return the edges that close a cycle among those at one instant."""
        count, closes_cycle = len(self.time), np.zeros(len(self.tail), bool)
        self._order, stack = np.empty(count, np.int64), np.empty((count, 2), np.int64)
        order_points(
            self._first_edge, self.tail, np.zeros(count, np.uint8), stack, self._order, closes_cycle
        )
        return closes_cycle

    def _weigh(self) -> None:
        events, head, link = self.events, self.head, self.link
        self.length = self.time[head] - self.time[self.tail]
        usual = np.array([_USUAL_NS.get(kind, 0) for kind in Link])[link]
        usual[(link == Link.ORDER) & (head < events.host_points)] = 0
        first = self._first_edge[head]
        is_waited_for = (first == np.arange(len(head))) | (link == Link.UNTRACED)
        self.weight = np.where(is_waited_for, self.length, np.minimum(self.length, usual))
        # What a thread does between the end of a wait and its next event remains without the wait.
        resumes = (link == Link.ORDER) & is_any_of(link[first], PAUSES)
        self.weight[resumes] = self.length[first[resumes]]
        is_pinned = np.isin(head, head[link == Link.UNTRACED]) & (link == Link.ORDER)
        self.weight[is_pinned] = np.minimum(self.length[is_pinned], _USUAL_TAKE_NS)

        # An edge is the time of the event that is open at its head. A launch's delay is the call's.
        extra = np.full(len(self.time) - len(events.time), NO_ROW)
        self.label, self.owner = (
            np.append(events.label, extra)[head],
            np.append(events.owner, extra)[head],
        )
        self.label[link == Link.LAUNCH] = events.launcher[self.owner[link == Link.LAUNCH]]
        # A call that waits from the start of some work takes that work's time.
        waits = np.flatnonzero((link == Link.BLOCKING) & (self.tail < len(events.time)))
        waits = waits[events.first[events.owner[self.tail[waits]]] == self.tail[waits]]
        waits = waits[events.launcher[events.owner[self.tail[waits]]] == self.owner[waits]]
        self.label[waits] = events.owner[self.tail[waits]]
        self.activity = follow(self.label, events.effective_activity, Activity.OTHER)
        # The time in which an input pipeline's stage waits for a free thread counts as input.
        is_queued = (self.label == NO_ROW) & follow(
            self.owner, events.prepares_input & ~events.is_main, False
        )
        self.activity[is_queued] = Activity.INPUT
        is_stall = (link == Link.LAUNCH) & (self.weight > _LONGEST_LAUNCH_NS)
        self.activity[link == Link.LAUNCH] = Activity.LAUNCH
        self.activity[is_stall], self.label[is_stall] = Activity.OTHER, NO_ROW
        # Launched work that starts long after the work before it waited for something unrecorded.
        self.is_stall = (self.label == NO_ROW) & (self.weight > _LONGEST_LAUNCH_NS)
        self.is_stall &= follow(self.owner, events.is_work & (events.launcher != NO_ROW), False)

    def weight_without_likely_waits(self) -> Array:
        """Return the weights if each pause that only likely waited were the thread's own work."""
        weight = np.where(self.link == Link.LIKELY_PAUSE, CUT, self.weight)
        rest = np.flatnonzero((weight != CUT) & np.isin(self.head, self.head[weight == CUT]))
        firsts = rest[np.diff(self.head[rest], prepend=NO_ROW) != 0]
        weight[firsts] = self.length[firsts]
        return weight

    def replay(self, weight: Array | None = None) -> Times:
        weight = self.weight if weight is None else weight
        time, binding = np.empty(len(self.time), np.int64), np.empty(len(self.time), np.int64)
        earliest_times(self._order, self._first_edge, self.tail, weight, time, binding)
        return Times(time, binding, weight)

    def path_to(self, point: int, times: Times) -> Array:
        edges = np.empty(len(self.time), np.int64)
        return edges[: walk_back(point, times.binding, self.tail, edges)][::-1]

    def slack(self) -> Array:
        """Return by how much each event's own time can grow before the last point moves."""
        latest = np.full(len(self.time), self.time.max())
        latest_times(self._order, self._first_edge, self.tail, self.weight, latest)
        spare = latest[self.head] - self.time[self.tail] - self.weight
        slack, own = np.full(len(self.events.start), self.time.max()), self.label != NO_ROW
        own &= self.link != Link.LAUNCH
        np.minimum.at(slack, self.label[own], spare[own])
        return slack
