"""Interns the strings of one recording, whose columns hold their ids."""

import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tracekit.columns.arrays import Array, Bytes, take
from tracekit.columns.arrow import with_nulls
from tracekit.columns.kernels.bytewise import PADDING
from tracekit.columns.kernels.interning import NO_TEXT, intern_all, new_table, renumber_densely

_ADDING = threading.Lock()  # the ranks of one capture share their strings, on several threads


def factorise(ids: Array, limit: int) -> tuple[Array, Array]:
    """Return the distinct ids, and each id's index among them. They are int32, below `limit`."""
    dense, distinct = np.empty(len(ids), np.int32), np.empty(min(len(ids), limit), np.int32)
    count = renumber_densely(np.ascontiguousarray(ids), np.zeros(limit, np.int32), dense, distinct)
    return distinct[:count], dense


class Strings:
    def __init__(self) -> None:
        self._table = new_table(1 << 10, 1 << 16)

    def __len__(self) -> int:
        return int(self._table.size[0])

    def __getitem__(self, text_id: int) -> str:
        """Return the text, which for `NO_TEXT` is empty."""
        start, stop = self._table.offsets[text_id : text_id + 2]
        return self._table.text[start:stop].tobytes().decode()

    def __getstate__(self) -> tuple[Bytes, Array]:
        offsets = self._table.offsets[1 : len(self) + 1]
        return self._table.text[: offsets[-1] + PADDING], offsets

    def __setstate__(self, state: tuple[Bytes, Array]) -> None:
        self._table = new_table(0, 0)
        self.add_packed(*state)

    def add_packed(self, text: Bytes, offsets: Array) -> Array:
        """Add the UTF-8 strings that `offsets` marks out in padded `text`, and return their ids."""
        with _ADDING:
            return self._add_packed(text, offsets)

    def _add_packed(self, text: Bytes, offsets: Array) -> Array:
        ids = np.empty(len(offsets) - 1, np.int32)
        strings = len(self) + len(ids) + 1
        text_bytes = int(self._table.offsets[len(self)] + offsets[-1] - offsets[0]) + PADDING
        if strings > len(self._table.offsets) or text_bytes > len(self._table.text):
            larger = new_table(strings, 2 * text_bytes)
            intern_all(larger, *self.__getstate__(), np.empty(len(self) - 1, np.int32))
            self._table = larger
        intern_all(self._table, text, offsets, ids)
        return ids

    def add_all(self, texts: Sequence[str | None] | Any) -> Array:
        """Add a list or an Arrow array of strings, and return their ids. A null gets `NO_TEXT`."""
        array = pa.concat_arrays([pa.array(texts).cast(pa.large_string())])
        _, offsets, text = array.buffers()
        ids = self.add_packed(
            np.concatenate([np.frombuffer(text, np.uint8), np.zeros(PADDING, np.uint8)]),
            np.frombuffer(offsets, np.int64, len(array) + 1).copy(),
        )
        ids[array.is_null().to_numpy(zero_copy_only=False)] = NO_TEXT
        return ids

    def add(self, text: str) -> int:
        return int(self.add_all([text])[0])

    def mentions(self, fragment: str) -> bool:
        """Return whether any string may contain the fragment: a cheap test before a costly one."""
        return re.search(re.escape(fragment.encode()), self.__getstate__()[0].data) is not None

    def distinct(self, ids: Array) -> tuple[list[str], Array]:
        """Return the distinct texts among the ids, and each id's index among them."""
        distinct, dense = factorise(ids, len(self))
        return self._all().take(distinct).to_pylist(), dense

    def evaluate(self, ids: Array, function: Callable[[str], Any], dtype: type) -> Array:
        """Return `function(text)` for each id, calling it once for each distinct text."""
        texts, dense = self.distinct(ids)
        values: Array = np.array([function(text) for text in texts], dtype)
        return take(values, dense)

    def rewrite(self, ids: Array, function: Callable[[str], str | None]) -> Array:
        """Return the id of `function(text)` for each id, calling it once for each distinct text."""
        texts, dense = self.distinct(ids)
        return take(self.add_all([function(text) for text in texts]), dense)

    def matches(self, ids: Array, pattern: str) -> Array:
        fullmatch = re.compile(pattern, re.S).fullmatch
        return self.evaluate(ids, lambda text: fullmatch(text) is not None, bool)

    def to_arrow(self, ids: Array) -> Any:
        """Return a dictionary array that holds only the strings that it uses."""
        distinct, dense = factorise(ids, len(self))
        # DuckDB 1 applies a JSON function to a whole dictionary, and would fail on the empty text.
        for unused in np.flatnonzero(distinct == NO_TEXT):
            dense -= dense >= max(unused, 1)
            distinct = np.delete(distinct, unused)
        indices = with_nulls(dense, ids != NO_TEXT)
        return pa.DictionaryArray.from_arrays(indices, self._all().take(distinct), safe=False)

    def _all(self) -> Any:
        text, offsets, _, size = self._table
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
        return pa.Array.from_buffers(pa.large_string(), int(size[0]), buffers)
