"""Links device work to the call that launched it, and credits its time to an op."""

import numpy as np

from tracekit.base.schema import DEVICE_WORK, OP_KINDS, Activity, Kind
from tracekit.columns.arrays import MISSING, NO_ROW, Array, follow, no_rows
from tracekit.columns.joins import latest_match
from tracekit.columns.kernels.interning import NO_TEXT
from tracekit.columns.kernels.spans import add_up_subtrees
from tracekit.loading.normalise.timeline import Timeline
from tracekit.loading.recording import Trait

_LONGEST_OVERLAP_NS = 10**7


def _match_by(timeline: Timeline, column: str, kinds: tuple[Kind, ...], rows: Array) -> Array:
    """Return, for each of `rows`, the event of one of those kinds with the same id in `column`."""
    ids, start = timeline.recording.recorded(column), timeline.events["start"]
    candidates = np.flatnonzero(timeline.recording.of_kind(*kinds) & (ids > 0))
    return latest_match(candidates, ids, start, ids[rows], start[rows])


def _op_named_by(timeline: Timeline, rows: Array) -> Array:
    """Return the op that the profiler itself recorded for each of `rows`."""
    recording, start = timeline.recording, timeline.events["start"]
    op = _match_by(timeline, "external_id", OP_KINDS, rows)
    # Where it knows of no op, Kineto repeats the correlation, which may equal some op's id.
    op[recording.recorded("external_id")[rows] == recording.recorded("correlation")[rows]] = NO_ROW
    op[start[op] > start[rows]] = NO_ROW
    return op


def _find_launchers(timeline: Timeline, rows: Array) -> Array:
    on_host = timeline.recording.of_kind(*OP_KINDS, Kind.API, Kind.SPAN)
    by_flow = no_rows(len(on_host))
    tail, head = timeline.flows["from"], timeline.flows["to"]
    from_host = (tail != NO_ROW) & (head != NO_ROW) & on_host[tail]
    by_flow[head[from_host]] = tail[from_host]

    launcher = _match_by(timeline, "correlation", (Kind.API,), rows)
    for known in (timeline.events.get("launcher", by_flow), by_flow):
        launcher = np.where(launcher == NO_ROW, known[rows], launcher)
    lost = launcher == NO_ROW
    if lost.any():
        launcher[lost] = _op_named_by(timeline, rows[lost])
    return launcher


def ops_of(timeline: Timeline, launchers: Array) -> Array:
    """Return the op that each call names if it lies within it, else the op or range around it."""
    is_op = timeline.recording.of_kind(*OP_KINDS)
    named = _op_named_by(timeline, launchers)
    trusted = (named != NO_ROW) & (timeline.events["start"][launchers] <= timeline.end[named])
    # A library's range, such as cuBLAS's, lies between an op and its launch.
    around = timeline.nearest(timeline.recording.of_kind(Kind.OP))[launchers]
    around = np.where(around == NO_ROW, timeline.nearest(is_op)[launchers], around)
    return np.where(is_op[launchers], launchers, np.where(trusted, named, around))


def link_device_work(timeline: Timeline) -> None:
    recording, events = timeline.recording, timeline.events
    is_work = recording.of_kind(*DEVICE_WORK)
    rows = np.flatnonzero(is_work | recording.of_kind(Kind.SYNC))
    launcher = no_rows(len(is_work))
    if len(rows):
        launcher[rows] = _find_launchers(timeline, rows)
    events["launcher"] = launcher
    work = np.flatnonzero(is_work & (launcher != NO_ROW))
    _note_gaps(timeline, is_work, work)
    if not is_work.any():
        return

    op = events["op"] = no_rows(len(is_work))
    op[work] = ops_of(timeline, launcher[work])
    untyped = work[events["op_type"][work] == NO_TEXT]
    events["op_type"][untyped] = follow(op[untyped], events["op_type"], NO_TEXT)


def credit_device_time(timeline: Timeline) -> None:
    """Give each op the device time that it launched, and each op and call that of all within it."""
    recording, events = timeline.recording, timeline.events
    if "op" not in events:
        return
    op, launcher = events["op"], events["launcher"]
    work = np.flatnonzero(recording.of_kind(*DEVICE_WORK) & (launcher != NO_ROW))
    is_op, is_call = recording.of_kind(*OP_KINDS), recording.of_kind(Kind.API)

    def credit(totals: Array, owners: Array, rows: Array) -> Array:
        np.add.at(totals, owners[rows], np.maximum(events["dur"][rows], 0))
        return totals

    credited = work[op[work] != NO_ROW]
    events["device_ns"] = credit(np.where(is_op, 0, MISSING), op, credited)
    timeline.finish("device_ns")
    add_up_subtrees(events["parent"], total := credit(np.zeros(len(op), np.int64), op, credited))
    credit(total, launcher, work[is_call[launcher[work]]])[~(is_op | is_call)] = MISSING
    events["total_device_ns"] = total
    timeline.finish("total_device_ns")


def _count_overlong(timeline: Timeline) -> int:
    """Count the kernels that end long after later ones on their stream, which is impossible."""
    events = timeline.events
    # A TPU's ops, which have no correlation, do overlap.
    on_stream = timeline.recording.recorded("correlation") != MISSING
    rows = np.flatnonzero(timeline.recording.of_kind(Kind.KERNEL) & timeline.timed & on_stream)
    first, third = rows[:-2], rows[2:]
    is_overlong = timeline.end[first] - timeline.end[third] > _LONGEST_OVERLAP_NS
    return int(np.count_nonzero(is_overlong & (events["track"][first] == events["track"][third])))


def _note_gaps(timeline: Timeline, is_work: Array, launched_work: Array) -> None:
    recording, events = timeline.recording, timeline.events
    launcher, start = events["launcher"], events["start"]
    if recording.of_kind(Kind.API).any():  # else launches were not being recorded at all
        is_linked = follow(launcher, events["kind"], Kind.SPAN) == Kind.API
        if not (events["activity"] == Activity.LAUNCH).any():  # an op is then all that can be known
            is_linked = launcher != NO_ROW
        recording.findings.add("work_without_launch", np.count_nonzero(is_work & ~is_linked))
    idle = recording.with_trait(Trait.LAUNCHES_KERNEL) & ~timeline.is_captured
    calls = launcher[launched_work]
    idle[calls] = idle[events["parent"][calls][events["parent"][calls] != NO_ROW]] = False
    recording.findings.add("launch_without_work", np.count_nonzero(idle))
    recording.findings.add("overlong_kernel", _count_overlong(timeline))
    early = (start[launched_work] < start[calls]) & timeline.timed[launched_work]
    recording.findings.add("work_before_launch", np.count_nonzero(early))
