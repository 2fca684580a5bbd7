"""The `trace.json.gz` that JAX, or XProf's trace viewer, makes of an XPlane."""

import re
from dataclasses import replace

import numpy as np

from tracekit.arrays import MISSING, Array
from tracekit.kernels.interning import NO_TEXT
from tracekit.recording import Recording, Trait
from tracekit.schema import DEVICE_WORK, Activity, Kind

from ..args import integer_arg, text_args
from . import cuda, tensorflow
from .rules import Rule, apply_rules, lanes_of_tracks, within
from .survey import Survey

NAME = "jax"

_EVENT_LIMIT = 1_000_000
_PLANE = re.compile(r"(?<!\S)/(?:host:|device:(?:(?!CUSTOM)([A-Z]+):(\d+))?)")
_WITHOUT_NUMBER = r"%?(.+?)(?:\.(?:\d+|clone|remat\d*))*(?: = .*)?$"
_COLLECTIVE = r"(?=%?(?:all-(?:reduce|gather|to-all)|reduce-scatter|collective-|ragged-all))"


def hlo_rules(kind: Kind) -> list[Rule]:
    return [
        Rule(kind, _COLLECTIVE + _WITHOUT_NUMBER, activity=Activity.COLLECTIVE, op_type=r"\1"),
        Rule(kind, _WITHOUT_NUMBER, op_type=r"\1"),
    ]


_RULES = [
    Rule(Kind.STEP, lane="step"),
    *within(cuda.DEVICE_RULES, lane="stream"),
    # Control flow spans the ops that it runs.
    Rule(Kind.META, r"%?(while|conditional|cond|call)(\.\d+)*( = |$)", lane="tpu"),
    *within(hlo_rules(Kind.KERNEL), lane="tpu"),
    Rule(Kind.META, lane="derived"),
    *within(hlo_rules(Kind.OP), lane="hlo"),
    *(replace(rule, lane="tensorflow", traits=Trait.NONE) for rule in tensorflow.OP_RULES),
    # A launch may be named after its kernel.
    Rule(Kind.API, "(?!cu|hip)", lane="call", activity=Activity.LAUNCH),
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


def _split_op_path(path: str) -> tuple[str | None, str | None]:
    """The scope and type in `jit(f)/dense/dot_general[...]` or `model/dense/MatMul:MatMul`."""
    node, _, op_type = path.partition("[")[0].partition(":")
    scope, _, last = node.rpartition("/")
    return scope or None, op_type or (last if scope else None)


def _credit_framework_ops(recording: Recording, rows: Array, paths: Array, hlo_op: Array) -> None:
    """Group by the op in the user's program where it is recorded, else by the HLO op."""
    events, strings = recording.events, recording.strings
    events["scope"][rows] = strings.rewrite(paths[rows], lambda path: _split_op_path(path)[0])
    of_hlo = strings.rewrite(hlo_op[rows], lambda op: re.sub(_WITHOUT_NUMBER, r"\1", op) or None)
    for op_type in (of_hlo, strings.rewrite(paths[rows], lambda path: _split_op_path(path)[1])):
        events["op_type"][rows] = np.where(op_type == NO_TEXT, events["op_type"][rows], op_type)


def interpret(recording: Recording, survey: Survey) -> None:
    events, strings = recording.events, recording.strings
    lanes = lanes_of_tracks(recording, _name_lanes(recording))
    on_host = lanes == strings.add("host")
    keys = ("hlo_op", "name", "tf_op", "long_name")
    hlo_op, name, tf_op, long_name = text_args(strings, events["args"], *keys)
    events["step_number"] = integer_arg(strings, events["args"], "step_num")
    # TensorFlow 2 writes this format too.
    is_tensorflow_op = on_host & strings.matches(long_name, r"[\w./>-]+:[A-Z_]\w*")
    if is_tensorflow_op.any():
        recording.producer = tensorflow.NAME
    lanes[is_tensorflow_op] = strings.add("tensorflow")
    lanes[on_host & (hlo_op != NO_TEXT)] = strings.add("hlo")
    lanes[on_host & (recording.recorded("correlation") != MISSING)] = strings.add("call")
    lanes[on_host & (events["step_number"] != MISSING)] = strings.add("step")
    apply_rules(recording, _RULES, lanes)

    paths = np.where(strings.matches(name, ".*/.*"), name, tf_op)
    paths[is_tensorflow_op] = long_name[is_tensorflow_op]
    rows = np.flatnonzero(recording.of_kind(*DEVICE_WORK) | is_tensorflow_op)
    _credit_framework_ops(recording, rows, paths, hlo_op)
    if _EVENT_LIMIT <= survey.record_count < _EVENT_LIMIT * 1.01:
        recording.findings.add("event_limit")
