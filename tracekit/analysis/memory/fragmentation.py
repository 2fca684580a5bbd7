"""Chooses the allocator and the moment whose free memory is studied."""

from tracekit.analysis.memory.allocators import focus_on, recording_notes
from tracekit.analysis.memory.failures import recorded_failures
from tracekit.analysis.selection import Selection
from tracekit.analysis.session import Session
from tracekit.base.errors import UsageError
from tracekit.base.units import parse_size
from tracekit.store.sql import Row

_NO_POOL = (
    "{allocator} records no addresses, or keeps no pool of its own, so its fragmentation cannot be "
    "known. A CUDA memory snapshot has all that is needed."
)


def study_fragmentation(
    session: Session, selection: Selection, allocators: list[Row]
) -> tuple[dict[str, list[Row]], str, list[str]]:
    """Return the rows of each table, their title, and notes."""
    request = None if selection.request is None else parse_size(selection.request, "--request")
    capacity = None if selection.capacity is None else parse_size(selection.capacity, "--capacity")
    if 0 in (request, capacity):
        raise UsageError(f"--{'request' if request == 0 else 'capacity'} must be above 0")
    if not (allocators := [row for row in allocators if row["peak_id"] is not None]):
        return {}, "", []
    from tracekit.analysis.memory.free_space import FreeSpace  # here, because it brings numpy

    failures = recorded_failures(session, allocators) if selection.at is None else []
    failure = failures[0] if failures and request is None else None
    at = f"#{max(failure['id'], failure['of']['lowest_id'])}" if failure else selection.at or "end"
    focus = focus_on(session, selection, failure["of"] if failure else allocators[0], at)
    released = bool(failure) or at == "end"
    if not (found := FreeSpace.load(session, focus, selection.step, released)):
        return {}, "", [_NO_POOL.format_map(focus.allocator)]
    asked = failure or ({"requested_bytes": request} if request else None)
    notes = (
        [f"{len(failures):,} requests failed. This is the last of rank {failures[0]['rank']}."]
        if len(failures) > 1
        else []
    )
    if selection.step is not None and session.exists(
        "(FROM failures SEMI JOIN allocators USING (rank) EXCEPT FROM selected_failures)",
    ):
        notes.append(f"A request failed outside step {selection.step}. Leave out --step to see it.")
    notes += recording_notes(session, focus, "The figures are")
    return found.tables(asked, capacity), focus.title, notes + found.notes
