"""Applies the same passes to every recording, whatever its format. It is private."""

import re
from collections.abc import Sequence
from concurrent.futures import Executor

from tracekit.loading.normalise.allocations import follow_allocations, place_failures
from tracekit.loading.normalise.autograd import link_backward
from tracekit.loading.normalise.costs.sites import Sites
from tracekit.loading.normalise.costs.table import list_costs
from tracekit.loading.normalise.flows import bind_flows
from tracekit.loading.normalise.graphs.captures import find_captures
from tracekit.loading.normalise.graphs.restoring import restore_graphs
from tracekit.loading.normalise.graphs.sources import Source
from tracekit.loading.normalise.launches import credit_device_time, link_device_work
from tracekit.loading.normalise.meanings import assign_meanings
from tracekit.loading.normalise.memory import credit_memory
from tracekit.loading.normalise.nesting import nest
from tracekit.loading.normalise.passes import assign_passes
from tracekit.loading.normalise.scopes import (
    assign_scopes,
    lend_backward_scopes,
    rehome_recomputed_modules,
)
from tracekit.loading.normalise.stacks import assign_stacks
from tracekit.loading.normalise.steps import assign_steps
from tracekit.loading.normalise.timeline import Timeline, sort_events
from tracekit.loading.readers import NameRules
from tracekit.loading.recording import Recording

_LAUNCH_IDS = ("correlation", "external_id")


def link_events(
    recording: Recording, jobs: int, names: NameRules, packer: Executor | None = None
) -> Timeline:
    """Sort the recording's events, and find what each lies within and belongs to, in place."""
    timeline = sort_events(recording, jobs, names)
    timeline.packer = packer
    timeline.finish("event_index", "record_function_id", "python_id", "python_parent_id")
    assign_meanings(timeline)
    timeline.finish("category")
    find_captures(timeline)
    nest(timeline)
    timeline.finish("self_ns")
    bind_flows(timeline)
    link_device_work(timeline)
    if not len(timeline.captures):  # else they will find the ops of the captured launches
        timeline.finish(*_LAUNCH_IDS)
    link_backward(timeline)
    assign_scopes(timeline)
    assign_passes(timeline)
    timeline.finish("sequence_number")
    rehome_recomputed_modules(timeline)
    lend_backward_scopes(timeline)
    assign_stacks(timeline)
    timeline.finish("forward")
    return timeline


def normalise(
    timeline: Timeline,
    step_marker: re.Pattern[str] | None,
    taken_steps: set[int] | None,
    graph_sources: Sequence[Source],
    sites: Sites,
) -> None:
    """Add the other derived columns and tables.

    `taken_steps` has the rank's step numbers so far. With None, the recording gets no steps.
    `graph_sources` are of the rank's other recordings, and `sites` holds their ops' costs.
    """
    credit_device_time(timeline)  # after the linking, when there is room for its two columns
    replayed = restore_graphs(timeline, graph_sources, sites)
    timeline.finish(*_LAUNCH_IDS)
    credit_memory(timeline)
    place_failures(timeline)
    if not timeline.recording.memory_is_balances:
        follow_allocations(timeline)
    if taken_steps is not None:
        assign_steps(timeline, step_marker, taken_steps)
    timeline.op_costs = list_costs(timeline, sites, replayed)
