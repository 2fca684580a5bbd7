"""Implements a hash table that gives each distinct byte string a small number."""

from typing import NamedTuple

import numpy as np

from tracekit.columns.arrays import Bytes, Int32s, Int64Rows, Int64s
from tracekit.columns.kernels.bytewise import PADDING, copy_bytes, same_bytes, short_word
from tracekit.columns.kernels.jit import inline, kernel
from tracekit.columns.kernels.primitives import byte_at, word_at

NO_TEXT = 0
"""This id stands for a null string."""
TABLE_FULL = -1
_MIXER = 0x2545F4914F6CDD1D


class InternTable(NamedTuple):
    text: Bytes
    offsets: Int64s  # string i is text[offsets[i]:offsets[i + 1]], as in Arrow
    slots: Int32s  # open addressing; a power of two, and never more than half full
    size: Int64s  # one item: the number of ids in use


def new_table(strings: int, text_bytes: int) -> InternTable:
    slots = np.zeros(1 << (2 * strings + 2).bit_length(), np.int32)
    text = np.empty(text_bytes + PADDING, np.uint8)
    return InternTable(text, np.zeros(len(slots) // 2, np.int64), slots, np.ones(1, np.int64))


@inline
def _hash(data: Bytes, start: int, stop: int) -> int:
    value = stop - start
    while stop - start >= 8:
        value = (value ^ word_at(data, start)) * _MIXER
        value ^= value >> 29
        start += 8
    value = (value ^ short_word(data, start, stop - start)) * _MIXER
    return ((value ^ (value >> 32)) * _MIXER) >> 32


@inline
def intern(table: InternTable, data: Bytes, start: int, stop: int) -> int:
    """Add `data[start:stop]` if it is new, and return its id, or `TABLE_FULL`."""
    text, offsets, slots, size = table
    slot = _hash(data, start, stop) & (len(slots) - 1)
    while slots[slot] != NO_TEXT:
        known = int(slots[slot])
        begins = offsets[known]
        length = offsets[known + 1] - begins
        if length == stop - start and same_bytes(text, begins, data, start, length):
            return known
        slot = (slot + 1) & (len(slots) - 1)
    new = int(size[0])
    if new + 1 >= len(offsets) or offsets[new] + stop - start + PADDING > len(text):
        return TABLE_FULL
    offsets[new + 1] = copy_bytes(data, start, stop, text, offsets[new])
    slots[slot] = new
    size[0] = new + 1
    return new


@kernel
def intern_all(table: InternTable, text: Bytes, offsets: Int64s, ids: Int32s) -> None:
    for index in range(len(ids)):
        ids[index] = intern(table, text, offsets[index], offsets[index + 1])


def keyword_list(*words: str) -> Bytes:
    """Pack a few strings for `find_keyword`, each after its length."""
    packed = b"".join(bytes([len(word)]) + word.encode() for word in words)
    return np.frombuffer(packed + bytes(PADDING), np.uint8).copy()


@inline
def find_keyword(keywords: Bytes, count: int, data: Bytes, start: int, stop: int) -> int:
    """Return which of the first `count` keywords equals `data[start:stop]`, or -1."""
    at = 0
    for index in range(count):
        length = byte_at(keywords, at)
        if length == stop - start and same_bytes(keywords, at + 1, data, start, length):
            return index
        at += length + 1
    return -1


@kernel
def renumber_densely(ids: Int32s, seen: Int32s, dense: Int32s, distinct: Int32s) -> int:
    """Number the distinct ids 0, 1, ... in order of appearance, and return how many there are.

    `seen` has a zero for each possible id, and is left so.
    """
    count = 0
    for index in range(len(ids)):
        if seen[ids[index]] == 0:
            distinct[count] = ids[index]
            count += 1
            seen[ids[index]] = count
        dense[index] = seen[ids[index]] - 1
    for index in range(count):
        seen[distinct[index]] = 0
    return count


@kernel
def number_pairs(
    left: Int64s, right: Int64s, slots: Int32s, known: Int64Rows, count: int, groups: Int32s
) -> int:
    """Number the distinct (left, right) pairs in order of appearance, and return how many.

    `known` has `count` earlier pairs, and gains each new one with its row. `slots` starts as -1s.
    Its length is a power of two, and twice that of `known`. `TABLE_FULL` if they are too short.
    """
    for row in range(len(left)):
        mixed = left[row] * _MIXER + right[row]
        slot = (((mixed ^ (mixed >> 32)) * _MIXER) >> 32) & (len(slots) - 1)
        while slots[slot] >= 0:
            if known[slots[slot], 0] == left[row] and known[slots[slot], 1] == right[row]:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            if count == len(known):
                return TABLE_FULL
            known[count, 0], known[count, 1], known[count, 2] = left[row], right[row], row
            slots[slot] = count
            count += 1
        groups[row] = slots[slot]
    return count
