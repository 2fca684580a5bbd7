"""Replays an address space, and follows its free ranges in O(log n) for each change.

A slot is a place where a block may start. A binary tree over the slots, in address order, holds the
largest free range that follows an occupied slot, and -1 for an empty one. Every region lies between
two slots that are always occupied.
"""

from typing import NamedTuple

from tracekit.columns.arrays import NO_ROW, Array, Int32s, Int64Rows, Int64s
from tracekit.columns.kernels.jit import helper, inline, kernel

FREE, LARGEST, POOL_FREE, POOL_LARGEST = range(4)


class Space(NamedTuple):
    tree: Int64s
    start: Int64s  # these three by slot
    end: Int64s
    pool: Int64s
    first_slot: Int64s  # these four by pool; this one has a last entry for the end
    free: Int64s  # this one has a last entry for all pools
    unsplit: Int64s  # the largest remainder that goes with the block before it
    max_split: Int64s  # a block of this size is not split


@inline
def _set(space: Space, slot: int, gap: int) -> None:
    tree, node = space.tree, len(space.tree) // 2 + slot
    change = max(gap, 0) - max(tree[node], 0)
    space.free[space.pool[slot]] += change
    space.free[len(space.free) - 1] += change
    while node and tree[node] != gap:
        tree[node] = gap
        gap, node = max(gap, tree[node ^ 1]), node >> 1


@inline
def _neighbour(tree: Array, slot: int, side: int) -> int:
    """Return the nearest occupied slot below (side 0) or above (side 1)."""
    leaves = len(tree) // 2
    node = leaves + slot
    while node & 1 == side or tree[node ^ 1] < 0:
        node >>= 1
    node ^= 1
    while node < leaves:
        near = 2 * node + 1 - side
        node = near if tree[near] >= 0 else near ^ 1
    return node - leaves


@helper
def _change(space: Space, slot: int, size: int, unsplit: int) -> int:
    """Occupy a slot or, with a size of 0, empty it. Return the size that the block got.

    The block also takes the rest of its free range, if that is no larger than `unsplit`.
    """
    below, start = _neighbour(space.tree, slot, 0), space.start[slot]
    limit = space.start[_neighbour(space.tree, slot, 1)]
    if not size:
        _set(space, slot, -1)
        _set(space, below, max(limit - space.end[below], 0))
        return 0
    if 0 < limit - start - size <= unsplit:
        size = limit - start
    space.end[slot] = start + size
    _set(space, slot, max(limit - start - size, 0))
    _set(space, below, max(start - space.end[below], 0))
    return size


@inline
def _largest_between(tree: Array, low: int, high: int) -> int:
    largest, low, high = 0, low + len(tree) // 2, high + len(tree) // 2
    while low < high:
        if low & 1:
            largest = max(largest, tree[low])
        if high & 1:
            largest = max(largest, tree[high - 1])
        low, high = (low + 1) >> 1, high >> 1
    return largest


@kernel
def replay_blocks(
    space: Space,
    mappings: Int64Rows,
    emptied: Int32s,
    filled: Int32s,
    size: Int64s,
    figures: Int64Rows,
) -> None:
    """Empty and fill each row's slots, and write the free space after each row to `figures`.

    A mapping is (the row that it precedes, slot, size): memory that is not reserved is a block too.
    """
    next_mapping, pool = 0, 0
    for row in range(len(size)):
        while next_mapping < len(mappings) and mappings[next_mapping, 0] <= row:
            _change(space, mappings[next_mapping, 1], mappings[next_mapping, 2], 0)
            next_mapping += 1
        if emptied[row] != NO_ROW:
            _change(space, emptied[row], 0, 0)
            pool = space.pool[emptied[row]]
        if filled[row] != NO_ROW:
            pool = space.pool[filled[row]]
            unsplit = size[row] if size[row] >= space.max_split[pool] else space.unsplit[pool]
            size[row] = _change(space, filled[row], size[row], unsplit)
        figures[FREE, row], figures[LARGEST, row] = space.free[len(space.free) - 1], space.tree[1]
        figures[POOL_FREE, row] = space.free[pool]
        figures[POOL_LARGEST, row] = _largest_between(
            space.tree, space.first_slot[pool], space.first_slot[pool + 1]
        )
