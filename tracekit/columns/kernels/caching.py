"""Models PyTorch's CUDA caching allocator: best fit, with splitting, merging and mapping.

A segment is a chain of blocks. An expandable one ends in unmapped addresses, and may have more of
them between its blocks. Odd pools hold the large blocks.
"""

from typing import NamedTuple, cast

import numpy as np

from tracekit.columns.arrays import NO_ROW, Int32s, Int64Rows, Int64s, Mask
from tracekit.columns.kernels.jit import helper, inline, kernel

MIB = 1 << 20
ROUNDING, SMALL_SIZE, SMALL_SEGMENT, LARGE_SEGMENT = 512, MIB, 2 * MIB, 20 * MIB
ADDRESS_SPACE = 1 << 48  # of an expandable segment
_OWN_SEGMENT_FROM = 10 * MIB
POOL, SIZE, ADDRESS, BELOW, ABOVE, STATE = range(6)
# numba would compile a helper once more for each Python integer that it is called with.
_NONE, USED, FREE, UNMAPPED = cast(list[int], np.arange(NO_ROW, 3))
BLOCKS, LISTED, SPARE, RESERVED, PEAK, DRIVER_CALLS, NEW_SEGMENTS = range(7)


class Cache(NamedTuple):
    blocks: Int64Rows  # a row for each
    listed: Int64s  # the free and the unmapped blocks, in the order of `_key`
    counts: Int64s
    is_expandable: Mask  # these three by pool
    is_private: Mask
    origin: Int64s  # where its expandable segment begins
    addresses: Int64s  # those that the driver gave to the recorded segments


class Policy(NamedTuple):
    max_split: int
    most_unsplit: int
    large_segment: int
    limit: int  # the cache is released before the driver is asked for more than this in all


@helper
def segment_size(size: int, large_segment: int) -> int:
    if size < _OWN_SEGMENT_FROM:
        return SMALL_SEGMENT if size <= SMALL_SIZE else large_segment
    return (size + SMALL_SEGMENT - 1) // SMALL_SEGMENT * SMALL_SEGMENT


@inline
def _key(cache: Cache, number: int) -> tuple[int, int, int]:
    """Order a pool's free blocks by size, and then its unmapped ones by address."""
    blocks = cache.blocks
    is_unmapped = blocks[number, STATE] == UNMAPPED
    size = 0 if is_unmapped else blocks[number, SIZE]
    return 2 * blocks[number, POOL] + is_unmapped, size, blocks[number, ADDRESS]


@inline
def _place(cache: Cache, key: tuple[int, int, int]) -> int:
    low, high = np.int64(0), cache.counts[LISTED]
    while low < high:
        middle = (low + high) >> 1
        if _key(cache, cache.listed[middle]) < key:
            low = middle + 1
        else:
            high = middle
    return int(low)


@inline
def _listed_at(cache: Cache, at: int, kind: int) -> int:
    """Return the block at a place in the list, if the first part of its key is `kind`."""
    is_there = at < cache.counts[LISTED] and _key(cache, cache.listed[at])[0] == kind
    return int(cache.listed[at]) if is_there else NO_ROW


@inline
def _is(cache: Cache, number: int, state: int) -> bool:
    return bool(number >= 0 and cache.blocks[number, STATE] == state)


@helper
def _take(cache: Cache, number: int) -> None:
    """Remove a free or unmapped block from the list, and mark it as used."""
    at = _place(cache, _key(cache, number))
    while cache.listed[at] != number:
        at += 1
    cache.counts[LISTED] -= 1
    for index in range(at, cache.counts[LISTED]):
        cache.listed[index] = cache.listed[index + 1]
    cache.blocks[number, STATE] = USED


@helper
def _new_block(cache: Cache, pool: int, size: int, address: int, below: int) -> int:
    """Add a used block directly above the block `below`, and return its number."""
    blocks, number = cache.blocks, cache.counts[SPARE]
    if number >= 0:
        cache.counts[SPARE] = blocks[number, ABOVE]
    else:
        number = cache.counts[BLOCKS]
        cache.counts[BLOCKS] += 1
    above = blocks[below, ABOVE] if below >= 0 else NO_ROW
    blocks[number, POOL], blocks[number, SIZE], blocks[number, ADDRESS] = pool, size, address
    blocks[number, BELOW], blocks[number, ABOVE], blocks[number, STATE] = below, above, USED
    if below >= 0:
        blocks[below, ABOVE] = number
    if above >= 0:
        blocks[above, BELOW] = number
    return int(number)


@inline
def _discard(cache: Cache, number: int) -> None:
    cache.blocks[number, ABOVE], cache.counts[SPARE] = cache.counts[SPARE], number


@helper
def _split(cache: Cache, number: int, size: int) -> int:
    """Cut a used block down to a size, and return the block that has the rest."""
    blocks = cache.blocks
    rest, blocks[number, SIZE] = blocks[number, SIZE] - size, size
    return _new_block(cache, blocks[number, POOL], rest, blocks[number, ADDRESS] + size, number)


@helper
def _put(cache: Cache, number: int, state: int) -> int:
    """Make a used block free or unmapped, merge it with like neighbours, and return the result."""
    blocks, listed = cache.blocks, cache.listed
    for side in (ABOVE, BELOW):
        other = blocks[number, side]
        if _is(cache, other, state):
            _take(cache, other)
            number, upper = (number, other) if side == ABOVE else (other, number)
            blocks[number, SIZE] += blocks[upper, SIZE]
            blocks[number, ABOVE] = above = blocks[upper, ABOVE]
            if above >= 0:
                blocks[above, BELOW] = number
            _discard(cache, upper)
    blocks[number, STATE] = state
    at = _place(cache, _key(cache, number))
    for index in range(cache.counts[LISTED], at, -1):
        listed[index] = listed[index - 1]
    listed[at] = number
    cache.counts[LISTED] += 1
    return number


@inline
def _page(policy: Policy, pool: int) -> int:
    return policy.large_segment if pool & 1 else SMALL_SEGMENT


@helper
def _unmap_whole_pages(cache: Cache, policy: Policy, number: int) -> None:
    pool, size = cache.blocks[number, POOL], cache.blocks[number, SIZE]
    page = _page(policy, pool)
    before = (cache.origin[pool] - cache.blocks[number, ADDRESS]) % page
    whole = (size - before) // page * page
    if whole <= 0:
        return
    _take(cache, number)
    pages = _split(cache, number, before) if before else number
    if before + whole < size:
        _put(cache, _split(cache, pages, whole), FREE)
    if before:
        _put(cache, number, FREE)
    _put(cache, pages, UNMAPPED)
    cache.counts[RESERVED] -= whole


@helper
def _release(cache: Cache, policy: Policy, private_pool: int) -> None:
    """Give back the free segments and whole free pages of the public pools, or of a private one."""
    blocks = cache.blocks
    for number in range(cache.counts[BLOCKS]):
        pool = blocks[number, POOL]
        is_meant = pool == private_pool if private_pool >= 0 else not cache.is_private[pool]
        if not is_meant or blocks[number, STATE] != FREE:
            continue
        if cache.is_expandable[pool]:
            _unmap_whole_pages(cache, policy, number)
        elif blocks[number, ABOVE] < 0 and blocks[number, BELOW] < 0:
            _take(cache, number)
            cache.counts[RESERVED] -= blocks[number, SIZE]
            _discard(cache, number)


@inline
def _reach(cache: Cache, number: int) -> int:
    """Return a block's size with the unmapped addresses that follow it."""
    above = cache.blocks[number, ABOVE]
    more = cache.blocks[above, SIZE] if _is(cache, above, UNMAPPED) else 0
    return int(cache.blocks[number, SIZE] + more)


@helper
def _best_fit(cache: Cache, policy: Policy, pool: int, size: int) -> int:
    at = _place(cache, (2 * pool, size, -(1 << 62)))
    number = _listed_at(cache, at, 2 * pool)
    if number == NO_ROW:
        return NO_ROW
    while cache.is_expandable[pool]:  # a block that can grow counts as large, so it is spared
        at += 1
        larger = _listed_at(cache, at, 2 * pool)
        if larger == NO_ROW or _reach(cache, larger) >= _reach(cache, number):
            break
        number = larger
    too_large = policy.max_split if size < policy.max_split else size + policy.most_unsplit
    return number if cache.blocks[number, SIZE] < too_large else NO_ROW


@helper
def _lowest_room(cache: Cache, pool: int, size: int) -> int:
    """Return the first block of the lowest run of free and unmapped ones that is long enough."""
    at, blocks = _place(cache, (2 * pool + 1, 0, -(1 << 62))), cache.blocks
    while _listed_at(cache, at, 2 * pool + 1) != NO_ROW:
        first = cache.listed[at]
        first = blocks[first, BELOW] if _is(cache, blocks[first, BELOW], FREE) else first
        number, room = first, 0
        while room < size and number >= 0 and blocks[number, STATE] != USED:
            room, number = room + blocks[number, SIZE], blocks[number, ABOVE]
        if room >= size:
            return int(first)
        at += 1
    whole = _new_block(cache, pool, max(size, ADDRESS_SPACE), cache.origin[pool], _NONE)
    return _put(cache, whole, UNMAPPED)


@helper
def _map_pages(cache: Cache, policy: Policy, pool: int, size: int) -> int:
    """Map pages until there is a free block of this size, and return it."""
    blocks, page, number = cache.blocks, _page(policy, pool), _lowest_room(cache, pool, size)
    while blocks[number, STATE] != FREE or blocks[number, SIZE] < size:
        is_free = blocks[number, STATE] == FREE
        amount = (size - is_free * blocks[number, SIZE] + page - 1) // page * page
        number = blocks[number, ABOVE] if is_free else number
        _take(cache, number)
        if amount < blocks[number, SIZE]:
            _put(cache, _split(cache, number, amount), UNMAPPED)
        cache.counts[RESERVED] += blocks[number, SIZE]
        cache.counts[DRIVER_CALLS] += 1
        number = _put(cache, number, FREE)
    return number


@helper
def _reserve(cache: Cache, policy: Policy, pool: int, size: int) -> int:
    counts, amount = cache.counts, segment_size(size, policy.large_segment)
    most = size + _page(policy, pool) if cache.is_expandable[pool] else amount
    if counts[RESERVED] + most > policy.limit:
        _release(cache, policy, _NONE)
    if cache.is_expandable[pool]:
        number = _map_pages(cache, policy, pool, size)
    else:
        # Ties go to the lowest address, so the driver's own addresses are used while there are any.
        count = counts[NEW_SEGMENTS]
        address = cache.addresses[count] if count < len(cache.addresses) else -count << 36
        number = _new_block(cache, pool, amount, address, _NONE)
        number = _put(cache, number, FREE)
        counts[NEW_SEGMENTS] += 1
        counts[DRIVER_CALLS] += 1
        counts[RESERVED] += amount
    counts[PEAK] = max(counts[PEAK], counts[RESERVED])
    return number


@helper
def _allocate(cache: Cache, policy: Policy, pool: int, size: int) -> int:
    number = _best_fit(cache, policy, pool, size)
    if number == NO_ROW:
        number = _reserve(cache, policy, pool, size)
    _take(cache, number)
    rest, is_fine = cache.blocks[number, SIZE] - size, cache.is_expandable[pool] or not pool & 1
    if rest >= ROUNDING if is_fine else rest > SMALL_SIZE and size < policy.max_split:
        _put(cache, _split(cache, number, size), FREE)
    return number


@kernel
def run_allocator(
    cache: Cache,
    policy: Policy,
    size: Int64s,
    owner: Int32s,
    frees: Int32s,
    releases: Int64Rows,
    block_of: Int64s,
) -> None:
    """Run the model. Each row may free the block of `frees[row]`, and allocate for its owner.

    An owner has two pools. A release is the row that it precedes, and a private pool or -1. The
    cache may begin with blocks, whose states are negated until they are listed here.
    """
    for number in range(cache.counts[BLOCKS]):
        if cache.blocks[number, STATE] < 0:
            _put(cache, number, -cache.blocks[number, STATE])
    done = 0
    for row in range(len(size) + 1):
        while done < len(releases) and releases[done, 0] <= row:
            _release(cache, policy, releases[done, 1])
            done += 1
        if row < len(size) and frees[row] != NO_ROW:
            _put(cache, block_of[frees[row]], FREE)
        if row < len(size) and size[row] > 0:
            pool = 2 * owner[row] + (size[row] > SMALL_SIZE)
            block_of[row] = _allocate(cache, policy, pool, size[row])
