"""Holds kernels over intervals that are sorted by their start."""

from tracekit.columns.arrays import Bytes, Int32s, Int64Rows, Int64s
from tracekit.columns.kernels.jit import kernel


@kernel
def sweep_winners(
    rows: Int32s,
    start: Int64s,
    end: Int64s,
    label: Bytes,
    reach: Int64s,
    times: Int64s,
    winners: Bytes,
) -> int:
    """Cut time where the lowest active label changes. From `times[i]` on it is `winners[i]`.

    `rows` picks the intervals, in order. `reach` has a slot for each label, below every time. With
    none active, its length wins. Returns the number of cuts, at most twice that of the intervals.
    """
    cuts, current, index = 0, len(reach), 0
    while index < len(rows) or current < len(reach):
        if current < len(reach) and (index == len(rows) or reach[current] < start[rows[index]]):
            now = reach[current]
        else:
            now = start[rows[index]]
        while index < len(rows) and start[rows[index]] == now:
            row = rows[index]
            reach[label[row]] = max(reach[label[row]], end[row])
            index += 1
        winner = 0
        while winner < len(reach) and reach[winner] <= now:
            winner += 1
        if winner != current:
            times[cuts], winners[cuts], current = now, winner, winner
            cuts += 1
    return cuts


@kernel
def add_covered_time(
    group: Int32s, start: Int64s, end: Int64s, reach: Int64s, covered: Int64s
) -> None:
    """Add the length of the union of each group's intervals. `reach` is as in `sweep_winners`."""
    for row in range(len(start)):
        own = group[row]
        covered[own] += max(end[row] - max(start[row], reach[own]), 0)
        reach[own] = max(reach[own], end[row])


@kernel
def sum_wins(times: Int64s, winners: Bytes, until: Int64s, totals: Int64s, wins: Int64Rows) -> None:
    """Give each label's time before each of the sorted `until`. `totals` starts as zeros."""
    cut = 0
    for index in range(len(until)):
        while cut + 1 < len(times) and times[cut + 1] <= until[index]:
            totals[winners[cut]] += times[cut + 1] - times[cut]
            cut += 1
        for label in range(len(totals)):
            wins[label, index] = totals[label]
        if until[index] > times[cut]:
            wins[winners[cut], index] += until[index] - times[cut]
