"""TensorFlow 1's protobufs: RunMetadata, GraphDef, tfprof's op log and its saved profile."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Literal

from tracekit.loading.inputs.names import Named, named_in, shared_start
from tracekit.loading.inputs.streams import head_bytes
from tracekit.loading.readers import Reader, deferred

from ..protobuf import wire

Part = Literal["run", "step stats", "profile", "graph", "graph text", "op log"]

_DEVICE = re.compile(rb"/(job|device|host|[cg]pu):")
_NODE = re.compile(rb"[\w.][\w./>:-]*")
_GRAPH_TEXT = re.compile(rb'(\xef\xbb\xbf)?(\s|#.*\n)*node\s*:?\s*\{\s*name:\s*"[^"]+"\s*op:')


def part_of(path: Path) -> Part | None:
    """All of these are lists of field 1, and differ in what its first item starts with."""
    head = head_bytes(path)
    if _GRAPH_TEXT.match(head):
        return "graph text"
    item = wire.descend(head, 1) or b""
    name, second = wire.descend(item, 1), wire.descend(item, 2)
    if name is None:
        is_node = item.startswith(b"\x08") and _NODE.fullmatch(wire.descend(item, 2, 1) or b"")
        return "profile" if is_node else None
    if _DEVICE.match(name):
        return "step stats"
    if _DEVICE.match(wire.descend(name, 1) or b""):
        return "run"
    if not _NODE.fullmatch(name):
        return None
    if second is not None:
        return "graph" if re.fullmatch(rb"[A-Za-z_][\w>]*", second) else None
    *_, last = found = list(wire.fields(item, 0, len(item)))
    return "op log" if last.stop == len(item) and all(f.number <= 4 for f in found) else None


def _closest(path: Path, others: list[Path]) -> Path | None:
    """The one whose path shares most with this one's: `a.graph.pb` for `a.step3.pb`."""

    def shared(other: Path) -> tuple[int, int]:
        both = [str(path.absolute()), str(other.absolute())]
        return len(shared_start(both)), -len(both[1])

    return max(others, key=shared, default=None)


def _group(paths: list[Path]) -> list[list[Path]]:
    """The steps of one rank go together, with the graph and the op log that are nearest by name."""
    parts = {path: part_of(path) for path in paths}
    graphs = [path for path in paths if parts[path] in ("graph", "graph text")]
    logs = [path for path in paths if parts[path] == "op log"]
    groups: dict[tuple[Path | None, Named], list[Path]] = defaultdict(list)
    for path in paths:
        if path not in graphs and path not in logs:
            groups[_closest(path, graphs), named_in(path.name)].append(path)
    for graph in graphs:
        if all(graph != used for used, _ in groups):
            groups[graph, named_in("")] = []
    captures = [[*steps, *([graph] if graph else [])] for (graph, _), steps in groups.items()]
    for capture in captures:
        capture += filter(None, [_closest(capture[-1], logs)])
    return captures + [[log] for log in logs if not any(log in capture for capture in captures)]


READER = Reader(
    "tfprof",
    "TensorFlow 1's RunMetadata, GraphDef, op logs and tfprof profiles",
    lambda path: part_of(path) is not None,
    deferred(".assemble", __name__),
    group=_group,
    memory_per_byte=10,
    loads_whole=True,
)
