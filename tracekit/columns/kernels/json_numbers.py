"""Reads JSON numbers as integers, without passing through a float."""

from tracekit.columns.arrays import MISSING, Bytes
from tracekit.columns.kernels.ascii import DOT, LOWER_E, MINUS, PLUS, TO_LOWER, ZERO, is_digit
from tracekit.columns.kernels.bytewise import skip_digits
from tracekit.columns.kernels.jit import helper, inline
from tracekit.columns.kernels.primitives import byte_at

# Half of int64's range, so that a start plus a duration cannot overflow.
LARGEST_SCALED = 2**62 - 1
_LARGEST = 2**63 - 1


@inline
def number_end(data: Bytes, start: int) -> int:
    """Return where the longest valid number at `start` ends, or `start` if there is none."""
    first = start + (byte_at(data, start) == MINUS)
    at = first + 1 if byte_at(data, first) == ZERO else skip_digits(data, first)
    if at == first:
        return start
    if byte_at(data, at) == DOT and is_digit(byte_at(data, at + 1)):
        at = skip_digits(data, at + 1)
    if byte_at(data, at) | TO_LOWER == LOWER_E:
        sign = byte_at(data, at + 1)
        digits = at + 1 + (sign == MINUS or sign == PLUS)
        if is_digit(byte_at(data, digits)):
            at = skip_digits(data, digits)
    return at


@inline
def read_integer(data: Bytes, start: int) -> tuple[int, int]:
    """Return the integer at `start`, or `MISSING` if none fits int64, and where it ends."""
    negative = byte_at(data, start) == MINUS
    at = first = start + negative
    value = 0
    while is_digit(byte_at(data, at)):
        digit = byte_at(data, at) - ZERO
        if at - first >= 18 and value > (_LARGEST - digit) // 10:
            return MISSING, at
        value = value * 10 + digit
        at += 1
    if at == first or (at - first > 1 and byte_at(data, first) == ZERO):
        return MISSING, at
    return -value if negative else value, at


@helper
def scaled_decimal(data: Bytes, start: int, stop: int, places: int) -> int:
    """Return the number in `data[start:stop]` times 10**places, rounded half away from zero.

    `MISSING` for other text, or beyond `LARGEST_SCALED`. The byte at `stop` must end a number.
    """
    negative = byte_at(data, start) == MINUS
    first = start + negative
    point = skip_digits(data, first)
    last = skip_digits(data, point + 1) if byte_at(data, point) == DOT else point
    if point == first:
        return MISSING
    if last != stop:
        exponent, after = read_exponent(data, last)
        if after != stop:
            return MISSING
        places += exponent
    value = 0
    at = first
    for _ in range(point - first + places):
        if value > LARGEST_SCALED // 10 - 1:
            return MISSING
        at += at == point
        value = value * 10 + (byte_at(data, at) - ZERO if at < last else 0)
        at += 1
    at += at == point
    if point - first + places >= 0 and at < last and byte_at(data, at) >= ZERO + 5:
        value += 1
    return -value if negative else value


@inline
def read_exponent(data: Bytes, start: int) -> tuple[int, int]:
    if byte_at(data, start) | TO_LOWER != LOWER_E:
        return 0, start
    sign = byte_at(data, start + 1)
    at = first = start + 1 + (sign == MINUS or sign == PLUS)
    exponent = 0
    while is_digit(byte_at(data, at)):
        exponent = min(exponent * 10 + byte_at(data, at) - ZERO, 400)
        at += 1
    return -exponent if sign == MINUS else exponent, at if at > first else start
