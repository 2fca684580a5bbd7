"""What each point waits for beside the point before it: as recorded, or as the times suggest."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tracekit.arrays import NO_ROW, Array, Columns, Mask, follow
from tracekit.joins import latest_match, rank_among
from tracekit.replay.events import Events
from tracekit.schema import Activity, Kind, Pass

_BLOCKING = r".*Synchronize.*|.*Memcpy(WithStream|DtoH(_v2)?)?"
_PROMPT_NS = 30_000  # device work that starts this soon after other work was waiting for it
_IDLE_NS = 20_000  # a shorter gap on a thread is no wait
_LONG_PAUSE_NS = 1_000_000
_LONG_COPY_NS = 100_000
_FULL_QUEUE = 500  # launches. Drivers hold about a thousand.


class Link(IntEnum):
    ORDER = 0  # on a thread or a stream
    LAUNCH = 1
    STREAM_WAIT = 2
    BLOCKING = 3
    HAND_OFF = 4
    PEER = 5
    UNTRACED = 6  # from the origin: it ends no earlier than it did
    MESSAGE = 7  # like a wait for a peer, but for data that it cannot do without


class Waits(NamedTuple):
    tail: Array
    head: Array
    link: Link
    is_inferred: bool


def _latest(events: Events, points: Array, wanted: Array, groups: Array | None = None) -> Array:
    """For each wanted point, the last of `points` by its time, on its rank or in its group."""
    group = events.point_lane >> 32 if groups is None else groups
    found = latest_match(points, group, events.time, group[wanted], events.time[wanted])
    return np.where(events.time[found] <= events.time[wanted], found, NO_ROW)


def _streams(events: Events) -> list[Array]:
    work = np.flatnonzero(events.is_work)
    return np.split(work, np.flatnonzero(np.diff(events.lane[work])) + 1) if len(work) else []


def _launches(events: Events) -> Iterator[Waits]:
    work = np.flatnonzero(events.is_work & (events.launcher != NO_ROW))
    call = events.launcher[work]
    tail = np.where(events.end[call] <= events.start[work], events.last[call], events.first[call])
    yield Waits(tail, events.first[work], Link.LAUNCH, False)
    # A copy that is done when its call returns has held the call up.
    copies = (events.kind[work] == Kind.MEMCPY) & (events.kind[call] == Kind.API)
    copies &= events.activity[work] != Activity.DEVICE_TO_DEVICE
    left, length = events.end[work] - events.end[call], events.end[work] - events.start[work]
    done = copies & (left <= 0)
    yield Waits(events.last[work[done]], events.last[call[done]], Link.BLOCKING, False)
    # One from pageable memory holds it up until its last piece is staged.
    staged = copies & (left > 0) & (left < length // 10) & (length >= _LONG_COPY_NS)
    yield Waits(events.first[work[staged]], events.last[call[staged]], Link.BLOCKING, False)


def _recorded_syncs(events: Events, syncs: Columns) -> Iterator[Waits]:
    calls, work = events.rows_of(syncs["call"]), np.flatnonzero(events.is_work)
    stream = events.rank << 32 | events.stream & 0xFFFFFFFF
    order = events.correlation
    rank = syncs["call"] >> 32 << 32
    source = latest_match(
        work, stream, order, rank | syncs["awaited_stream"], syncs["awaited_before"]
    )
    known = (source != NO_ROW) & (order[source] <= syncs["awaited_before"]) & (calls != NO_ROW)
    on_host = known & (syncs["is_on_device"] == 0)
    yield Waits(events.last[source[on_host]], events.last[calls[on_host]], Link.BLOCKING, False)
    # The first work after the wait is the last before it, counting backwards.
    target = latest_match(
        work, stream, -order, rank | syncs["stream"], np.negative(syncs["correlation"])
    )
    known &= ~on_host & (target != NO_ROW) & (order[target] > syncs["correlation"])
    yield Waits(events.last[source[known]], events.first[target[known]], Link.STREAM_WAIT, False)


def _blocking_calls(events: Events, is_recorded: Mask) -> Iterator[Waits]:
    """A call waits for work that was launched before it and done when it returned."""
    calls = np.flatnonzero((events.kind == Kind.API) & events.named(_BLOCKING) & ~is_recorded)
    waits_for_all = events.named(r".*(Device|Ctx|Thread)Synchronize.*")[calls]
    latest = np.full(len(calls), NO_ROW)
    for work in _streams(events):
        own = np.flatnonzero(events.rank[calls] == events.rank[work[0]])
        launched = np.maximum.accumulate(follow(events.launcher[work], events.start, 0))
        ended = np.maximum.accumulate(events.end[work])
        count = np.minimum(
            np.searchsorted(launched, events.start[calls[own]], "right"),
            np.searchsorted(ended, events.end[calls[own]], "right"),
        )
        own, last = own[count > 0], work[count[count > 0] - 1]
        every = waits_for_all[own]
        yield Waits(events.last[last[every]], events.last[calls[own[every]]], Link.BLOCKING, False)
        is_later = events.end[last] > follow(latest[own], events.end)
        latest[own[is_later]] = last[is_later]
    some = ~waits_for_all & (latest != NO_ROW)
    yield Waits(events.last[latest[some]], events.last[calls[some]], Link.BLOCKING, True)


def _full_queues(events: Events) -> Iterator[Waits]:
    """A launch into a full queue returns once an earlier piece of work has left it."""
    for work in _streams(events):
        call, ended = events.launcher[work], np.maximum.accumulate(events.end[work])
        done = np.searchsorted(ended, events.end[call], "right")
        full = (call != NO_ROW) & (done > 0) & (np.arange(len(work)) - done >= _FULL_QUEUE)
        full &= ~events.named(".*GraphLaunch.*")[call]
        yield Waits(events.last[work[done[full] - 1]], events.last[call[full]], Link.BLOCKING, True)


def _stream_waits(events: Events) -> Iterator[Waits]:
    work = np.flatnonzero(events.is_work)
    source = _latest(events, events.last[work], events.first[work])
    waited = (source != NO_ROW) & (events.point_lane[source] != events.lane[work])
    waited &= events.start[work] - events.time[source] <= _PROMPT_NS
    waited &= follow(events.launcher[work], events.end, 0) < events.time[source] - _PROMPT_NS
    yield Waits(source[waited], events.first[work[waited]], Link.STREAM_WAIT, True)

    # A collective follows the compute that was launched before it, and the update follows it.
    is_collective = events.activity == Activity.COLLECTIVE
    launched = follow(events.launcher, events.start, 0)
    compute = np.flatnonzero(events.is_work & (events.activity == Activity.DEVICE_COMPUTE))
    rows = np.flatnonzero(events.is_work & is_collective & (events.launcher != NO_ROW))
    before = latest_match(compute, events.rank, launched, events.rank[rows], launched[rows])
    known = (before != NO_ROW) & (events.end[before] <= events.start[rows])
    yield Waits(events.last[before[known]], events.first[rows[known]], Link.STREAM_WAIT, True)
    side = events.rank * 2 + events.is_work
    updates, rows = (
        np.flatnonzero(events.training_pass == Pass.OPTIMIZER),
        np.flatnonzero(is_collective),
    )
    after = latest_match(
        updates, side, np.negative(events.start), side[rows], np.negative(events.end[rows])
    )
    known = (after != NO_ROW) & (events.start[after] >= events.end[rows])
    yield Waits(events.last[rows[known]], events.first[after[known]], Link.STREAM_WAIT, True)


def _flows(events: Events, flows: Columns, dataflow: Columns) -> Iterator[Waits]:
    tail, head = events.rows_of(flows["tail"]), events.rows_of(flows["head"])
    known = (tail != NO_ROW) & (head != NO_ROW) & (events.lane[tail] != events.lane[head])
    tail, head, is_element = tail[known], head[known], flows["is_element"][known] > 0
    is_over = events.end[tail] <= events.start[head]
    sources = np.where(is_element | is_over, events.last[tail], events.first[tail])
    yield Waits(
        sources, np.where(is_element, events.last[head], events.first[head]), Link.HAND_OFF, False
    )
    tail, head = events.rows_of(dataflow["tail"]), events.rows_of(dataflow["head"])
    known = (tail != NO_ROW) & (head != NO_ROW) & (events.end[tail] <= events.start[head])
    yield Waits(events.last[tail[known]], events.first[head[known]], Link.HAND_OFF, False)


def _queued_work(events: Events) -> Iterator[Waits]:
    """Work for another thread: gloo's collectives, and the operators of MXNet's engine."""
    elsewhere = ~events.is_work & ~events.is_main & (events.parent == NO_ROW)
    ranges = np.flatnonzero(elsewhere & (events.activity == Activity.COLLECTIVE))
    source = _latest(events, events.first[events.named("c10d::.*")], events.first[ranges])
    yield Waits(source, events.first[ranges], Link.HAND_OFF, True)

    is_invoke = (events.activity == Activity.LAUNCH) & events.named("MX.*")
    is_operator = elsewhere & (events.kind == Kind.OP) & ~events.named("DeleteVariable|WaitForVar")
    for rank in np.unique(events.rank[is_invoke]):
        invokes, ops = (np.flatnonzero(m & (events.rank == rank)) for m in (is_invoke, is_operator))
        invokes, ops = (
            rows[np.argsort(events.start[rows], kind="stable")] for rows in (invokes, ops)
        )
        # In turn, but never before the call: the nth operator is of the nth call at the latest.
        begun, turn = (
            np.searchsorted(events.start[invokes], events.start[ops], "right") - 1,
            np.arange(len(ops)),
        )
        own = turn + np.minimum.accumulate(np.minimum(begun - turn, 0))
        yield Waits(
            events.first[invokes[own[own >= 0]]], events.first[ops[own >= 0]], Link.HAND_OFF, True
        )


def _between_threads(events: Events, handed_at: Array) -> Iterator[Waits]:
    """An idle thread wakes after another's last sign of life. A wait ends when one goes idle."""
    points = np.arange(1, events.host_points)
    lane, label, owner = events.point_lane, events.label[points], events.owner[points]
    is_first = lane[points] != lane[points - 1]
    gap = np.where(is_first, 1 << 62, events.time[points] - events.time[points - 1])
    is_idle = (label == NO_ROW) & (gap >= _IDLE_NS)

    wakes = points[is_idle & ~events.is_main[owner]]
    before = np.where(lane[wakes] == lane[wakes - 1], events.time[wakes - 1], -1)
    wakes, before = (column[handed_at[wakes] < np.maximum(before, 0)] for column in (wakes, before))
    ranks, by_time = lane >> 32, points[np.lexsort((events.time[points], lane[points] >> 32))]
    count = rank_among(ranks[by_time], events.time[by_time], ranks[wakes], events.time[wakes] - 1)
    source, main = follow(count - 1, by_time), _latest(events, points[events.is_main[owner]], wakes)
    # The main thread, if it has just acted, is the likelier cause.
    is_recent = events.time[main] >= np.maximum(events.time[wakes] - 10 * _IDLE_NS, before)
    source = np.where((main != NO_ROW) & is_recent, main, source)
    woken = (source != NO_ROW) & (ranks[source] == ranks[wakes]) & (lane[source] != lane[wakes])
    yield Waits(source[woken], wakes[woken], Link.HAND_OFF, True)

    is_input = events.prepares_input[owner]
    turns_away = is_idle[1:] | (is_input[1:] & ~is_input[:-1] & (label[1:] == NO_ROW))
    rests = points[np.append(turns_away, True)[: len(points)] & ~events.is_main[owner]]
    activity, kind = follow(label, events.activity, 0), follow(label, events.kind, Kind.ANNOTATION)
    is_wait = np.isin(activity, (Activity.INPUT, Activity.OTHER)) | (kind == Kind.SPAN)
    is_wait |= (kind == Kind.STEP) & (label == owner) & (events.first[owner] >= points - 3)
    may_wait = (is_wait | (activity == Activity.NONE)) & (gap >= _IDLE_NS) & ~is_first
    may_wait &= (label != NO_ROW) | events.is_main[owner]
    # Plain code waits only for a collective, or for the autograd engine's own thread.
    awaited = events.owner[rests]
    is_awaited = (events.activity[awaited] == Activity.COLLECTIVE) | events.named(
        ".*Backward.*|.*autograd::.*"
    )[awaited]
    # An input pipeline runs beside the step, so only a wait for input can be one for it.
    for_input = follow(label, events.effective_activity, 0) == Activity.INPUT
    for sources, among in (
        (rests, may_wait & is_wait & for_input),
        (rests[~events.prepares_input[awaited]], may_wait & is_wait & ~for_input),
        (rests[is_awaited], may_wait & ~is_wait),
    ):
        heads = points[among]
        source = _latest(events, sources, heads)
        delay = events.time[heads] - events.time[source]
        ended = (source != NO_ROW) & (lane[source] != lane[heads])
        # A span waits for the work that it set off, and not for what was running already.
        is_idle_span = (kind[among] == Kind.SPAN) & (activity[among] != Activity.INPUT)
        ended &= ~is_idle_span | (events.start[events.owner[source]] >= events.start[label[among]])
        ended &= delay <= np.minimum(np.maximum(gap[among] // 2, 10 * _IDLE_NS), gap[among])
        yield Waits(source[ended], heads[ended], Link.HAND_OFF, True)


def _pauses_in_plain_code(events: Events) -> tuple[Array, Array]:
    """The points that end a long one, and the time before every point of the host."""
    gap = np.diff(events.time[: events.host_points], prepend=0)
    heads = np.flatnonzero(gap >= _LONG_PAUSE_NS)
    heads = heads[follow(events.label[heads], events.activity, Activity.NONE) == Activity.NONE]
    return heads[events.point_lane[heads] == events.point_lane[heads - 1]], gap


def _awaited_threads(events: Events) -> Iterator[Waits]:
    """A long pause in plain code, such as `queue.get()`, that ends with another thread's span."""
    heads, gap = _pauses_in_plain_code(events)
    spans = ~events.is_work & ~events.is_main & (events.parent == NO_ROW)
    source = _latest(
        events, events.last[spans & (events.end - events.start >= _LONG_PAUSE_NS)], heads
    )
    delay, span = events.time[heads] - events.time[source], events.owner[source]
    ended = (source != NO_ROW) & (events.point_lane[source] != events.point_lane[heads])
    ended &= delay <= np.minimum(gap[heads] // 10, _LONG_PAUSE_NS)
    ended &= events.end[span] - events.start[span] >= gap[heads] // 2
    yield Waits(source[ended], heads[ended], Link.HAND_OFF, True)


def _unseen_waits(events: Events) -> Iterator[Waits]:
    """Where no runtime call is recorded, a long pause that ends with a program waited for it."""
    work = np.flatnonzero(events.is_work & (events.launcher != NO_ROW))
    work = work[events.kind[events.launcher[work]] != Kind.API]
    finals = work[np.append(np.diff(events.launcher[work]) != 0, True)[: len(work)]]
    gap = np.diff(events.time[: events.host_points], prepend=0)
    heads = np.flatnonzero(gap >= _LONG_PAUSE_NS)
    source = _latest(events, events.last[finals], heads)
    ended = (source != NO_ROW) & (events.time[heads] - events.time[source] <= gap[heads] // 20)
    yield Waits(source[ended], heads[ended], Link.BLOCKING, True)


def _unrecorded_syncs(events: Events) -> Iterator[Waits]:
    """JAX waits without a runtime call. A pause that ends as the device runs dry is such a wait."""
    work = np.flatnonzero(events.is_work & (events.launcher != NO_ROW))
    heads, gap = _pauses_in_plain_code(events)
    launched, rank = follow(events.launcher, events.start, 0), events.point_lane[heads] >> 32
    last = latest_match(work, events.rank, launched, rank, events.time[heads] - 1)
    delay = events.time[heads] - events.end[last]
    ended = (
        (last != NO_ROW)
        & (delay >= 0)
        & (delay <= np.minimum(gap[heads] // 5, _LONG_PAUSE_NS // 2))
    )
    # A step that records its waits has no others.
    step = events.rank << 32 | events.step & 0xFFFFFFFF
    ended &= ~np.isin(step[last], step[(events.kind == Kind.API) & events.named(".*Synchronize.*")])
    yield Waits(events.last[last[ended]], heads[ended], Link.BLOCKING, True)


def _loader_workers(events: Events) -> Iterator[Waits]:
    """Taking a batch that is ready costs little, so a call that takes far longer has blocked."""
    calls = np.flatnonzero(events.named(".*_MultiProcessingDataLoaderIter.*") & ~events.is_work)
    points = np.flatnonzero(np.isin(events.label, calls))
    step = np.median(np.diff(events.start[events.cuts])) if len(events.cuts) else 0
    points = points[events.time[points] - events.time[points - 1] > max(step / 8, 2_000_000)]
    yield Waits(np.zeros(len(points), np.int64), points, Link.UNTRACED, True)


def find_waits(events: Events, syncs: Columns, flows: Columns, dataflow: Columns) -> list[Waits]:
    found = list(_recorded_syncs(events, syncs))
    is_recorded = np.isin(events.last, found[0].head)
    found += [*_launches(events), *_blocking_calls(events, is_recorded), *_full_queues(events)]
    found += [*_stream_waits(events), *_flows(events, flows, dataflow), *_queued_work(events)]
    handed_at = np.full(len(events.time), -1)
    for waits in (waits for waits in found if waits.link == Link.HAND_OFF):
        np.maximum.at(handed_at, waits.head, follow(waits.tail, events.time))
    return [
        *found,
        *_between_threads(events, handed_at),
        *_awaited_threads(events),
        *_unseen_waits(events),
        *_unrecorded_syncs(events),
        *_loader_workers(events),
    ]
