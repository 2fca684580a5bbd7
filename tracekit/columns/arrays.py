"""Defines array types, and a table of equally long numpy columns."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray


class Layout(NamedTuple):
    """States the type of a kernel's array, which is contiguous."""

    dtype: type
    dimensions: int = 1


Array: TypeAlias = NDArray[Any]
Columns: TypeAlias = dict[str, Array]
Bytes: TypeAlias = Annotated[NDArray[np.uint8], Layout(np.uint8)]
Mask: TypeAlias = Annotated[NDArray[np.bool_], Layout(np.bool_)]
Int8s: TypeAlias = Annotated[Array, Layout(np.int8)]
Int16s: TypeAlias = Annotated[Array, Layout(np.int16)]
Int32s: TypeAlias = Annotated[Array, Layout(np.int32)]
Int64s: TypeAlias = Annotated[Array, Layout(np.int64)]
Floats: TypeAlias = Annotated[Array, Layout(np.float64)]
MaskRows: TypeAlias = Annotated[Array, Layout(np.bool_, 2)]
Int32Rows: TypeAlias = Annotated[Array, Layout(np.int32, 2)]
Int64Rows: TypeAlias = Annotated[Array, Layout(np.int64, 2)]

MISSING = -(2**63)
"""In an int64 column, this means that the trace did not record the value."""
NO_ROW = -1
"""In a column of row numbers, this means that there is no such row."""
BLOCK_ROWS = 1 << 16
"""Temporary arrays of this many rows stay in the CPU's cache."""


def row_count(table: Mapping[str, Array]) -> int:
    return len(next(iter(table.values()), ()))


def take(values: Array, rows: Array) -> Array:
    """Return `values[rows]`. numpy alone would first copy all of narrow `rows` to 64 bits."""
    if len(rows) <= BLOCK_ROWS or rows.dtype == np.intp:
        return values.take(rows)
    found = np.empty(len(rows), values.dtype)
    for first in range(0, len(rows), BLOCK_ROWS):
        found[first : first + BLOCK_ROWS] = values.take(rows[first : first + BLOCK_ROWS])
    return found


def select(table: Mapping[str, Array], rows: Array) -> Columns:
    """Return the rows that a mask or a list of row numbers picks."""
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    return {name: take(column, rows) for name, column in table.items()}


def is_any_of(codes: Array, wanted: Iterable[int]) -> Mask:
    """Return which codes are among `wanted`. For bytes this is far quicker than `np.isin`."""
    found = np.zeros(len(codes), bool)
    for code in wanted:
        found |= codes == int(code)
    return found


def no_rows(count: int) -> Array:
    return np.full(count, NO_ROW, np.int32)


def follow(rows: Array, targets: Array, default: int = NO_ROW) -> Array:
    """Return `targets[rows]`, with `default` wherever `rows` is `NO_ROW`."""
    if len(targets) <= len(rows):  # `NO_ROW` then indexes the default
        return take(np.concatenate([targets, np.array([default], targets.dtype)]), rows)
    found = take(targets, rows)
    found[rows == NO_ROW] = default
    return found


def sort_order(first: Array, *later: Array) -> Array:
    """Return a stable order by several keys, quickly if the first is nearly sorted and unique."""
    order = np.argsort(first, kind="stable")
    is_same = np.diff(first.take(order)) == 0
    tied = np.flatnonzero(np.append(is_same, False) | np.append(False, is_same))
    rows = order[tied]
    order[tied] = rows[np.lexsort([key[rows] for key in (*reversed(later), first)])]
    return order
