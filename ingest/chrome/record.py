"""Parses one trace event into a row of integers."""

from typing import NamedTuple

import numpy as np

from tracekit.columns.arrays import MISSING, Array, Bytes
from tracekit.columns.kernels.ascii import CLOSE_BRACE, LOWER_E, OPEN_BRACE, OPEN_BRACKET
from tracekit.columns.kernels.bytewise import copy_bytes, short_word, word_of
from tracekit.columns.kernels.interning import (
    NO_TEXT,
    InternTable,
    find_keyword,
    intern,
    keyword_list,
)
from tracekit.columns.kernels.jit import helper, inline
from tracekit.columns.kernels.json_numbers import read_integer, scaled_decimal
from tracekit.columns.kernels.json_values import (
    Lifting,
    Parser,
    copy_key,
    copy_scalar,
    copy_value,
    next_item,
    put_comma,
    read_key,
)
from tracekit.columns.kernels.primitives import byte_at, put_byte

# Ids that differ in every event are lifted out of `args`, so that the rest of it repeats.
ID_ARGS = {
    "External id": "external_id",
    "Ev Idx": "event_index",
    "correlation": "correlation",
    "Record function id": "record_function_id",
    "Sequence number": "sequence_number",
    "Python id": "python_id",
    "Python parent id": "python_parent_id",
    "external id": "external_id",
    "correlation_id": "correlation",
}
# These are lifted from `[memory]` records alone.
MEMORY_ARGS = {
    "Bytes": "size_bytes",
    "Addr": "address",
    "Total Allocated": "allocated_bytes",
    "Total Reserved": "reserved_bytes",
    "Device Type": "device_type",
    "Device Id": "device_id",
}
_LIFTED = ID_ARGS | MEMORY_ARGS
_OWN_FIELDS = ("phase", "name", "category", "pid", "tid", "args", "enclosed", "offset")
FIELDS = (*_OWN_FIELDS, "id", "start", "dur", *dict.fromkeys(_LIFTED.values()))
PHASE, NAME, CATEGORY, PID, TID, ARGS, ENCLOSED, OFFSET, ID, START, DUR = range(11)
FIRST_MEMORY_FIELD = FIELDS.index("size_bytes")
FIELD_COUNT = len(FIELDS)
_ID_KEYS, ALL_KEYS = len(ID_ARGS), len(_LIFTED)
LIFTED_KEYS = keyword_list(*_LIFTED)
LIFTED_SLOTS = np.array([FIELDS.index(field) for field in _LIFTED.values()])

# Phases of tracekit's own, beside the format's letters.
NO_PHASE, DOCUMENT, MEMBER, MEMORY = range(4)
INSTANT, OLD_INSTANT, _COUNTER, _COMPLETE = b"iICX"

OTHER_KEYS = "_event"
"""The member of `args` that keeps an event's remaining top-level keys."""
_OTHER_KEYS_TEXT = keyword_list(f'"{OTHER_KEYS}":')
MEMORY_NAME = keyword_list("[memory]")
EVENT_LIST = keyword_list("traceEvents", "samples")
_PH, _NAME, _CAT, _PID, _TID, _TS, _DUR, _ARGS, _ID, _ID2, _BP = map(
    word_of, ("ph", "name", "cat", "pid", "tid", "ts", "dur", "args", "id", "id2", "bp")
)
OTHER = -1
_NULL, _EMPTY_OBJECT_BYTES = word_of("null"), len("{}")


class Workspace(NamedTuple):
    strings: InternTable
    args: Bytes
    other_keys: Bytes


@inline
def field_of(data: Bytes, start: int, stop: int) -> int:
    is_short = 0 < stop - start < 8 and byte_at(data, stop - 1) != 0  # a word hides trailing NULs
    key = short_word(data, start, stop - start) if is_short else 0
    if key == _PH:
        return PHASE
    if key == _NAME:
        return NAME
    if key == _CAT:
        return CATEGORY
    if key == _PID:
        return PID
    if key == _TID:
        return TID
    if key == _TS:
        return START
    if key == _DUR:
        return DUR
    if key == _ARGS:
        return ARGS
    if key == _ID or key == _ID2:
        return ID
    return ENCLOSED if key == _BP else OTHER


@inline
def _field_value(field: int, strings: InternTable, text: Bytes, start: int, stop: int) -> int:
    put_byte(text, stop, 0)
    if field == START or field == DUR:
        return scaled_decimal(text, start, stop, 3)
    if field == PHASE:
        letter = byte_at(text, start)
        return letter if stop - start == 1 and letter > MEMORY else NO_PHASE
    if field == ENCLOSED:
        return int(byte_at(text, start) == LOWER_E)
    if field == ID:
        number, after = read_integer(text, start)
        if number >= 0 and after == stop:
            return number
    text_id = intern(strings, text, start, stop) if stop > start else NO_TEXT
    # An id that is no int64 is kept as text, below zero.
    return ~max(text_id, NO_TEXT) if field == ID else text_id


@inline
def finish_record(
    row: Array,
    is_memory: bool,
    strings: InternTable,
    args: Bytes,
    end: int,
    other_keys: Bytes,
    others_end: int,
) -> None:
    """Mark a record of memory as such. Of any other, intern the args with its other keys added."""
    # PyTorch's Python exporter writes its instants as complete events.
    is_instant = row[PHASE] == INSTANT or row[PHASE] == OLD_INSTANT or row[PHASE] == _COMPLETE
    if is_memory and is_instant and row[FIRST_MEMORY_FIELD] != MISSING:
        row[PHASE] = MEMORY
        return
    if others_end > 1:
        end = put_comma(args, end - 1) if end else put_byte(args, 0, OPEN_BRACE)
        end = copy_bytes(_OTHER_KEYS_TEXT, 1, 1 + byte_at(_OTHER_KEYS_TEXT, 0), args, end)
        end = copy_bytes(other_keys, 0, others_end, args, end)
        end = put_byte(args, put_byte(args, end, CLOSE_BRACE), CLOSE_BRACE)
    row[ARGS] = intern(strings, args, 0, end) if end > _EMPTY_OBJECT_BYTES else NO_TEXT


@helper
def parse_record(parser: Parser, at: int, work: Workspace, row: Array, key_count: int) -> int:
    """Fill `row` from the object at `at`, and return the position after it, or `~position`.

    An object with a `traceEvents` key gets the phase `DOCUMENT`, and is read no further.
    """
    data, text = parser.data, work.args
    for field in range(FIELD_COUNT):
        row[field] = NO_TEXT if field < ID else MISSING
    row[OFFSET] = at
    args, other_keys = 0, put_byte(work.other_keys, 0, OPEN_BRACE)
    seen, first, is_memory = 0, True, False
    at += 1
    while True:
        at = next_item(parser, at, CLOSE_BRACE, first)
        if at < 0:
            return at
        if byte_at(data, at) == CLOSE_BRACE:
            break
        first = False
        start, stop, at = read_key(parser, at)
        if at < 0:
            return at
        field, byte = field_of(data, start, stop), byte_at(data, at)
        if field == ARGS and byte != OPEN_BRACE:
            field = ARGS if short_word(data, at, 4) == _NULL else OTHER
        if field == OTHER:
            if byte == OPEN_BRACKET and find_keyword(EVENT_LIST, 1, data, start, stop) == 0:
                row[PHASE] = DOCUMENT
                return at
            other_keys = put_comma(work.other_keys, other_keys)
            other_keys = copy_key(parser, start, stop, work.other_keys, other_keys)
            nothing = Lifting(LIFTED_KEYS, 0, LIFTED_SLOTS, row)
            at, other_keys = copy_value(parser, at, work.other_keys, other_keys, nothing)
        elif (field == PHASE or field == START) and seen & (1 << field):
            return ~at  # two events have run together
        elif field == ARGS and byte == OPEN_BRACE:
            lifting = Lifting(LIFTED_KEYS, key_count, LIFTED_SLOTS, row)
            at, args = copy_value(parser, at, text, 0, lifting)
        else:
            # The field's text goes after the args, and is overwritten by the next field's.
            if byte == OPEN_BRACE or byte == OPEN_BRACKET:
                nothing = Lifting(LIFTED_KEYS, 0, LIFTED_SLOTS, row)
                at, stop = copy_value(parser, at, text, args, nothing)
            else:
                at, stop = copy_scalar(parser, at, OPEN_BRACE, text, args, False)
            row[field] = _field_value(field, work.strings, text, args, stop)
            seen |= 1 << field
            if field == NAME:
                is_memory = find_keyword(MEMORY_NAME, 1, text, args, stop) == 0
        if at < 0:
            return at
    finish_record(row, is_memory, work.strings, text, args, work.other_keys, other_keys)
    return at + 1


@inline
def keys_to_lift(row: Array) -> int:
    """How many of the lifted keys suit the record, if it lost args to more; else `ALL_KEYS`."""
    is_counter = row[PHASE] == _COUNTER
    lifted = False
    for field in range(DUR + 1 if is_counter else FIRST_MEMORY_FIELD, FIELD_COUNT):
        lifted |= row[field] != MISSING
    if not lifted or row[PHASE] == MEMORY:
        return ALL_KEYS
    return 0 if is_counter else _ID_KEYS
