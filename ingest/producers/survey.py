"""The little that must be known of a Chrome trace to tell what wrote it."""

from dataclasses import dataclass
from typing import Self

from tracekit.arrays import Columns
from tracekit.recording import Recording


@dataclass
class Survey:
    categories: set[str]
    names: set[str]
    pids: set[str]
    processes: set[str]
    has_correlations: bool
    memory_records: Columns
    record_count: int

    @classmethod
    def of(cls, recording: Recording, memory_records: Columns, record_count: int) -> Self:
        events, strings = recording.events, recording.strings
        return cls(
            set(strings.distinct(events["category"])[0]),
            set(strings.distinct(events["name"])[0]),
            {track.pid or "" for track in recording.tracks},
            {track.process or "" for track in recording.tracks},
            "correlation" in events,
            memory_records,
            record_count,
        )
