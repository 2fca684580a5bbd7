"""The events that are replayed, as arrays, and the points at which they start and end."""

import re
from collections.abc import Mapping
from enum import IntEnum
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracekit.analysis.replay.open_messages import shorten_open_messages
from tracekit.analysis.session import Session
from tracekit.base.meanings import TFDATA_STAGES, Meaning
from tracekit.base.schema import DEVICE_WORK, Activity, Kind, Pass
from tracekit.columns.arrays import NO_ROW, Array, Columns, Mask, follow, is_any_of, no_rows
from tracekit.columns.joins import group_rows
from tracekit.columns.kernels.graphs import END, LABEL, OWNER, PARENT, START, TIME, place_points
from tracekit.columns.kernels.spans import find_nearest_marked
from tracekit.runtime.growing import GrowingColumns

_CODED: dict[str, type[IntEnum]] = {
    "kind": Kind,
    "activity": Activity,
    "pass": Pass,
    "meaning": Meaning,
}
_NO_TRACK = 2**31 - 1
_CAUSE_DOUBLINGS = 8


def fetch_columns(session: Session, view: str) -> Columns:
    found = session.execute(f"FROM {view}").fetchnumpy()
    return {name: np.asarray(column, np.int64) for name, column in found.items()}


def load_coded(session: Session, view: str, texts: dict[str, int]) -> Columns:
    """Return a view's columns as numbers. Texts are numbered in `texts`."""
    columns = GrowingColumns()

    def numbers(name: str, column: Any) -> Array:
        if pa.types.is_integer(column.type):
            return np.asarray(column, np.int64)
        coded = column.dictionary_encode()
        codes: list[Any] = [
            _CODED[name][text.upper()] if name in _CODED else texts.setdefault(text, len(texts))
            for text in coded.dictionary.to_pylist()
        ]
        return np.array(codes, np.int8 if name in _CODED else np.int32).take(
            np.asarray(coded.indices)
        )

    found = session.batches(f"FROM {view}")
    for batch in chain([pa.RecordBatch.from_pylist([], found.schema)], found):
        columns.append({name: numbers(name, batch[name]) for name in batch.column_names})
    return columns.finish()


def nearest_marked(parent: Array, marked: Mask) -> Array:
    """Return each row of a tree if it is marked, and else its nearest marked ancestor."""
    nearest = no_rows(len(marked))
    find_nearest_marked(parent, marked, nearest)
    return nearest


class StepColumns(NamedTuple):
    """Columns of `step_times`, by rank and start."""

    rank: Array
    step: Array
    start_ns: Array
    end_ns: Array
    from_ns: Array
    until_ns: Array
    event_id: Array
    event_count: Array
    is_typical: Array
    is_open_ended: Array
    follows_gap: Array
    """The time since the step before it is part of the job, as `gap_before_ns` says."""


def _main_tracks(columns: Columns, steps: StepColumns) -> Array:
    """Return, by rank, the thread with the steps, else that with most calls, else the busiest."""
    ranks, firsts = np.unique(steps.rank, return_index=True)
    rows = np.flatnonzero(
        ~is_any_of(columns["kind"], DEVICE_WORK) & np.isin(columns["rank"], ranks)
    )
    lane, leaders = group_rows(columns["rank"][rows], columns["track"][rows])
    is_marker = np.isin(columns["key"][rows], (ranks << 32 | steps.event_id[firsts]))
    counts = [
        np.bincount(lane, own) for own in (None, columns["kind"][rows] == Kind.API, is_marker)
    ]
    leaders = rows[leaders]
    leaders = leaders[np.lexsort((-columns["track"][leaders], *counts))]
    tracks = np.full(ranks[-1] + 1, _NO_TRACK)
    tracks[columns["rank"][leaders]] = columns["track"][leaders]  # the last of each rank stays
    return tracks


class Events:
    """Host spans come first, by lane and time, and then device work. A lane is a rank's track.

    Each step's start and end is a span of no length on its rank's main thread, in `cuts`.
    """

    def __init__(
        self,
        session: Session,
        steps: StepColumns,
        offsets: Mapping[int, int],
        flows: Columns,
    ) -> None:
        texts = {"": 0}
        columns, hints = (load_coded(session, f"replayed_{n}", texts) for n in ("events", "hints"))
        self.texts = list(texts)
        shorten_open_messages(columns, fetch_columns(session, "replayed_messages"))
        main, count = _main_tracks(columns, steps), len(columns["key"])
        times, ranks = np.stack([steps.start_ns, steps.end_ns], 1).ravel(), np.repeat(steps.rank, 2)
        cuts: dict[str, Any] = {"rank": ranks, "track": main[ranks], "start": times, "end": times}
        cuts |= dict.fromkeys(("key", "launcher", "correlation"), -1) | {"kind": Kind.INSTANT}
        cuts |= {"step": np.repeat(steps.step, 2)}
        for name, column in columns.items():
            columns[name] = np.append(column, np.full(len(times), cuts.get(name, 0), column.dtype))
        self.shift = np.zeros(max(offsets) + 1, np.int64)
        """By rank, what puts its recorded times on the graph's clock."""
        self.shift[list(offsets)] = list(offsets.values())
        self.origin = int((columns["start"] + self.shift[columns["rank"]]).min())
        self.shift -= self.origin
        self.hints = hints | {"lane": hints["rank"] << 32 | hints["track"]}
        self.hints |= {name: hints[name] + self.shift[hints["rank"]] for name in ("start", "end")}
        start, end = (columns[name] + self.shift[columns["rank"]] for name in ("start", "end"))
        lane, is_work = (
            columns["rank"] << 32 | columns["track"],
            is_any_of(columns["kind"], DEVICE_WORK),
        )
        order = np.lexsort((columns["key"], -end, start, lane, is_work))

        self.start, self.end, self.lane, self.is_work = (
            c[order] for c in (start, end, lane, is_work)
        )
        self.rank, self.key, self.kind = (columns[n][order] for n in ("rank", "key", "kind"))
        self.name, self.op_type = columns["name"][order], columns["op_type"][order]
        self.activity, self.training_pass = columns["activity"][order], columns["pass"][order]
        self.correlation, self.stream = columns["correlation"][order], columns["stream"][order]
        self.step, self.self_ns = columns["step"][order], columns["self_ns"][order]
        self.meaning = columns["meaning"][order]
        self.in_step = columns["in_step"][order] > 0
        self.is_main = np.isin(self.lane, steps.rank << 32 | main[steps.rank])
        self.launcher = self.rows_of(columns["launcher"][order])
        cut_rows = np.flatnonzero(order >= count)
        self.cuts = cut_rows[np.argsort(order[cut_rows])].reshape(-1, 2)
        self._place_points()
        self.prepares_input = self._done_for_input(flows)

    def _done_for_input(self, flows: Columns) -> Mask:
        """Return the stages of an input pipeline, and all that they set off on other threads."""
        tail, head = self.rows_of(flows["tail"]), self.rows_of(flows["head"])
        is_for = self.means(*TFDATA_STAGES, Meaning.PRODUCE)
        if not is_for.any():
            return is_for
        cause = self.parent.copy()
        handed = (tail != NO_ROW) & (head != NO_ROW) & (flows["is_element"] == 0)
        cause[head[handed]] = tail[handed]
        for _ in range(_CAUSE_DOUBLINGS):
            is_for |= follow(cause, is_for, False)
            cause = follow(cause, cause)
        return np.asarray(is_for & ~self.is_work)

    def _place_points(self) -> None:
        """Point 0 is the origin. A point's label is the event open just before it."""
        hosts, count = np.count_nonzero(~self.is_work), len(self.start)
        spans, points = np.empty((3, hosts), np.int64), np.empty((3, 2 * hosts), np.int64)
        place_points(self.lane[:hosts], self.start[:hosts], self.end[:hosts], spans, points)
        work = np.arange(hosts, count)
        self.first, self.last = (
            np.append(spans[START], 2 * work) + 1,
            np.append(spans[END], 2 * work + 1) + 1,
        )
        self.parent = np.append(spans[PARENT], no_rows(len(work))).astype(np.int32)
        times = np.stack([self.start[work], self.end[work]], 1).ravel()
        labels = np.stack([no_rows(len(work)), work], 1).ravel()
        self.time = np.concatenate([[0], points[TIME], times])
        self.label = np.concatenate([[NO_ROW], points[LABEL], labels])
        self.owner = np.concatenate([[NO_ROW], points[OWNER], np.repeat(work, 2)])
        self.point_lane = follow(self.owner, self.lane)
        self.host_points = 2 * int(hosts) + 1

    @cached_property
    def _by_key(self) -> Array:
        return np.argsort(self.key, kind="stable")  # which is quick, as they are nearly in order

    def rows_of(self, keys: Array) -> Array:
        rows, wanted = np.full(len(keys), NO_ROW), np.flatnonzero(keys >= 0)
        if len(wanted):
            place = np.searchsorted(self.key[self._by_key], keys[wanted])
            found = self._by_key[place.clip(max=len(self.key) - 1)]
            rows[wanted] = np.where(self.key[found] == keys[wanted], found, NO_ROW)
        return rows

    def end_by(self, rows: Array, times: Array) -> None:
        """Cut spans short that are known to have done their work by these times."""
        np.minimum.at(self.end, rows, times)
        self.time[self.last[rows]] = self.end[rows]

    def launched_at(self, work: Array) -> Array:
        """Return when the call for each piece of device work began, or 0 if it is not on record."""
        return follow(self.launcher[work], self.start, 0)

    def means(self, *meanings: Meaning) -> Mask:
        return is_any_of(self.meaning, meanings)

    def named(self, pattern: str, column: Array | None = None) -> Mask:
        """Return the events whose name matches a pattern of the user's."""
        found = np.array([re.fullmatch(pattern, text, re.S) is not None for text in self.texts])
        found[0] = False
        return np.asarray(found[self.name if column is None else column])

    def within(self, marked: Mask) -> Mask:
        """Return the marked spans, and all that they enclose."""
        return np.asarray(nearest_marked(self.parent, marked) != NO_ROW)

    @cached_property
    def effective_activity(self) -> Array:
        """Return each event's activity. What runs within a loader or a compiler is part of it."""
        activity = np.where(self.activity == Activity.NONE, Activity.OTHER, self.activity)
        for outer in (Activity.COMPILE, Activity.COLLECTIVE, Activity.INPUT):
            activity[self.within(self.activity == outer)] = outer
        activity[self.prepares_input] = Activity.INPUT
        return activity

    @cached_property
    def code_names(self) -> Array:
        """Return each event's text, but none for a step's marker, whose name differs each time."""
        return np.where(self.kind == Kind.STEP, 0, self.text_of(np.arange(len(self.key))))

    def text_of(self, rows: Array) -> Array:
        """Return what each event is listed under: its op type on the host, else its name."""
        is_typed = (self.op_type[rows] != 0) & ~self.is_work[rows]
        return np.where(is_typed, self.op_type[rows], self.name[rows])
