"""`tracekit whatif` predicts the step time after a change, by replaying the dependency graph."""

from collections.abc import Iterator, Sequence

from tracekit.advice.diagnosis import fixes
from tracekit.analysis.replay.doubts import (
    missing_rank_notes,
    profiler_notes,
    range_notes,
    unexplained_notes,
)
from tracekit.analysis.replay.prediction import Prediction, predict
from tracekit.analysis.replay.selectors import ABOUT_ALL_RANKS, Scale
from tracekit.analysis.selection import Selection
from tracekit.analysis.session import Session
from tracekit.analysis.steps.times import NO_STEPS, Steps
from tracekit.base.errors import TracekitError, UsageError
from tracekit.base.results import FOR_PROGRAMS, Chart, Field, ResultTable
from tracekit.store.sql import Row
from tracekit.views.critical_path import ACCOUNT, UNPROFILED
from tracekit.views.layout.tables import table_of
from tracekit.views.view import Result, View

_OUTCOME = (
    Field("predicted_ns", "Predicted step", "ns"),
    Field("saving_ns", "Saving", "ns"),
    Field("speedup", "Speedup", "amount"),
    Field("bound_by", "Largest part", "text"),
)
_RANGE = (Field("low_ns", "At least", "ns", 1), Field("high_ns", "At most", "ns", 1))
_CONTENTION = Field("changes_contention", "Changes contention", "flag", FOR_PROGRAMS)
_PREDICTION = (
    Field("measured_ns", "Typical step", "ns"),
    Field("replayed_ns", "Replayed, unchanged", "ns"),
    *_OUTCOME,
    Field("limited_by", "Limited by", "text"),
    *(field._replace(priority=FOR_PROGRAMS) for field in _RANGE),
    *ACCOUNT,
    _CONTENTION,
    *UNPROFILED,
)
_BOUND_BY = (
    Field("activity", "The path of a step", "text"),
    Field("before_ns", "Before", "ns"),
    Field("after_ns", "After", "ns"),
)
_SCENARIOS = (
    Field("change", "With this change", "name"),
    *_OUTCOME,
    *_RANGE,
    *(field._replace(priority=FOR_PROGRAMS) for field in ACCOUNT),
    _CONTENTION,
)
_STAGES = (
    Field("stage", "Stage", "number"),
    Field("ranks", "Ranks", "name"),
    Field("work_ns", "Work in a step", "ns"),
    Field("excess_ns", "Above the mean", "ns"),
)
_CONTENDS = (
    "how long the host's threads compute side by side. The replay keeps each at its recorded "
    "speed, so it is off if they share cores, caches or memory bandwidth."
)


def _doubts(found: Prediction, has_change: bool) -> Iterator[str]:
    after = found.after
    yield from range_notes(after, found.scenarios)
    if after["changes_contention"]:
        yield f"This change alters {_CONTENDS}"
    elif changes := [row["change"] for row in found.scenarios if row["changes_contention"]]:
        yield f"{' and '.join(changes)} would alter {_CONTENDS}"
    path = "the critical path" + (" after the change" if has_change else "")
    yield from unexplained_notes(after, path) or unexplained_notes(
        found.before, "the recorded path"
    )


def _tables(
    prediction: Sequence[Row] = (),
    bound_by: Sequence[Row] = (),
    scenarios: Sequence[Row] = (),
    stages: Sequence[Row] = (),
    has_change: bool = False,
) -> list[ResultTable]:
    pairs = [Chart("pairs", ("before_ns", "after_ns"))] if has_change else []
    return [
        table_of("prediction", _PREDICTION, prediction, layout="record"),
        table_of("bound_by", _BOUND_BY, bound_by, plots=pairs),
        table_of("scenarios", _SCENARIOS, scenarios, plots=[Chart("bars", ("saving_ns",))]),
        table_of("stages", _STAGES, stages),
    ]


def _predict(session: Session, scales: Sequence[Scale], rank: int | None) -> Result:
    if not (steps := Steps(session)):
        if scales:
            raise TracekitError(f"there is nothing to scale. {NO_STEPS}")
        return _tables(), steps.notes()
    for scale in scales:
        if rank is not None and scale.by == "scenario" and scale.text in ABOUT_ALL_RANKS:
            raise UsageError(f"--scenario {scale.text} is about all ranks, so it takes no --rank")
    found = predict(steps, scales, rank, fixes)
    before, after = found.before, found.after
    unchanged = {"measured_ns": steps.summary["step_ns"], "replayed_ns": before["predicted_ns"]}
    unchanged |= {field.name: before[field.name] for field in UNPROFILED}
    prediction = after | unchanged | ({} if scales else {"saving_ns": None, "speedup": None})
    bound_by = [
        {"activity": name, "before_ns": before["path"].get(name, 0)}
        | {"after_ns": after["path"].get(name, 0) if scales else None}
        for name in after["path"] | before["path"]
    ]
    tables = _tables([prediction], bound_by, found.scenarios, found.stages, bool(scales))
    notes = missing_rank_notes(session, before["unmatched_share"] or 0)
    notes += [*_doubts(found, bool(scales)), *found.notes]
    if not any(scale[:2] == ("scenario", "no-profiler") for scale in scales):
        notes += profiler_notes(before["predicted_ns"], before["limited_by"], before)
    return tables, notes + steps.notes()


def view_of(scales: Sequence[Scale]) -> View:
    def build(session: Session, selection: Selection) -> Result:
        return _predict(session, scales, selection.rank)

    return View("whatif", "", (), build, sums_ranks=False, variant=repr(scales))
