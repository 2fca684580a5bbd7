"""Turns step markers into steps, and gives every event its step."""

import itertools
import re
from dataclasses import dataclass

import numpy as np

from tracekit.arrays import MISSING, NO_ROW, Array, follow, no_rows
from tracekit.kernels.spans import inherit_labels
from tracekit.normalise.timeline import Timeline
from tracekit.recording import FlowEnd, Trait
from tracekit.schema import DEVICE_WORK, OP_KINDS, Kind

_TRAILING_NUMBER = re.compile(r"(?<![0-9])([0-9]{1,18})$")


@dataclass
class _Step:
    row: int
    start: int
    end: int
    number: int | None


def _marker_rows(timeline: Timeline, pattern: re.Pattern[str] | None) -> tuple[Array, str]:
    """The spans that give the steps, and how they were found."""
    recording, names = timeline.recording, timeline.events["name"]
    if pattern:
        spans = recording.of_kind(*OP_KINDS, Kind.PYTHON, Kind.SPAN, Kind.ASYNC) & timeline.timed
        rows = np.flatnonzero(spans)
        rows = rows[
            recording.strings.evaluate(names[rows], lambda n: bool(pattern.search(n)), bool)
        ]
        if len(rows):
            return rows, "pattern"
        recording.findings.add("unmatched_step_marker")
    if len(rows := np.flatnonzero(recording.of_kind(Kind.STEP) & timeline.timed)):
        return rows, "marker"
    return np.flatnonzero(recording.with_trait(Trait.HINTS_AT_STEP) & timeline.timed), "range"


def _take_in_the_gaps(timeline: Timeline, steps: list[_Step]) -> None:
    """A batch is loaded before its range opens, so a step starts when the one before it ends."""
    strings, names = timeline.recording.strings, timeline.events["name"]
    for before, step in itertools.pairwise(steps):
        same_loop = len({strings[names[s.row]].rstrip("0123456789") for s in (before, step)}) == 1
        # When the count starts again, the gap holds the end of an epoch, not a batch's loading.
        if same_loop and (step.number is None or step.number - 1 == before.number):
            step.start = before.end
    timeline.recording.findings.add(
        "inferred_steps", len(steps), detail=f"such as {strings[names[steps[0].row]]}"
    )


def _recorded_number(timeline: Timeline, row: int) -> int | None:
    if (number := timeline.recording.recorded("step_number")[row]) != MISSING:
        return int(number)
    found = _TRAILING_NUMBER.search(timeline.recording.strings[timeline.events["name"][row]])
    return int(found[1]) if found else None


def _distinct_steps(timeline: Timeline, rows: Array) -> list[_Step]:
    """Markers in time order. One inside another is no step, and one step on two threads is one."""
    start, end = timeline.events["start"], timeline.end
    steps: list[_Step] = []
    for row in rows[np.lexsort((-end[rows], start[rows]))].tolist():
        step = _Step(row, int(start[row]), int(end[row]), _recorded_number(timeline, row))
        last = steps[-1] if steps and step.start < steps[-1].end else None
        if last and step.number is not None and step.number == last.number:
            last.end = max(last.end, step.end)
        elif not (last and step.end <= last.end):
            steps.append(step)
    return steps


def _unique_numbers(timeline: Timeline, steps: list[_Step], taken: set[int]) -> list[int]:
    numbers = []
    highest = max(taken, default=-1)
    for step in steps:
        timeline.recording.findings.add("renumbered_step", step.number in taken)
        number = highest + 1 if step.number is None or step.number in taken else step.number
        highest = max(highest, number)
        taken.add(number)
        numbers.append(number)
    return numbers


def _steps_on_record(timeline: Timeline, markers: Array) -> Array | None:
    """For each event, which of the markers caused it, where the recording says so."""
    events, flows = timeline.events, timeline.flows
    start, group = events["start"], timeline.recording.recorded("group")
    labels = no_rows(len(start))
    labels[markers] = np.arange(len(markers))
    if len(grouped := markers[group[markers] != MISSING]):
        grouped = grouped[np.argsort(group[grouped], kind="stable")]
        place = np.searchsorted(group[grouped[:-1]], group)
        return np.where(group[grouped].take(place) == group, labels[grouped].take(place), NO_ROW)
    handed = (flows["role"] & int(FlowEnd.CARRIES_STEP) != 0) & (flows["from"] != NO_ROW)
    if not handed.any():
        return None
    # Work belongs to what handed it over, else to the span around it, and so on up to a marker.
    order = np.flatnonzero(handed)[np.argsort(flows["end"][handed], kind="stable")]
    tail, head = flows["from"][order], flows["to"][order]
    is_anchor = labels != NO_ROW
    is_anchor[head] = True
    anchor = timeline.nearest(is_anchor)
    inherit_labels(head, anchor[tail], follow(events["parent"][head], anchor), labels)
    return follow(anchor, labels)


def assign_steps(timeline: Timeline, marker: re.Pattern[str] | None, taken: set[int]) -> None:
    """`taken` holds the step numbers of the rank's earlier files, and gains this one's."""
    recording, events = timeline.recording, timeline.events
    marked, found_by = _marker_rows(timeline, marker)
    if not (steps := _distinct_steps(timeline, marked)):
        return
    if found_by == "range":
        _take_in_the_gaps(timeline, steps)
    numbers = np.array(_unique_numbers(timeline, steps, taken), np.int64)
    rows, starts, ends = np.array([(step.row, step.start, step.end) for step in steps]).T

    def step_at(times: Array) -> Array:
        index = np.searchsorted(starts, times, "right").astype(np.int32) - 1
        index[times >= ends.take(index)] = NO_ROW
        return index

    index = step_at(events["start"])
    if (caused_by := _steps_on_record(timeline, rows)) is not None:
        index = np.where(caused_by == NO_ROW, index, caused_by)
    events.pop("group", None)
    index[rows] = np.arange(len(rows))
    on_device = np.flatnonzero(recording.of_kind(*DEVICE_WORK, Kind.SYNC))
    launcher = events["launcher"][on_device]
    if (launcher != NO_ROW).any():  # with no launches at all, time is the only guide
        index[on_device] = follow(launcher, index)
    events["step"] = follow(index, numbers, MISSING)
    memory_index = step_at(recording.memory["start"])
    if caused_by is not None:
        owners_index = follow(recording.memory["owner"], caused_by)
        memory_index = np.where(owners_index == NO_ROW, memory_index, owners_index)
    recording.memory["step"] = follow(memory_index, numbers, MISSING)

    timeline.steps = {
        "step": numbers,
        "name": events["name"][rows],
        "start": starts,
        "dur": ends - starts,
        "found_by": np.full(len(steps), recording.strings.add(found_by), np.int32),
        "event": rows.astype(np.int32),
    }
    if (is_work := recording.of_kind(*DEVICE_WORK)).any():
        work = np.flatnonzero(is_work & (index != NO_ROW))
        device_ns = timeline.steps["device_ns"] = np.zeros(len(steps), np.int64)
        np.add.at(device_ns, index[work], np.maximum(events["dur"][work], 0))
