"""Loads a pickle of plain containers, without running it or being exhausted by it."""

import io
import pickle
import pickletools
from concurrent.futures import Executor, wait
from typing import Any, NoReturn

import numpy as np

from tracekit.arrays import Array, Bytes
from tracekit.kernels.jit import helper, kernel
from tracekit.readers import Unreadable
from tracekit.threads import thread_pool

from . import names_code

_ARGUMENT, _POPS, _PUSHES, _ACTION = range(4)
_UNKNOWN, _PLAIN, _MARK, _TUPLE, _MEMOIZE, _PUT, _GET, _STOP, _INTEGER, _COPY = range(10)
_ACTIONS = {"MARK": _MARK, "MEMOIZE": _MEMOIZE, "STOP": _STOP, "DUP": _COPY}
_ACTIONS |= dict.fromkeys(("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "FROZENSET"), _TUPLE)
_ACTIONS |= dict.fromkeys(("PUT", "BINPUT", "LONG_BINPUT"), _PUT)
_ACTIONS |= dict.fromkeys(("GET", "BINGET", "LONG_BINGET"), _GET)
_ACTIONS |= dict.fromkeys(("INT", "LONG", "LONG1", "LONG4"), _INTEGER)
_TO_MARK, _LINE, _TWO_LINES = -1, -1, -100
_HEAVIEST_KEY, _DEEPEST_STACK = 1000, 1 << 22
_SOUND, _CUT, _CORRUPT, _EXCESSIVE = range(4)
REPEATED = (
    "its containers refer to themselves, or are repeated or nested far more than any snapshot's"
)
_FAULTS = {
    _CUT: "the pickle is cut short, and cannot be read in part. Save the snapshot again",
    _CORRUPT: "the pickle is corrupt",
    _EXCESSIVE: REPEATED,
}


def _opcodes() -> Array:
    """An argument is so many bytes, a line or two, or if below -1, has a length of -1 - n bytes."""
    table = np.zeros((256, 4), np.int64)
    counted = {-2: -2, -3: -5, -4: -5, -5: -9}  # pickletools' codes for 1, 4, 4 and 8 bytes
    for opcode in pickletools.opcodes:
        length = counted.get(opcode.arg.n, opcode.arg.n) if opcode.arg else 0
        length = _TWO_LINES if opcode.name in ("GLOBAL", "INST") else length
        before, pushes = opcode.stack_before, len(opcode.stack_after)
        pops = len(before)
        if pickletools.markobject in before:  # a container beneath the mark stays
            pops, pushes = _TO_MARK, pushes - before.index(pickletools.markobject)
        table[ord(opcode.code)] = length, pops, pushes, _ACTIONS.get(opcode.name, _PLAIN)
    return table


@helper
def _argument(data: Bytes, at: int, length: int) -> tuple[int, int]:
    """Where it ends, and its value as a number."""
    value, width = 0, length if length >= 0 else -1 - length
    if length in (_LINE, _TWO_LINES):
        for _ in range(1 if length == _LINE else 2):
            while at < len(data) and data[at] != 10:
                value = min(value, 1 << 56) * 10 + int(np.int64(data[at])) - 48
                at += 1
            at += 1
        return at, value
    for index in range(min(width, len(data) - at)):
        value |= int(np.int64(data[at + index])) << 8 * index
    if length < 0 and not 0 <= value <= len(data):
        return len(data) + 1, 0
    return at + width + (value if length < 0 else 0), value


@kernel
def check_opcodes(data: Bytes, table: Array, stack: Array, memo: Array, checked: Array) -> int:
    """Finds what would make the unpickler itself hang, crash or allocate without bound.

    Hashing a key costs its weight: 1, and for a tuple that of all within it. A mark weighs 0.
    `checked` shows another thread how many bytes have been found sound.
    """
    at = depth = memoized = 0
    while at < len(data):
        opcode, began = table[data[at]], at
        checked[0] = at
        action, pops, weight = opcode[_ACTION], opcode[_POPS], 1
        at, value = _argument(data, at + 1, opcode[_ARGUMENT])
        if at > len(data) or action == _STOP or action == _UNKNOWN:
            return _CUT if at > len(data) else _SOUND if action == _STOP else _CORRUPT
        if action == _PUT or action == _MEMOIZE or action == _GET:
            slot = memoized if action == _MEMOIZE else value
            if not 0 <= slot <= memoized + 1 or not (depth or action == _GET):
                return _CORRUPT
            if action != _GET:
                memo[slot], memoized = stack[depth - 1], max(memoized, slot + 1)
                continue
            weight = max(memo[slot], 1)
        while pops:
            if not depth:
                return _CORRUPT
            depth -= 1
            weight += stack[depth] if action == _TUPLE or action == _COPY else 0
            pops = pops - 1 if pops > 0 else pops * (stack[depth] != 0)
        weight += (at - began) // 8 if action == _INTEGER else 0
        if weight > _HEAVIEST_KEY or depth + 2 > len(stack):
            return _EXCESSIVE
        for _ in range(opcode[_PUSHES]):
            stack[depth] = 0 if action == _MARK else weight
            depth += 1
    return _CUT


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise names_code(f"{module}.{name}")


class _CheckedBytes(io.RawIOBase):
    """Gives the unpickler no byte that the check, running ahead on another core, has not passed."""

    def __init__(self, data: bytes, pool: Executor) -> None:
        stack, memo = np.zeros(_DEEPEST_STACK, np.int16), np.zeros(2 * len(data) + 2, np.int16)
        self._data, self._checked = io.BytesIO(data), np.zeros(1, np.int64)
        arrays = np.frombuffer(data, np.uint8), _opcodes(), stack, memo, self._checked
        self.fault = pool.submit(check_opcodes, *arrays)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self._checked[0] < self._data.tell() + len(buffer) and not self.fault.done():
            wait([self.fault], 0.002)
        if self.fault.done() and self.fault.result():
            raise Unreadable(_FAULTS[self.fault.result()])
        return self._data.readinto(buffer)


def load_plain(data: bytes) -> Any:
    with thread_pool(1) as pool:
        checked = _CheckedBytes(data, pool)
        try:
            return _PlainUnpickler(io.BufferedReader(checked, 1 << 18)).load()
        except Unreadable:
            raise
        except Exception as error:  # the documentation allows the unpickler any exception
            cause = _FAULTS.get(checked.fault.result(), f"{_FAULTS[_CORRUPT]}: {error!s:.200}")
            raise Unreadable(cause) from error
