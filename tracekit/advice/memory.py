"""Holds the rules for memory problems, which cost bytes rather than time."""

from collections.abc import Iterator

from tracekit.advice.advice import Advice
from tracekit.analysis.memory.allocators import focus_on, list_allocators
from tracekit.analysis.memory.failures import recorded_failures
from tracekit.analysis.memory.fragmentation import study_fragmentation
from tracekit.analysis.memory.live import leak_rows
from tracekit.analysis.memory.pending import pending_rows
from tracekit.analysis.rows import total
from tracekit.analysis.selection import Selection
from tracekit.analysis.session import Session
from tracekit.base.units import size
from tracekit.store.sql import Row

_LEAST_WASTE, _LEAST_HELD = 1 << 30, 256 << 20


def _failure(session: Session, selection: Selection, failure: Row) -> Advice:
    from tracekit.analysis.memory.cures import USE_LESS  # here, because it brings numpy

    allocator = failure["of"]
    rows, _, _ = study_fragmentation(session, selection, [allocator])
    found = rows.get("requests", [{}])[0]
    return Advice(
        "out_of_memory",
        f"{allocator['device']} ran out of memory",
        None,
        f"A request for {size(failure['requested_bytes'])} failed. {found.get('why', '')}".strip(),
        found.get("help") or USE_LESS,
        "--view fragmentation",
        failure["requested_bytes"],
        found.get("line") or allocator["device"],
    )


def _waste(session: Session, selection: Selection, allocator: Row) -> Iterator[Advice]:
    """Yield advice on reserved memory that is never used, unless the device has room to spare."""
    reserved, capacity = allocator["peak_reserved_bytes"] or 0, allocator["capacity_bytes"] or 0
    waste = reserved - allocator["peak_bytes"]
    if waste < max(reserved / 4, _LEAST_WASTE) or reserved < 0.8 * capacity:
        return
    if not (rows := study_fragmentation(session, selection, [allocator])[0]):
        return
    facts = f"{allocator['device']} reserves {size(reserved)}, and uses {size(reserved - waste)}."
    (whole,), estimates = rows["summary"], rows["estimates"]
    advice = whole["setting_to_try"] or whole["by_hand"]
    title = "Much of the reserved memory is never in use"
    if not allocator["allocations"]:  # the rest of the cache may be from a peak that was not seen
        if (waste := whole["pinned_free_bytes"]) < max(reserved / 4, _LEAST_WASTE):
            return
        title = "Much of the reserved memory is free, but cannot be released"
        facts += f" {size(waste)} is free in segments that live blocks pin."
    elif len(estimates) > 1:  # the model is trusted, so it decides whether there is anything to win
        if (waste := estimates[1]["gain_bytes"] or 0) < _LEAST_WASTE:
            return
        facts += f" With expandable segments, the model reserves {size(reserved - waste)}."
    place = allocator["device"]
    yield Advice("fragmentation", title, None, facts, advice, "--view fragmentation", waste, place)


def _pending_frees(session: Session, selection: Selection, allocator: Row) -> Iterator[Advice]:
    if allocator["pending_free_bytes"] is None:
        return
    sites = pending_rows(session, focus_on(session, selection, allocator, "peak"))
    if (held := total(sites, "allocated_bytes")) < max(allocator["peak_bytes"] / 10, _LEAST_HELD):
        return
    from tracekit.analysis.memory.cures import PENDING_FREES

    title = "Freed memory is held for other streams"
    facts = (
        f"{size(held)} of the peak of {size(allocator['peak_bytes'])} was already freed, and "
        "waited for another stream."
    )
    place = sites[0]["name"]
    yield Advice("pending_frees", title, None, facts, PENDING_FREES, "--view memory", held, place)


def _leak(session: Session, selection: Selection, allocator: Row) -> Iterator[Advice]:
    leaks = leak_rows(session, focus_on(session, selection, allocator, "end"))
    growth = sum(row["growth_bytes"] for row in leaks)
    if growth > allocator["peak_bytes"] / 1000:
        facts = f"Each step keeps {size(growth)}, the largest part from {leaks[0]['site']}."
        if capacity := allocator["capacity_bytes"]:
            facts += (
                f" That fills it in {max(capacity - allocator['peak_bytes'], 0) // growth:,} steps."
            )
        advice = (
            "Find what holds on to those tensors, such as a list of outputs or losses. Keep plain "
            "numbers, or detached copies on the host."
        )
        yield Advice(
            "memory_leak",
            "Memory grows with every step",
            None,
            facts,
            advice,
            "--view memory",
            growth,
            leaks[0]["site"],
        )


def used_allocators(session: Session, selection: Selection) -> list[Row]:
    """Return the allocators that held any memory, the one with the highest peak first."""
    session.need("memory_events")
    found = list_allocators(session, selection)[0] if session.exists("memory_events") else []
    return [row for row in found if row["peak_bytes"] and row["peak_id"] is not None]


def memory_advice(session: Session, selection: Selection, allocators: list[Row]) -> list[Advice]:
    """Return the advice for the allocator that failed, else for the one with the highest peak."""
    if not allocators:
        return []
    if failures := recorded_failures(session, allocators):
        failed = _failure(session, selection, failures[0])
        return [failed, *_leak(session, selection, failures[0]["of"])]
    rules = (_leak, _pending_frees, _waste)
    return [advice for rule in rules for advice in rule(session, selection, allocators[0])]
