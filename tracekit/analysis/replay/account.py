"""Says what each piece of a path rests on, and what its `other` time is."""

from enum import IntEnum

import numpy as np

from tracekit.analysis.replay.graph import CUT, Graph, Times
from tracekit.analysis.replay.pauses import Pauses
from tracekit.analysis.replay.waits import LONG_PAUSE_NS, PAUSES, Link
from tracekit.base.meanings import Meaning
from tracekit.base.schema import Activity, Kind
from tracekit.columns.arrays import NO_ROW, Array, Mask, follow, is_any_of, no_rows
from tracekit.columns.joins import rank_among

_SEVERAL_CALLS = 5
_BETWEEN_KERNELS_NS = 50_000  # a device takes less than this to start work that is queued


class Basis(IntEnum):
    RECORDED = 0
    INFERRED = 1
    UNEXPLAINED = 2


class OtherKind(IntEnum):
    NONE = 0
    PYTHON = 1
    NAMED_RANGE = 2
    WAIT = 3
    BETWEEN_KERNELS = 4
    UNKNOWN = 5


def _calls_functions(graph: Graph, edges: Array) -> Mask:
    """Return the edges during which their thread begins several Python functions of some length."""
    if not len((hints := graph.events.hints)["key"]):
        return np.zeros(len(edges), bool)
    lane = follow(graph.owner[edges], graph.events.lane)
    rows = np.flatnonzero(~is_any_of(hints["meaning"], (Meaning.WAIT, Meaning.POLL, Meaning.SLEEP)))
    rows = rows[np.lexsort((hints["start"][rows], hints["lane"][rows]))]
    before, after = (
        rank_among(hints["lane"][rows], hints["start"][rows], lane, graph.time[points[edges]])
        for points in (graph.tail, graph.head)
    )
    return np.asarray(after - before >= _SEVERAL_CALLS)


def _explain(graph: Graph, pauses: Pauses, edges: Array) -> tuple[Array, Array]:
    events, head, length = graph.events, graph.head[edges], graph.weight[edges]
    pause = np.searchsorted(pauses.point, head)
    pause = np.where(np.append(pauses.point, NO_ROW)[pause] == head, pause, NO_ROW)
    hint = follow(pause, pauses.hint)
    kind, is_short = follow(graph.label[edges], events.kind), length < LONG_PAUSE_NS
    waits = is_any_of(events.hints["meaning"], (Meaning.WAIT, Meaning.POLL, Meaning.SLEEP))
    is_range = is_any_of(kind, (Kind.ANNOTATION, Kind.SPAN, Kind.OP))
    rules = (
        (graph.tail[edges] == 0, OtherKind.UNKNOWN),
        ((head >= events.host_points) & (length > _BETWEEN_KERNELS_NS), OtherKind.UNKNOWN),
        (head >= events.host_points, OtherKind.BETWEEN_KERNELS),
        (follow(hint, waits, False) | (kind == Kind.API), OtherKind.WAIT),
        (is_short & (graph.link[edges] != Link.ORDER), OtherKind.WAIT),
        ((hint != NO_ROW) | (kind == Kind.PYTHON), OtherKind.PYTHON),
        (_calls_functions(graph, edges), OtherKind.PYTHON),
        (is_short & (kind != Kind.SPAN), OtherKind.PYTHON),
        (
            is_range & (is_short | ~follow(pause, pauses.may_have_waited, False)),
            OtherKind.NAMED_RANGE,
        ),
    )
    found = np.select([holds for holds, _ in rules], [kind for _, kind in rules], OtherKind.UNKNOWN)
    return found, np.where(is_short, NO_ROW, hint)


def explain_other(graph: Graph, pauses: Pauses, edges: Array) -> tuple[Array, Array]:
    """Return the `OtherKind` of each edge, and the row of `Events.hints` that names it, if any."""
    kinds, hints = np.full(len(edges), OtherKind.NONE, np.int8), no_rows(len(edges))
    others = np.flatnonzero(graph.activity[edges] == Activity.OTHER)
    kinds[others], hints[others] = _explain(graph, pauses, edges[others])
    return kinds, hints


def _within_inferred_pauses(graph: Graph, times: Times, edges: Array) -> Mask:
    """Return the edges of a path that end while a thread is inferred to be waiting for them."""
    if not (is_pause := is_any_of(graph.link, PAUSES))[edges].any():
        return np.zeros(len(edges), bool)
    is_resumed = np.zeros(len(graph.time), bool)
    is_resumed[graph.head[edges[is_pause[edges]]]] = True
    others = is_resumed[graph.head] & ~is_pause & (times.weight != CUT)
    paused_at = np.where(is_resumed, 0, np.iinfo(np.int64).max)
    np.maximum.at(paused_at, graph.head[others], times.time[graph.tail[others]])
    heads = graph.head[edges]
    earliest_ahead = np.minimum.accumulate(paused_at[heads][::-1])[::-1]
    return np.asarray(times.time[heads] > earliest_ahead)


def basis_of_path(graph: Graph, times: Times, edges: Array, other_kinds: Array) -> Array:
    """Return the `Basis` of each edge of a path, which is in order."""
    is_inferred = graph.is_inferred[edges] & (graph.link[edges] != Link.BLOCKING)
    is_inferred |= _within_inferred_pauses(graph, times, edges)
    return np.select(
        [other_kinds == OtherKind.UNKNOWN, is_inferred],
        [Basis.UNEXPLAINED, Basis.INFERRED],
        Basis.RECORDED,
    ).astype(np.int8)
