"""Copies any JSON value, damaged or not, as valid and minified JSON."""

from typing import NamedTuple

from tracekit.columns.arrays import MISSING, Array, Bytes, Int64s
from tracekit.columns.kernels import json_faults as faults
from tracekit.columns.kernels.ascii import (
    CLOSE_BRACE,
    CLOSE_BRACKET,
    COLON,
    COMMA,
    NEWLINE,
    OPEN_BRACE,
    OPEN_BRACKET,
    QUOTE,
    SPACE,
    is_word_character,
)
from tracekit.columns.kernels.bytewise import (
    copy_bytes,
    short_word,
    skip_plain,
    skip_space,
    word_of,
)
from tracekit.columns.kernels.interning import find_keyword, keyword_list
from tracekit.columns.kernels.jit import helper, inline
from tracekit.columns.kernels.json_numbers import number_end, read_integer
from tracekit.columns.kernels.json_quotes import closing_quote, likely_closing_quote
from tracekit.columns.kernels.json_strings import copy_text
from tracekit.columns.kernels.primitives import byte_at, put_byte

DEEPEST_NESTING = 256
_NULL, _TRUE, _FALSE = word_of("null"), word_of("true"), word_of("false")
_NO_FRACTION = word_of(".0")
_NULL_TEXT = keyword_list("null")
_TO_CLOSER = CLOSE_BRACE - OPEN_BRACE  # the same for brackets


class Parser(NamedTuple):
    data: Bytes  # zeroed from `end` on
    end: int
    log: Int64s
    brackets: Bytes  # room for DEEPEST_NESTING open brackets
    distrust_quotes: bool  # a quote only ends a string if JSON follows it


class Lifting(NamedTuple):
    """Names integer members of the outermost object that go to `values` instead of the copy."""

    keys: Bytes
    key_count: int
    slots: Array  # for each key, its place in `values`
    values: Array


@inline
def next_item(parser: Parser, at: int, closer: int, first: bool) -> int:
    """Pass the comma before the next item, and return where it, or the closer, is."""
    data = parser.data
    at = skip_space(data, at)
    commas, comma = 0, at
    while byte_at(data, at) == COMMA:
        commas, comma = commas + 1, at
        at = skip_space(data, at + 1)
    wanted = 0 if first or byte_at(data, at) == closer else 1
    if commas > wanted:
        faults.note(parser.log, faults.STRAY_COMMA, comma)
    elif commas < wanted:
        if byte_at(data, at) != (QUOTE if closer == CLOSE_BRACE else OPEN_BRACKET):
            return ~at
        faults.note(parser.log, faults.MISSING_COMMA, at)
    return at


@helper
def _unusual_key(data: Bytes, at: int, end: int, log: Array) -> tuple[int, int, int]:
    if byte_at(data, at) == QUOTE:
        stop = closing_quote(data, at + 1, end)
        return at + 1, stop, stop + 1 if stop >= 0 else stop
    stop = at
    while is_word_character(byte_at(data, stop)) or byte_at(data, stop) == SPACE:
        stop += 1
    if stop == at:
        return at, stop, ~stop
    faults.note(log, faults.UNQUOTED_KEY, at)
    return at, stop, stop + (byte_at(data, stop) == QUOTE)


@inline
def read_key(parser: Parser, at: int) -> tuple[int, int, int]:
    """Return where a key's text starts and stops, and where its value starts."""
    data = parser.data
    start = at + 1
    stop = skip_plain(data, start)
    after = stop + 1
    if byte_at(data, at) != QUOTE or byte_at(data, stop) != QUOTE:
        start, stop, after = _unusual_key(data, at, parser.end, parser.log)
        if after < 0:
            return start, stop, after
    after = skip_space(data, after)
    if byte_at(data, after) != COLON:
        return start, stop, ~after
    return start, stop, skip_space(data, after + 1)


@inline
def copy_key(parser: Parser, start: int, stop: int, out: Bytes, at: int) -> int:
    at = put_byte(out, at, QUOTE)
    if skip_plain(parser.data, start) == stop:
        at = copy_bytes(parser.data, start, stop, out, at)
    else:
        at = copy_text(parser.data, start, stop, out, at, True, parser.log)
    return put_byte(out, put_byte(out, at, QUOTE), COLON)


@inline
def _ends_token(byte: int) -> bool:
    return byte == COMMA or byte == CLOSE_BRACE or byte == CLOSE_BRACKET


@helper
def _bare_word_end(data: Bytes, at: int, end: int) -> int:
    stop = at
    while at < end:
        byte = byte_at(data, at)
        if byte == OPEN_BRACE or byte == OPEN_BRACKET or byte == QUOTE:
            break
        if _ends_token(byte) or byte == NEWLINE:
            return stop
        at += 1
        if byte > SPACE:
            stop = at
    return ~at


@helper
def _copy_unusual_scalar(
    parser: Parser, at: int, container: int, out: Bytes, written: int, as_json: bool
) -> tuple[int, int]:
    data, end, log = parser.data, parser.end, parser.log
    if byte_at(data, at) == QUOTE:
        start = at + 1
        if parser.distrust_quotes:
            stop = likely_closing_quote(data, start, end, container)
        else:
            stop = closing_quote(data, start, end)
        after = stop + 1
    else:
        start = at
        after = stop = _bare_word_end(data, at, end)
        word = short_word(data, at, stop - at) if 0 < stop - at < 8 else 0
        if stop == at:
            faults.note(log, faults.MISSING_VALUE, at)
        if stop == at or word == _NULL:
            return stop, copy_bytes(_NULL_TEXT, 1, 5, out, written) if as_json else written
        if word == _TRUE or word == _FALSE:
            return stop, copy_bytes(data, at, stop, out, written)
        faults.note(log, faults.BARE_WORD, at)
    if stop < 0:
        return stop, written
    if as_json:
        written = put_byte(out, written, QUOTE)
    written = copy_text(data, start, stop, out, written, as_json, log)
    return after, put_byte(out, written, QUOTE) if as_json else written


@inline
def copy_scalar(
    parser: Parser, at: int, container: int, out: Bytes, written: int, as_json: bool
) -> tuple[int, int]:
    """Copy a string, number or word, as JSON or as bare text (where null is empty).

    Returns the positions after it in the input and in the output.
    """
    data = parser.data
    if byte_at(data, at) == QUOTE:
        stop = skip_plain(data, at + 1)
        if byte_at(data, stop) == QUOTE and not parser.distrust_quotes:
            return stop + 1, copy_bytes(data, at + 1 - as_json, stop + as_json, out, written)
    else:
        stop = number_end(data, at)
        following = byte_at(data, stop)
        if stop > at and (_ends_token(following) or following <= SPACE or following == QUOTE):
            return stop, copy_bytes(data, at, stop, out, written)
    return _copy_unusual_scalar(parser, at, container, out, written, as_json)


@inline
def _lift(parser: Parser, lifting: Lifting, start: int, stop: int, at: int) -> int:
    """Store a member that `lifting` names, and return the position after it, or else -1."""
    data = parser.data
    key = find_keyword(lifting.keys, lifting.key_count, data, start, stop)
    if key < 0:
        return -1
    quoted = byte_at(data, at) == QUOTE
    value, after = read_integer(data, at + quoted)
    if short_word(data, after, 2) == _NO_FRACTION:
        after += 2
    if short_word(data, at, 4) == _NULL:
        after = at + 4
    elif value == MISSING or (quoted and byte_at(data, after) != QUOTE):
        return -1
    after = skip_space(data, after + quoted)
    if not (_ends_token(byte_at(data, after)) or byte_at(data, after) == QUOTE):
        return -1
    lifting.values[lifting.slots[key]] = value
    return after


@inline
def put_comma(out: Bytes, written: int) -> int:
    """Separate an item from the one before it, if there is one."""
    last = byte_at(out, written - 1)
    return written if last == OPEN_BRACE or last == OPEN_BRACKET else put_byte(out, written, COMMA)


@helper
def copy_value(
    parser: Parser, at: int, out: Bytes, written: int, lifting: Lifting
) -> tuple[int, int]:
    """Copy a member's value, and return the positions after it in the input and the output."""
    data = parser.data
    depth = 0
    container = OPEN_BRACE
    while True:
        byte = byte_at(data, at)
        first = byte == OPEN_BRACE or byte == OPEN_BRACKET
        if not first:
            at, written = copy_scalar(parser, at, container, out, written, True)
        elif depth < DEEPEST_NESTING:
            depth = put_byte(parser.brackets, depth, container)
            at, written, container = at + 1, put_byte(out, written, byte), byte
        else:
            return ~at, written
        # Go to the next value, past the containers that close and the members that are lifted.
        while True:
            if at < 0 or depth == 0:
                return at, written
            at = next_item(parser, at, container + _TO_CLOSER, first)
            first = False
            if at < 0:
                continue
            if byte_at(data, at) == container + _TO_CLOSER:
                at, written = at + 1, put_byte(out, written, container + _TO_CLOSER)
                depth -= 1
                container = byte_at(parser.brackets, depth)
                continue
            if container == OPEN_BRACKET:
                if _ends_token(byte_at(data, at)):
                    return ~at, written
                written = put_comma(out, written)
                break
            start, stop, at = read_key(parser, at)
            if at < 0:
                continue
            lifted = _lift(parser, lifting, start, stop, at) if depth == 1 else -1
            if lifted < 0:
                written = copy_key(parser, start, stop, out, put_comma(out, written))
                break
            at = lifted
