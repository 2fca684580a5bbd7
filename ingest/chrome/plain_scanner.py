"""Walks a chunk as `scanner.py` does, for as long as there is nothing unusual in it."""

from tracekit.columns.arrays import Array, Bytes, Int64Rows, Int64s
from tracekit.columns.kernels.ascii import (
    CLOSE_BRACE,
    CLOSE_BRACKET,
    COMMA,
    OPEN_BRACE,
    OPEN_BRACKET,
    QUOTE,
)
from tracekit.columns.kernels.bytewise import skip_space
from tracekit.columns.kernels.interning import TABLE_FULL, InternTable, find_keyword, intern
from tracekit.columns.kernels.jit import helper, kernel
from tracekit.columns.kernels.primitives import byte_at

from .places import (
    AFTER_COMMA,
    AFTER_OPENING,
    AFTER_VALUE,
    FINISHED,
    IN_EVENTS,
    IN_LINES,
    IN_MEMBERS,
    LARGEST_RECORD,
    LAST,
    LOST,
    NO_ROOM,
    OPEN_DOCUMENTS,
    OUTSIDE,
    PAUSED,
    PLACE,
    POSITION,
    ROWS,
)
from .plain import UNUSUAL, copy_plain_value, parse_plain_record, read_plain_key
from .record import (
    ALL_KEYS,
    ARGS,
    DOCUMENT,
    EVENT_LIST,
    MEMBER,
    NAME,
    OFFSET,
    PHASE,
    Workspace,
    keys_to_lift,
)
from .templates import Templates, learn_record, match_record


@helper
def _parse_member(
    data: Bytes, at: int, strings: InternTable, text: Bytes, row: Array, number_at: Array
) -> int:
    """Read one of the document's members as a row, or stop after the `[` of its events."""
    start = at + 1
    stop, at = read_plain_key(data, at)
    if at < 0:
        return UNUSUAL
    event_list = find_keyword(EVENT_LIST, 2, data, start, stop)
    if event_list >= 0:
        row[PHASE] = DOCUMENT
        return at + 1 if event_list == 0 and byte_at(data, at) == OPEN_BRACKET else UNUSUAL
    at, length = copy_plain_value(data, at, text, 0, 0, row, number_at)
    if at < 0:
        return UNUSUAL
    at = skip_space(data, at)
    if byte_at(data, at) != COMMA and byte_at(data, at) != CLOSE_BRACE:
        return UNUSUAL
    row[PHASE], row[NAME] = MEMBER, intern(strings, data, start, stop)
    row[ARGS] = intern(strings, text, 0, length)
    return at


@kernel
def scan_plain(
    data: Bytes,
    end: int,
    work: Workspace,
    templates: Templates,
    number_at: Int64s,
    rows: Int64Rows,
    progress: Int64s,
) -> int:
    """Scan from `progress`, and update it. It is `PAUSED` before anything that is not plain."""
    strings, args, other_keys = work.strings, work.args, work.other_keys
    at, place, last, count = progress[POSITION], progress[PLACE], progress[LAST], progress[ROWS]
    outcome = PAUSED
    while True:
        at = skip_space(data, at)
        if at >= end or count == len(rows):
            outcome = FINISHED if at >= end else NO_ROOM
            break
        if last == LOST:
            break
        byte, row = byte_at(data, at), rows[count]
        is_member = byte == QUOTE and place == IN_MEMBERS and last != AFTER_VALUE
        is_in_events = place == IN_EVENTS and last != AFTER_VALUE
        if is_member or (byte == OPEN_BRACE and (is_in_events or place <= IN_LINES)):
            after = UNUSUAL if is_member else match_record(templates, data, at, row)
            if after < 0:
                key_count = ALL_KEYS
                while not is_member:
                    after = parse_plain_record(
                        data, at, strings, args, other_keys, key_count, row, number_at
                    )
                    if after < 0 or keys_to_lift(row) >= key_count:
                        break
                    key_count = keys_to_lift(row)
                if is_member:
                    after = _parse_member(data, at, strings, args, row, number_at)
                if after < 0 or after - at > LARGEST_RECORD:
                    break
                if row[PHASE] == DOCUMENT:
                    if is_member:
                        at, place, last = after, IN_EVENTS, AFTER_OPENING
                        continue
                    if place != OUTSIDE:
                        break
                    progress[OPEN_DOCUMENTS] += 1
                    at, place, last = at + 1, IN_MEMBERS, AFTER_OPENING
                    continue
                for field in range(NAME, ARGS + 1):
                    if row[field] == TABLE_FULL:
                        return NO_ROOM
                if not is_member:
                    learn_record(templates, data, after, row, number_at)
            row[OFFSET], place = at, IN_LINES if place == OUTSIDE else place
            at, last, count = after, AFTER_VALUE, count + 1
            continue
        if byte == COMMA and last == AFTER_VALUE and place > IN_LINES:
            last = AFTER_COMMA
        elif byte == OPEN_BRACKET and place == OUTSIDE:
            if byte_at(data, skip_space(data, at + 1)) != OPEN_BRACE:
                break
            place, last = IN_EVENTS, AFTER_OPENING
        elif byte == CLOSE_BRACKET and place == IN_EVENTS and last != AFTER_COMMA:
            place, last = IN_MEMBERS, AFTER_VALUE
        elif byte == CLOSE_BRACE and place == IN_MEMBERS and last != AFTER_COMMA:
            progress[OPEN_DOCUMENTS] -= 1
            place, last = OUTSIDE, AFTER_OPENING
        else:
            break
        at += 1
    progress[POSITION], progress[PLACE], progress[LAST], progress[ROWS] = at, place, last, count
    return outcome
