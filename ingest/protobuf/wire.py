"""Walks the fields of a message without a schema, and without copying them."""

from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

Data = bytes | mmap
VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5


class Field(NamedTuple):
    number: int
    wire_type: int
    value: int  # of a varint
    first: int  # where its tag starts
    start: int  # where its payload starts
    stop: int  # where it claims to end, which in a cut file is past the end

    def is_sized(self, number: int) -> bool:
        return self.number == number and self.wire_type == SIZED


def _varint(data: Data, at: int, stop: int) -> tuple[int, int] | None:
    value = 0
    for index in range(at, min(at + 10, stop)):
        value |= (data[index] & 0x7F) << 7 * (index - at)
        if data[index] < 0x80:
            return value, index + 1
    return None


def field_at(data: Data, at: int, stop: int) -> Field | None:
    """None if no field starts there."""
    if not (tag := _varint(data, at, stop)) or tag[0] < 8:
        return None
    number, wire_type, start = tag[0] >> 3, tag[0] & 7, tag[1]
    if wire_type in (FIXED64, FIXED32):
        return Field(number, wire_type, 0, at, start, start + (8 if wire_type == FIXED64 else 4))
    if wire_type not in (VARINT, SIZED) or not (found := _varint(data, start, stop)):
        return None
    value, after = found
    if wire_type == SIZED:
        return Field(number, SIZED, 0, at, after, after + value)
    return Field(number, VARINT, (value + 2**63) % 2**64 - 2**63, at, start, after)


def fields(data: Data, at: int, stop: int) -> Iterator[Field]:
    """The fields up to the first fault. The last may claim to end after `stop`."""
    while at < stop and (field := field_at(data, at, stop)):
        yield field
        at = field.stop


def descend(data: bytes, *numbers: int) -> bytes | None:
    """The first payload at a path of field numbers, or as much of it as there is."""
    for number in numbers:
        if not (field := next((f for f in fields(data, 0, len(data)) if f.is_sized(number)), None)):
            return None
        data = data[field.start : field.stop]
    return data
