"""Computes the rows of `critical_path` and `slack`."""

from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from tracekit.analysis.collectives.matching import need_clocks
from tracekit.analysis.replay.account import Basis, OtherKind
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
_LAST_RANK = "SELECT arg_max(rank, until_ns) AS rank FROM {}"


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
        "is_typical": pa.array(follow(step, model.steps.is_typical > 0, False)),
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


def _replay(
    session: Session, typical: str, rank: int | None, stretch: Stretch | None
) -> tuple[dict[str, RowGroup], Counter[str]]:
    """Replay one stretch, or the whole run."""
    if stretch is None:
        model = Model(session, typical)
        pieces = model.path(model.recorded, None, rank)
        is_own = np.ones(len(model.events.key), bool)
    else:
        model = Model(
            session, typical, steps=stretch.loaded_steps, surroundings=stretch.surroundings
        )
        cut_by = session.query(_LAST_RANK.format(typical))[0]["rank"] if rank is None else None
        pieces, is_own = _own_part(model, model.path(model.recorded, cut_by, rank), stretch)
    if not len(pieces.edge):
        return {}, Counter()
    tables = {"critical_path": _path_rows(model, pieces), "slack": _slack_rows(model, is_own)}
    return tables, model.doubts(pieces)


def build_path(session: Session, rank: int | None) -> dict[str, Path]:
    """Make `built_path_notes`, and return the files of `critical_path` and `slack`."""
    folder, run_name, doubts = session.scratch_folder(), session.run.manifest.name, Counter[str]()
    files = {name: folder / f"{name}.parquet" for name in ("critical_path", "slack")}
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(
                table_writer(stack.enter_context(path.open("wb")), DERIVED[name].table, run_name)
            )
            for name, path in files.items()
        }
        if steps := Steps(session):
            need_clocks(session)  # here, so that the other sessions find them saved
            (parts, threads), typical = quickest_stretches(session), steps.typical
            doubts["stretches"] = len(parts) if len(parts) > 1 else 0
            replays = session.map(
                lambda own, part: _replay(own, typical, rank, part),
                list[Stretch | None](parts if len(parts) > 1 else [None]),
                threads,
            )
            for tables, more in stack.enter_context(closing(replays)):
                doubts += more
                for name, rows in tables.items():
                    writers[name](rows)
    session.create_table("built_path_notes", {"note": "VARCHAR"}, ([n] for n in notes_on(doubts)))
    return files
