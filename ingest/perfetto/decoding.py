"""Kernels that find packets and list their fields. They check every length against its message."""

from typing import NamedTuple

from tracekit.columns.arrays import MISSING, NO_ROW, Array, Bytes, Int32s, Int64Rows, Int64s, Mask
from tracekit.columns.kernels.interning import InternTable, intern
from tracekit.columns.kernels.jit import helper, inline, kernel
from tracekit.columns.kernels.primitives import byte_at, word_at
from tracekit.columns.kernels.varints import BROKEN, read_varint

from ..protobuf.wire import FIXED32, FIXED64, SIZED, VARINT

PACKET_TAG = 1 << 3 | SIZED
# A field's type is one of these, or the number of a message.
INT, FIXED, TEXT = -1, -2, -3
SKIPPED, PACKET = 0, 1  # codes
DEEPEST = 64
# A packet's span has the place of its tag, and the start and end of its content.
FIRST, START, STOP = range(3)
# The stack has these for each message that is open.
_ROW, _MESSAGE, _STOP = range(3)


class Schema(NamedTuple):
    codes: Int64Rows  # by message and field number; number 0 stands for every field that has none
    types: Int64s  # by code


class Fields(NamedTuple):
    """A row for each message and each value, in the order of the file."""

    code: Bytes
    parent: Int32s
    value: Int64s


@inline
def _payload(data: Bytes, at: int, stop: int, wire_type: int) -> tuple[int, int]:
    """Return a number, or the start of some bytes, and where either ends, or `BROKEN`."""
    if wire_type == VARINT or wire_type == SIZED:
        value, at = read_varint(data, at, stop)
        if wire_type == VARINT or at == BROKEN:
            return value, at
        return at, at + value if 0 <= value <= stop - at else BROKEN
    if wire_type == FIXED64 and stop - at >= 8:
        return word_at(data, at), at + 8
    return 0, at + 4 if wire_type == FIXED32 and stop - at >= 4 else BROKEN


@kernel
def find_packets(data: Bytes, at: int, stop: int, spans: Int64Rows, count: int) -> tuple[int, int]:
    """Add the spans of the whole packets that follow each other. Return their end and count."""
    while at < stop and byte_at(data, at) == PACKET_TAG:
        start, after = _payload(data, at + 1, stop, SIZED)
        if after == BROKEN:
            break
        spans[count, FIRST], spans[count, START], spans[count, STOP] = at, start, after
        at, count = after, count + 1
    return at, count


@inline
def _add(out: Fields, count: int, code: int, parent: int, value: int) -> int:
    out.code[count], out.parent[count], out.value[count] = code, parent, value
    return count + 1


@helper
def _list_packet(
    data: Bytes, at: int, schema: Schema, stack: Array, texts: InternTable, out: Fields, count: int
) -> int:
    """List what is in the message at the bottom of the stack. Return the count, or `BROKEN`."""
    depth = 0
    while depth >= 0:
        parent, message, stop = stack[depth, _ROW], stack[depth, _MESSAGE], stack[depth, _STOP]
        if at == stop:
            depth -= 1
            continue
        tag, at = read_varint(data, at, stop)
        if at == BROKEN or tag < 8:
            return BROKEN
        number, wire_type = tag >> 3, tag & 7
        value, at = _payload(data, at, stop, wire_type)
        if at == BROKEN:
            return BROKEN
        code = schema.codes[message, number] if number < schema.codes.shape[1] else SKIPPED
        kind = schema.types[code]
        scalar = VARINT if kind == INT else FIXED64 if kind == FIXED else BROKEN
        if code == SKIPPED:
            if schema.codes[message, 0] != SKIPPED:
                count = _add(out, count, schema.codes[message, 0], parent, number)
        elif wire_type == scalar:
            count = _add(out, count, code, parent, value)
        elif wire_type != SIZED:
            return BROKEN
        elif kind == TEXT:
            count = _add(out, count, code, parent, intern(texts, data, value, at))
        elif kind >= 0:
            depth += 1
            if depth == len(stack):
                return BROKEN
            stack[depth, _ROW], stack[depth, _MESSAGE], stack[depth, _STOP] = count, kind, at
            count, at = _add(out, count, code, parent, 0), value
        else:
            while value < at:  # a packed list
                item, value = _payload(data, value, at, scalar)
                if value == BROKEN:
                    return BROKEN
                count = _add(out, count, code, parent, item)
    return count


@kernel
def list_fields(
    data: Bytes, spans: Int64Rows, schema: Schema, stack: Int64Rows, texts: InternTable, out: Fields
) -> int:
    """List the fields of each packet that is intact, and return the count of rows.

    A packet's own row has its index in `spans`. There must be a row for each byte and packet.
    """
    count = 0
    for index in range(len(spans)):
        stack[0, _ROW], stack[0, _MESSAGE], stack[0, _STOP] = count, 0, spans[index, STOP]
        first = _add(out, count, PACKET, NO_ROW, index)
        after = _list_packet(data, spans[index, START], schema, stack, texts, out, first)
        count = count if after == BROKEN else after
    return count


@kernel
def running_totals(slots: Int32s, is_set: Mask, values: Int64s, totals: Int64s) -> None:
    """Set each row's slot to its value, or add the value to it, and leave the result in `values`.

    A total that is `MISSING` stays so until it is set.
    """
    for row in range(len(slots)):
        if is_set[row]:
            totals[slots[row]] = values[row]
        elif totals[slots[row]] != MISSING:
            totals[slots[row]] += values[row]
        values[row] = totals[slots[row]]
