"""Numbers the steps, gives every event its step, and sums each step up."""

import re

import numpy as np

from tracekit.base.meanings import Meaning
from tracekit.base.schema import DEVICE_WORK, Kind
from tracekit.columns.arrays import BLOCK_ROWS, MISSING, NO_ROW, Array, Columns, follow, no_rows
from tracekit.columns.kernels.spans import inherit_labels
from tracekit.loading.normalise.breakdown import break_steps_down
from tracekit.loading.normalise.collectives import list_collectives
from tracekit.loading.normalise.step_finding import Step, find_steps
from tracekit.loading.normalise.step_patterns import follow_the_same_repeats
from tracekit.loading.normalise.timeline import Timeline
from tracekit.loading.normalise.work_ends import add_work_ends
from tracekit.loading.recording import Batch, FlowEnd, Trait


def _unique_numbers(timeline: Timeline, steps: list[Step], taken: set[int]) -> list[int]:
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
    """Return which marker caused each event, or None if the recording does not say."""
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


def _batches(timeline: Timeline, index: Array, count: int) -> Columns:
    """Return the phase, size and tokens of the first serving batch in each step."""
    recording, events = timeline.recording, timeline.events
    rows = np.flatnonzero(recording.with_trait(Trait.SERVES) & (index != NO_ROW))
    batches = [Batch(None, None, None)] * count
    for row in rows[np.lexsort((events["dur"][rows], -events["start"][rows]))].tolist():
        batches[index[row]] = recording.batches[recording.strings[events["name"][row]]]
    phases, sizes, tokens, _ = zip(*batches, strict=True)
    return {"phase": recording.strings.add_all(phases)} | {
        column: np.array([MISSING if n is None else n for n in counts], np.int64)
        for column, counts in (("batch_size", sizes), ("tokens", tokens))
    }


def assign_steps(timeline: Timeline, marker: re.Pattern[str] | None, taken: set[int]) -> None:
    """Find the steps, and give each event its own.

    `taken` holds the step numbers of the rank's earlier files, and gains this one's.
    """
    recording, events = timeline.recording, timeline.events
    steps, found_by = find_steps(timeline, marker)
    if not steps:
        return
    numbers = np.array(_unique_numbers(timeline, steps, taken), np.int64)
    rows, starts, ends = np.array([(step.row, step.start, step.end) for step in steps]).T

    def step_at(times: Array) -> Array:
        index = np.empty(len(times), np.int32)
        for first in range(0, len(times), BLOCK_ROWS):
            own = times[first : first + BLOCK_ROWS]
            found = np.searchsorted(starts, own, "right") - 1
            found[own >= ends.take(found) + (found_by == "whole")] = NO_ROW
            index[first : first + BLOCK_ROWS] = found
        return index

    index, caused_by = step_at(events["start"]), None
    if found_by in ("marker", "pattern", "range"):
        if (caused_by := _steps_on_record(timeline, rows)) is not None:
            index = np.where(caused_by == NO_ROW, index, caused_by)
        index[rows] = np.arange(len(rows))
    events.pop("group", None)
    on_device = np.flatnonzero(recording.of_kind(*DEVICE_WORK, Kind.SYNC))
    launcher = events["launcher"][on_device]
    # With no launches at all, time is the only guide.
    if (launcher != NO_ROW).any() and found_by != "whole":
        index[on_device] = follow(launcher, index)
    if found_by == "repetition":
        follow_the_same_repeats(timeline, index)
    if steps[-1].awaits_work:
        launched = recording.of_kind(*DEVICE_WORK) & (index == len(steps) - 1)
        ends[-1] = timeline.end.max(where=launched, initial=ends[-1])
    memory_index = step_at(recording.memory["start"])
    if caused_by is not None:
        owners_index = follow(recording.memory["owner"], caused_by)
        memory_index = np.where(owners_index == NO_ROW, memory_index, owners_index)
    recording.memory["step"] = follow(memory_index, numbers, MISSING)

    timeline.steps = {
        "step": numbers,
        "name": follow(rows, events["name"], 0),
        "start": starts,
        "dur": ends - starts,
        "found_by": np.full(len(steps), recording.strings.add(found_by), np.int32),
        "event": rows.astype(np.int32),
        "named_warm_up": follow(rows, events["meaning"], Meaning.NONE) == Meaning.WARM_UP,
        "has_capture": np.isin(np.arange(len(steps)), index[timeline.captures.ravel()]),
    }
    add_work_ends(timeline, index)
    if recording.batches:
        timeline.steps |= _batches(timeline, index, len(steps))
    activities, label = break_steps_down(timeline, index)
    events["step"] = follow(index, numbers, MISSING)
    timeline.collectives = list_collectives(timeline, activities, label)
