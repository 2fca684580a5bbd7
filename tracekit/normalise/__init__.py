"""What is done to every recording, whatever its format. Private."""

import re

from tracekit.normalise.allocations import follow_allocations, place_failures
from tracekit.normalise.autograd import link_backward
from tracekit.normalise.costs import count_costs_once
from tracekit.normalise.flows import bind_flows
from tracekit.normalise.launches import link_device_work
from tracekit.normalise.memory import credit_memory
from tracekit.normalise.nesting import nest
from tracekit.normalise.passes import assign_passes
from tracekit.normalise.scopes import assign_scopes
from tracekit.normalise.stacks import assign_stacks
from tracekit.normalise.steps import assign_steps
from tracekit.normalise.timeline import Timeline, sort_events
from tracekit.recording import Recording


def normalise(
    recording: Recording, step_marker: re.Pattern[str] | None, taken_steps: set[int], jobs: int
) -> Timeline:
    """Sort the recording's events and add the derived columns, in place."""
    timeline = sort_events(recording, jobs)
    nest(timeline)
    bind_flows(timeline)
    link_device_work(timeline)
    link_backward(timeline)
    assign_scopes(timeline)
    assign_passes(timeline)
    assign_stacks(timeline)
    count_costs_once(timeline)
    credit_memory(timeline)
    follow_allocations(timeline)
    place_failures(timeline)
    assign_steps(timeline, step_marker, taken_steps)
    return timeline
