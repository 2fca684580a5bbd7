"""Reads protobuf's integers of varying length."""

from tracekit.columns.arrays import Bytes
from tracekit.columns.kernels.jit import inline
from tracekit.columns.kernels.primitives import byte_at

BROKEN = -1


@inline
def read_varint(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Return the value and where it ends, or `BROKEN` if that is not before `stop`."""
    value = shift = 0
    while at < stop and shift < 70:
        byte = byte_at(data, at)
        value |= (byte & 0x7F) << shift
        at += 1
        shift += 7
        if byte < 0x80:
            return value, at
    return 0, BROKEN
