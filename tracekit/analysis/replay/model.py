"""A run's graph together with its steps: what a step takes under any weights, and why."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracekit.analysis.collectives.groups import JITTER_NS
from tracekit.analysis.collectives.matching import need_clocks
from tracekit.analysis.replay.account import Basis, basis_of_path, explain_other
from tracekit.analysis.replay.balance import find_stages
from tracekit.analysis.replay.device_waits import device_waits
from tracekit.analysis.replay.events import Events, StepColumns, fetch_columns
from tracekit.analysis.replay.graph import CUT, Graph, Times
from tracekit.analysis.replay.limits import limit_of
from tracekit.analysis.replay.pauses import infer_pauses
from tracekit.analysis.replay.step_points import place_steps
from tracekit.analysis.replay.stretches import BYTES_PER_EVENT, Surroundings
from tracekit.analysis.replay.thread_waits import thread_waits
from tracekit.analysis.replay.waits import BETWEEN_RANKS, ExtraPoints, Link, last_of_runs
from tracekit.analysis.rows import ratio
from tracekit.analysis.selection import Selection
from tracekit.analysis.session import Session
from tracekit.base.diagnostics import UNKNOWN_DEVICE
from tracekit.base.schema import Activity
from tracekit.columns.arrays import MISSING, NO_ROW, Array, Columns, follow
from tracekit.columns.joins import group_rows
from tracekit.runtime.memory_limit import expect
from tracekit.store.sql import among

_STEPS = """SELECT rank, step, start_ns, start_ns + dur_ns AS end_ns, from_ns, until_ns,
    coalesce(event_id, -1) AS event_id, event_count,
    (rank, step) IN (SELECT (rank, step) FROM {typical}) AS is_typical,
    coalesce(device_end_ns = end_ns, false)
        OR found_by IN ('serving', 'loader', 'repetition', 'whole')
        AND start_ns = max(start_ns) OVER (PARTITION BY rank) AS is_open_ended,
    gap_before_ns IS NOT NULL AS follows_gap
    FROM step_times WHERE {ranks} QUALIFY {steps} ORDER BY rank, start_ns, step"""
_LONE_CALLS = "(SELECT *, 0::BIGINT AS wait_ns FROM collectives)"
_MATCHED = """SELECT (rank::BIGINT << 32) + event_id AS key, collective_id,
    type IN ('send', 'recv', 'send_recv') AS is_message, type = 'send' AS is_send,
    type = 'recv' AS is_receive
    FROM matched_collectives WHERE collective_id IS NOT NULL AND {chosen}"""


class Pieces(NamedTuple):
    """A path, cut where the steps of one rank, and their markers, begin and end."""

    edge: Array
    marker: Array  # the index of the step whose marker it lies within, if any
    step: Array  # the index of the step whose time it is part of, if any
    start: Array
    length: Array
    basis: Array
    other_kind: Array
    hint: Array  # the row of `Events.hints` that names it, if any
    rank: int


def _containing(indices: Array, starts: Array, ends: Array, times: Array) -> Array:
    place = np.searchsorted(starts, times, "right") - 1
    return np.where((place >= 0) & (times < ends[place]), indices[place], NO_ROW)


class Model:
    def __init__(
        self,
        session: Session,
        typical: str,
        ranks: Sequence[int] = (),
        steps: Sequence[int] = (),
        names: Sequence[str] = (),
        surroundings: Surroundings | None = None,
    ) -> None:
        """Replay the given ranks and steps, or all. The subquery `typical` has those that count.

        The step before each is loaded too, as a step may wait for its device work. Python frames
        and calls that poll have points only if they are among the `names`.
        """
        session.need("step_times")
        need_clocks(session)
        self.has_unknown_device = any(row.code == UNKNOWN_DEVICE for row in session.diagnostics())
        own = {"ranks": among("rank", ranks), "steps": among("step", steps)}
        self.steps = StepColumns(
            **fetch_columns(session, f"({_STEPS.format(typical=typical, **own)})")
        )
        expect(BYTES_PER_EVENT * int(self.steps.event_count.sum()))
        chosen = of_calls = own["ranks"]
        if steps:
            loaded = among("step", [*{*steps, *(n - 1 for n in steps)}])
            around = f"step BETWEEN {min(steps) - 1} AND {max(steps)}"  # which skips row groups
            of_calls += f" AND coalesce({loaded}, {surroundings is not None})"
            own_events = f"{loaded} AND {around}"
            chosen += f" AND {surroundings.as_sql(loaded) if surroundings else own_events}"
        self.chosen = chosen
        """It tests, in SQL, whether an event is of the ranks and steps that are loaded."""
        session.create_table("scaled_names", {"name": "VARCHAR"}, ([name] for name in names))
        offsets = dict(session.execute("SELECT rank, offset_ns FROM clocks").fetchall())
        with session.only_ranks(ranks or [None], "tracks", "flows", "collectives"):
            in_steps = own["steps"] if steps else "step IS NOT NULL"
            session.run_queries(
                "replay",
                Selection(),
                chosen=chosen,
                of_calls=of_calls,
                in_steps=in_steps,
                missing=MISSING,
                calls="matched_collectives" if len(offsets) > 1 else _LONE_CALLS,
            )
            links = ("syncs", "flows", "dataflow")
            syncs, flows, data = (fetch_columns(session, f"replayed_{name}") for name in links)
            self.events = Events(session, self.steps, offsets, flows)
        extra, stages = ExtraPoints(self.events), np.zeros(len(self.events.shift), np.int64)
        if len(offsets) > 1:
            calls = fetch_columns(session, f"({_MATCHED.format(chosen=of_calls)})")
            self._join_collectives(calls, extra)
            stages = find_stages(self.events, *self._messages(calls))
        self._points = place_steps(self.events, self.steps, extra)
        waits = device_waits(self.events, syncs, extra) + thread_waits(self.events, flows, data)
        self._pauses = infer_pauses(self.events, waits + extra.waits, extra.times)
        self.graph = Graph(
            self.events, waits + extra.waits + self._pauses.waits, extra.times, stages
        )
        self.recorded = self.graph.replay()

    def _messages(self, calls: Columns) -> tuple[Array, Array]:
        """Return the sends, and the receive that matches each."""
        rows, which = self.events.rows_of(calls["key"]), calls["collective_id"]
        sends, receives = ((calls[n] > 0) & (rows != NO_ROW) for n in ("is_send", "is_receive"))
        _, sent, received = np.intersect1d(which[sends], which[receives], return_indices=True)
        return rows[sends][sent], rows[receives][received]

    def _join_collectives(self, calls: Columns, extra: ExtraPoints) -> None:
        """A collective ends its transfer time after the last rank has arrived."""
        events, rows = self.events, self.events.rows_of(calls["key"])
        which, _ = group_rows(calls["collective_id"])
        kept = (rows != NO_ROW) & (np.bincount(which, rows != NO_ROW)[which] > 1)
        rows, is_message = rows[kept], calls["is_message"][kept] > 0
        is_receive = calls["is_receive"][kept] > 0
        which, firsts = group_rows(which[kept])
        times = np.zeros(len(firsts), np.int64)
        np.maximum.at(times, which, events.start[rows])
        # A long receive that seems to end just before its send begins has still waited for it.
        early = times[which] - events.end[rows]
        is_skewed = is_receive & (early <= np.minimum(JITTER_NS, (events.end - events.start)[rows]))
        np.minimum.at(times, which[is_skewed], events.end[rows[is_skewed]])
        arrival = extra.add(times)[which]
        extra.link(events.first[rows], arrival)
        # A sender, or a broadcast's root, may be done before the others arrive.
        waits = events.end[rows] >= times[which]
        for link, own in ((Link.PEER, waits & ~is_message), (Link.MESSAGE, waits & is_message)):
            extra.link(arrival[own], events.last[rows[own]], link)

    def step_ns(self, times: Times, rank: int | None = None, steps: Array | None = None) -> int:
        """Return the mean time of the typical steps, or of some steps, on all ranks or on one."""
        counted = self.steps.is_typical > 0 if steps is None else steps
        counted = counted & ((self.steps.rank == rank) | (rank is None))
        lengths = times.time[self._points.until[counted]] - times.time[self._points.begins[counted]]
        return (2 * int(lengths.sum()) + len(lengths)) // max(2 * len(lengths), 1)

    @cached_property
    def precedes_gap(self) -> Array:
        """Return the typical steps after which the job goes on to another typical step."""
        steps, is_typical = self.steps, self.steps.is_typical > 0
        goes_on = is_typical[1:] & (steps.follows_gap[1:] > 0) & (np.diff(steps.rank) == 0)
        return np.asarray(is_typical & np.append(goes_on, False))

    def gap_ns(self, times: Times) -> int:
        """Return the mean time from the end of a typical step to the start of the next."""
        before = np.flatnonzero(self.precedes_gap)
        gaps = times.time[self._points.begins[before + 1]] - times.time[self._points.until[before]]
        return int(gaps.clip(0).sum()) // max(len(gaps), 1)

    @cached_property
    def _whole_steps(self) -> Array:
        """Return the typical steps that are on record for all ranks, if the ranks work together."""
        _, number, counts = np.unique(self.steps.step, return_inverse=True, return_counts=True)
        whole = (self.steps.is_typical > 0) & (counts[number] == counts.max())
        is_one_job = np.isin(self.graph.link, BETWEEN_RANKS).any()
        return np.asarray(whole if is_one_job and whole.any() else self.steps.is_typical > 0)

    def predicted_ns(self, times: Times) -> int:
        """Return the typical step after a change.

        Work that gets faster can move idle time from a step that is not typical into one that is.
        That does not lengthen the job, so it is not counted as a longer step.
        """
        before, whole = self.step_ns(self.recorded), self._whole_steps
        after = self.step_ns(times, self.pace_setter(times), whole)
        if whole_before := self.step_ns(self.recorded, steps=whole):
            after = after * before // whole_before
        return min(after, before) if (times.time <= self.recorded.time).all() else after

    def pace_setter(self, times: Times) -> int | None:
        """Where no rank waits for another, the middle one stands for a job with no straggler."""
        if not (times.weight[self.graph.link == Link.PEER] == CUT).any():
            return None
        ranks: list[int] = np.unique(self.steps.rank[self.steps.is_typical > 0]).tolist()
        return sorted(ranks, key=lambda rank: self.step_ns(times, rank))[(len(ranks) - 1) // 2]

    def _last_point(self, times: Times, rank: int | None) -> tuple[int, int]:
        """Return the last point of the steps or their device work, and its rank."""
        steps, work = self.steps, self.events.is_work & self.events.in_step
        ends = np.append(self._points.until, self.events.last[work])
        owners = np.append(steps.rank, self.events.rank[work])
        # A rank that has no typical step says nothing of one.
        wanted = steps.rank[steps.rank == rank]
        if not len(wanted):
            wanted = steps.rank[steps.is_typical == steps.is_typical.max()]
        latest = np.where(np.isin(owners, wanted), times.time[ends], -1).argmax()
        return int(ends[latest]), int(owners[latest])

    def path(self, times: Times, ends_on: int | None = None, end: int | None = None) -> Pieces:
        """Walk back from the last step to end, or from the last device work that a step launched.

        The path is cut by the steps of that rank, even if it is given another point as its `end`.
        """
        last, rank = self._last_point(times, ends_on)
        own = np.flatnonzero(self.steps.rank == rank)
        starts, stops, begins, until = (times.time[points[own]] for points in self._points)
        edges = self.graph.path_to(last if end is None else end, times)
        reached = times.time[self.graph.head[edges]]
        # `reached` is in order already, which a stable sort makes use of and `np.unique` does not.
        cuts = np.sort(np.concatenate([reached, starts, stops, begins, until]), kind="stable")
        cuts = cuts[last_of_runs(cuts)]
        start, length = cuts[:-1], np.diff(cuts)
        marker, step = (
            _containing(own, starts, stops, start),
            _containing(own, begins, until, start),
        )
        place = np.searchsorted(reached, start, "right").clip(max=len(edges) - 1)
        other_kind, hint = explain_other(self.graph, self._pauses, edges)
        basis, edge = basis_of_path(self.graph, times, edges, other_kind), edges[place]
        is_work = follow(self.graph.label[edge], self.events.is_work, False)
        kept = (marker != NO_ROW) | (step != NO_ROW) | (start >= stops.max()) & is_work
        columns = (edge, marker, step, start, length, basis[place], other_kind[place], hint[place])
        return Pieces._make([*(column[kept] for column in columns), rank])

    def is_typical(self, pieces: Pieces) -> Array:
        return np.asarray(follow(pieces.step, self.steps.is_typical, 0) > 0)

    def typical_parts(self, pieces: Pieces) -> list[tuple[str, str, int]]:
        """Return each activity and limit on the path, with its time in a typical step."""
        kept = self.is_typical(pieces)
        edge, sums = pieces.edge[kept], np.zeros((len(Activity), 2), np.int64)
        np.add.at(
            sums, (self.graph.activity[edge], self.graph.is_stall[edge] * 1), pieces.length[kept]
        )
        count = max(int(self.steps.is_typical[self.steps.rank == pieces.rank].sum()), 1)
        return [
            (
                Activity(code).name.lower(),
                limit_of(code, bool(is_stall), self.has_unknown_device),
                int(sums[code, is_stall]) // count,
            )
            for code, is_stall in np.argwhere(sums).tolist()
        ]

    def account(self, pieces: Pieces) -> dict[str, float | None]:
        """Return the shares of the typical steps' path that are recorded, inferred, unexplained.

        `early_share` is the part of the last that lies before the first event of its rank.
        """
        kept = self.is_typical(pieces)
        sums = np.bincount(pieces.basis[kept], pieces.length[kept], len(Basis))
        is_early = kept & (self.graph.tail[pieces.edge] == 0) & (pieces.basis == Basis.UNEXPLAINED)
        times = {b.name.lower(): sums[b] for b in Basis} | {"early": pieces.length[is_early].sum()}
        return {f"{name}_share": ratio(float(ns), float(sums.sum())) for name, ns in times.items()}

    def doubts(self, pieces: Pieces) -> Counter[str]:
        graph = self.graph
        return Counter(
            inferred=int((graph.is_inferred[pieces.edge] & last_of_runs(pieces.edge)).sum()),
            untraced=int((graph.link == Link.UNTRACED).any()),
            mended=graph.mended,
        )


_NOTES = {
    "inferred": "The trace does not record {:,} of the waits on the path. They are inferred "
    "from the timing.",
    "untraced": "The loader's workers are not in the trace, so a wait for them ends no earlier "
    "than it did, unless it is scaled itself.",
    "mended": "Of the recorded dependencies, {:,} went back in time, as when clocks differ. Each "
    "now starts at the last moment that it can.",
    "stretches": "The run is large, so it is replayed in {:,} stretches of steps. Slack is "
    "measured to the end of each, and waits that are not on record are inferred within each.",
}


def notes_on(doubts: Counter[str]) -> list[str]:
    return [note.format(doubts[name]) for name, note in _NOTES.items() if doubts[name]]
