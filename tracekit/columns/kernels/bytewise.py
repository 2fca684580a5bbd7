"""Reads and writes byte buffers, up to 16 bytes at a time.

The wide operations may touch bytes past the ones asked for, so every buffer ends in `PADDING`
spare bytes.
"""

from collections.abc import Callable

from tracekit.columns.arrays import Bytes
from tracekit.columns.kernels.jit import inline
from tracekit.columns.kernels.primitives import (
    LANES,
    byte_at,
    copy_block,
    digit_run,
    plain_run,
    space_run,
    word_at,
)

PADDING = 64


def _run_skipper(run: Callable[[Bytes, int], int]) -> Callable[[Bytes, int], int]:
    def skip(data: Bytes, position: int) -> int:
        while True:
            length = run(data, position)
            position += length
            if length < LANES:
                return position

    return inline(skip)


# A NUL ends each of these runs, so they stop in the zeroed padding of an input.
skip_plain = _run_skipper(plain_run)
"""This skips the ASCII characters that a JSON string holds unescaped."""
skip_digits = _run_skipper(digit_run)
_skip_spaces = _run_skipper(space_run)


@inline
def skip_space(data: Bytes, position: int) -> int:
    # Most gaps are empty or one blank, and a predicted branch is quicker than a vector compare.
    if byte_at(data, position) > 32:
        return position
    if byte_at(data, position) == 32 and byte_at(data, position + 1) > 32:
        return position + 1
    return _skip_spaces(data, position)


@inline
def copy_bytes(source: Bytes, start: int, stop: int, target: Bytes, at: int) -> int:
    """Copy `source[start:stop]` and return the position after the copy."""
    done = 0
    while True:
        copy_block(source, start + done, target, at + done)
        done += LANES
        if start + done >= stop:
            return at + stop - start


@inline
def short_word(data: Bytes, start: int, length: int) -> int:
    """Return up to seven bytes as one little-endian integer."""
    return word_at(data, start) & ((1 << (8 * length)) - 1)


def word_of(text: str) -> int:
    """Return the integer that `short_word` gives for this text."""
    return int.from_bytes(text.encode(), "little")


@inline
def same_bytes(left: Bytes, left_start: int, right: Bytes, right_start: int, length: int) -> bool:
    while length >= 8:
        if word_at(left, left_start) != word_at(right, right_start):
            return False
        left_start += 8
        right_start += 8
        length -= 8
    return short_word(left, left_start, length) == short_word(right, right_start, length)
