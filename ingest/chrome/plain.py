"""Parses records that are plain JSON: valid, in ASCII, with no escapes and no exponents.

Most traces hold nothing else, so they never need the repairing parser, which takes four times as
long to compile. Both give the same row. Where this one returns `UNUSUAL`, that one takes over.
"""

from tracekit.columns.arrays import MISSING, Array, Bytes
from tracekit.columns.kernels.ascii import (
    CLOSE_BRACE,
    CLOSE_BRACKET,
    COLON,
    COMMA,
    DOT,
    LOWER_E,
    MINUS,
    OPEN_BRACE,
    OPEN_BRACKET,
    QUOTE,
    ZERO,
)
from tracekit.columns.kernels.bytewise import (
    copy_bytes,
    short_word,
    skip_plain,
    skip_space,
    word_of,
)
from tracekit.columns.kernels.interning import NO_TEXT, InternTable, find_keyword, intern
from tracekit.columns.kernels.jit import helper, inline
from tracekit.columns.kernels.json_numbers import number_end
from tracekit.columns.kernels.json_values import put_comma
from tracekit.columns.kernels.primitives import byte_at, digit_run, put_byte, word_at

from . import record
from .record import ARGS, DOCUMENT, DUR, ENCLOSED, FIELD_COUNT, ID, NAME, OTHER, PHASE, START

UNUSUAL = -1
_NULL, _TRUE, _FALSE = word_of("null"), word_of("true"), word_of("false")
_LATEST_MICROS = 4 * 10**15
_IN_OUTERMOST_OBJECT, _DEEPEST = 0b11, 1 << 60


@inline
def _digits(data: Bytes, at: int, count: int) -> int:
    """Return the value of one to eight digits, which are added up in pairs."""
    value = (word_at(data, at) << (64 - 8 * count)) & 0x0F0F0F0F0F0F0F0F
    value = (value * 10 + (value >> 8)) & 0x00FF00FF00FF00FF
    value = (value * 100 + (value >> 16)) & 0x0000FFFF0000FFFF
    return (value * 10000 + (value >> 32)) & 0xFFFFFFFF


@inline
def read_number(data: Bytes, at: int, field: int) -> tuple[int, int]:
    """Return a field's number of up to 16 digits, and where it ends. Times become nanoseconds."""
    sign = 1
    if byte_at(data, at) == MINUS and field != ID:
        sign, at = -1, at + 1
    count = digit_run(data, at)
    if count == 0 or (count > 1 and byte_at(data, at) == ZERO):
        return 0, UNUSUAL
    value = _digits(data, at, count if count <= 8 else count - 8)
    at += count
    if count > 8:
        value = value * 10**8 + _digits(data, at - 8, 8)
    if field != START and field != DUR:
        return sign * value, at
    if value > _LATEST_MICROS:
        return 0, UNUSUAL
    count = digit_run(data, at + 1) if byte_at(data, at) == DOT else 0
    fraction = 0
    if count:
        kept = count if count < 4 else 4
        fraction = _digits(data, at + 1, kept)
        fraction *= 1000 if kept == 1 else 100 if kept == 2 else 10 if kept == 3 else 1
        at += count + 1
    return sign * (value * 1000 + (fraction + 5) // 10), at


@helper
def _scalar_end(data: Bytes, at: int) -> int:
    if byte_at(data, at) == QUOTE:
        stop = skip_plain(data, at + 1)
        return stop + 1 if byte_at(data, stop) == QUOTE else UNUSUAL
    word = short_word(data, at, 4)
    if word == _NULL or word == _TRUE:
        return at + 4
    stop = at + 5 if short_word(data, at, 5) == _FALSE else number_end(data, at)
    return stop if stop > at else UNUSUAL


@helper
def read_plain_key(data: Bytes, at: int) -> tuple[int, int]:
    """Return where the key's closing quote is, and where its value starts."""
    if byte_at(data, at) != QUOTE:
        return at, UNUSUAL
    stop = skip_plain(data, at + 1)
    if byte_at(data, stop) != QUOTE:
        return stop, UNUSUAL
    colon = skip_space(data, stop + 1)
    return stop, skip_space(data, colon + 1) if byte_at(data, colon) == COLON else UNUSUAL


@helper
def _read_field(data: Bytes, at: int, field: int, row: Array, number_at: Array) -> int:
    row[field], after = read_number(data, at, field)
    number_at[field] = at
    return after


@helper
def copy_plain_value(
    data: Bytes, at: int, out: Bytes, written: int, key_count: int, row: Array, number_at: Array
) -> tuple[int, int]:
    """Copy a value, minified and without the first `key_count` lifted keys, which go to `row`."""
    containers = 1  # a bit for each open one follows this 1, and is set for an object
    while at >= 0 and containers < _DEEPEST:
        byte = byte_at(data, at)
        is_first = byte == OPEN_BRACE or byte == OPEN_BRACKET
        stop = at + 1 if is_first else _scalar_end(data, at)
        if stop < 0:
            break
        containers = 2 * containers + (byte == OPEN_BRACE) if is_first else containers
        at, written = stop, copy_bytes(data, at, stop, out, written)
        # Go to the next value, past the containers that close and the members that are lifted.
        while at >= 0:
            if containers == 1:
                return at, written
            at = skip_space(data, at)
            byte = byte_at(data, at)
            if byte == (CLOSE_BRACE if containers & 1 else CLOSE_BRACKET):
                at, written, containers = at + 1, put_byte(out, written, byte), containers >> 1
                is_first = False
                continue
            if not is_first:
                if byte != COMMA:
                    return UNUSUAL, written
                at = skip_space(data, at + 1)
            is_first = False
            if not containers & 1:
                written = put_comma(out, written)
                break
            start = at
            stop, at = read_plain_key(data, start)
            among = key_count if containers == _IN_OUTERMOST_OBJECT else 0
            key = find_keyword(record.LIFTED_KEYS, among, data, start + 1, stop)
            if key < 0 or at < 0:
                written = copy_bytes(data, start, stop + 1, out, put_comma(out, written))
                written = put_byte(out, written, COLON)
                break
            field = record.LIFTED_SLOTS[key]
            if short_word(data, at, 4) == _NULL:
                at, row[field] = at + 4, MISSING
            elif byte_at(data, at) == QUOTE:
                at = _read_field(data, at + 1, field, row, number_at)
                at = at + 1 if at >= 0 and byte_at(data, at) == QUOTE else UNUSUAL
            else:
                at = _read_field(data, at, field, row, number_at)
    return UNUSUAL, written


@helper
def parse_plain_record(
    data: Bytes,
    at: int,
    strings: InternTable,
    args: Bytes,
    other_keys: Bytes,
    key_count: int,
    row: Array,
    number_at: Array,
) -> int:
    """Fill `row` as `parse_record` does, and note in `number_at` where each number starts."""
    for field in range(FIELD_COUNT):
        row[field] = NO_TEXT if field < ID else MISSING
    args_end, others_end = 0, put_byte(other_keys, 0, OPEN_BRACE)
    seen, is_memory = 0, False
    while True:
        start = skip_space(data, at + 1)
        stop, at = read_plain_key(data, start)
        if at < 0:
            return UNUSUAL
        field, byte = record.field_of(data, start + 1, stop), byte_at(data, at)
        if field == OTHER:
            if find_keyword(record.EVENT_LIST, 1, data, start + 1, stop) == 0:
                row[PHASE] = DOCUMENT
                return at if byte == OPEN_BRACKET else UNUSUAL
            others_end = put_comma(other_keys, others_end)
            others_end = copy_bytes(data, start, stop + 1, other_keys, others_end)
            others_end = put_byte(other_keys, others_end, COLON)
            at, others_end = copy_plain_value(data, at, other_keys, others_end, 0, row, number_at)
        elif seen & (1 << field) or (field == ARGS) != (byte == OPEN_BRACE):
            return UNUSUAL
        elif field == ARGS:
            at, args_end = copy_plain_value(data, at, args, 0, key_count, row, number_at)
        elif field >= ID:
            at = _read_field(data, at, field, row, number_at)
        else:
            is_text = byte == QUOTE
            start, at = at + is_text, _scalar_end(data, at)
            stop = at - is_text
            if at < 0 or byte > ZERO + 9:  # a word, such as null
                return UNUSUAL
            if field == PHASE:
                if stop != start + 1:
                    return UNUSUAL
                row[field] = byte_at(data, start)
            elif field == ENCLOSED:
                row[field] = byte_at(data, start) == LOWER_E
            elif stop > start:
                row[field] = intern(strings, data, start, stop)
            if field == NAME:
                is_memory = find_keyword(record.MEMORY_NAME, 1, data, start, stop) == 0
        if at < 0:
            return UNUSUAL
        seen |= 0 if field == OTHER else 1 << field
        at = skip_space(data, at)
        if byte_at(data, at) != COMMA:
            break
    if byte_at(data, at) != CLOSE_BRACE or not seen & (1 << PHASE):
        return UNUSUAL
    record.finish_record(row, is_memory, strings, args, args_end, other_keys, others_end)
    return at + 1
