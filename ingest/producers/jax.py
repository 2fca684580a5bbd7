"""The `trace.json.gz` that JAX, or XProf's trace viewer, makes of an XPlane."""

import re

import numpy as np

from tracekit.arrays import MISSING
from tracekit.kernels.interning import NO_TEXT
from tracekit.recording import Recording
from tracekit.schema import DEVICE_WORK, Activity, Kind

from ..args import integer_arg, text_args
from . import cuda
from .rules import Rule, apply_rules, lanes_of_tracks, within
from .survey import Survey

NAME = "jax"

_EVENT_LIMIT = 1_000_000
_PLANE = re.compile(r"/(?:host:|device:(?:(?!CUSTOM)([A-Z]+):(\d+))?)")
_WITHOUT_NUMBER = r"%?(.+?)(?:\.(?:\d+|clone|remat\d*))*(?: = .*)?$"
_COLLECTIVE = r"(?=%?(?:all-(?:reduce|gather|to-all)|reduce-scatter|collective-|ragged-all))"


def _hlo_rules(kind: Kind) -> list[Rule]:
    return [
        Rule(kind, _COLLECTIVE + _WITHOUT_NUMBER, activity=Activity.COLLECTIVE, op_type=r"\1"),
        Rule(kind, _WITHOUT_NUMBER, op_type=r"\1"),
    ]


_RULES = [
    Rule(Kind.STEP, lane="step"),
    *within(cuda.DEVICE_RULES, lane="stream"),
    # Control flow spans the ops that it runs.
    Rule(Kind.META, r"%?(while|conditional|cond|call)(\.\d+)*( = |$)", lane="tpu"),
    *within(_hlo_rules(Kind.KERNEL), lane="tpu"),
    Rule(Kind.META, lane="derived"),
    *within(_hlo_rules(Kind.OP), lane="hlo"),
    *within(cuda.API_RULES, lane="call"),
    Rule(Kind.PYTHON, r"\$"),
    Rule(Kind.META, r"ThreadpoolListener::|end: "),
    Rule(Kind.OP, r"PjitFunction\("),
    Rule(
        Kind.SPAN,
        r"backend_compile|lower_\w+_computation|trace_to_jaxpr|[\w:]*Compile(?!d)",
        activity=Activity.COMPILE,
    ),
]


def recognises(survey: Survey) -> bool:
    return any(_PLANE.search(process) for process in survey.processes)


def _name_lanes(recording: Recording) -> list[str]:
    lanes = []
    for track in recording.tracks:
        plane, name = _PLANE.search(track.process or ""), track.name or ""
        if not (plane and plane[1]):
            lanes.append("host")
            continue
        track.device = f"{plane[1].lower()}:{plane[2]}"
        if stream := re.match(r"Stream #(\d{1,18})", name):
            track.stream = int(stream[1])
        is_tpu_work = plane[1] == "TPU" and name == "XLA Ops"
        lanes.append("stream" if stream else "tpu" if is_tpu_work else "derived")
    return lanes


def interpret(recording: Recording, survey: Survey) -> None:
    events, strings = recording.events, recording.strings
    lanes = lanes_of_tracks(recording, _name_lanes(recording))
    on_host = lanes == strings.add("host")
    hlo_op, *op_paths = text_args(strings, events["args"], "hlo_op", "tf_op", "name")
    events["step_number"] = integer_arg(strings, events["args"], "step_num")
    lanes[on_host & (hlo_op != NO_TEXT)] = strings.add("hlo")
    lanes[on_host & (recording.recorded("correlation") != MISSING)] = strings.add("call")
    lanes[on_host & (events["step_number"] != MISSING)] = strings.add("step")
    apply_rules(recording, _RULES, lanes)

    work = np.flatnonzero(recording.of_kind(*DEVICE_WORK))
    tf_op, name = (paths[work] for paths in op_paths)
    path = np.where(name == NO_TEXT, tf_op, name)
    events["scope"][work] = strings.rewrite(path, lambda text: text.rpartition("/")[0] or None)
    if _EVENT_LIMIT <= survey.record_count < _EVENT_LIMIT * 1.01:
        recording.findings.add("event_limit")
