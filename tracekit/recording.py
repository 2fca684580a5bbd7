"""What a reader makes of one file: columns of integers, in no particular order."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntFlag
from typing import Any

import numpy as np

from tracekit.arrays import MISSING, Array, Columns, Mask, is_any_of, row_count
from tracekit.diagnostics import Findings
from tracekit.schema import Kind
from tracekit.strings import Strings


class Trait(IntFlag):
    """What normalising must know of an event beside its kind."""

    NONE = 0
    FLAT = 1  # neither contains nor is contained by the spans on its track
    DETACHED = 2  # flat, and its time is another span's, so it has no self time
    UNCOUNTED = 4  # left out of op statistics
    BACKWARD = 8  # its sequence number names a forward op
    LAUNCHES_KERNEL = 16  # a complete capture holds its device work
    HINTS_AT_STEP = 32  # a training iteration, though the time before it belongs to the step too


class FlowEnd(IntFlag):
    """A flow event. One with neither of the first two flags is a step along the flow."""

    STEP = 0
    FIRST = 1
    LAST = 2
    BINDS_TO_NEXT = 4  # to the next span that starts, not the one around it
    FORWARD_TO_BACKWARD = 8


@dataclass
class Track:
    pid: str | None
    tid: str | None
    process: str | None = None
    name: str | None = None
    device: str | None = None
    stream: int | None = None


def _empty(int32: str, int64: str, uint8: str = "") -> Callable[[], Columns]:
    types = {np.int32: int32, np.int64: int64, np.uint8: uint8}
    return lambda: {name: np.empty(0, t) for t, names in types.items() for name in names.split()}


_NO_EVENTS = _empty("track name category args op_type scope", "start dur", "kind activity traits")


@dataclass
class Recording:
    """Text is an int32 id into `strings`, and `track` an index into `tracks`.

    Times are nanoseconds on the file's own clock, or `MISSING`. Beside the columns that they
    start with, the tables may have any column of the stored table of their name, and these:

    - any: `offset`, the record's place in the file, for diagnostics.
    - `events`: `launcher`, a row, where there is no `correlation` to find it by; `stack`, an index
      into `stacks`; `step_number`, of a step whose name does not end in it; `unclosed`, true for a
      span that lasts until the recording ends.
    - `memory`: `owner`, a row of `events`, where it is not simply the op that was running.
    """

    findings: Findings
    strings: Strings = field(default_factory=Strings)
    format: str | None = None
    """Where one reader reads several."""
    is_excerpt: bool = False
    """It was printed from a capture, and gives way to that capture."""
    producer: str | None = None
    rank: int | None = None
    world_size: int | None = None
    host: str | None = None
    epoch_ns: int = 0
    """The epoch time of the file's time 0, where the file states one."""
    metadata: dict[str, Any] = field(default_factory=dict)
    tracks: list[Track] = field(default_factory=list)
    events: Columns = field(default_factory=_NO_EVENTS)
    flow_ends: Columns = field(default_factory=_empty("track name category", "start id", "role"))
    counters: Columns = field(default_factory=_empty("track", "start"))
    memory: Columns = field(default_factory=_empty("track device", "start size_bytes"))
    # Rows of the stored tables of these names.
    devices: list[dict[str, Any]] = field(default_factory=list)
    graph_nodes: list[dict[str, Any]] = field(default_factory=list)
    graph_edges: list[dict[str, Any]] = field(default_factory=list)
    stacks: list[dict[str, Any]] = field(default_factory=list)
    totals: list[dict[str, Any]] = field(default_factory=list)

    @property
    def timed_tables(self) -> tuple[Columns, ...]:
        return self.events, self.flow_ends, self.counters, self.memory

    def of_kind(self, *kinds: Kind) -> Mask:
        return is_any_of(self.events["kind"], kinds)

    def with_trait(self, traits: Trait) -> Mask:
        found: Mask = self.events["traits"] & int(traits) != 0
        return found

    def recorded(self, name: str) -> Array:
        """An optional int64 column of `events`."""
        return self.events.get(name, np.broadcast_to(np.int64(MISSING), row_count(self.events)))

    def note(self, code: str, table: Columns, rows: Array) -> None:
        """Count a finding for each row that a mask or a list of row numbers picks."""
        count = np.count_nonzero(rows) if rows.dtype == bool else len(rows)
        if count:
            offset = int(table["offset"][rows].min()) if "offset" in table else None
            self.findings.add(code, int(count), offset)
