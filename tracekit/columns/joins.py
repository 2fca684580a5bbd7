"""Groups and matches rows by integer keys."""

import numpy as np

from tracekit.columns.arrays import BLOCK_ROWS, NO_ROW, Array, Mask, no_rows, sort_order
from tracekit.columns.kernels.graphs import running_max_by_group
from tracekit.columns.kernels.interning import number_pairs
from tracekit.columns.kernels.paths import number_paths
from tracekit.columns.kernels.spans import count_at_or_before, pair_brackets


def _wide(column: Array) -> Array:
    """Return the column as contiguous int64, so that each kernel is compiled for one type only."""
    return np.require(column, np.int64, ["C_CONTIGUOUS", "WRITEABLE"])


def _group_pairs(left: Array, right: Array, most: int) -> tuple[Array, Array] | None:
    """Keys are widened a block at a time, as whole copies would take much memory."""
    groups, count = np.empty(len(left), np.int32), 0
    slots, known = no_rows(2 * most), np.empty((most, 3), np.int64)
    for first in range(0, len(left), BLOCK_ROWS):
        block, before = slice(first, first + BLOCK_ROWS), count
        keys = _wide(left[block]), _wide(right[block])
        if (count := number_pairs(*keys, slots, known, count, groups[block])) < 0:
            return None
        known[before:count, 2] += first
    return groups, known[:count, 2].astype(np.int32)


def group_rows(first: Array, *others: Array) -> tuple[Array, Array]:
    """Return each row's group, numbered in order of appearance, and each group's first row."""
    found, most = (first, first), 1 << 11
    for keys in others or (first,):
        while not (paired := _group_pairs(found[0], keys, most)):
            most *= 16
        found = paired
    return found


def rank_among(keys: Array, times: Array, wanted_keys: Array, wanted_times: Array) -> Array:
    """Return how many of the sorted (key, time) pairs are at or before each wanted pair."""
    counts = np.empty(len(wanted_keys), np.int64)
    count_at_or_before(_wide(keys), _wide(times), _wide(wanted_keys), _wide(wanted_times), counts)
    return counts


def running_max(groups: Array, values: Array) -> Array:
    """Return the greatest value so far, starting again wherever the group changes."""
    running_max_by_group(_wide(groups), greatest := values.astype(np.int64))
    return greatest


def latest_match(
    rows: Array, keys: Array, times: Array, wanted_keys: Array, wanted_times: Array
) -> Array:
    """Return the last of `rows` with each wanted key by the wanted time, else the first after.

    `keys` and `times` are whole columns, which `rows` indexes.
    """
    if not (len(rows) and len(wanted_keys)):
        return no_rows(len(wanted_keys))
    rows = rows[sort_order(keys[rows], times[rows])].astype(np.int32)
    counts = rank_among(keys[rows], times[rows], wanted_keys, wanted_times)
    before, after = rows[np.maximum(counts - 1, 0)], rows[np.minimum(counts, len(rows) - 1)]
    later = np.where(keys[after] == wanted_keys, after, NO_ROW)
    return np.where(keys[before] == wanted_keys, before, later)


def pair_in_time(groups: Array, times: Array, opens: Mask, names: Array, trusting: bool) -> Array:
    """Return each row's partner, by the rules of `pair_brackets`; below zero if it has none."""
    order = np.lexsort((times, groups)).astype(np.int32)
    found, partner = no_rows(len(order)), no_rows(len(order))
    pair_brackets(groups[order], opens[order], names[order], trusting, found)
    partner[order] = np.where(found < 0, found, order[np.maximum(found, 0)])
    return partner


def distinct_paths(above: Array, names: Array, deepest: int) -> tuple[Array, Array]:
    """Return each row's path, as `number_paths` finds it, and each path's parent and last name."""
    paths, path_of = np.empty((len(above), 3), np.int32), no_rows(len(above))
    slots = no_rows(1 << (2 * len(above)).bit_length())
    count = number_paths(_wide(above), _wide(names), deepest, slots, paths, path_of)
    return path_of, paths[:count, :2]
