"""Saves an ingest's checkpoints between its tasks, and loads them again if it is resumed."""

import io
import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import numpy as np
import xxhash

from tracekit.base.paths import replace_bytes

# Others may be able to write to the store, so loading must not run what they choose.
_CLASSES = {
    "collections": ("Counter",),
    "numpy": ("dtype", "ndarray"),
    "tracekit.base.diagnostics": ("Findings",),
    "tracekit.base.op_costs": ("Sequences",),
    "tracekit.loading.normalise.graphs.lending": ("GraphRole",),
    "tracekit.loading.inputs.names": ("Named",),
    "tracekit.loading.normalise.dumps": ("Dump", "Head"),
    "tracekit.loading.normalise.duplicates": ("Contents",),
    "tracekit.loading.normalise.extent": ("Extent",),
    "tracekit.loading.normalise.ranks": ("Placement",),
    "tracekit.loading.recording": ("Batch", "Fidelity", "Recording", "Track"),
    "tracekit.columns.strings": ("Strings",),
    "tracekit.loading.tasks": ("Read", "Written"),
}
# numpy's own functions for this are private, so their names are asked of it.
_NUMPY_MAKERS = {
    (maker.__module__, maker.__name__)
    for value in (np.zeros(4), np.zeros(4)[::2], np.int64(0))
    for maker in cast(tuple[Any, ...], value.__reduce_ex__(5))[:1]
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _CLASSES.get(module, ()) and (module, name) not in _NUMPY_MAKERS:
            raise OSError(f"an unfinished run holds a {module}.{name}, which no ingest wrote")
        return super().find_class(module, name)


def _digest(parts: Iterable[Any]) -> bytes:
    digest = xxhash.xxh3_64()
    for part in parts:
        digest.update(part)
    return digest.digest()


def _check(found: bytes, parts: Iterable[Any]) -> None:
    """Fail if a checkpoint is damaged, as after a power loss. Kernels check no bounds."""
    if found != _digest(parts):
        raise OSError("the checkpoint of an interrupted ingest is damaged. Ingest again")


def save_checkpoint(path: Path, value: object) -> None:
    """Save a value atomically. Arrays go to a file of their own, so that none is copied."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(value, 5, buffer_callback=buffers.append)
    arrays = [buffer.raw() for buffer in buffers]
    if arrays:
        with path.with_suffix(".arrays").open("wb") as file:
            for array in arrays:
                file.write(array)
    sizes = np.array([len(arrays), *map(len, arrays)], np.int64)
    head = _digest(arrays) + sizes.tobytes() + rest
    replace_bytes(path, _digest([head]) + head)


def load_checkpoint(path: Path) -> Any:
    head = io.BytesIO(data := path.read_bytes())
    _check(head.read(8), [data[8:]])
    digest, (count,) = head.read(8), np.frombuffer(head.read(8), np.int64)
    buffers = [np.empty(size, np.uint8) for size in np.frombuffer(head.read(8 * count), np.int64)]
    if buffers:
        with path.with_suffix(".arrays").open("rb") as file:
            for buffer in buffers:
                for start in range(0, len(buffer), step := 1 << 26):
                    file.readinto(buffer[start : start + step].data)
    _check(digest, buffers)
    return _Unpickler(head, buffers=buffers).load()


def discard(path: Path) -> None:
    for part in (path, path.with_suffix(".arrays")):
        part.unlink(missing_ok=True)
