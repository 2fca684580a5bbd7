"""Places spans, sorted by start, in lanes. The state carries on from one batch to the next."""

from tracekit.columns.arrays import Int16s, Int64Rows, Int64s
from tracekit.columns.kernels.jit import kernel


@kernel
def first_free_lanes(start: Int64s, end: Int64s, busy_until: Int64s, lanes: Int16s) -> None:
    """Give each span the first free lane, else the last. A nested span's lane is its depth."""
    for row in range(len(start)):
        lane = 0
        while lane < len(busy_until) - 1 and busy_until[lane] > start[row]:
            lane += 1
        lanes[row], busy_until[lane] = lane, end[row]


@kernel
def first_nesting_lanes(
    start: Int64s, end: Int64s, open_ends: Int64Rows, depths: Int64s, lanes: Int64s
) -> None:
    """Give each span the first lane in which it nests. `open_ends` has a stack for each lane."""
    for row in range(len(start)):
        for lane in range(len(depths)):
            while depths[lane] and open_ends[lane, depths[lane] - 1] <= start[row]:
                depths[lane] -= 1
            depth, lanes[row] = depths[lane], lane
            if depth == 0 or (
                depth < open_ends.shape[1] and end[row] <= open_ends[lane, depth - 1]
            ):
                open_ends[lane, depth], depths[lane] = end[row], depth + 1
                break
