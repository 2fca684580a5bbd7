"""Computes the rows of `critical_path` and `slack`."""

from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracekit.analysis.collectives.matching import need_clocks
from tracekit.analysis.replay.account import Basis, OtherKind
from tracekit.analysis.replay.joints import Joint, joint_after
from tracekit.analysis.replay.limits import limit_of
from tracekit.analysis.replay.model import Model, Pieces, notes_on
from tracekit.analysis.replay.path import BEFORE_FIRST_EVENT
from tracekit.analysis.replay.stretches import NEVER, Stretch, quickest_stretches
from tracekit.analysis.session import Session
from tracekit.analysis.steps.times import Steps
from tracekit.analysis.tables import DERIVED
from tracekit.base.schema import Activity, Kind
from tracekit.columns.arrays import MISSING, NO_ROW, Mask, follow
from tracekit.columns.arrow import as_labels, with_nulls
from tracekit.store.parquet import RowGroup, table_writer

_GAP = "(no event)"
_LAST_RANK = """SELECT arg_max(rank, (until_ns + offset_ns, -rank)) AS rank
    FROM step_times JOIN clocks USING (rank) WHERE rank IN (SELECT rank FROM {})"""


def _path_rows(model: Model, pieces: Pieces) -> RowGroup:
    """Return the path, in which pieces of one event that follow each other are one row."""
    graph, events, edge = model.graph, model.events, pieces.edge
    keys = (
        *(graph.label[edge], graph.activity[edge], graph.is_stall[edge]),
        *(pieces.marker, pieces.step, pieces.basis, pieces.other_kind, pieces.hint),
    )
    is_first = np.append(True, np.diff(pieces.start) != pieces.length[:-1])
    for key in keys:
        is_first[1:] |= key[1:] != key[:-1]
    firsts = np.flatnonzero(is_first)
    label, activity, is_stall, marker, step, basis, other, hint = (key[firsts] for key in keys)
    texts, start = [_GAP, *events.texts[1:], BEFORE_FIRST_EVENT], pieces.start[firsts]
    key, name, listed_as = events.key[label], events.name[label], events.text_of(label)
    gaps, hinted = np.flatnonzero(is_unnamed := label == NO_ROW), np.flatnonzero(hint != NO_ROW)
    is_early = graph.tail[edge[firsts[gaps]]] == 0
    name[gaps] = listed_as[gaps] = np.where(is_early, len(texts) - 1, 0)
    name[hinted] = listed_as[hinted] = events.hints["name"][hint[hinted]]
    key[hinted], is_unnamed[hinted] = events.hints["key"][hint[hinted]], False
    limits = [
        limit_of(code, stalls, model.has_unknown_device)
        for code in Activity
        for stalls in (False, True)
    ]
    distinct_limits, limit = np.unique(limits, return_inverse=True)
    other_kinds = [kind.name.lower().replace("_", " ") for kind in OtherKind]
    return {
        "rank": pa.array(follow(graph.owner[edge[firsts]], events.rank, pieces.rank)),
        "step": with_nulls(model.steps.step[marker], marker != NO_ROW),
        "event_id": with_nulls(key & 0xFFFFFFFF, ~is_unnamed),
        "name": as_labels(name, texts),
        "label": as_labels(listed_as, texts),
        "activity": as_labels(activity, [code.name.lower() for code in Activity]),
        "start_ns": pa.array(start - events.shift[pieces.rank]),
        "dur_ns": pa.array(np.add.reduceat(pieces.length, firsts)),
        "is_inferred": pa.array(np.logical_or.reduceat(graph.is_inferred[edge], firsts)),
        "is_typical": pa.array(model.is_typical(pieces)[firsts]),
        "aligned_start_ns": pa.array(start + events.origin),
        "counts_for_step": with_nulls(model.steps.step[step], step != NO_ROW),
        "bound_by": as_labels(limit.take(2 * activity + is_stall), distinct_limits.tolist()),
        "basis": as_labels(basis, [code.name.lower() for code in Basis]),
        "other_kind": as_labels(other, other_kinds, OtherKind.NONE),
    }


def _slack_rows(model: Model, kept: Mask) -> RowGroup:
    events = model.events
    rows = np.flatnonzero(kept & (events.kind != Kind.INSTANT))
    step, self_ns = events.step[rows], events.self_ns[rows]
    return {
        "rank": pa.array(events.rank[rows]),
        "event_id": pa.array(events.key[rows] & 0xFFFFFFFF),
        "label": as_labels(events.text_of(rows), events.texts),
        "slack_ns": pa.array(model.graph.slack()[rows]),
        "step": with_nulls(step, step != MISSING),
        "self_ns": with_nulls(self_ns, self_ns != MISSING),
    }


def _own_part(model: Model, pieces: Pieces, stretch: Stretch) -> tuple[Pieces, Mask]:
    """Return the pieces and the events that are the stretch's own, and not its neighbours'."""
    events, (since, until) = model.events, stretch.period
    step = np.where(pieces.step == NO_ROW, pieces.marker, pieces.step)
    is_last = stretch.period.end_ns == NEVER  # what follows the last step is in none
    is_kept = follow(step, np.isin(model.steps.step, stretch.steps), is_last)
    if since != -NEVER:
        # If the host runs ahead, its markers begin in the time of steps that are not loaded.
        first_ns = model.steps.from_ns[model.steps.rank == pieces.rank].min()
        is_kept &= pieces.start >= first_ns + events.shift[pieces.rank]
    kept = np.flatnonzero(is_kept)
    is_own, loose = np.isin(events.step, stretch.steps), np.flatnonzero(events.step == MISSING)
    start = events.start[loose] - events.shift[events.rank[loose]]
    is_own[loose] = (start >= since) & (start < until)
    return Pieces._make([*(column[kept] for column in pieces[:-1]), pieces.rank]), is_own


class _Replayed(NamedTuple):
    tables: dict[str, RowGroup]
    doubts: Counter[str]
    begins_at: Joint | None = None
    ends_at: Joint | None = None


class _Task(NamedTuple):
    typical: str
    rank: int | None
    stretch: Stretch | None = None
    """Without one, the whole run is replayed."""
    end: Joint | None = None
    """Without one, the path is walked back from the end of the step after the stretch."""


def _replay(session: Session, task: _Task) -> _Replayed:
    joints: list[Joint | None] = []
    if (stretch := task.stretch) is None:
        model = Model(session, task.typical)
        pieces, is_own = model.path(model.recorded, task.rank), np.ones(len(model.events.key), bool)
    else:
        steps = stretch.loaded_steps
        model = Model(session, task.typical, steps=steps, surroundings=stretch.surroundings)
        path = model.path(model.recorded, task.rank, task.end.point_in(model) if task.end else None)
        joints = [joint_after(step, model, path) for step in (steps[0], stretch.steps[-1])]
        pieces, is_own = _own_part(model, path, stretch)
    if not len(pieces.edge):
        return _Replayed({}, Counter())
    tables = {"critical_path": _path_rows(model, pieces), "slack": _slack_rows(model, is_own)}
    return _Replayed(tables, model.doubts(pieces), *joints)


def _write(
    session: Session, tasks: list[_Task], threads: int, files: dict[str, Path]
) -> list[_Replayed]:
    """Replay the tasks into the files, and return the results without their tables."""
    run_name, results = session.run.manifest.name, []
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(
                table_writer(stack.enter_context(path.open("wb")), DERIVED[name].table, run_name)
            )
            for name, path in files.items()
        }
        for result in stack.enter_context(closing(session.map(_replay, tasks, threads))):
            for name, rows in result.tables.items():
                writers[name](rows)
            results.append(result._replace(tables={}))
    return results


def _joined_up(session: Session, tasks: list[_Task], results: list[_Replayed]) -> list[_Task]:
    """Return the tasks, with an end for each whose path missed that of the stretch after it.

    Paths from two points nearly always merge within a step, but ranks or threads that seldom wait
    for each other can keep them apart.
    """
    joined: list[_Task] = []
    joint: Joint | None = None
    for task, result in zip(tasks[::-1], results[::-1], strict=True):
        is_apart = joint and result.ends_at and result.ends_at != joint
        joined.append(task._replace(end=joint) if is_apart else task)
        joint = (_replay(session, joined[-1]) if is_apart else result).begins_at
    return joined[::-1]


def _plan(session: Session, rank: int | None) -> tuple[list[_Task], int]:
    """Return what there is to replay, and on how many threads."""
    if not (steps := Steps(session)):
        return [], 1
    need_clocks(session)  # here, so that the other sessions find them saved
    parts, threads = quickest_stretches(session)
    if len(parts) == 1:
        return [_Task(steps.typical, rank)], 1
    if rank is None:
        rank = session.query(_LAST_RANK.format(steps.typical))[0]["rank"]
    return [_Task(steps.typical, rank, part) for part in parts], threads


def build_path(session: Session, rank: int | None) -> dict[str, Path]:
    """Make `built_path_notes`, and return the files of `critical_path` and `slack`."""
    folder = session.scratch_folder()
    files = {name: folder / f"{name}.parquet" for name in ("critical_path", "slack")}
    tasks, threads = _plan(session, rank)
    results = _write(session, tasks, threads, files)
    if (joined := _joined_up(session, tasks, results)) != tasks:
        results = _write(session, joined, threads, files)
    doubts = sum((result.doubts for result in results), Counter[str]())
    doubts["stretches"] = len(tasks) if len(tasks) > 1 else 0
    session.create_table("built_path_notes", {"note": "VARCHAR"}, ([n] for n in notes_on(doubts)))
    return files
