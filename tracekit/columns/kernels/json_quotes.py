"""Finds where a JSON string ends, even if its writer left the quotes inside it unescaped."""

from tracekit.columns.arrays import Bytes
from tracekit.columns.kernels.ascii import (
    BACKSLASH,
    CLOSE_BRACE,
    CLOSE_BRACKET,
    COLON,
    COMMA,
    OPEN_BRACE,
    OPEN_BRACKET,
    QUOTE,
    is_word_character,
)
from tracekit.columns.kernels.bytewise import skip_plain, skip_space
from tracekit.columns.kernels.interning import find_keyword, keyword_list
from tracekit.columns.kernels.jit import helper, inline
from tracekit.columns.kernels.json_strings import escape_at
from tracekit.columns.kernels.primitives import byte_at

# The keys of a trace event are the landmarks. No name holds one of the first five as a key, so a
# string that takes one in has lost its end.
_LANDMARKS = keyword_list("ph", "ts", "pid", "tid", "dur", "args", "cat", "name")
_SURE_LANDMARKS, _ALL_LANDMARKS = 5, 8
_NO_KEY, _OTHER_KEY = -2, -1


@helper
def closing_quote(data: Bytes, at: int, end: int) -> int:
    """Return the first unescaped quote from `at` on, or `~end`."""
    while at < end:
        at = skip_plain(data, at)
        if byte_at(data, at) == QUOTE:
            return at
        at += 2 if byte_at(data, at) == BACKSLASH else 1
    return ~end


@helper
def landmark_at(data: Bytes, at: int) -> int:
    """Return which landmark the `"key":` at `at` is. Its opening quote may be lost."""
    quoted = byte_at(data, at) == QUOTE
    stop = start = at + quoted
    if quoted:
        stop = skip_plain(data, start)
    else:
        while is_word_character(byte_at(data, stop)):
            stop += 1
    if byte_at(data, stop) != QUOTE or byte_at(data, skip_space(data, stop + 1)) != COLON:
        return _NO_KEY
    return find_keyword(_LANDMARKS, _ALL_LANDMARKS, data, start, stop)


@inline
def _ends_member(data: Bytes, quote: int, end: int, inner: int, braces: int, spliced: bool) -> bool:
    """Return whether what follows a quote reads as the rest of an object."""
    at = skip_space(data, quote + 1)
    commas = 0
    while byte_at(data, at) == COMMA:
        commas += 1
        at = skip_space(data, at + 1)
    balanced = inner == 0 or braces <= 0
    if byte_at(data, at) == CLOSE_BRACE:
        after = skip_space(data, at + 1)
        byte = byte_at(data, after)
        closes = byte == COMMA or byte == CLOSE_BRACE or byte == CLOSE_BRACKET
        # An object may also be followed by another, or by a key whose comma is lost.
        opens = byte == OPEN_BRACE or (byte == QUOTE and landmark_at(data, after) != _NO_KEY)
        return balanced and (closes or opens or after >= end)
    if commas == 0 and (inner > 0 or byte_at(data, at) != QUOTE):
        return False
    key = landmark_at(data, at)
    return key != _NO_KEY and (balanced or (key != _OTHER_KEY and not spliced))


@inline
def _ends_element(data: Bytes, quote: int, inner: int) -> bool:
    byte = byte_at(data, skip_space(data, quote + 1))
    return inner % 2 == 0 and (byte == COMMA or byte == CLOSE_BRACKET)


@helper
def likely_closing_quote(data: Bytes, at: int, end: int, container: int) -> int:
    """Return the first quote after which the text reads as JSON again, or `~position`."""
    inner = braces = 0
    spliced = False  # an open brace in the string is followed by an event's key
    raw_backslashes = False
    while at < end:
        byte = byte_at(data, at)
        if byte == BACKSLASH:
            raw_backslashes = raw_backslashes or escape_at(data, at)[0] < 0
            comma = skip_space(data, at + 2)
            if byte_at(data, at + 1) == QUOTE and byte_at(data, comma) == COMMA:
                # A path may end in a backslash, with no illegal escape before it.
                raw_backslashes |= (
                    0 <= landmark_at(data, skip_space(data, comma + 1)) < _SURE_LANDMARKS
                )
            at += not raw_backslashes
        elif byte == OPEN_BRACE:
            braces += 1
            spliced = spliced or landmark_at(data, skip_space(data, at + 1)) >= 0
        elif byte == CLOSE_BRACE:
            braces -= 1
            spliced = spliced and braces > 0
        elif byte == QUOTE:
            if container == OPEN_BRACKET:
                if _ends_element(data, at, inner):
                    return at
            elif _ends_member(data, at, end, inner, braces, spliced):
                return at
            if 0 <= landmark_at(data, at) < _SURE_LANDMARKS:
                return ~at
            inner += 1
        at += 1
    return ~end
