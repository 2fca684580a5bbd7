"""Makes the rows of `op_costs`, and writes the same amounts to the events."""

import numpy as np

from tracekit.base.op_costs import OpSite, Reach
from tracekit.base.schema import DEVICE_WORK, Activity, Kind
from tracekit.columns.arrays import MISSING, NO_ROW, Array, Columns, Mask, follow, is_any_of, select
from tracekit.columns.joins import group_rows
from tracekit.columns.kernels.interning import NO_TEXT
from tracekit.loading.normalise.batches import batches_at
from tracekit.loading.normalise.costs.owners import find_owners, longest_of
from tracekit.loading.normalise.costs.sites import SIZES, Sites
from tracekit.loading.normalise.graphs.choosing import Fit
from tracekit.loading.normalise.timeline import Timeline

_AMOUNTS = ("flops", "accessed_bytes")
_WORK = (None, "vector", "product", "transfer")
_BASES = (None, "recorded", "formula", "estimate", "inputs")


def _described(timeline: Timeline, rows: Array) -> Columns:
    events, absent = timeline.events, np.zeros(len(rows), np.int32)
    texts = {"name": "op_type", "shapes": "shapes", "dtype": "dtype", "scope": "scope"}
    table = {name: events[own][rows] if own in events else absent for name, own in texts.items()}
    passes = events["training_pass"][rows] if "training_pass" in events else absent
    step = timeline.recording.recorded("step")[rows]
    return table | {"training_pass": passes.astype(np.uint8), "step": step}


def _costs_of(timeline: Timeline, rows: Array, sites: Sites, numbers: Array) -> Columns:
    """Return the costs of some events: as recorded, or else by the formula of each one's site."""
    recording, costs = timeline.recording, sites.columns(numbers)
    is_recorded = np.zeros(len(rows), bool)
    for name in _AMOUNTS:
        recorded = recording.recorded(name)[rows]
        is_recorded |= (differs := (recorded != MISSING) & (recorded != costs[name]))
        costs[name][differs] = recorded[differs]
    is_bare = ~is_recorded & (sites.reach(numbers) == Reach.OWN_WORK)
    is_known = (numbers != NO_ROW) & (sites.reach(numbers) > Reach.OWN_WORK)
    for name in (*SIZES, "is_product", "is_estimate"):
        if name in timeline.events:
            costs[name][is_recorded] = timeline.events[name][rows[is_recorded]]
            is_known |= is_recorded & (name == "is_product")
    is_estimate, is_product = costs.pop("is_estimate"), costs.pop("is_product")
    costs["basis"] = np.select([is_bare, is_estimate, is_recorded], [4, 3, 1], 2)
    costs["work"] = np.where(is_known, 1 + is_product, 0)
    types = recording.strings.add_all([cost.dtype for cost in sites.costs] or [None])
    return costs | {"cost_dtype": follow(numbers, types, NO_TEXT)}


def _timed(timeline: Timeline, groups: Array, work: Array, count: int) -> Columns:
    """Return the time and the longest piece of each group of device work."""
    lengths = np.maximum(timeline.events["dur"][work], 0)
    total = np.zeros(count + 1, np.int64)
    np.add.at(total, groups, lengths)
    return {"dur": total[:count], "work_row": follow(longest_of(groups, lengths, count), work)}


def _ops(timeline: Timeline, work: Array | None, sites: Sites) -> tuple[Columns, Array]:
    """Return the rows of the ops that have a cost, and the work that none of them stands for."""
    events, launches = timeline.events, None
    if work is not None:
        launches = select({name: events[name] for name in ("op", "name", "args", "dur")}, work)
        # The inputs of the op around a graph's launch say nothing of the graph's kernels.
        launches["op"][timeline.is_replayed(work)] = NO_ROW
    owners = find_owners(timeline, launches, sites)
    rows = np.flatnonzero(owners.is_owner & ~timeline.is_captured).astype(np.int32)
    numbers = sites.in_batches(owners.site[rows], *batches_at(timeline, events["start"][rows]))
    table = _described(timeline, rows) | _costs_of(timeline, rows, sites, numbers) | {"event": rows}
    position = np.full(len(timeline.end), NO_ROW, np.int32)
    position[rows] = np.arange(len(rows))
    if work is not None:
        groups = follow(owners.of_launch, position)
        return table | _timed(timeline, groups, work, len(rows)), work[groups == NO_ROW]
    length = events["dur"][rows]
    outer = follow(follow(events["parent"][rows], timeline.nearest(owners.is_owner)), position)
    np.subtract.at(length, outer[outer != NO_ROW], np.maximum(length[outer != NO_ROW], 0))
    return table | {"dur": length, "work_row": np.full(len(rows), NO_ROW, np.int32)}, rows[:0]


def _recorded_work(timeline: Timeline, rows: Array, sites: Sites) -> Columns:
    """Return a row for each piece of work with costs of its own. Zeros continue another's call."""
    costs = _costs_of(timeline, rows, sites, np.full(len(rows), NO_ROW))
    op_type = timeline.events["op_type"][rows]
    leads = (costs["flops"] > 0) | (costs["accessed_bytes"] != 0)
    calls = (leads | ~np.isin(op_type, op_type[leads])).astype(np.int64)
    own = {"event": rows, "work_row": rows, "dur": timeline.events["dur"][rows], "calls": calls}
    return _described(timeline, rows) | costs | own


def _replayed_work(timeline: Timeline, replayed: Columns, sites: Sites) -> Columns:
    """Return a row for each op that a graph's launch replays, held by its longest kernel."""
    events, work = timeline.events, replayed["row"]
    groups, firsts = group_rows(events["launcher"][work], replayed["owner"])
    table = _timed(timeline, groups, work, len(firsts))
    rows, numbers = table["work_row"], replayed["site"][firsts]
    # A capture need not name its kernels, so the formulas are applied again with those that ran.
    variants, leaders = group_rows(numbers, events["name"][rows])
    numbers = sites.add_all(
        sites.sites[numbers[n]]._replace(kernel=timeline.recording.strings[events["name"][rows[n]]])
        for n in leaders.tolist()
    )[variants]
    launched = events["start"][events["launcher"][rows]]
    numbers = sites.in_batches(numbers, *batches_at(timeline, launched))
    table |= _described(timeline, rows) | _costs_of(timeline, rows, sites, numbers)
    is_guess = (replayed["fit"][firsts] != Fit.SURE) & (table["basis"] == _BASES.index("formula"))
    table["basis"][is_guess] = _BASES.index("estimate")
    of_op = {name: replayed[f"owner_{name}"][firsts] for name in ("name", "shapes", "dtype")}
    return table | of_op | {"event": rows}


def _lone_kernels(timeline: Timeline, work: Array, sites: Sites) -> tuple[Columns, Array]:
    """Return the rows of the kernels whose name and grid give a cost, and the rest of the work."""
    events, strings = timeline.events, timeline.recording.strings
    is_known = strings.evaluate(events["name"][work], timeline.names.costs.counts_kernel, bool)
    places = np.flatnonzero(is_known & (events["op_type"][work] != NO_TEXT))
    names, args = events["name"][work[places]], events["args"][work[places]]
    groups, firsts = group_rows(names, args)
    numbers = sites.add_all(
        OpSite("", "[]", strings[args[n]], "", kernel=strings[names[n]]) for n in firsts.tolist()
    )[groups]
    has_cost = sites.reach(numbers) == Reach.EVERYTHING
    rows = work[places[has_cost]]
    table = _described(timeline, rows) | _costs_of(timeline, rows, sites, numbers[has_cost])
    own = {"event": rows, "work_row": rows, "dur": events["dur"][rows]}
    return table | own | {"shapes": np.zeros_like(rows)}, np.delete(work, places[has_cost])


def _uncounted_work(timeline: Timeline, work: Array, sites: Sites) -> Columns:
    """Return the work that has no cost, summed by step, op, name, scope and pass."""
    events, described = timeline.events, _described(timeline, work)
    keys = [described[name] for name in ("step", "name", "scope", "training_pass")]
    groups, firsts = group_rows(events["name"][work], *keys)
    none = np.full(len(firsts), NO_ROW, np.int32)
    table = select(described, firsts) | _timed(timeline, groups, work, len(firsts))
    table |= _costs_of(timeline, work[firsts], sites, none)
    nothing = dict.fromkeys(("basis", "work", "shapes"), np.zeros(len(firsts), np.int32))
    return table | nothing | {"event": none, "calls": np.bincount(groups, minlength=len(firsts))}


def _store_amounts(timeline: Timeline, table: Columns, continued: Array) -> None:
    events, kept = timeline.events, table["event"] != NO_ROW
    for name in _AMOUNTS if kept.any() else ():
        events[name] = np.full(len(timeline.end), MISSING)
        events[name][continued] = 0
        events[name][table["event"][kept]] = table[name][kept]


def _has_own_cost(timeline: Timeline) -> Mask:
    flops, accessed = map(timeline.recording.recorded, _AMOUNTS)
    return np.asarray((flops != MISSING) | (accessed != MISSING))


def list_costs(timeline: Timeline, sites: Sites, replayed: Columns) -> Columns:
    """Return the table. `replayed` has the graphs' kernels whose ops have a site, if any."""
    recording, events, strings = timeline.recording, timeline.events, timeline.recording.strings
    is_work = recording.of_kind(*DEVICE_WORK)
    if not (has_device := is_work.any()) and not {"shapes", *_AMOUNTS} & events.keys():
        return {}
    is_work &= events["activity"] != Activity.COLLECTIVE
    parts, continued = [], replayed.get("row", np.empty(0, np.int32))
    if len(continued):
        for name in {*_AMOUNTS} & events.keys():
            events[name][continued] = MISSING
        parts.append(_replayed_work(timeline, replayed, sites))
        is_work[continued] = False
    has_own = is_work & _has_own_cost(timeline)
    work = np.flatnonzero(is_work & ~has_own).astype(np.int32)
    if has_own.any():
        parts.append(_recorded_work(timeline, np.flatnonzero(has_own).astype(np.int32), sites))
    if "shapes" in events or _has_own_cost(timeline).any():
        ops, work = _ops(timeline, work if has_device else None, sites)
        parts.append(ops)
    kernels, work = _lone_kernels(timeline, work, sites)
    parts += [kernels, _uncounted_work(timeline, work, sites)]
    for part in parts:
        part.setdefault("calls", np.ones(len(part["event"]), np.int64))
    # Each column is let go once it is copied, as the table may have millions of rows.
    table = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}

    longest = table["work_row"]
    is_transfer = follow(longest, events["kind"], Kind.SPAN) == Kind.MEMCPY
    is_transfer &= is_any_of(
        follow(longest, events["activity"], 0), (Activity.INPUT, Activity.OUTPUT)
    )
    # Only one side of such a copy is the device's.
    table["accessed_bytes"][is_transfer & (table["basis"] == _BASES.index("formula"))] //= 2
    if "is_transfer" in events:
        is_transfer |= follow(longest, events["is_transfer"], False)
    table["work"][is_transfer] = _WORK.index("transfer")
    _store_amounts(timeline, table, continued)
    own_type = table.pop("cost_dtype")
    table |= {
        "dtype": np.where(own_type == NO_TEXT, table["dtype"], own_type),
        "kernel": follow(longest, events["name"], NO_TEXT),
        "work": strings.add_all(_WORK)[table["work"]],
        "basis": strings.add_all(_BASES)[table["basis"]],
        "on_device": longest != NO_ROW,
    }
    # Beside a device, the time of a host op, or of one whose kernels were lost, means nothing.
    is_kept = (table["on_device"] | ~has_device) & (table["dur"] != MISSING)
    return table if is_kept.all() else select(table, is_kept)
