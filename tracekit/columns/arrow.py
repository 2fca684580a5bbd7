"""Hands numpy's arrays to Arrow, and holds finished columns in little memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tracekit.columns.arrays import Array, Mask


def with_nulls(values: Array, is_present: Mask) -> Any:
    """Return numbers as an Arrow array without a copy, several times as quickly as `pa.array`."""
    validity = (
        None if is_present.all() else pa.py_buffer(np.packbits(is_present, bitorder="little"))
    )
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def as_labels(codes: Array, labels: Sequence[str], absent: int = -1) -> Any:
    """Return the label of each code as an Arrow dictionary, in which the code `absent` is null."""
    indices = with_nulls(codes.astype(np.int32), codes != absent)
    return pa.DictionaryArray.from_arrays(indices, pa.array(labels, pa.large_string()), safe=False)


class PackedColumn:
    """Holds a column compressed, in blocks that can only be read whole."""

    def __init__(self, values: Array, block_rows: int) -> None:
        self._dtype, self._block_rows = values.dtype, block_rows
        self._blocks = [
            pa.compress(values[first : first + block_rows].data, "lz4", asbytes=True)
            for first in range(0, len(values), block_rows)
        ]

    def __getitem__(self, block: slice) -> Array:
        size = (block.stop - block.start) * self._dtype.itemsize
        packed = self._blocks[block.start // self._block_rows]
        return np.frombuffer(pa.decompress(packed, size, "lz4"), self._dtype)


def release_freed_memory() -> None:
    """Return to the system what other threads have freed, as this one cannot use it again."""
    pa.system_memory_pool().release_unused()
