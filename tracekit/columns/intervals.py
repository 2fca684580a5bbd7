"""Measures overlapping intervals by their union."""

from typing import NamedTuple

import numpy as np

from tracekit.columns.arrays import MISSING, Array, Mask, take
from tracekit.columns.kernels.sweep import add_covered_time, sum_wins, sweep_winners


class Sweep(NamedTuple):
    """Says that from `times[i]` to the next time, the lowest active label is `winners[i]`."""

    times: Array
    winners: Array

    def won_by_each(self, label_count: int, start: Array, end: Array) -> Array:
        """Return, by label, for how much of each interval it is the lowest active one."""
        if not len(self.times):
            return np.zeros((label_count, len(start)), np.int64)
        order = np.argsort(bounds := np.concatenate([start, end], dtype=np.int64), kind="stable")
        totals = np.zeros(max(label_count, int(self.winners.max()) + 1), np.int64)
        in_order = np.empty((len(totals), len(order)), np.int64)
        sum_wins(self.times, self.winners, bounds[order], totals, in_order)
        wins = np.empty((label_count, len(order)), np.int64)
        wins[:, order] = in_order[:label_count]
        return wins[:, len(start) :] - wins[:, : len(start)]

    def won(self, label: int, start: Array, end: Array) -> Array:
        return np.asarray(self.won_by_each(label + 1, start, end)[label])


def sweep(start: Array, end: Array, label: Array, label_count: int, among: Mask) -> Sweep:
    order = np.flatnonzero(among).astype(np.int32)
    order = order[np.argsort(take(start, order), kind="stable")]
    times, winners = np.empty(2 * len(order), np.int64), np.empty(2 * len(order), np.uint8)
    start, end, label = map(np.ascontiguousarray, (start, end, label.astype(np.uint8, copy=False)))
    cuts = sweep_winners(order, start, end, label, np.full(label_count, MISSING), times, winners)
    return Sweep(times[:cuts], winners[:cuts])


def covered_time(group: Array, start: Array, end: Array, group_count: int) -> Array:
    order, covered = np.argsort(start, kind="stable"), np.zeros(group_count, np.int64)
    reach = np.full(group_count, MISSING)
    add_covered_time(group[order].astype(np.int32), start[order], end[order], reach, covered)
    return covered
