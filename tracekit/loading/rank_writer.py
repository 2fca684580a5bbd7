"""Normalises the recordings of one rank, one at a time, and lays them out as table rows."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tracekit.base.meanings import Meaning
from tracekit.base.schema import TABLES, Activity, Kind, Pass, Role
from tracekit.columns.arrays import MISSING, NO_ROW, Array, Columns, row_count
from tracekit.columns.arrow import as_labels, with_nulls
from tracekit.loading.appending import RankSoFar
from tracekit.loading.normalise import link_events, normalise
from tracekit.loading.normalise.costs.sites import Sites
from tracekit.loading.normalise.graphs.restoring import sources_in
from tracekit.loading.normalise.graphs.sources import Source
from tracekit.loading.normalise.ranks import Placement
from tracekit.loading.readers import NameRules
from tracekit.loading.recording import Recording, Track
from tracekit.runtime.threads import thread_pool
from tracekit.store.manifest import part_prefix
from tracekit.store.parquet import ROW_GROUP_ROWS, RunFiles

_PART_ROWS = 2 * ROW_GROUP_ROWS  # a part is what one thread writes
_CODES: dict[str, type[IntEnum]] = {
    "kind": Kind,
    "activity": Activity,
    "training_pass": Pass,
    "role": Role,
    "meaning": Meaning,
}
# Columns that hold a row of `events`, and their stored names.
_LINKS = {name: f"{name}_id" for name in ("parent", "launcher", "op", "frame", "forward")}
_LINKS |= {"from": "from_id", "to": "to_id", "event": "event_id", "owner": "event_id"}
_LINKS |= {"work_row": "work_id"}
# Each recording of a rank describes the same devices and graph again, but has totals of its own.
_DESCRIBED_BY = {
    "devices": ("device", "name"),
    "graph_nodes": ("name",),
    "graph_edges": ("from_node", "to_node", "output", "input"),
}
_SUMMED = (
    "stacks",
    "totals",
    "callers",
    "counter_totals",
    "kernel_counters",
    "memory_totals",
    "memory_segments",
    "memory_failures",
)


def _numbers(values: Array, absent: int, plus: int = 0) -> Any:
    data = np.add(values, plus, dtype=np.int64) if plus else np.asarray(values, np.int64)
    return with_nulls(data, values != absent)


def _labels(codes: Array, meanings: type[IntEnum]) -> Any:
    labels = [meaning.name.lower() for meaning in meanings]
    return as_labels(codes, labels, absent=0 if meanings(0).name == "NONE" else -1)


class RankWriter:
    """Keeps ids, tracks and step numbers unique over a rank's recordings, added in time order."""

    def __init__(
        self,
        files: RunFiles,
        rank: int,
        step_marker: re.Pattern[str] | None,
        jobs: int,
        names: NameRules,
        so_far: RankSoFar,
    ) -> None:
        self._names = names
        self._files, self._rank, self._step_marker, self._jobs = files, rank, step_marker, jobs
        self._so_far, self.event_count, self._part_count = so_far, so_far.events, so_far.parts
        self._stack_count, self._memory_count = so_far.stacks, so_far.memory_events
        self._file_count, self._steps = so_far.files, set(so_far.steps)
        self._graph_sources: list[Source] = []
        self._sites = Sites(names.costs)
        self._tracks: dict[tuple[Any, ...], dict[str, Any]] = dict(so_far.tracks)
        self._described: dict[str, dict[tuple[Any, ...], dict[str, Any]]] = {
            table: {} for table in _DESCRIBED_BY
        }
        self._summed: dict[str, list[dict[str, Any]]] = {table: [] for table in _SUMMED}

    def learn_graphs(self, recording: Recording) -> None:
        """Keep the launches of a recording, which the graphs of the others may replay."""
        timeline = link_events(recording, self._jobs, self._names)
        self._graph_sources += sources_in(timeline, self._sites)

    def add(self, recording: Recording, placement: Placement) -> None:
        self._adopt_tracks(recording, placement)
        steps = None if placement.is_front_end else self._steps
        with thread_pool(1) as packer:
            timeline = link_events(recording, self._jobs, self._names, packer)
            normalise(timeline, self._step_marker, steps, self._graph_sources, self._sites.copy())
        tables = {
            "events": timeline.all_columns(),
            "memory_events": recording.memory,
            "counters": recording.counters,
            "flows": timeline.flows,
            "steps": timeline.steps,
            "collectives": timeline.collectives,
            "op_costs": timeline.op_costs,
        }
        del timeline  # and with it the columns that only the passes needed
        writes: list[Callable[[], None]] = []
        for table, columns in tables.items():
            for first in range(0, row_count(columns), _PART_ROWS):
                groups = self._row_groups(recording, placement, table, columns, first)
                writes.append(partial(self._files.write, table, self._next_part(), groups))
        with thread_pool(self._jobs) as pool:
            list(pool.map(lambda write: write(), writes))

        of_memory = [*recording.memory_segments, *recording.memory_failures]
        offsets = dict.fromkeys(("stack_id", "parent_id"), self._stack_count)
        offsets |= dict.fromkeys(("first_id", "last_id", "next_id"), self._memory_count)
        offsets = {name: n for name, n in offsets.items() if n}
        for row in (*recording.stacks, *recording.graph_nodes, *of_memory) if offsets else ():
            row |= {name: row[name] + n for name, n in offsets.items() if row.get(name) is not None}
        for row in of_memory:
            row["file_number"] = self._file_count
        for table, key in _DESCRIBED_BY.items():
            for row in getattr(recording, table):
                known = self._described[table].setdefault(tuple(row[name] for name in key), row)
                known.update({name: v for name, v in row.items() if known.get(name) is None})
        for table, rows in self._summed.items():
            rows += getattr(recording, table)
        self.event_count += row_count(recording.events)
        self._stack_count += len(recording.stacks)
        self._memory_count += row_count(recording.memory)
        self._file_count += 1

    def finish(self) -> None:
        for table, rows in {"tracks": self._tracks, **self._described}.items():
            stored = {"tracks": self._so_far.tracks, "devices": self._so_far.devices}.get(table, ())
            self._write_rows(table, (row for key, row in rows.items() if key not in stored))
        for table, summed in self._summed.items():
            self._write_rows(table, summed)

    def _write_rows(self, table: str, rows: Iterable[dict[str, Any]]) -> None:
        if listed := list(rows):
            self._files.write_rows(table, self._next_part(), listed, rank=self._rank)

    def _next_part(self) -> str:
        self._part_count += 1
        return f"{part_prefix(self._rank)}{self._part_count:05}"

    def _adopt_tracks(self, recording: Recording, placement: Placement) -> None:
        ids = np.empty(len(recording.tracks), np.int32)
        for index, track in enumerate(recording.tracks):
            key = (placement.lane, recording.producer, track.pid, track.tid, track.process)
            row = self._tracks.setdefault(key, {"track_id": len(self._tracks)})
            row.update({name: v for name, v in asdict(track).items() if v is not None})
            ids[index] = row["track_id"]
        if (ids != np.arange(len(ids))).any():
            for table in recording.timed_tables:
                table["track"] = ids[table["track"]]
            by_id = dict(zip(ids.tolist(), recording.tracks, strict=True))
            recording.tracks = [by_id.get(n, Track(None, None)) for n in range(len(self._tracks))]

    def _row_groups(
        self, recording: Recording, placement: Placement, table: str, columns: Columns, first: int
    ) -> Iterator[dict[str, Any]]:
        types = {column.name: column.type for column in TABLES[table].columns}
        start_name = "start_ns" if "start_ns" in types else "time_ns"
        last = min(first + _PART_ROWS, row_count(columns))
        for start in range(first, last, ROW_GROUP_ROWS):
            stop = min(start + ROW_GROUP_ROWS, last)
            group: dict[str, Any] = {"rank": self._rank}
            if table == "events":
                group["id"] = pa.array(np.arange(start, stop) + self.event_count)
            elif table == "memory_events":
                group["id"] = pa.array(np.arange(start, stop) + self._memory_count)
                group["file_number"] = self._file_count
            for name, column in columns.items():
                values = column[start:stop]
                if name in _LINKS:
                    group[_LINKS[name]] = _numbers(values, NO_ROW, self.event_count)
                elif name in ("start", "end", "device_end", "work_end", "earlier_work_end"):
                    stored_name = start_name if name == "start" else f"{name}_ns"
                    group[stored_name] = _numbers(values, MISSING, placement.shift_ns)
                elif name == "dur":
                    group["dur_ns"] = _numbers(values, MISSING)
                elif name == "stack":
                    group["stack_id"] = _numbers(values, NO_ROW, self._stack_count)
                elif name == "freed_by":
                    group["free_id"] = _numbers(values, NO_ROW, self._memory_count)
                elif name == "free_requested_after":
                    ids = np.arange(start, stop) + self._memory_count
                    group["free_requested_id"] = pa.array(ids + values, mask=values == NO_ROW)
                elif name == "track":
                    group["track_id"] = pa.array(values)
                elif name in _CODES and name in types:
                    group[name] = _labels(values, _CODES[name])
                elif types.get(name) == "VARCHAR":
                    group[name] = recording.strings.to_arrow(values)
                elif types.get(name) == "BIGINT":
                    group[name] = _numbers(values, MISSING)
                elif types.get(name) == "DOUBLE":
                    group[name] = pa.array(values, mask=np.isnan(values))
                elif name in types:
                    group[name] = pa.array(values)
            yield group
