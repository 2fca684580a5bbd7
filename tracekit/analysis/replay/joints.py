"""Finds where the paths of two neighbouring stretches meet."""

from typing import NamedTuple

import numpy as np

from tracekit.analysis.replay.model import Model, Pieces
from tracekit.columns.arrays import NO_ROW, follow


class Joint(NamedTuple):
    """Names the start or the end of an event, in the same way in every stretch that loads it."""

    key: int
    is_end: bool

    def point_in(self, model: Model) -> int | None:
        (row,) = model.events.rows_of(np.array([self.key]))
        points = model.events.last if self.is_end else model.events.first
        return None if row == NO_ROW else int(points[row])


def joint_after(step: int, model: Model, pieces: Pieces) -> Joint | None:
    """Return the first event that the path reaches in the step after this one, if there is one."""
    graph, events, own = model.graph, model.events, model.steps.rank == pieces.rank
    ends = model.steps.until_ns[own] + events.shift[pieces.rank]
    (places,) = np.nonzero(model.steps.step[own][:-1] == step)
    if not len(places):
        return None
    reached = graph.time[graph.head[pieces.edge]]
    edges = pieces.edge[(reached >= ends[places[-1]]) & (reached <= ends[places[-1] + 1])]
    edges = edges[follow(graph.owner[edges], events.key, -1) >= 0]
    if not len(edges):
        return None
    row = graph.owner[edges[0]]
    return Joint(int(events.key[row]), bool(graph.head[edges[0]] == events.last[row]))
