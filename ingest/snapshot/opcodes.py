"""Kernels that lay a pickle's containers out in one array, and read columns from it.

A value is the offset of a scalar's opcode, or the complement of a container's place in the heap.
A container there is its kind, its length and its last run. A run is the one before it, a count,
and that many values. A dict's keys and values take turns.
"""

import pickletools

import numpy as np

from tracekit.columns.arrays import Array, Bytes, Int8s, Int32Rows, Int32s, Int64Rows, Int64s
from tracekit.columns.kernels.bytewise import PADDING, short_word
from tracekit.columns.kernels.interning import find_keyword
from tracekit.columns.kernels.jit import helper, inline, kernel
from tracekit.columns.kernels.primitives import byte_at, word_at

ABSENT = 0
"""No value, as the first opcode is none in any pickle of a container."""
KIND, LENGTH, _LAST_RUN, _HEADER = range(4)
_EARLIER_RUN, _COUNT, _RUN_HEADER = range(3)
SOUND, CUT, CORRUPT, EXCESSIVE, NAMES_CODE = range(5)

_ARGUMENT, _ACTION, _TAKES = range(3)
_NUMBER, _TEXT, _OTHER, LIST, DICT, _EXTEND, _POP, _MARK, _COPY = range(1, 10)
_MEMOIZE, _PUT, _GET, _SKIP, _STOP, _CODE = range(10, 16)
_TO_MARK, _LINE = -1, -1
_MARKED = -1  # on the stack. The heap's first word is not used, so no container is this.
_OPCODES = {
    (_NUMBER, 0): "INT LONG BININT BININT1 BININT2 LONG1",
    (_TEXT, 0): "UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8 BINSTRING SHORT_BINSTRING",
    (_OTHER, 0): "NONE NEWTRUE NEWFALSE FLOAT BINFLOAT LONG4 STRING BINBYTES SHORT_BINBYTES "
    "BINBYTES8 BYTEARRAY8",
    (LIST, 0): "EMPTY_LIST EMPTY_TUPLE EMPTY_SET",
    **{(LIST, count): f"TUPLE{count}" for count in (1, 2, 3)},
    (LIST, _TO_MARK): "LIST TUPLE FROZENSET",
    (DICT, 0): "EMPTY_DICT",
    (DICT, _TO_MARK): "DICT",
    (_EXTEND, 1): "APPEND",
    (_EXTEND, 2): "SETITEM",
    (_EXTEND, _TO_MARK): "APPENDS SETITEMS ADDITEMS",
    (_POP, 1): "POP",
    (_POP, _TO_MARK): "POP_MARK",
    (_MARK, 0): "MARK",
    (_COPY, 0): "DUP",
    (_MEMOIZE, 0): "MEMOIZE",
    (_PUT, 0): "PUT BINPUT LONG_BINPUT",
    (_GET, 0): "GET BINGET LONG_BINGET",
    (_SKIP, 0): "PROTO FRAME",
    (_STOP, 0): "STOP",
    (_CODE, 0): "GLOBAL STACK_GLOBAL INST",
}
_BININT = ord("J")


def opcode_table() -> Array:
    """An argument is so many bytes, a line, or if below -1, has a length of -1 - n bytes."""
    table = np.zeros((256, 3), np.int64)
    counted = {-2: -2, -3: -5, -4: -5, -5: -9}  # pickletools' codes for 1, 4, 4 and 8 bytes
    meanings = {name: meaning for meaning, names in _OPCODES.items() for name in names.split()}
    for opcode in (opcode for opcode in pickletools.opcodes if opcode.name in meanings):
        length = counted.get(opcode.arg.n, opcode.arg.n) if opcode.arg else 0
        table[ord(opcode.code)] = length, *meanings[opcode.name]
    return table


@inline
def _little_endian(data: Bytes, start: int, stop: int) -> int:
    """Of eight bytes at most."""
    return word_at(data, start) if stop - start == 8 else short_word(data, start, stop - start)


@inline
def _argument(data: Bytes, at: int, length: int) -> tuple[int, int]:
    """Where that of the opcode at `at` starts and stops, which may be past the data's end."""
    start, end = at + 1, len(data) - PADDING
    if length == _LINE:
        while at < end and byte_at(data, at) != 10:
            at += 1
        return start, at
    if length < 0:
        start += -1 - length
        length = _little_endian(data, at + 1, start)
    return start, start + length if 0 <= length <= end else end + 1


@helper
def _decimal(data: Bytes, start: int, stop: int) -> int:
    value, stop = 0, stop - (byte_at(data, stop - 1) == 76)  # an L may follow
    for at in range(start, stop):
        if not 48 <= byte_at(data, at) <= 57 or value > 1 << 59:
            return -1
        value = 10 * value + byte_at(data, at) - 48
    return value


@inline
def _number(data: Bytes, start: int, stop: int, length: int) -> int:
    if length == _LINE:
        return _decimal(data, start, stop)
    return _little_endian(data, start, stop) if stop - start <= 8 else -1


@inline
def _add_run(heap: Array, used: int, place: int, stack: Array, first: int, depth: int) -> int:
    heap[used + _EARLIER_RUN], heap[used + _COUNT] = heap[place + _LAST_RUN], depth - first
    heap[place + _LAST_RUN] = used
    heap[place + LENGTH] += depth - first
    for index in range(depth - first):
        heap[used + _RUN_HEADER + index] = stack[first + index]
    return used + _RUN_HEADER + depth - first


@kernel
def lay_out(
    data: Bytes, table: Int64Rows, stack: Int32s, memo: Int32s, heap: Int32s
) -> tuple[int, int, int]:
    """Returns the verdict, the opcode that it stopped at, and the depth of the stack."""
    after = depth = memoized = 0
    used, end = 1, len(data) - PADDING
    while after < end:
        at, code = after, byte_at(data, after)
        length, action, takes = table[code, _ARGUMENT], table[code, _ACTION], table[code, _TAKES]
        start, stop = _argument(data, at, length)
        after = stop + 1 if length == _LINE else stop
        if after > end:
            break
        if depth + 1 >= len(stack):
            return EXCESSIVE, at, depth
        top = stack[depth - 1] if depth else _MARKED
        if action == _GET:
            slot = _number(data, start, stop, length)
            if slot < 0 or slot >= memoized:
                return CORRUPT, at, depth
            stack[depth], depth = memo[slot], depth + 1
        elif action == _MEMOIZE or action == _PUT:
            slot = memoized if action == _MEMOIZE else _number(data, start, stop, length)
            if not 0 <= slot <= memoized + 1 or slot >= len(memo) or top == _MARKED:
                return CORRUPT, at, depth
            memo[slot], memoized = top, max(memoized, slot + 1)
        elif _NUMBER <= action <= _OTHER or action == _MARK or action == _COPY:
            stack[depth] = at if action <= _OTHER else top if action == _COPY else _MARKED
            depth += 1
        elif LIST <= action <= _POP:
            first = depth - max(takes, 0)
            while takes == _TO_MARK and first and stack[first - 1] != _MARKED:
                first -= 1
            below = first - (takes == _TO_MARK)
            if below < (action == _EXTEND) or (action == _EXTEND and stack[below - 1] >= _MARKED):
                return CORRUPT, at, depth
            if used + _HEADER + _RUN_HEADER + depth - first > len(heap):
                return EXCESSIVE, at, depth
            place = ~stack[below - 1] if action == _EXTEND else used
            if action <= DICT:
                heap[used + KIND], heap[used + LENGTH], heap[used + _LAST_RUN] = action, 0, 0
                used += _HEADER
            if action != _POP and first < depth:
                used = _add_run(heap, used, place, stack, first, depth)
            stack[below], depth = ~place, below + (action <= DICT)
        elif action == _STOP and top != _MARKED:
            return SOUND, at, depth
        elif action != _SKIP:
            return NAMES_CODE if action == _CODE else CORRUPT, at, depth
    return CUT, end, depth


@kernel
def copy_items(heap: Int32s, places: Int32s, items: Int32s) -> None:
    """The items of each container in turn."""
    filled = 0
    for place in places:
        filled += heap[place + LENGTH]
        run, stop = heap[place + _LAST_RUN], filled
        while run:
            stop -= heap[run + _COUNT]
            for index in range(heap[run + _COUNT]):
                items[stop + index] = heap[run + _RUN_HEADER + index]
            run = heap[run + _EARLIER_RUN]


@kernel
def find_words(
    data: Bytes, table: Int64Rows, values: Int32s, words: Bytes, count: int, found: Int8s
) -> None:
    """Which of the words each value is, or -1."""
    for index in range(len(values)):
        found[index], at = -1, values[index]
        if at > ABSENT and table[byte_at(data, at), _ACTION] == _TEXT:
            start, stop = _argument(data, at, table[byte_at(data, at), _ARGUMENT])
            found[index] = find_keyword(words, count, data, start, stop)


@kernel
def place_fields(lengths: Int32s, keys: Int8s, values: Int32s, fields: Int32Rows) -> None:
    """`lengths` counts the pairs of each dict, and a key is a row of `fields`, or -1."""
    pair = 0
    for column in range(len(lengths)):
        for _ in range(lengths[column]):
            if keys[pair] >= 0:
                fields[keys[pair], column] = values[pair]
            pair += 1


@kernel
def read_counts(data: Bytes, table: Int64Rows, values: Int32s, counts: Int64s) -> None:
    """Each value as a number. What is negative, too large or no integer gives -1."""
    for index in range(len(values)):
        counts[index], at = -1, values[index]
        if at > ABSENT and table[byte_at(data, at), _ACTION] == _NUMBER:
            code = byte_at(data, at)
            length = table[code, _ARGUMENT]
            start, stop = _argument(data, at, length)
            is_signed = stop > start and (length < _LINE or code == _BININT)
            if not (is_signed and byte_at(data, stop - 1) > 127):
                counts[index] = _number(data, start, stop, length)
