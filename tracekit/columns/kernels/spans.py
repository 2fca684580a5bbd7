"""Holds kernels over spans that are sorted by track, then start, then latest end."""

from tracekit.columns.arrays import NO_ROW, Array, Int32s, Int64s, Mask
from tracekit.columns.kernels.jit import inline, kernel

ABANDONED = -2
"""This marks an opening row that was still open when one beneath it closed."""
_DEEPEST_SEARCH = 1000  # keeps a file of misnamed ends from taking quadratic time


@kernel
def nest_spans(
    rows: Int64s, track: Int32s, start: Int64s, end: Int64s, parent: Int32s, self_time: Int64s
) -> int:
    """Give each of `rows` its parent among them, and subtract its time from the parent's.

    A span that only partly overlaps another is its sibling. Returns how many do.
    """
    overlaps = 0
    top = NO_ROW
    for row in rows:
        if top != NO_ROW and track[top] != track[row]:
            top = NO_ROW
        # Siblings end in the order that they start, so the last one closed covers the most.
        uncovered_from = start[row]
        while top != NO_ROW and (start[row] >= end[top] or end[row] > end[top]):
            uncovered_from = max(uncovered_from, end[top])
            top = parent[top]
        overlaps += uncovered_from > start[row]
        parent[row] = top
        if top != NO_ROW:
            self_time[top] -= end[row] - uncovered_from
        top = row
    return overlaps


@inline
def _is_at_or_before(key: int, time: int, wanted_key: int, wanted_time: int) -> bool:
    return key < wanted_key or (key == wanted_key and time <= wanted_time)


@kernel
def count_at_or_before(
    keys: Int64s, times: Int64s, wanted_keys: Int64s, wanted_times: Int64s, counts: Int64s
) -> None:
    """Count, for each wanted (key, time), the sorted (key, time) pairs that are not above it."""
    low = 0
    for index in range(len(counts)):
        key, time = wanted_keys[index], wanted_times[index]
        # Queries mostly come in order, so gallop from the last answer before bisecting.
        if low and not _is_at_or_before(keys[low - 1], times[low - 1], key, time):
            low = 0
        high, stride = low, 1
        while high < len(keys) and _is_at_or_before(keys[high], times[high], key, time):
            low = high + 1
            high += stride
            stride *= 4
        high = min(high, len(keys))
        while low < high:
            middle = (low + high) >> 1
            if _is_at_or_before(keys[middle], times[middle], key, time):
                low = middle + 1
            else:
                high = middle
        counts[index] = low


@kernel
def climb_until_open(rows: Int32s, parent: Int32s, end: Int64s, times: Int64s) -> None:
    """Move each of `rows` up to the nearest span that has not ended before its time."""
    for index in range(len(rows)):
        row = rows[index]
        while row != NO_ROW and end[row] < times[index]:
            row = parent[row]
        rows[index] = row


@kernel
def find_nearest_marked(parent: Int32s, marked: Mask, nearest: Int32s) -> None:
    """Set `nearest` to each row itself if it is marked, else to its nearest marked ancestor."""
    for row in range(len(parent)):
        if marked[row]:
            nearest[row] = row
        else:
            nearest[row] = nearest[parent[row]] if parent[row] != NO_ROW else NO_ROW


@kernel
def add_up_subtrees(parent: Int32s, values: Int64s) -> None:
    """Turn each row's own value into that of its whole subtree."""
    for row in range(len(parent) - 1, -1, -1):
        if parent[row] != NO_ROW:
            values[parent[row]] += values[row]


@kernel
def inherit_labels(rows: Int32s, first: Int32s, second: Int32s, labels: Int32s) -> None:
    """In order, give each of `rows` the label of its `first` source, else that of its `second`."""
    for index in range(len(rows)):
        for source in (first[index], second[index]):
            if labels[rows[index]] == NO_ROW and source != NO_ROW:
                labels[rows[index]] = labels[source]


@inline
def _pop_down_to(partner: Array, top: int, floor: int, verdict: int) -> None:
    while top != floor:
        beneath = partner[top]
        partner[top] = verdict
        top = beneath


@kernel
def pair_brackets(
    keys: Int32s, opens: Mask, names: Int32s, trusting: bool, partner: Int32s
) -> None:
    """Match each closing row with the latest open one of its key; rows are grouped by key.

    One with a name other than 0 takes the latest of that name, and those above it are `ABANDONED`.
    If none has the name, it takes the latest of all only when `trusting`.
    """
    top = NO_ROW  # while a row is open, its partner is the open row beneath it
    for row in range(len(keys)):
        if row and keys[row] != keys[row - 1]:
            _pop_down_to(partner, top, NO_ROW, NO_ROW)
            top = NO_ROW
        if opens[row]:
            partner[row], top = top, row
            continue
        match, depth = top, 0
        while match != NO_ROW and names[row] and names[match] != names[row]:
            depth += 1
            match = partner[match] if depth < _DEEPEST_SEARCH else NO_ROW
        if match == NO_ROW and trusting:
            match = top
        partner[row] = match
        if match != NO_ROW:
            _pop_down_to(partner, top, match, ABANDONED)
            top = partner[match]
            partner[match] = row
    _pop_down_to(partner, top, NO_ROW, NO_ROW)
