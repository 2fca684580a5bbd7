"""Gives each event its meaning, asking once for each distinct kind and name."""

import numpy as np

from tracekit.base.schema import Kind
from tracekit.columns.arrays import take
from tracekit.columns.strings import factorise
from tracekit.loading.normalise.timeline import Timeline


def assign_meanings(timeline: Timeline) -> None:
    events, strings = timeline.events, timeline.recording.strings
    kind = events["kind"]
    texts, index = strings.distinct(np.where(kind == Kind.META, events["category"], events["name"]))
    index *= len(Kind)
    index += kind
    pairs, index = factorise(index, max(len(texts), 1) * len(Kind))
    meanings = [
        timeline.names.meaning_of(pair % len(Kind), texts[pair // len(Kind)])
        for pair in pairs.tolist()
    ]
    events["meaning"] = take(np.array(meanings, np.uint8), index)
