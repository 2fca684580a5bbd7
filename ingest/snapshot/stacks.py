"""A snapshot's frames as stacks, and what each stack says of its allocation."""

import re
from collections.abc import Iterable
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

import numpy as np

from tracekit.arrays import NO_ROW
from tracekit.readers import Unreadable
from tracekit.schema import Pass, Role

from ..call_tree import CallTree
from .unpickle import REPEATED

_LONGEST_TEXT, _BATCH, _WORD = 500, 256, np.dtype(object).itemsize
_OP = re.compile(r"at::_ops::(\w+?)(?:_[A-Z]\w*)?::(?:call|redispatch)")
_PASSES = {
    r"/optim/\w+\.py": Pass.OPTIMIZER,
    r"autograd::Engine::|/autograd/\S+: (backward|_engine_run_backward|grad)\b": Pass.BACKWARD,
    r"\): (forward|_call_impl)\b": Pass.FORWARD,
}
_PARAMETERS = re.compile(
    r"module\.py\(\d+\): (_apply|to|cuda|load_state_dict)\b|/nn/\S+: __init__|: from_pretrained\b"
)


class Site(NamedTuple):
    stack: int
    op: str | None
    training_pass: Pass
    role: Role


def _text(value: Any) -> str:
    text = value[:_LONGEST_TEXT] if isinstance(value, str) else "?"
    return text.encode(errors="replace").decode()


class Sites:
    def __init__(self, most_frames: int) -> None:
        self._frames_left = most_frames
        self.tree = CallTree()
        self.sites = [Site(NO_ROW, None, Pass.NONE, Role.NONE)]
        self._by_frames: dict[bytes, int] = {b"": 0}
        self._by_names: dict[tuple[str, ...], int] = {(): 0}
        self._names: dict[int, str] = {}

    def _name(self, frame: dict[str, Any]) -> str:
        """A Python frame as Kineto names it. A C++ frame begins with a blank."""
        if (name := self._names.get(id(frame))) is None:
            file, function, line = _text(frame["filename"]), _text(frame["name"]), frame["line"]
            is_python = file.endswith(".py") or file.startswith("<")
            name = f"{file}({int(line)}): {function}" if is_python else f" {function}"
            self._names[id(frame)] = name
        return name

    def _describe(self, names: tuple[str, ...]) -> Site:
        whole = "\n".join(names).replace("\\", "/")
        ops = _OP.findall(whole)
        return Site(
            self.tree.path(name for name in reversed(names) if name[0] != " "),
            f"aten::{ops[-1]}" if ops else None,
            next((kind for rule, kind in _PASSES.items() if re.search(rule, whole)), Pass.NONE),
            Role.PARAMETERS if _PARAMETERS.search(whole) else Role.NONE,
        )

    def numbers(self, stacks: Iterable[Any]) -> list[int]:
        """Each list of frames as an index into `sites`. Frames are mostly shared objects."""
        known, numbers, rest = self._by_frames, [], iter(stacks)
        while batch := list(islice(rest, _BATCH)):
            ends = list(accumulate(map(len, batch)))
            self._frames_left -= ends[-1]
            if self._frames_left < 0:
                raise Unreadable(REPEATED)
            # The bytes of an array of objects are their addresses, which is twice as quick as id().
            addresses = np.fromiter(chain.from_iterable(batch), object, ends[-1]).tobytes()
            for frames, end in zip(batch, ends, strict=True):
                key = addresses[_WORD * (end - len(frames)) : _WORD * end]
                if (number := known.get(key)) is None:
                    names = tuple(map(self._name, frames))
                    number = known[key] = self._by_names.setdefault(names, len(self.sites))
                    if number == len(self.sites):
                        self.sites.append(self._describe(names))
                numbers.append(number)
        return numbers
