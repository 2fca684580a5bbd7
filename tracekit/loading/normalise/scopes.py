"""Gives each event the path of the modules and annotations around it, where none was recorded."""

import re
from itertools import accumulate

import numpy as np

from tracekit.base.schema import DEVICE_WORK, Activity, Kind, Pass
from tracekit.columns.arrays import NO_ROW, Array, follow, is_any_of, no_rows
from tracekit.columns.joins import distinct_paths
from tracekit.columns.kernels.interning import NO_TEXT
from tracekit.columns.kernels.paths import NO_NAME
from tracekit.loading.normalise.timeline import Timeline
from tracekit.loading.recording import Trait

_DEEPEST = 100  # each scope is stored whole, so their text grows with the square of the depth


def _labels(timeline: Timeline, rows: Array) -> Array:
    """Return each row's label as a scope. `Batch 7` and `Batch 8` get the same one."""
    recording, labels = timeline.recording, timeline.events["op_type"][rows]
    counted = recording.with_trait(Trait.HINTS_AT_STEP)[rows]
    labels[counted] = recording.strings.rewrite(labels[counted], lambda n: re.sub(r"\d+$", "*", n))
    return labels


def _spans_around(timeline: Timeline, rows: Array) -> Array:
    """Return the nested span around each of `rows`, which need not be nested themselves."""
    events, around = timeline.events, timeline.events["parent"][rows]
    apart = rows[~timeline.nested[rows]]
    around[~timeline.nested[rows]] = timeline.enclosing(
        timeline.nested, events["track"][apart], events["start"][apart], timeline.end[apart]
    )
    return around


def _scope_ids(timeline: Timeline, names_scope: Array) -> Array:
    recording, events = timeline.recording, timeline.events
    nowhere = np.broadcast_to(np.int32(NO_ROW), len(names_scope))
    forward, frame = events.get("forward", nowhere), events.get("frame", nowhere)
    # Frames and spans nest apart. Of the two sources around an event, the later row is the inner.
    is_source = names_scope | (forward != NO_ROW)
    nearest = timeline.nearest(is_source)
    source = np.maximum(nearest, follow(frame, nearest)) if "frame" in events else nearest

    rows = np.flatnonzero(is_source)
    rows = rows[np.argsort(events["start"][rows], kind="stable")]
    outer_frame = np.where(
        recording.of_kind(Kind.PYTHON)[rows], events["parent"][rows], frame[rows]
    )
    above = np.maximum(follow(_spans_around(timeline, rows), nearest), follow(outer_frame, nearest))
    # Backward work belongs where its forward op does.
    above = np.where(forward[rows] == NO_ROW, above, follow(forward[rows], source))
    position = no_rows(len(source))
    position[rows] = np.arange(len(rows))
    labels = np.where(names_scope[rows], _labels(timeline, rows), NO_NAME)
    path_of, paths = distinct_paths(follow(above, position), labels, _DEEPEST)

    texts: list[str] = []
    names, name_index = recording.strings.distinct(paths[:, 1])
    for parent, index in zip(paths[:, 0].tolist(), name_index.tolist(), strict=True):
        texts.append(names[index] if parent == NO_ROW else f"{texts[parent]}/{names[index]}")
    of_source = follow(path_of, recording.strings.add_all(texts), NO_TEXT)
    position[rows] = of_source  # from here on, each source's scope
    return follow(source, position, NO_TEXT)


def assign_scopes(timeline: Timeline) -> None:
    recording, events, scope = timeline.recording, timeline.events, timeline.events["scope"]
    names_scope = recording.of_kind(Kind.ANNOTATION) | recording.with_trait(Trait.NAMES_SCOPE)
    names_scope &= timeline.timed & (events["activity"] != Activity.COLLECTIVE)
    if names_scope.any():
        np.copyto(scope, _scope_ids(timeline, names_scope), where=scope == NO_TEXT)
    if "shapes" in events:  # an op that repeats its parent is the same call
        call = timeline.nearest(events["counted"])
        repeats = np.flatnonzero(~events["counted"] & (call != NO_ROW))
        events["shapes"][repeats] = events["shapes"][call[repeats]]
    if "op" not in events:
        return

    work = np.flatnonzero(recording.of_kind(*DEVICE_WORK) & (events["launcher"] != NO_ROW))
    op = events["op"][work]
    cause = np.where(op == NO_ROW, events["launcher"][work], op)
    for column in ("scope", "node", "shapes", "dtype"):
        if column in events:
            own = events[column][work]
            events[column][work] = np.where(own == NO_TEXT, events[column][cause], own)


def lend_backward_scopes(timeline: Timeline) -> None:
    """Put backward work that has no scope under the range, such as `backward`, that it ran in.

    The range is on the main thread and the work on the autograd engine's, so they do not nest.
    """
    events, scope = timeline.events, timeline.events["scope"]
    ranges = timeline.recording.with_trait(Trait.NAMES_BACKWARD) & timeline.timed
    if "training_pass" not in events or not ranges.any():
        return
    is_backward = is_any_of(events["training_pass"], (Pass.BACKWARD, Pass.RECOMPUTATION))
    rows = np.flatnonzero(is_backward & (scope == NO_TEXT))
    cause = np.where(events["launcher"][rows] == NO_ROW, rows, events["launcher"][rows])
    scope[rows] = follow(timeline.running_at(ranges, events["start"][cause]), scope, NO_TEXT)


def _rehomed(scope: str, forward: set[str], by_label: dict[str, str | None]) -> str | None:
    parts = scope.split("/")
    for length in range(len(parts), 0, -1):
        if "/".join(parts[:length]) in forward:
            break
        if home := by_label.get(parts[length - 1]):
            return "/".join([home, *parts[length:]])
    return scope or None


def rehome_recomputed_modules(timeline: Timeline) -> None:
    """Give a module that runs again in the backward pass the scope that it had in the forward one.

    It would otherwise lie within whichever module's gradient happened to need it first.
    """
    events, strings = timeline.events, timeline.recording.strings
    if "training_pass" not in events or Pass.RECOMPUTATION not in events["training_pass"]:
        return
    scopes, _ = strings.distinct(events["scope"][events["training_pass"] == Pass.FORWARD])
    forward = {path for scope in scopes for path in accumulate(scope.split("/"), "{}/{}".format)}
    by_label: dict[str, str | None] = {}
    for path in forward:
        label = path.rpartition("/")[2]
        by_label[label] = None if label in by_label else path
    events["scope"] = strings.rewrite(events["scope"], lambda s: _rehomed(s, forward, by_label))
