"""Predicts the step time after a change, and ranks the usual changes."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracekit.analysis.patterns import as_pattern, matches
from tracekit.analysis.replay.balance import stage_rows
from tracekit.analysis.replay.changes import SCENARIOS, Change, change_of, holds_a_launch
from tracekit.analysis.replay.limits import limit_of_parts
from tracekit.analysis.replay.model import Model
from tracekit.analysis.replay.outcomes import Outcomes
from tracekit.analysis.replay.selected_edges import named_edges
from tracekit.analysis.replay.selectors import ABOUT_ALL_RANKS, Scale
from tracekit.analysis.replay.stretches import fewest_stretches
from tracekit.analysis.replay.waits import BETWEEN_RANKS, Link
from tracekit.analysis.rows import ratio
from tracekit.analysis.steps.sample import is_small, sampled_steps
from tracekit.analysis.steps.times import Steps, listed
from tracekit.base.schema import Activity, Kind
from tracekit.base.units import duration
from tracekit.columns.arrays import NO_ROW, follow
from tracekit.store.sql import Row

_TOP_OPS = 5
Fixes = Callable[[Steps, Model, Sequence[str]], tuple[list[Change], list[str]]]
"""It returns the changes that some recommendations make, and notes on them."""


def _top_ops(model: Model) -> list[str]:
    pieces, events = model.path(model.recorded), model.events
    label = np.where(model.is_typical(pieces), model.graph.label[pieces.edge], NO_ROW)
    # A range's selector scales all within it, so it is a thing to change only if little is.
    is_range = np.isin(events.kind, (Kind.ANNOTATION, Kind.SPAN))
    own, whole = (
        np.bincount(events.name, time)
        for time in (events.self_ns.clip(0), events.end - events.start)
    )
    has_scenario = np.isin(events.effective_activity, (Activity.INPUT, Activity.COLLECTIVE))
    is_wrapper = is_range & (
        (2 * own < whole)[events.name] | has_scenario | holds_a_launch(model.graph)
    )
    # Most of the own time of a range that waits for other work is not in its edges.
    edges = np.flatnonzero((model.graph.label != NO_ROW) & (model.graph.link == Link.ORDER))
    worked = np.bincount(events.name[model.graph.label[edges]], model.graph.weight[edges], len(own))
    is_wrapper |= is_range & (2 * worked < own)[events.name]
    known = follow(label, ~is_wrapper & (events.kind != Kind.STEP), False)
    label, ops = label[known], events.op_type[events.kind == Kind.OP]
    # A kernel goes by its op, which a person can change.
    has_op = np.isin(events.op_type[label], ops[ops != 0])
    is_collective = events.is_work & (events.activity == Activity.COLLECTIVE)
    ranges = events.op_type[np.isin(events.kind, (Kind.ANNOTATION, Kind.STEP))]
    has_op |= is_collective[label] & ~np.isin(events.op_type[label], np.append(ranges, 0))
    text = np.where(has_op, events.op_type[label], events.name[label])
    sums = np.bincount(text, pieces.length[known])
    return [events.texts[code] for code in np.argsort(-sums)[:_TOP_OPS] if sums[code] and code]


def _scenario_rows(outcomes: Outcomes, rank: int | None) -> list[Row]:
    model = outcomes.model
    is_one_rank = rank is not None or model.steps.rank[0] == model.steps.rank[-1]
    changes = {
        f"--scenario {name}{'=2' if name == 'faster-device' else ''}": make(model.graph, 2)
        for name, make in SCENARIOS.items()
        if not (is_one_rank and name in ABOUT_ALL_RANKS)
    }
    for name in _top_ops(model):
        pattern = as_pattern(name)
        changes[f"--scale {shlex.quote(f'name:{pattern}=0.5')}"] = Change(
            named_edges(model.graph, pattern), 0.5
        )
    rows = [
        {"change": text} | outcomes.of([change])
        for text, change in changes.items()
        if change.edges.any()
    ]
    return sorted(rows, key=lambda row: -row["saving_ns"])


class Prediction(NamedTuple):
    before: Row
    after: Row
    """With no change to predict, it is `before`."""
    scenarios: list[Row]
    stages: list[Row]
    notes: list[str]


def _model(steps: Steps, scales: Sequence[Scale]) -> tuple[Model, list[str]]:
    session, frames = steps.session, []
    if patterns := [scale.text for scale in scales if scale.by == "name"]:
        session.need("events")
        names = session.execute(
            "SELECT DISTINCT name FROM events WHERE kind = 'python' OR meaning = 'poll'"
        ).fetchall()
        frames = [name for (name,) in names if matches(patterns, name or "")]
    if any(scale.by == "scope" for scale in scales):  # so that a module's own Python is scaled
        session.need("events")
        modules = session.execute("SELECT DISTINCT name FROM events WHERE meaning = 'module_call'")
        frames += [name for (name,) in modules.fetchall()]
    if not (scales or is_small(session)):  # a dozen changes are ranked, each by a replay
        sample, is_alike = sampled_steps(steps, session.run.manifest.ranks)
        if is_alike and len(sample) < steps.summary["typical_steps"]:
            note = (
                f"The run is large, so these are replays of {listed(sample)}, scaled to the "
                "typical step. A change that is given is replayed on all steps."
            )
            return Model(session, steps.typical, steps=sample), [note]
    if len(parts := [one.steps for one in fewest_stretches(session)]) == 1:
        return Model(session, steps.typical, names=frames), []
    typical = {step for (step,) in session.execute(f"SELECT step FROM {steps.typical}").fetchall()}
    parts = [part for part in parts if not typical.isdisjoint(part)]
    middle = parts[(len(parts) - 1) // 2]
    note = (
        f"To fit the memory limit, only steps {middle[0]} to {middle[-1]} are replayed, and their "
        "times are scaled to the typical step."
    )
    return Model(session, steps.typical, steps=middle, names=frames), [note]


def _scaled(outcome: Row, factor: float) -> Row:
    times = {n: round(ns * factor) for n, ns in outcome.items() if n.endswith("_ns") and ns}
    path = {name: round(ns * factor) for name, ns in outcome["path"].items()}
    return outcome | times | {"path": path}


def _scenario_notes(model: Model, scenarios: set[str]) -> Iterator[str]:
    if "no-straggler" in scenarios:
        yield (
            "no-straggler takes the late ranks' extra work away, as when a slow host is replaced. "
            "If other ranks would have to do it, use balanced-ranks."
        )
        if (model.graph.link == Link.MESSAGE).any():
            yield "A receive still waits for its send. To even stages out, use balanced-ranks."
    if "no-profiler" in scenarios and model.events.is_work.any():
        yield "The cost of recording runtime calls and kernels is not known, so it stays in."
    joined = follow(model.graph.owner[np.isin(model.graph.link, BETWEEN_RANKS)], model.events.rank)
    if "balanced-ranks" in scenarios and len(apart := np.setdiff1d(model.steps.rank, joined)):
        yield (
            f"No collective or message is matched on {len(apart):,} of the ranks, such as rank "
            f"{apart[0]}, so waits for those ranks are not shortened."
        )


def predict(steps: Steps, scales: Sequence[Scale], rank: int | None, fixes: Fixes) -> Prediction:
    """Replay the run with the changes, on one rank or all. With none, rank the usual ones."""
    session, (model, notes) = steps.session, _model(steps, scales)
    outcomes = Outcomes(session, model, rank)
    before = outcomes.of([]) | outcomes.unprofiled()
    changes = [change_of(session, model, scale) for scale in scales if not scale.is_fix]
    if asked_fixes := [scale.text for scale in scales if scale.is_fix]:
        of_fixes, fix_notes = fixes(steps, model, asked_fixes)
        changes, notes = changes + of_fixes, fix_notes + notes
    after = outcomes.of(changes) if scales else before
    for outcome in (before, after) if scales else (before,):
        outcome["limited_by"] = limit_of_parts(session, outcome["parts"])
    asked = {scale.text for scale in scales if scale.by == "scenario"}
    stages = stage_rows(model.graph, model.steps) if "balanced-ranks" in asked else []
    scenarios = [] if scales else _scenario_rows(outcomes, rank)
    is_excerpt = (
        len(model.steps.step) < session.query("SELECT count(*) AS n FROM step_times")[0]["n"]
    )
    factor = (ratio(steps.summary["step_ns"], before["predicted_ns"]) or 1) if is_excerpt else 1
    before, after, *scenarios = (_scaled(row, factor) for row in (before, after, *scenarios))
    notes = [*after["notes"], *notes, *_scenario_notes(model, asked)]
    if abs((path_ns := sum(before["path"].values())) - before["predicted_ns"]) > path_ns / 50:
        notes.append(
            f"The path is that of rank {before['rank']}, whose steps take {duration(path_ns)}. The "
            "step times are means over all ranks."
        )
    return Prediction(before, after, scenarios, stages, notes)
