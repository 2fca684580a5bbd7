"""Splits each step's time by activity and by training pass."""

import numpy as np

from tracekit.base.schema import DEVICE_WORK, Activity, Kind, Pass
from tracekit.columns.arrays import MISSING, NO_ROW, Array, Mask, follow, take
from tracekit.columns.intervals import Sweep, covered_time, sweep
from tracekit.loading.normalise.timeline import Timeline
from tracekit.loading.recording import Trait

_COPY_IN = len(Activity)  # input that is a copy to the device
# Each instant goes to the first of these that is active.
_WITH_DEVICE = (
    *(Activity.DEVICE_COMPUTE, Activity.OUTPUT, Activity.DEVICE_TO_DEVICE, Activity.INPUT),
    *(Activity.COLLECTIVE, Activity.LAUNCH, _COPY_IN, Activity.COMPILE, Activity.HOST_COMPUTE),
)
_WITHOUT_DEVICE = (*_WITH_DEVICE[:4], *_WITH_DEVICE[5:], Activity.COLLECTIVE)
_LOADING = len(Pass)
_PASSES = (_LOADING, Pass.RECOMPUTATION, Pass.OPTIMIZER, Pass.BACKWARD, Pass.FORWARD)


def _sweep_by(timeline: Timeline, codes: Array, order: tuple[int, ...], among: Mask) -> Sweep:
    places = np.full(256, len(order), np.uint8)
    places[list(order)] = np.arange(len(order))
    place = take(places, codes)
    place[~(among & timeline.timed)] = len(order)
    # Most spans lie in one that hides them, and need no sorting.
    shows = place < follow(timeline.events["parent"], place, len(order))
    return sweep(timeline.events["start"], timeline.end, place, len(order), shows)


def _activities(timeline: Timeline) -> Array:
    recording, events = timeline.recording, timeline.events
    codes = events["activity"].copy()
    is_input = codes == Activity.INPUT
    codes[is_input & recording.of_kind(Kind.MEMCPY)] = _COPY_IN
    # A loader's range on a thread that has no steps is a background worker's, and no wait.
    ranges = recording.of_kind(Kind.ANNOTATION) | recording.with_trait(Trait.NAMES_SCOPE)
    markers = timeline.steps["event"][timeline.steps["event"] != NO_ROW]
    if len(rows := np.flatnonzero(is_input & ranges)) and len(markers):
        codes[rows[~np.isin(events["track"][rows], events["track"][markers])]] = Activity.NONE
    # The host's side of a collective, such as MPI's call, is no compute of its own.
    waiting = timeline.nearest((codes == Activity.COLLECTIVE) & timeline.nested) != NO_ROW
    codes[waiting & (codes == Activity.HOST_COMPUTE)] = Activity.COLLECTIVE
    # Nor is a plain span, such as a pool's task, that mostly holds a collective or a wait for one.
    is_inner = np.isin(codes, (Activity.COLLECTIVE, Activity.OTHER)) if waiting.any() else waiting
    rows = np.flatnonzero(is_inner & timeline.nested)
    while len(rows := rows[events["parent"][rows] != NO_ROW]):
        outer = events["parent"][rows]
        is_wrapper = (events["kind"][outer] == Kind.SPAN) & (codes[outer] == Activity.HOST_COMPUTE)
        codes[rows := outer[is_wrapper & (2 * events["dur"][rows] > events["dur"][outer])]] = (
            Activity.NONE
        )
    return codes


def _add_passes(timeline: Timeline, index: Array, start: Array, end: Array) -> None:
    steps, passes = timeline.steps, timeline.events["training_pass"]
    is_work = timeline.recording.of_kind(*DEVICE_WORK)
    codes = np.where(timeline.events["activity"] == Activity.INPUT, np.uint8(_LOADING), passes)
    times, winners = _sweep_by(timeline, codes, _PASSES, ~is_work)
    # The Python between two ops of one pass belongs to it.
    between = np.flatnonzero((winners[1:-1] == len(_PASSES)) & (winners[:-2] == winners[2:])) + 1
    before, after = (np.searchsorted(start, times[between + n], "right") for n in (0, 1))
    between = between[before == after]
    winners[between] = winners[between - 1]
    won = Sweep(times, winners).won_by_each(len(_PASSES), start, end)
    for place, value in enumerate(_PASSES[1:], 1):
        name = Pass(value).name.lower()
        steps[f"{name}_ns"] = won[place]
        if is_work.any():
            rows = np.flatnonzero(is_work & (passes == value) & (index != NO_ROW))
            steps[f"{name}_device_ns"] = _summed(timeline, index, rows)


def _summed(timeline: Timeline, index: Array, rows: Array) -> Array:
    sums = np.zeros(len(timeline.steps["step"]), np.int64)
    np.add.at(sums, index[rows], np.maximum(timeline.events["dur"][rows], 0))
    return sums


def _add_launched_work(timeline: Timeline, index: Array, start: Array, end: Array) -> None:
    steps, events = timeline.steps, timeline.events
    is_work = timeline.recording.of_kind(*DEVICE_WORK)
    steps["device_ns"] = _summed(timeline, index, np.flatnonzero(is_work & (index != NO_ROW)))
    is_work &= timeline.timed
    busy = sweep(events["start"], timeline.end, np.zeros(len(index), np.uint8), 1, is_work)
    steps["device_busy_ns"] = busy.won(0, start, end)
    rows = np.flatnonzero(is_work & (index != NO_ROW))
    begins, ends = events["start"][rows], timeline.end[rows]
    names, of_track = np.unique(
        [t.device or "" for t in timeline.recording.tracks], return_inverse=True
    )
    group = of_track.astype(np.int32)[events["track"][rows]] * len(start) + index[rows]
    covered = covered_time(group, begins, ends, len(names) * len(start))
    steps["launched_busy_ns"] = max(covered.reshape(len(names), len(start)), key=np.sum)
    steps["device_end"] = np.full(len(start), MISSING)
    np.maximum.at(steps["device_end"], index[rows], ends)


def break_steps_down(timeline: Timeline, index: Array) -> tuple[Sweep, int]:
    """Add each step's activities and passes. Return the sweep, and the collectives' label in it.

    `index` has each event's row of the steps.
    """
    recording, steps = timeline.recording, timeline.steps
    start, end = steps["start"], steps["start"] + steps["dur"]
    has_work = recording.of_kind(*DEVICE_WORK).any()
    is_call = recording.of_kind(Kind.OP, Kind.API, Kind.SPAN, *DEVICE_WORK) & (index != NO_ROW)
    steps["event_count"] = np.bincount(index[is_call], minlength=len(start))
    if has_work:
        _add_launched_work(timeline, index, start, end)
    if "training_pass" in timeline.events:
        _add_passes(timeline, index, start, end)

    codes = _activities(timeline)
    has_device = has_work or (codes == Activity.DEVICE_COMPUTE).any()
    order = _WITH_DEVICE if has_device else _WITHOUT_DEVICE
    found = _sweep_by(timeline, codes, order, timeline.timed)
    won = dict(zip(order, found.won_by_each(len(order), start, end), strict=True))
    won[Activity.OTHER] = steps["dur"] - sum(won.values())
    steps["input_copy_ns"] = won.pop(_COPY_IN)
    won[Activity.INPUT] += steps["input_copy_ns"]
    steps |= {f"{Activity(code).name.lower()}_ns": time for code, time in won.items()}
    return found, order.index(Activity.COLLECTIVE)
