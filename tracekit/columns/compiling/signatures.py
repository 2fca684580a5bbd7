"""Reads a kernel's types from its annotations, and lays its arguments out as 64-bit words."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias, get_args, get_type_hints

import numpy as np

from tracekit.columns.arrays import Layout

RESULT_WORDS = 4
"""A call's words begin with this many for the result."""


class Record(NamedTuple):
    """A named tuple, with the types of its fields."""

    python_class: type
    fields: tuple["Type", ...]


Type: TypeAlias = type[int] | Layout | Record


class Signature(NamedTuple):
    arguments: tuple[Type, ...]
    result: Any
    """It is None, `int`, `bool`, or a tuple of integers."""

    @property
    def result_count(self) -> int:
        return 0 if self.result is None else len(get_args(self.result)) or 1


def _type_of(annotation: Any) -> Type:
    if annotation in (int, bool):
        return bool if annotation is bool else int
    if hasattr(annotation, "_fields"):
        fields = get_type_hints(annotation, include_extras=True).values()
        return Record(annotation, tuple(map(_type_of, fields)))
    layout: Layout = annotation.__metadata__[0]
    return layout


def signature_of(function: Callable[..., Any]) -> Signature:
    *arguments, result = function.__annotations__.values()
    return Signature(tuple(map(_type_of, arguments)), result)


def add_words(types: Iterable[Type], values: Iterable[Any], words: list[int]) -> bool:
    """Append the values as numba passes them. Return whether they have the declared types."""
    for kind, value in zip(types, values, strict=True):
        if isinstance(kind, Layout):
            if not (
                isinstance(value, np.ndarray)
                and value.dtype == kind.dtype
                and value.ndim == kind.dimensions
                and value.flags.c_contiguous
                and value.flags.aligned
            ):
                return False
            # The zeros stand for the array's owners, which a kernel has no use for.
            words += (0, 0, value.size, value.itemsize, value.ctypes.data)
            words += (*value.shape, *value.strides)
        elif isinstance(kind, Record):
            if not add_words(kind.fields, value, words):
                return False
        else:
            words.append(int(value))
    return True


def word_count(types: Iterable[Type]) -> int:
    count = 0
    for kind in types:
        if isinstance(kind, Layout):
            count += 5 + 2 * kind.dimensions
        else:
            count += word_count(kind.fields) if isinstance(kind, Record) else 1
    return count
