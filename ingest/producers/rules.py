"""Tables of rules that turn a span's names into its kind and activity."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from tracekit.base.schema import OP_KINDS, Activity, Kind
from tracekit.columns.arrays import MISSING, Array, Mask, take
from tracekit.columns.joins import group_rows
from tracekit.loading.recording import Recording, Trait

_USUAL_ACTIVITY = {
    Kind.OP: Activity.HOST_COMPUTE,
    Kind.API: Activity.HOST_COMPUTE,
    Kind.SPAN: Activity.HOST_COMPUTE,
    Kind.KERNEL: Activity.DEVICE_COMPUTE,
    Kind.MEMSET: Activity.DEVICE_COMPUTE,
    Kind.GRAPH: Activity.DEVICE_COMPUTE,
    Kind.MEMCPY: Activity.DEVICE_TO_DEVICE,
}


@dataclass(frozen=True)
class Rule:
    """The first rule whose patterns all match, each from the start of its text, decides."""

    kind: Kind
    name: str = ""
    category: str = ""
    lane: str = ""  # matches what the producer's module calls the span's track
    activity: Activity | None = None  # None: the usual one for the kind
    traits: Trait = Trait.NONE
    op_type: str | None = None  # a template for the match of `name`; by default an op's own name
    accepts: Callable[[str], bool] | None = None  # a test of the name that no pattern can make


def within(rules: Sequence[Rule], category: str = "", lane: str = "") -> list[Rule]:
    """The rules, narrowed to some categories or lanes."""
    return [replace(rule, category=category, lane=lane) for rule in rules]


class Meaning(NamedTuple):
    kind: Kind
    activity: Activity = Activity.NONE
    traits: Trait = Trait.NONE
    op_type: str | None = None


def classifier(rules: Sequence[Rule]) -> Callable[[str, str, str], Meaning]:
    """From a span's name, category and lane to what it is."""

    @cache
    def candidates(category: str, lane: str) -> list[tuple[re.Pattern[str], Rule]]:
        return [
            (re.compile(rule.name, re.S), rule)
            for rule in (*rules, Rule(Kind.SPAN))
            if re.match(rule.category, category) and re.match(rule.lane, lane)
        ]

    def classify(name: str, category: str, lane: str) -> Meaning:
        found, rule = next(
            (found, rule)
            for pattern, rule in candidates(category, lane)
            if (found := pattern.match(name)) and (not rule.accepts or rule.accepts(name))
        )
        usual = _USUAL_ACTIVITY.get(rule.kind, Activity.NONE)
        op_type = name if rule.kind in OP_KINDS else None
        op_type = found.expand(rule.op_type) if rule.op_type else op_type
        return Meaning(
            rule.kind, usual if rule.activity is None else rule.activity, rule.traits, op_type
        )

    return classify


def apply_rules(recording: Recording, rules: Sequence[Rule], lanes: Array | None = None) -> None:
    """Classify every span, once per distinct name. `lanes` has a string id for each event."""
    events, strings = recording.events, recording.strings
    classify, text = classifier(rules), cache(strings.__getitem__)
    keys = [events["name"], np.left_shift(events["category"], 8, dtype=np.int64)]
    keys[1] |= events["kind"]
    groups, rows = group_rows(*keys, *([] if lanes is None else [lanes]))
    names, name_index = strings.distinct(events["name"][rows])
    lane_ids = np.zeros(len(rows), np.int32) if lanes is None else lanes[rows]
    columns = (name_index, events["kind"][rows], events["category"][rows], lane_ids)
    meanings = [
        classify(names[name], text(category), text(lane)) if kind == Kind.SPAN else Meaning(kind)
        for name, kind, category, lane in zip(*(c.tolist() for c in columns), strict=True)
    ]
    codes = np.array([meaning[:3] for meaning in meanings], np.uint16).reshape(-1, 3)
    for index, column in enumerate(("kind", "activity", "traits")):
        own = codes[:, index].astype(np.uint16 if column == "traits" else np.uint8)
        events[column] = take(own, groups)
    events["op_type"] = take(strings.add_all([meaning.op_type for meaning in meanings]), groups)


def lanes_of_tracks(recording: Recording, texts: Sequence[str | None]) -> Array:
    """A lane for each event, from a text for each track."""
    lanes: Array = recording.strings.add_all(texts)[recording.events["track"]]
    return lanes


def tracks_of(recording: Recording, among: Mask) -> list[int]:
    """Return the tracks that those events are on."""
    return [int(track) for track in np.flatnonzero(np.bincount(recording.events["track"][among]))]


def tracks_with(recording: Recording, *kinds: Kind) -> list[int]:
    return tracks_of(recording, recording.of_kind(*kinds))


def first_work(recording: Recording, among: Mask) -> frozenset[Hashable]:
    """A landmark: when the first of those events started, and its name."""
    start = np.where(among, recording.events["start"], MISSING)
    rows = np.flatnonzero(start == start.min(initial=-MISSING - 1, where=start != MISSING))
    names, _ = recording.strings.distinct(recording.events["name"][rows])
    return frozenset([(int(start[rows[0]]), min(names))] if names else [])
