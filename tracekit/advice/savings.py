"""What following each recommendation would save, by a replay of one typical step."""

import statistics
from collections.abc import Callable, Sequence

import numpy as np

from tracekit.advice.evidence import Advice, Evidence
from tracekit.replay.changes import (
    SCENARIOS,
    Change,
    named_edges,
    other_host_work,
    own_edges,
    reweigh,
)
from tracekit.replay.graph import CUT, Graph, Times
from tracekit.replay.model import Model
from tracekit.replay.waits import Link
from tracekit.schema import Activity
from tracekit.views.kernel_rules import MATRIX_CLASSES

_MOST_RANKS = 8


def _quicker_products(graph: Graph, evidence: Evidence) -> list[Change]:
    factors = {
        row["name"]: 0.25 if row["uses_tensor_cores"] == "no" else 0.5
        for row in evidence.kernels
        if row["class"] in MATRIX_CLASSES and row["precision"] != "fp64"
        if row["uses_tensor_cores"] == "no" or row["precision"] in ("fp32", "tf32")
    }
    events = graph.events
    of_event = np.array([factors.get(text, 1) for text in events.texts])[events.name]
    return [Change(own_edges(graph, events.is_work & (of_event == f)), f) for f in (0.25, 0.5)]


def _scenario(name: str) -> Callable[[Graph, Evidence], list[Change]]:
    return lambda graph, _: [SCENARIOS[name](graph, 1)]


def _named(pattern: str, factor: float) -> Callable[[Graph, Evidence], list[Change]]:
    return lambda graph, _: [Change(named_edges(graph, pattern), factor)]


_CURES: dict[str, Callable[[Graph, Evidence], list[Change]]] = {
    "input": lambda graph, _: [
        Change((graph.activity == Activity.INPUT) & (graph.head < graph.events.host_points), 0)
    ],
    "launch_bound": _scenario("no-launch-overhead"),
    "host_bound": lambda graph, _: [other_host_work(graph)],
    "blocking_calls": lambda graph, _: [Change(graph.link == Link.BLOCKING, CUT)],
    "pageable_copies": _named("Memcpy.*Pageable.*", 0.5),
    "matrix_precision": _quicker_products,
    "communication": _scenario("free-communication"),
    "straggler": _scenario("no-straggler"),
    "allocator": _named("(cu|hip).*(Malloc|Free|Alloc|MemCreate).*", 0),
    "garbage_collection": _named(r"(?i)(python )?gc\b.*|.*garbage.?collect.*", 0),
}


def with_savings(found: Sequence[Advice], evidence: Evidence) -> list[Advice]:
    if not any(advice.rule in _CURES for advice in found):
        return list(found)
    middle = statistics.median_low(step["dur_ns"] for step in evidence.steps)
    number = next(step["step"] for step in evidence.steps if step["dur_ns"] == middle)
    first = [evidence.selection.rank, *(row["rank"] for row in evidence.stragglers[:1])]
    steps = [step for step in evidence.typical if step["step"] == number]
    steps = sorted(steps, key=lambda step: step["rank"] not in first)[:_MOST_RANKS]
    model = Model(evidence.connection, steps, evidence.pod, is_excerpt=True)
    events = model.events

    def length(times: Times) -> int:
        """A step is not over, whatever the host does, before a device has had time for its work."""
        pace = model.pace_setter(times)
        is_work = events.is_work & events.in_step & ((events.rank == pace) | (pace is None))
        ends = times.time[events.last[is_work]]
        return max(model.step_ns(times.time, pace), int(np.ptp(ends)) if len(ends) else 0)

    def saving(advice: Advice) -> float | None:
        if advice.rule not in _CURES or not (before := length(model.recorded)):
            return None
        weight = reweigh(model.graph, _CURES[advice.rule](model.graph, evidence))
        share = max(1 - length(model.graph.replay(weight)) / before, 0)
        # The one step that is replayed may have more of that cost than the typical step has.
        return min(share * evidence.step_ns, advice.at_stake_ns or 0)

    return [advice._replace(saving_ns=saving(advice)) for advice in found]
