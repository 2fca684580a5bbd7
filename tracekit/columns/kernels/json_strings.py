"""Copies the text of a JSON string, and repairs it into valid UTF-8."""

import numpy as np

from tracekit.columns.arrays import Array, Bytes
from tracekit.columns.kernels import json_faults as faults
from tracekit.columns.kernels.ascii import (
    BACKSLASH,
    COLON,
    DOT,
    LOWER_A,
    LOWER_F,
    LOWER_U,
    MINUS,
    QUOTE,
    SPACE,
    TO_LOWER,
    ZERO,
    is_digit,
    is_word_character,
)
from tracekit.columns.kernels.bytewise import copy_bytes, short_word, skip_plain, word_of
from tracekit.columns.kernels.jit import helper, inline
from tracekit.columns.kernels.primitives import byte_at, put_byte

LARGEST_GROWTH = 6
"""One input byte gives at most this many output bytes, as a control character does."""
_REPLACEMENT = 0xFFFD
_PYTHON_FILE = word_of(".py(")
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8).copy()
_ESCAPED = np.full(256, -1, np.int8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')


@helper
def escape_at(data: Bytes, at: int) -> tuple[int, int]:
    """Return the UTF-16 unit of the escape at `at`, or -1 if it is illegal, and its length."""
    letter = byte_at(data, at + 1)
    if letter != LOWER_U:
        return int(_ESCAPED[letter]), 2
    unit = 0
    for position in range(at + 2, at + 6):
        byte = byte_at(data, position)
        if is_digit(byte):
            unit = unit * 16 + byte - ZERO
        elif LOWER_A <= byte | TO_LOWER <= LOWER_F:
            unit = unit * 16 + (byte | TO_LOWER) - LOWER_A + 10
        else:
            return -1, 2
    return unit, 6


@helper
def _first_literal_backslash(data: Bytes, start: int, stop: int) -> int:
    r"""Return where a string shows that its writer did not escape backslashes, or -1.

    One illegal escape shows it. So does a Python frame such as `torch\nn\functional.py(9): f`,
    whose escapes are all legal.
    """
    in_path = True
    in_frame_path = -1
    at = start
    while at < stop:
        byte = byte_at(data, at)
        length = 1
        if byte == BACKSLASH:
            unit, length = escape_at(data, at)
            if unit < 0 or at + length > stop:
                return at
            in_path = in_path and length == 2 and unit < SPACE
            if in_frame_path < 0:
                in_frame_path = at
        elif in_path and in_frame_path >= 0 and short_word(data, at, 4) == _PYTHON_FILE:
            return in_frame_path
        elif not (is_word_character(byte) or byte == DOT or byte == MINUS or byte == COLON):
            in_path = False
        at += length
    return -1


@inline
def _escaped_code_point(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    unit, length = escape_at(data, at)
    if not 0xD800 <= unit < 0xE000:
        return unit, length
    if unit < 0xDC00 and at + 12 <= stop and byte_at(data, at + 6) == BACKSLASH:
        low, _ = escape_at(data, at + 6)
        if 0xDC00 <= low < 0xE000:
            return 0x10000 + ((unit - 0xD800) << 10) + low - 0xDC00, 12
    return -1, length


@inline
def _utf8_code_point(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    lead = byte_at(data, at)
    length = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    if not 0xC2 <= lead <= 0xF4 or at + length > stop:
        return -1, 1
    code = lead & (0x7F >> length)
    for position in range(at + 1, at + length):
        if byte_at(data, position) & 0xC0 != 0x80:
            return -1, 1
        code = (code << 6) | (byte_at(data, position) & 0x3F)
    if _utf8_length(code) != length or 0xD800 <= code < 0xE000 or code > 0x10FFFF:
        return -1, 1
    return code, length


@inline
def _utf8_length(code: int) -> int:
    return 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)


@inline
def _put_code_point(out: Bytes, at: int, code: int, as_json: bool) -> int:
    if as_json and code < SPACE:
        at = put_byte(out, put_byte(out, at, BACKSLASH), LOWER_U)
        for shift in range(12, -4, -4):
            at = put_byte(out, at, _HEX_DIGITS[(code >> shift) & 15])
        return at
    if as_json and (code == QUOTE or code == BACKSLASH):
        at = put_byte(out, at, BACKSLASH)
    following = _utf8_length(code) - 1
    lead = (0xFF80 >> following) & 0xFF if following else 0
    at = put_byte(out, at, lead | (code >> (6 * following)))
    for shift in range(6 * following - 6, -6, -6):
        at = put_byte(out, at, 0x80 | ((code >> shift) & 0x3F))
    return at


@helper
def copy_text(
    data: Bytes, start: int, stop: int, out: Bytes, at: int, as_json: bool, log: Array
) -> int:
    """Write a string's contents, decoded or escaped anew, and return the position after them."""
    literal_from = _first_literal_backslash(data, start, stop)
    if literal_from >= 0:
        faults.note(log, faults.UNESCAPED_BACKSLASH, literal_from)
    noted = 0  # each kind of fault counts once in a string
    while True:
        plain = min(skip_plain(data, start), stop)
        at = copy_bytes(data, start, plain, out, at)
        if plain == stop:
            return at
        code, length, fault = byte_at(data, plain), 1, -1
        if code == QUOTE:
            fault = faults.UNESCAPED_QUOTE
        elif code < SPACE:
            fault = faults.CONTROL_CHARACTER
        elif code != BACKSLASH:
            code, length = _utf8_code_point(data, plain, stop)
        elif literal_from < 0:
            code, length = _escaped_code_point(data, plain, stop)
        if code < 0:
            code, fault = _REPLACEMENT, faults.INVALID_UTF8
        if fault >= 0 and not noted & (1 << fault):
            noted |= 1 << fault
            faults.note(log, fault, plain)
        at = _put_code_point(out, at, code, as_json)
        start = plain + length
