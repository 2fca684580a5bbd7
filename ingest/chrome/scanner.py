"""Walks a chunk of a Chrome trace from record to record, and finds its footing after damage.

All that the scanner carries from one record to the next is a `place` and what came `last`. So a
chunk can be scanned from a guess at those two, and the guess checked afterwards.
"""

from tracekit.columns.arrays import MISSING, Array, Bytes, Int64Rows, Int64s
from tracekit.columns.kernels import json_faults as faults
from tracekit.columns.kernels.ascii import (
    CLOSE_BRACE,
    CLOSE_BRACKET,
    COMMA,
    OPEN_BRACE,
    OPEN_BRACKET,
    QUOTE,
)
from tracekit.columns.kernels.bytewise import skip_plain, skip_space
from tracekit.columns.kernels.interning import TABLE_FULL, find_keyword, intern, keyword_list
from tracekit.columns.kernels.jit import helper, inline, kernel
from tracekit.columns.kernels.json_quotes import landmark_at
from tracekit.columns.kernels.json_strings import copy_text
from tracekit.columns.kernels.json_values import Lifting, Parser, copy_value, read_key
from tracekit.columns.kernels.primitives import byte_at

from .places import (
    AFTER_COMMA,
    AFTER_OPENING,
    AFTER_VALUE,
    FINISHED,
    IN_EVENTS,
    IN_LINES,
    IN_MEMBERS,
    IN_SAMPLES,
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
from .record import (
    ALL_KEYS,
    ARGS,
    DOCUMENT,
    EVENT_LIST,
    LIFTED_KEYS,
    LIFTED_SLOTS,
    MEMBER,
    NAME,
    NO_PHASE,
    OFFSET,
    PHASE,
    START,
    Workspace,
    keys_to_lift,
    parse_record,
)

_SAMPLE = ord("P")
_DOCUMENT_KEYS = (
    "traceEvents",
    "traceName",
    "displayTimeUnit",
    "baseTimeNanoseconds",
    "distributedInfo",
    "deviceProperties",
    "schemaVersion",
    "stackFrames",
)
_DOCUMENT_KEY_LIST, _DOCUMENT_KEY_COUNT = keyword_list(*_DOCUMENT_KEYS), len(_DOCUMENT_KEYS)
_LONGEST_KEY = max(map(len, _DOCUMENT_KEYS)) + 2


@helper
def _parse_member(parser: Parser, at: int, work: Workspace, row: Array) -> int:
    """Read one of the document's members as a row, or stop at the `[` of a list of events."""
    row[OFFSET] = at
    start, stop, at = read_key(parser, at)
    if at < 0:
        return at
    event_list = find_keyword(EVENT_LIST, 2, parser.data, start, stop)
    if event_list >= 0 and byte_at(parser.data, at) == OPEN_BRACKET:
        row[PHASE], row[NAME] = DOCUMENT, IN_EVENTS + event_list
        return at + 1
    length = copy_text(parser.data, start, stop, work.args, 0, False, parser.log)
    row[PHASE], row[NAME] = MEMBER, intern(work.strings, work.args, 0, length)
    nothing = Lifting(LIFTED_KEYS, 0, LIFTED_SLOTS, row)
    at, length = copy_value(parser, at, work.args, 0, nothing)
    if at < 0:
        return at
    row[ARGS] = intern(work.strings, work.args, 0, length)
    # A string that ended too early shows only in what follows it.
    following = skip_space(parser.data, at)
    byte = byte_at(parser.data, following)
    ended = byte == COMMA or byte == CLOSE_BRACE or byte == QUOTE or following >= parser.end
    return following if ended else ~following


@inline
def _parse(parser: Parser, at: int, work: Workspace, row: Array, final: bool) -> int:
    """Read a record or a member: as plain JSON if it is that, else doubting every quote."""
    data, end, log, brackets, _ = parser
    distrust, key_count = False, ALL_KEYS
    while True:
        if faults.has_faults(log):
            faults.clear(log)
        attempt = Parser(data, end, log, brackets, distrust)
        if byte_at(data, at) == OPEN_BRACE:
            after = parse_record(attempt, at, work, row, key_count)
            if after >= 0 and keys_to_lift(row) < key_count:
                key_count = keys_to_lift(row)
                continue
        else:
            after = _parse_member(attempt, at, work, row)
        reached = after if after >= 0 else ~after
        if reached - at > LARGEST_RECORD:
            return ~at
        # A verdict that rests on the end of the chunk may change with the next chunk.
        doubtful = after < 0 or faults.has_faults(log) or row[PHASE] == MEMBER
        if doubtful and not final and skip_space(data, reached) + _LONGEST_KEY >= end:
            return ~end
        if distrust or (after >= 0 and not faults.has_faults(log)):
            return after
        distrust = True


@helper
def _next_foothold(data: Bytes, at: int, end: int, outside: bool, final: bool) -> int:
    """The next place where a record, a member or the ending may start, or `~position`."""
    while at < end:
        byte = byte_at(data, at)
        if byte == OPEN_BRACE or (byte == OPEN_BRACKET and outside):
            return at
        if byte == QUOTE:
            if at + _LONGEST_KEY >= end and not final:
                return ~at
            stop = skip_plain(data, at + 1)
            if find_keyword(_DOCUMENT_KEY_LIST, _DOCUMENT_KEY_COUNT, data, at + 1, stop) >= 0:
                return at
        elif byte == CLOSE_BRACKET:
            after = skip_space(data, at + 1)
            if skip_space(data, after + (byte_at(data, after) == CLOSE_BRACE)) >= end:
                return at if final else ~at
        at += 1
    return ~end


@inline
def _in_list(place: int) -> bool:
    return place == IN_EVENTS or place == IN_SAMPLES


@helper
def _pass_punctuation(
    data: Bytes, at: int, end: int, place: int, last: int, log: Array, progress: Array
) -> tuple[int, int]:
    """The place and what came last, after a byte that starts no record or member."""
    byte = byte_at(data, at)
    if byte == COMMA:
        if place == IN_LINES:
            faults.note(log, faults.MISSING_BEGINNING, at)
            return IN_EVENTS, AFTER_COMMA
        if last != AFTER_VALUE:
            faults.note(log, faults.STRAY_COMMA, at)
        return place, AFTER_COMMA
    if byte == OPEN_BRACKET:
        following = skip_space(data, at + 1)
        byte = byte_at(data, following)
        # This tells a list of events from a banner such as `[INFO] saving`.
        if byte == OPEN_BRACE or byte == CLOSE_BRACKET or byte == COMMA or following >= end:
            if _in_list(place):
                faults.note(log, faults.MISSING_ENDING, at)
            return IN_EVENTS, AFTER_OPENING
    elif (byte == CLOSE_BRACKET and (place != IN_MEMBERS or last == LOST)) or (
        byte == CLOSE_BRACE and place == IN_MEMBERS
    ):
        if last == AFTER_COMMA:
            faults.note(log, faults.STRAY_COMMA, at)
        if byte == CLOSE_BRACE:
            progress[OPEN_DOCUMENTS] -= 1
            return OUTSIDE, AFTER_OPENING
        if not _in_list(place) and last != LOST:
            faults.note(log, faults.MISSING_BEGINNING, at)
        return IN_MEMBERS, AFTER_VALUE
    if last != LOST:
        faults.note(log, faults.SKIPPED_TEXT, at)
    return place, LOST


@inline
def _opens_document(data: Bytes, at: int, after: int, place: int, last: int, row: Array) -> bool:
    """Whether the object at `at`, which `row` was read from, is a document and not an event."""
    if after >= 0 and row[PHASE] != NO_PHASE:
        return bool(row[PHASE] == DOCUMENT)
    if place != OUTSIDE or last == LOST or row[START] != MISSING:
        return False
    first_key = skip_space(data, at + 1)
    return byte_at(data, first_key) == QUOTE and landmark_at(data, first_key) < 0


@kernel
def scan_chunk(
    parser: Parser,
    final: bool,
    work: Workspace,
    rows: Int64Rows,
    progress: Int64s,
    log: Int64s,
) -> int:
    """Scan from `progress`, and update it. It is `PAUSED` once `rows` is full."""
    data, end = parser.data, parser.end
    at, place, last, count = progress[POSITION], progress[PLACE], progress[LAST], progress[ROWS]
    outcome = FINISHED
    ran_to_end = -1  # a record that the file's end cuts off, unless the scan recovers inside it
    while True:
        at = skip_space(data, at)
        if ran_to_end >= 0 and last != LOST:
            faults.note(log, faults.BROKEN_RECORD, ran_to_end)
            ran_to_end = -1
        if last == LOST:
            at = _next_foothold(data, at, end, place == OUTSIDE, final)
            if at < 0:
                at = ~at
                break
        if at >= end:
            break
        byte = byte_at(data, at)
        if byte == COMMA and place == IN_EVENTS and last == AFTER_VALUE:
            at, last = at + 1, AFTER_COMMA
            continue
        is_member = byte == QUOTE and (place == IN_MEMBERS or last == LOST)
        if byte != OPEN_BRACE and not is_member:
            if byte == OPEN_BRACKET and not final and skip_space(data, at + 1) >= end:
                break
            place, last = _pass_punctuation(data, at, end, place, last, log, progress)
            at += byte != QUOTE or last != LOST  # a quote may itself be a foothold
            continue

        if count == len(rows):
            outcome = PAUSED
            break
        row = rows[count]
        after = _parse(parser, at, work, row, final)
        if after == ~end and not final:
            break
        for field in range(NAME, ARGS + 1):
            if row[field] == TABLE_FULL:
                return NO_ROOM
        if not is_member and _opens_document(data, at, after, place, last, row):
            if _in_list(place):
                faults.note(log, faults.MISSING_ENDING, at)
            progress[OPEN_DOCUMENTS] += place != IN_MEMBERS or last != LOST  # else still in one
            at, place, last = at + 1, IN_MEMBERS, AFTER_OPENING
            continue
        if place == IN_SAMPLES and row[PHASE] == NO_PHASE and row[START] != MISSING:
            row[PHASE] = _SAMPLE
        is_empty = last != LOST and after == skip_space(data, at + 1) + 1
        if after < 0 or (row[PHASE] == NO_PHASE and not is_empty):
            if last != LOST and after == ~end:
                ran_to_end = at
            elif last != LOST:
                faults.note(log, faults.BROKEN_RECORD, at)
            at, last = at + 1, LOST
            continue

        if faults.has_faults(parser.log):
            faults.add_to(log, parser.log)
        if last == AFTER_VALUE and (is_member or _in_list(place)):
            faults.note(log, faults.MISSING_COMMA, at)
        if is_member:
            place = IN_MEMBERS
        elif not _in_list(place):
            place = IN_EVENTS if place == IN_MEMBERS and last == LOST else IN_LINES
        at, last = after, AFTER_VALUE
        if row[PHASE] == DOCUMENT:
            place, last = row[NAME], AFTER_OPENING
        elif row[PHASE] != NO_PHASE:
            count += 1
    if ran_to_end >= 0:
        faults.note(log, faults.TRUNCATED_RECORD, ran_to_end)
    progress[POSITION], progress[PLACE], progress[LAST], progress[ROWS] = at, place, last, count
    return outcome
