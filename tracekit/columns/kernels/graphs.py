"""Kernels over a graph of points in time. Edges are sorted by head, from `first_edge[head]` on."""

from tracekit.columns.arrays import NO_ROW, Bytes, Int64Rows, Int64s, Mask
from tracekit.columns.kernels.jit import kernel

START, END, PARENT = range(3)
TIME, LABEL, OWNER = range(3)
_NEW, _OPEN, _DONE = range(3)


@kernel
def place_points(
    lane: Int64s, start: Int64s, end: Int64s, spans: Int64Rows, points: Int64Rows
) -> None:
    """Give each span its two points and its parent.

    Of two that are staggered, the one that loses less is cut: the later's end, or the earlier's.
    Spans are sorted by lane, start and latest end. A point's label is the span open just before it.
    """
    count, top = 0, NO_ROW
    for row in range(len(lane) + 1):
        while top != NO_ROW and (
            row == len(lane)
            or lane[top] != lane[row]
            or end[top] - start[row] <= max(end[row] - end[top], 0)
        ):
            if row < len(lane) and lane[top] == lane[row]:
                end[top] = min(end[top], start[row])
            points[TIME, count], points[LABEL, count], points[OWNER, count] = end[top], top, top
            spans[END, top], count, top = count, count + 1, spans[PARENT, top]
        if row < len(lane):
            end[row] = end[row] if top == NO_ROW else min(end[row], end[top])
            points[TIME, count], points[LABEL, count], points[OWNER, count] = start[row], top, row
            spans[START, row], spans[PARENT, row], count, top = count, top, count + 1, row


@kernel
def order_points(
    first_edge: Int64s,
    tail: Int64s,
    state: Bytes,
    stack: Int64Rows,
    order: Int64s,
    closes_cycle: Mask,
) -> None:
    """Put each point after those that it depends on. `state` starts as zeros."""
    placed = 0
    for root in range(len(order)):
        depth = 0
        if state[root] == _NEW:
            stack[0, 0], stack[0, 1], state[root], depth = root, first_edge[root], _OPEN, 1
        while depth:
            point, edge = stack[depth - 1, 0], stack[depth - 1, 1]
            if edge == first_edge[point + 1]:
                order[placed], state[point] = point, _DONE
                placed, depth = placed + 1, depth - 1
                continue
            stack[depth - 1, 1], before = edge + 1, tail[edge]
            closes_cycle[edge] = state[before] == _OPEN
            if state[before] == _NEW:
                stack[depth, 0], stack[depth, 1], state[before] = before, first_edge[before], _OPEN
                depth += 1


@kernel
def earliest_times(
    order: Int64s, first_edge: Int64s, tail: Int64s, weight: Int64s, time: Int64s, binding: Int64s
) -> None:
    """`binding` gets the first edge that sets each time. Edges of negative weight are cut."""
    for point in order:
        time[point], binding[point] = 0, NO_ROW
        for edge in range(first_edge[point], first_edge[point + 1]):
            reached = time[tail[edge]] + weight[edge]
            if weight[edge] >= 0 and (binding[point] == NO_ROW or reached > time[point]):
                time[point], binding[point] = reached, edge


@kernel
def latest_times(
    order: Int64s, first_edge: Int64s, tail: Int64s, weight: Int64s, time: Int64s
) -> None:
    """Lower each point's time to the latest at which it delays none that follows."""
    for index in range(len(order) - 1, -1, -1):
        point = order[index]
        for edge in range(first_edge[point], first_edge[point + 1]):
            time[tail[edge]] = min(time[tail[edge]], time[point] - weight[edge])


@kernel
def running_max_by_group(group: Int64s, values: Int64s) -> None:
    """Raise each value to the greatest so far in its run of equal groups."""
    for row in range(1, len(values)):
        if group[row] == group[row - 1]:
            values[row] = max(values[row], values[row - 1])


@kernel
def last_at_most(values: Int64s, low: Int64s, high: Int64s, limit: Int64s, found: Int64s) -> None:
    """Find, in each range of rows from `low` to before `high`, the last value within its limit."""
    for wanted in range(len(found)):
        row = high[wanted] - 1
        while row >= low[wanted] and values[row] > limit[wanted]:
            row -= 1
        found[wanted] = row if row >= low[wanted] else NO_ROW


@kernel
def walk_back(point: int, binding: Int64s, tail: Int64s, edges: Int64s) -> int:
    count = 0
    while binding[point] != NO_ROW:
        edges[count], count = binding[point], count + 1
        point = tail[binding[point]]
    return count
