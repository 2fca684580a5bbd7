"""Recognises records that repeat an earlier one but for their times and ids.

Comparing a record with a known text is several times quicker than parsing it. The known texts
form a trie. Each is stored from where it leaves the others, with a mark in place of each number,
and ends in a mark and the row's other fields. A branch is found by the place and the byte at which
the comparison failed.
"""

from typing import NamedTuple

import numpy as np

from tracekit.columns.arrays import MISSING, Array, Bytes, Int64s
from tracekit.columns.kernels.bytewise import PADDING, copy_bytes
from tracekit.columns.kernels.jit import helper, inline
from tracekit.columns.kernels.primitives import (
    FIRST_MARK,
    LANES,
    byte_at,
    matching_run,
    put_byte,
    word_at,
)

from .plain import read_number
from .record import FIELD_COUNT, ID, OFFSET

_NUMBER, _END = FIRST_MARK, FIRST_MARK + 1
_LONGEST_RECORD, _PLACE_BITS = 1 << 14, 24
_ROOM = _LONGEST_RECORD + 6 * FIELD_COUNT + PADDING
_MIXER = 0x9E3779B1
_TEXT_USED, _BRANCHES_USED, _FORK, _FORK_IN_RECORD, _NUMBERS_READ, _NUMBER_AT = range(6)


class Templates(NamedTuple):
    text: Bytes
    branches: Int64s  # open addressing; each has a place and a byte, and then where it leads
    state: Int64s  # what is used, and then how far the last record matched


def new_templates(text_bytes: int) -> Templates:
    text = np.zeros(min(text_bytes + _ROOM, 1 << _PLACE_BITS), np.uint8)
    branches = np.zeros(1 << (len(text) // 64).bit_length(), np.int64)
    return Templates(text, branches, np.zeros(_NUMBER_AT + FIELD_COUNT, np.int64))


@inline
def are_full(templates: Templates) -> bool:
    text, branches, state = templates
    return bool(state[_TEXT_USED] + _ROOM > len(text) or 2 * state[_BRANCHES_USED] > len(branches))


@inline
def _slot(branches: Array, fork: int) -> int:
    slot = ((fork & 0x7FFFFFFF) * _MIXER >> 20) & (len(branches) - 1)
    while branches[slot] and branches[slot] >> _PLACE_BITS != fork:
        slot = (slot + 1) & (len(branches) - 1)
    return slot


@inline
def match_record(templates: Templates, data: Bytes, at: int, row: Array) -> int:
    """Fill `row` and return where the record ends, or return -1 if it is of no known form."""
    text, branches, state = templates
    for field in range(ID, FIELD_COUNT):
        row[field] = MISSING
    place = numbers_read = 0
    while True:
        length = matching_run(text, place, data, at)
        if length == LANES:  # the CPU can predict this, and need not wait for the length
            place, at = place + LANES, at + LANES
            continue
        place, at = place + length, at + length
        mark = byte_at(text, place)
        if mark == _END:
            for field in range(OFFSET):
                row[field] = word_at(text, place + 1 + 4 * field) & 0xFFFFFFFF
            return at
        if mark == _NUMBER:
            field = byte_at(text, place + 1)
            value, after = read_number(data, at, field)
            if after >= 0:
                row[field], state[_NUMBER_AT + field] = value, at
                place, at, numbers_read = place + 2, after, numbers_read | 1 << field
                continue
        fork = place << 8 | byte_at(data, at)
        branch = branches[_slot(branches, fork)]
        if not branch:
            state[_FORK], state[_FORK_IN_RECORD], state[_NUMBERS_READ] = fork, at, numbers_read
            return -1
        place = branch & ((1 << _PLACE_BITS) - 1)


@helper
def learn_record(
    templates: Templates, data: Bytes, stop: int, row: Array, number_at: Array
) -> None:
    """Add the record that `match_record` has just failed on, and that has since been parsed."""
    text, branches, state = templates
    at, written = state[_FORK_IN_RECORD], state[_TEXT_USED]
    if are_full(templates) or not 0 < stop - at < _LONGEST_RECORD:
        return
    # The part that matched must have read just the numbers that the parser found there.
    for field in range(ID, FIELD_COUNT):
        is_earlier = row[field] != MISSING and number_at[field] < at
        if is_earlier != (state[_NUMBERS_READ] >> field & 1):
            return
        if is_earlier and number_at[field] != state[_NUMBER_AT + field]:
            return
    if written:
        branches[_slot(branches, state[_FORK])] = state[_FORK] << _PLACE_BITS | written
        state[_BRANCHES_USED] += 1
    while True:
        until, found = stop, -1
        for field in range(ID, FIELD_COUNT):
            if row[field] != MISSING and at <= number_at[field] < until:
                until, found = number_at[field], field
        written = copy_bytes(data, at, until, text, written)
        if found < 0:
            break
        written = put_byte(text, put_byte(text, written, _NUMBER), found)
        at = read_number(data, until, found)[1]
    written = put_byte(text, written, _END)
    for index in range(4 * OFFSET):
        written = put_byte(text, written, row[index >> 2] >> (8 * (index & 3)))
    state[_TEXT_USED] = written
