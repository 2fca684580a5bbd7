"""Kernels that decode XEvent and XStat messages. They check every length against its message."""

from tracekit.columns.arrays import MISSING, Array, Bytes, Int64Rows, Int64s
from tracekit.columns.kernels.bytewise import PADDING, copy_bytes
from tracekit.columns.kernels.interning import TABLE_FULL, InternTable, intern
from tracekit.columns.kernels.jit import inline, kernel
from tracekit.columns.kernels.primitives import byte_at, put_byte, word_at
from tracekit.columns.kernels.varints import BROKEN, read_varint

EVENT_TAG = 4 << 3 | 2
_STAT_TAG = 4 << 3 | 2
_METADATA_TAG, _OFFSET_TAG, _DURATION_TAG, _OCCURRENCES_TAG = 1 << 3, 2 << 3, 3 << 3, 5 << 3
# An XStat's tags, each of which is a type of value.
DOUBLE, UNSIGNED, SIGNED, TEXT, BINARY, REFERENCE = 17, 24, 32, 42, 50, 56
# The columns that `decode_events` fills. One for each lifted stat follows.
METADATA, OFFSET, DURATION, STATS, FIRST_LIFTED = range(5)
# And those of `decode_stats`.
OWNER, NAME, TYPE, VALUE = range(4)


@inline
def _varint(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    if at < stop and byte_at(data, at) < 0x80:
        return byte_at(data, at), at + 1
    return read_varint(data, at, stop)


@inline
def _field(data: Bytes, at: int, stop: int) -> tuple[int, int, int]:
    """Its tag; its number, or where its payload starts; and where it ends, or `BROKEN`."""
    tag, at = _varint(data, at, stop)
    if at == BROKEN or tag < 8:
        return 0, 0, BROKEN
    if tag & 5 == 0:  # a varint, or a length
        value, at = _varint(data, at, stop)
        if tag & 2 == 0 or at == BROKEN:
            return tag, value, at
        return tag, at, at + value if 0 <= value <= stop - at else BROKEN
    if tag & 7 == 1 and stop - at >= 8:
        return tag, word_at(data, at), at + 8
    return tag, 0, at + 4 if tag & 7 == 5 and stop - at >= 4 else BROKEN


@inline
def _stat(data: Bytes, at: int, stop: int) -> tuple[int, int, int, int]:
    """Its name's id; its type, or `BROKEN`; its value; and where that value ends."""
    name = kind = value = value_stop = 0
    while at < stop:
        tag, number, at = _field(data, at, stop)
        if at == BROKEN:
            return 0, BROKEN, 0, 0
        if tag == _METADATA_TAG:
            name = number
        elif 2 <= tag >> 3 <= 7:
            kind, value, value_stop = tag, number, at
    return name, kind, value, value_stop


@inline
def _keep(data: Bytes, start: int, stop: int, scratch: Bytes, kept: int) -> int:
    if stop + PADDING <= len(data):  # a mapped file has none of its own to read into
        return copy_bytes(data, start, stop, scratch, kept)
    for at in range(start, stop):
        kept = put_byte(scratch, kept, byte_at(data, at))
    return kept


@inline
def _event(data: Bytes, at: int, stop: int, lifted: Array, row: Array, scratch: Bytes) -> int:
    """Fill `row`, and copy the rest to `scratch`. Returns that copy's length, or `BROKEN`."""
    for column in range(len(row)):
        row[column] = 0 if column < FIRST_LIFTED else MISSING
    kept = 0
    while at < stop:
        tag, value, after = _field(data, at, stop)
        if after == BROKEN:
            return BROKEN
        is_kept = tag == _METADATA_TAG or tag == _STAT_TAG
        if tag == _STAT_TAG:
            name, kind, number, _ = _stat(data, value, after)
            if kind == BROKEN:
                return BROKEN
            for index in range(len(lifted) if kind == SIGNED or kind == UNSIGNED else 0):
                if lifted[index] == name:
                    row[FIRST_LIFTED + index], is_kept = number, False
        elif tag == _METADATA_TAG or tag == _OFFSET_TAG or tag == _DURATION_TAG:
            row[(tag >> 3) - 1] = value
        elif tag == _OCCURRENCES_TAG:
            row[OFFSET] = MISSING
        if is_kept:
            kept = _keep(data, at, after, scratch, kept)
        at = after
    return kept


@kernel
def decode_events(
    data: Bytes,
    at: int,
    stop: int,
    lifted: Int64s,
    rows: Int64Rows,
    count: int,
    table: InternTable,
    scratch: Bytes,
) -> tuple[int, int, int]:
    """Decode a line's events until something else comes or there is no room.

    An event's metadata id and the stats that are not `lifted` are interned together, as `STATS`.
    Returns where it stopped, the new count of events, and the events that were broken.
    """
    broken = 0
    while at < stop and count < len(rows):
        tag, start, after = _field(data, at, stop)
        if tag != EVENT_TAG or after == BROKEN or after - start > len(scratch) // 2:
            break
        kept = _event(data, start, after, lifted, rows[count], scratch)
        if kept == BROKEN:
            broken += 1
        else:
            rows[count, STATS] = intern(table, scratch, 0, kept)
            if rows[count, STATS] == TABLE_FULL:
                break
            count += 1
        at = after
    return at, count, broken


@kernel
def decode_stats(
    data: Bytes, offsets: Int64s, tag_wanted: int, rows: Int64Rows, spans: Int64Rows
) -> int:
    """A row for each stat of each message, and a span for each text. Returns the count of rows."""
    count = texts = 0
    for owner in range(len(offsets) - 1):
        at, stop = offsets[owner], offsets[owner + 1]
        while BROKEN < at < stop:
            tag, start, at = _field(data, at, stop)
            if tag != tag_wanted or at == BROKEN:
                continue
            name, kind, value, value_stop = _stat(data, start, at)
            if kind == TEXT or kind == BINARY:
                spans[texts, 0], spans[texts, 1] = value, value_stop
                value = texts
                texts += 1
            if kind > 0:
                row = rows[count]
                row[OWNER], row[NAME], row[TYPE], row[VALUE] = owner, name, kind, value
                count += 1
    return count
