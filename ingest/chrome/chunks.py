"""Cuts a stream into chunks, scans them on several threads, and hands back the results in order.

A cut is a guess at where a record starts. It holds if the scan of the chunk before it ends right
there, in the guessed state; otherwise that chunk is scanned again from where the last one stopped.
So the result is always that of one scan from start to end.
"""

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tracekit.columns.arrays import MISSING, Array, Bytes, Columns, Int64Rows, Int64s, Mask
from tracekit.columns.kernels import json_faults
from tracekit.columns.kernels.bytewise import PADDING
from tracekit.columns.kernels.interning import NO_TEXT, InternTable, new_table
from tracekit.columns.kernels.jit import kernel, load_now
from tracekit.columns.kernels.json_strings import LARGEST_GROWTH
from tracekit.columns.kernels.json_values import DEEPEST_NESTING, Parser
from tracekit.loading.inputs.streams import Stream
from tracekit.runtime.threads import map_ahead

from . import places, record
from .places import FINISHED, PAUSED, ROWS
from .plain_scanner import scan_plain
from .templates import are_full, new_templates

CHUNK_BYTES = 2 << 20
_MOST_THREADS = 16  # one thread reads and merges, and cannot feed more
_CUT_WINDOW = 1 << 16
_WORTH_A_TURN = 100  # plain records, which save as much time as it takes to change scanners
_RECORD_GAP = re.compile(rb'\}\s*(,?)\s*(?=\{\s*"\w{1,12}"\s*:)')


class Part(NamedTuple):
    """Records are parted by phase at once, so that each part keeps only the fields that it uses."""

    phases: bytes
    always: tuple[str, ...]
    if_recorded: tuple[str, ...] = ()


_PLACED = ("pid", "tid", "start", "offset")
_IDS = ("id", *dict.fromkeys(record.ID_ARGS.values()))
PARTS = {
    "events": Part(b"", (*_PLACED, "phase", "name", "category", "dur", "args"), _IDS),
    "flows": Part(b"stf", (*_PLACED, "phase", "name", "category", "id", "enclosed")),
    "counters": Part(b"C", (*_PLACED, "name", "category", "id", "args")),
    "memory": Part(bytes([record.MEMORY]), (*_PLACED, *record.MEMORY_ARGS.values()), ("dur",)),
    "metadata": Part(b"M", ("pid", "tid", "name", "args", "offset")),
    "members": Part(bytes([record.MEMBER]), ("name", "args", "offset")),
}
_PART_OF_PHASE = np.zeros(256, np.uint8)
for _index, _part in enumerate(PARTS.values()):
    _PART_OF_PHASE[list(_part.phases)] = _index


class State(NamedTuple):
    place: int
    last: int


@dataclass
class Chunk:
    data: Bytes  # with zeroed padding
    offset: int
    final: bool
    guess: State | None

    @property
    def size(self) -> int:
        return len(self.data) - PADDING


@dataclass
class Vocabulary:
    """Holds the strings that one thread has met. The table only grows, so others may read it."""

    table: InternTable
    ids_in_file: Array = field(default_factory=lambda: np.array([NO_TEXT], np.int32))
    """Whoever collects the scans extends this."""


@dataclass
class Scan:
    """What one chunk held. String ids are its vocabulary's, and byte offsets are its own."""

    offset: int
    parts: dict[str, Columns]
    vocabulary: Vocabulary
    string_count: int
    faults: list[tuple[str, int, int]]
    open_documents: int
    consumed: int
    state: State


class _Scanner(threading.local):
    """Each thread's buffers. They are kept, because fresh memory costs a page fault per page."""

    chunk_bytes = 0
    room = 1

    def _allocate(self) -> None:
        size = self.chunk_bytes
        self.rows = np.empty((self.room * (size // 128 + 16), len(record.FIELDS)), np.int64)
        self.texts = np.empty((2, LARGEST_GROWTH * size + 2 * PADDING), np.uint8)
        self._forget()

    def _forget(self) -> None:
        size = self.room * self.chunk_bytes
        self.vocabulary = Vocabulary(new_table(size // 64 + 16, 4 * size))
        self.templates = new_templates(4 * self.chunk_bytes)

    def _has_room(self) -> bool:
        text, offsets, _, (count,) = self.vocabulary.table
        is_half_full = 2 * count > len(offsets) or 2 * offsets[count] > len(text)
        return not (is_half_full or are_full(self.templates))

    def _take_turns(self, chunk: Chunk, progress: Array, log: Array) -> int:
        """Scan what is plain, and hand the rest to the repairing scanner a little at a time."""
        work, turn = record.Workspace(self.vocabulary.table, *self.texts), 1
        number_at = np.zeros(len(record.FIELDS), np.int64)
        while True:
            before = progress[ROWS]
            outcome = scan_plain(
                chunk.data, chunk.size, work, self.templates, number_at, self.rows, progress
            )
            if outcome != PAUSED:
                return outcome
            from .scanner import scan_chunk  # here, so that it is compiled only if it is needed

            turn = 1 if progress[ROWS] - before >= _WORTH_A_TURN else min(4 * turn, len(self.rows))
            brackets = np.empty(DEEPEST_NESTING, np.uint8)
            parser = Parser(chunk.data, chunk.size, json_faults.new_log(), brackets, False)
            rows = self.rows[: progress[ROWS] + turn]
            if (outcome := scan_chunk(parser, chunk.final, work, rows, progress, log)) != PAUSED:
                return outcome

    def scan(self, chunk: Chunk, state: State) -> Scan:
        if chunk.size >= self.chunk_bytes:
            self.chunk_bytes = chunk.size + _CUT_WINDOW
            self._allocate()
        elif not self._has_room():
            self._forget()
        while True:
            progress, log = np.array([0, *state, 0, 0], np.int64), json_faults.new_log()
            if self._take_turns(chunk, progress, log) == FINISHED:
                break
            self.room *= 2
            self._allocate()
        consumed, place, last, count, open_documents = progress.tolist()
        return Scan(
            chunk.offset,
            _parts(self.rows[:count]),
            self.vocabulary,
            int(self.vocabulary.table.size[0]),
            json_faults.logged_faults(log),
            open_documents,
            consumed,
            State(place, last),
        )


@kernel
def gather_columns(
    rows: Int64Rows, is_wanted: Mask, fields: Int64s, columns: Int64Rows, greatest: Int64s
) -> None:
    """Copy some fields of the rows of the wanted phases, and find the greatest value of each."""
    count = 0
    for row in range(len(rows)):
        if is_wanted[rows[row, record.PHASE]]:
            for column in range(len(fields)):
                value = columns[column, count] = rows[row, fields[column]]
                if value > greatest[column]:
                    greatest[column] = value
            count += 1


def _parts(rows: Array) -> dict[str, Columns]:
    of_phase, parts = np.bincount(rows[:, record.PHASE], minlength=256), {}
    for index, (name, part) in enumerate(PARTS.items()):
        if count := int(of_phase[is_own := np.equal(_PART_OF_PHASE, index)].sum()):
            names = (*part.always, *part.if_recorded)
            fields = np.array([record.FIELDS.index(field) for field in names])
            columns, greatest = (
                np.empty((len(names), count), np.int64),
                np.full(len(names), MISSING),
            )
            gather_columns(rows, is_own, fields, columns, greatest)
            parts[name] = {
                field: values
                for field, values, most in zip(names, columns, greatest.tolist(), strict=True)
                if field in part.always or most != MISSING
            }
    return parts


def _cut(stream: Stream, chunk_bytes: int) -> Iterator[Chunk]:
    carried = np.empty(0, np.uint8)
    offset = stream.skipped_bytes
    guess: State | None = State(places.OUTSIDE, places.AFTER_OPENING)
    while True:
        data = np.empty(chunk_bytes + _CUT_WINDOW + PADDING, np.uint8)
        data[: len(carried)] = carried
        received = stream.readinto(data[len(carried) : len(carried) + chunk_bytes].data)
        cut = size = len(carried) + received
        final = received < chunk_bytes
        next_guess = None
        if not final and (gap := _RECORD_GAP.search(data.data, max(size - _CUT_WINDOW, 0), size)):
            cut = gap.end()
            in_list = State(places.IN_EVENTS, places.AFTER_COMMA)
            next_guess = in_list if gap[1] else State(places.IN_LINES, places.AFTER_VALUE)
        carried = data[cut:size].copy()
        data[cut : cut + PADDING] = 0
        yield Chunk(data[: cut + PADDING], offset, final, guess)
        if final:
            return
        offset, guess = offset + cut, next_guess


def scan_stream(stream: Stream, jobs: int, chunk_bytes: int) -> Iterator[Scan]:
    load_now(scan_plain)
    worker = _Scanner()
    state = State(places.OUTSIDE, places.AFTER_OPENING)
    unread: list[Bytes] = []  # what the last scan left over, then the chunks since

    def scan_on_guess(chunk: Chunk) -> tuple[Chunk, Scan | None]:
        return chunk, worker.scan(chunk, chunk.guess) if chunk.guess and jobs > 1 else None

    chunks = _cut(stream, chunk_bytes)
    for chunk, guessed in map_ahead(scan_on_guess, chunks, min(jobs, _MOST_THREADS)):
        if guessed and not unread and chunk.guess == state:
            scan = guessed
        else:
            if unread:
                size = sum(map(len, unread))
                # Wait until the text has doubled, so a huge record is scanned only a few times.
                enough = min(2 * len(unread[0]), places.LARGEST_RECORD)
                if size + chunk.size < enough and not chunk.final:
                    unread.append(chunk.data[: chunk.size])
                    continue
                joined = np.concatenate([*unread, chunk.data])
                chunk = Chunk(joined, chunk.offset - size, chunk.final, None)
            scan = worker.scan(chunk, state)
        state = scan.state
        unread = [chunk.data[scan.consumed : chunk.size]] if scan.consumed < chunk.size else []
        yield scan
