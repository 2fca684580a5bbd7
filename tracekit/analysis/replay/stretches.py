"""Divides a large run into stretches of steps, which are replayed apart."""

from collections.abc import Iterator
from typing import NamedTuple

from tracekit.analysis.session import Session
from tracekit.analysis.steps.sample import is_small
from tracekit.base.machine import usable_cores
from tracekit.runtime.memory_limit import limit_bytes
from tracekit.store.sql import among

BYTES_PER_EVENT = 800
_SHARE_OF_LIMIT, _FEWEST_STEPS, _MOST_THREADS = 0.27, 2, 8
# A stretch of this size fits the CPU's caches. With fewer steps, their neighbours would cost much.
_QUICKEST_EVENTS, _QUICKEST_STEPS = 150_000, 12
_USUAL_COUNT, _FILL = 16, 0.8  # the rest of the room is for the steps on either side
NEVER = 2**62
_STEPS = """SELECT step, sum(event_count), min(start_ns), max(from_ns - start_ns), min(dur_ns)
    FROM step_times GROUP BY step ORDER BY min(start_ns), step"""
_LONG_EVENTS = """SELECT (rank::BIGINT << 32) + id, start_ns, start_ns + dur_ns FROM events
    WHERE dur_ns >= $least_ns AND start_ns IS NOT NULL
        AND kind IN ('annotation', 'op', 'api', 'span')"""
_STARTS = """SELECT step, min(start_ns), max(start_ns) FROM events
    WHERE step IS NOT NULL AND start_ns IS NOT NULL GROUP BY step"""


class Period(NamedTuple):
    start_ns: int
    end_ns: int

    def as_sql(self) -> str:
        return f"(start_ns >= {self.start_ns} AND start_ns < {self.end_ns})"


class Surroundings(NamedTuple):
    """Says which events are loaded with some steps, though they are of none of them."""

    period: Period
    """What is in no step is loaded if it starts in this."""
    enclosing: dict[int, int]
    """These are the keys and the starts of the ranges that began earlier, and are still open."""
    reach: Period = Period(-NEVER, NEVER)
    """All else that is loaded starts in this, which lets DuckDB skip row groups."""

    def as_sql(self, of_steps: str) -> str:
        """Widen a test of an event's step."""
        loaded, near = f"if(step IS NULL, {self.period.as_sql()}, {of_steps})", self.reach.as_sql()
        if self.enclosing:
            loaded += f" OR {among('((rank::BIGINT << 32) + id)', [*self.enclosing])}"
            near += f" OR start_ns <= {max(self.enclosing.values())}"
        return f"({loaded}) AND ({near})"


class Stretch(NamedTuple):
    steps: list[int]
    period: Period
    """The stretches' periods follow each other without a gap."""
    loaded_steps: list[int]
    """These reach a step further on either side, so that the stretches' paths join up."""
    surroundings: Surroundings


def _room() -> float:
    return _SHARE_OF_LIMIT * limit_bytes() / BYTES_PER_EVENT


def _divided(session: Session, enough: tuple[float, int]) -> tuple[list[Stretch], int]:
    """Return stretches of `enough` events and steps, or fewer, and the events of the largest."""
    numbers, counts, starts, leads, lengths = zip(*session.execute(_STEPS).fetchall(), strict=True)
    cuts, used, room = [0], 0, _room()
    for index, events in enumerate(counts):
        length = index - cuts[-1]
        is_enough = used >= enough[0] and min(length, len(counts) - index) >= enough[1]
        # Where the host is over a step ahead, the steps on either side would not show all waits.
        is_level = all(leads[n] <= lengths[n] for n in range(index, min(index + 2, len(counts))))
        if (is_enough and is_level) or (used + events > room and length >= _FEWEST_STEPS):
            cuts, used = [*cuts, index], 0
        used += events

    def part(first: int, stop: int) -> tuple[list[int], Period]:
        start = starts[first] if first > 0 else -NEVER
        period = Period(start, starts[stop] if stop < len(starts) else NEVER)
        return list(numbers[max(first, 0) : stop]), period

    bounds, found = list(zip(cuts, [*cuts[1:], len(counts)], strict=True)), []
    for first, stop in bounds:
        loaded, period = part(first - 1, stop + 1)
        found.append(Stretch(*part(first, stop), loaded, Surroundings(period, {})))
    return found, max(sum(counts[max(first - 2, 0) : stop + 1]) for first, stop in bounds)


def _surrounded(session: Session, stretches: list[Stretch]) -> Iterator[Stretch]:
    """Give each stretch its reach, and the ranges, such as an epoch's, that are open around it."""
    session.need("events")
    least_ns = min(one.period.start_ns - one.surroundings.period.start_ns for one in stretches[1:])
    long_events = session.execute(_LONG_EVENTS, {"least_ns": least_ns}).fetchall()
    starts_of = {step: starts for step, *starts in session.execute(_STARTS).fetchall()}
    for stretch in stretches:
        loaded, own = stretch.surroundings.period, stretch.period
        enclosing = {
            key: start
            for key, start, end in long_events
            if start < loaded.start_ns and end > own.start_ns
        }
        # A model also loads the step before each.
        steps = (n for step in stretch.loaded_steps for n in (step - 1, step))
        times = [*loaded, *(time for step in steps for time in starts_of.get(step, ()))]
        reach = Period(min(times), max(times) + 1)
        yield stretch._replace(surroundings=Surroundings(loaded, enclosing, reach))


def fewest_stretches(session: Session) -> list[Stretch]:
    """Return as few stretches as the memory limit allows."""
    return _divided(session, (float("inf"), 0))[0]


def quickest_stretches(session: Session) -> tuple[list[Stretch], int]:
    """Return stretches, and how many of them may be replayed at once."""
    threads = min(usable_cores(), _MOST_THREADS)
    # Each stretch opens all of the run's files, so a longer run has longer stretches.
    longer = min(session.run.manifest.event_count / _USUAL_COUNT, _FILL * _room() / threads)
    enough = float("inf") if is_small(session) else max(_QUICKEST_EVENTS, longer)
    found, largest = _divided(session, (enough, _QUICKEST_STEPS))
    found = list(_surrounded(session, found)) if len(found) > 1 else found
    return found, max(min(threads, int(_room() / max(largest, 1))), 1)
