"""The tables of rocprofv3's database, rocpd. Each process has a set, with a suffix of its own."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracekit.base.errors import Unreadable
from tracekit.columns.arrays import MISSING

from ..args import whole_number
from ..captures.capture import PID_BITS, PID_MASK
from ..captures.sqlite import Database, Join
from ..captures.tables import Batch, StringTable, keep
from ..producers import rocm
from .capture import Capture, look_up

_NEEDED = {
    "region": {"start", "end", "pid", "tid", "name_id", "event_id"},
    "kernel_dispatch": {"start", "end", "pid", "agent_id", "kernel_id", "event_id"},
    "event": {"id", "category_id", "stack_id", "extdata"},
}
_UNREAD = {"memory_allocate": "memory allocations", "pmc_event": "hardware counters"}
# Each launcher's variables for the rank and the size, and one that shows that it set them.
_LAUNCHERS = [
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_RANK", "PMI_SIZE", "PMI_RANK"),
]
# What rocpd calls a correlation is the user's own. The profiler's is the id in the stack.
_SPAN = {"start": "own.start", "end": 'own."end"', "pid": "own.pid", "correlationId": "e.stack_id"}


def table_suffixes(database: Database) -> list[str]:
    found = (re.fullmatch(r"rocpd_info_process(\w*)", name) for name in database.table_names())
    return [match[1] for match in found if match]


def _member(column: str, path: str) -> str:
    """Return SQL for a member of a JSON column, which is null if the column is damaged."""
    return f"CASE WHEN json_valid({column}) THEN json_extract({column}, '$.{path}') END"


class _TableSet:
    """Reads one set of tables. Their `pid`, `tid` and agents are ids of rows in other tables."""

    def __init__(self, database: Database, suffix: str, number: int, capture: Capture) -> None:
        self._database, self._suffix, self._capture = database, suffix, capture
        if any(not columns <= database.columns(self._name(t)) for t, columns in _NEEDED.items()):
            raise Unreadable(
                "it is a rocpd database whose schema is not version 3. "
                "Ingest the result of: rocpd convert --output-format csv --input FILE"
            )
        strings = database.whole(self._name("string"), "id", "string")
        self._strings = StringTable(strings["id"], strings["string"])
        self._processes = {
            row["id"]: number << PID_BITS | (row["pid"] or 0) & PID_MASK
            for row in database.rows(self._name("info_process"), "id pid")
        }
        self._threads: dict[int, int] = {}
        self._gpus: dict[int, int] = {}

    def _name(self, table: str) -> str:
        return f"rocpd_{table}{self._suffix}"

    def _rows(self, table: str, integers: dict[str, str], texts: dict[str, str]) -> list[Any]:
        """Return a small table, with None for a missing integer."""
        if not self._database.columns(self._name(table)):
            return []
        batches = self._database.select(self._name(table), integers, texts)
        return [
            {name: None if value == MISSING else value for name, value in row.items()}
            for batch in batches
            for row in pa.table(batch).to_pylist()
        ]

    def _records(
        self, table: str, integers: dict[str, str], texts: dict[str, str], *joins: Join
    ) -> Iterator[Batch]:
        if self._database.columns(self._name(table)):
            joins += (Join(self._name("event"), "e", "own.event_id", "LEFT"),)
            for batch in self._database.select(self._name(table), _SPAN | integers, texts, *joins):
                yield batch | {"process": np.maximum(look_up(self._processes, batch["pid"]), 0)}

    def read_processes(self) -> None:
        """Of the environment, which may hold secrets, only the rank and the size are selected."""
        capture = self._capture
        variables = {name: _member("environment", name) for names in _LAUNCHERS for name in names}
        for row in self._rows("info_process", {"id": "id"}, {"command": "command", **variables}):
            process = self._processes[row["id"]]
            capture.name_process(process, row["command"])
            for rank, size, sign in _LAUNCHERS:
                if row[sign] and (number := whole_number(row[rank], 10**6)) is not None:
                    capture.ranks[process] = number
                    capture.world_size = whole_number(row[size], 10**6)
                    break
        for row in self._database.rows(self._name("info_thread"), "id pid tid", "name"):
            self._threads[row["id"]] = row["tid"]
            capture.thread_names[self._processes.get(row["pid"], 0), row["tid"]] = row["name"]
        for row in self._database.rows(self._name("info_node"), "", "hostname"):
            capture.host = row["hostname"] or None

    def read_gpus(self) -> None:
        numbers = {name: name for name in ("cu_count", "gfx_target_version")}
        numbers["memory_bytes"] = "mem_banks[0].size_in_bytes"
        integers = {n: f"CAST({_member('extdata', path)} AS INT)" for n, path in numbers.items()}
        integers |= {name: name for name in ("id", "pid", "type_index")}
        texts = {name: name for name in ("type", "name", "product_name")}
        for agent in self._rows("info_agent", integers, texts):
            if agent["type"] == "GPU":
                ordinal = self._gpus[agent["id"]] = agent["type_index"] or 0
                self._capture.add_gpu(self._processes.get(agent["pid"]), ordinal, agent)

    def _on_thread(self, batch: Batch) -> Batch:
        """A range's label is its event's message, if it has one, and else its name."""
        names = self._strings.texts(batch["name"])
        labels = batch.pop("label")
        if pc.any(is_labelled := pc.not_equal(labels, "")).as_py():
            names = pc.if_else(is_labelled, labels, names.dictionary_decode())
        threads = np.maximum(look_up(self._threads, batch["tid"]), 0)
        return batch | {"text": names, "thread": threads}

    def read_host(self) -> None:
        label = {
            "label": f"CASE WHEN e.extdata <> '{{}}' THEN {_member('e.extdata', 'message')} END"
        }
        wanted = {"tid": "own.tid", "name": "own.name_id", "domain": "e.category_id"}
        for batch in map(self._on_thread, self._records("region", wanted, label)):
            self._capture.add_by_domain(batch, self._strings.texts(batch["domain"]))
        # A mark is a sample. Other samples are the values of counters.
        wanted |= {"start": "own.timestamp", "end": "own.timestamp", "name": "t.name_id"}
        wanted |= {"pid": "t.pid", "tid": "t.tid"}
        track = Join(self._name("track"), "t", "own.track_id")
        for batch in map(self._on_thread, self._records("sample", wanted, label, track)):
            categories = self._capture.intern(
                self._strings.texts(batch["domain"]), rocm.category_of
            )
            marks = keep(batch, categories == self._capture.strings.add(rocm.ROCTX))
            self._capture.add_on_host(marks, rocm.ROCTX)

    def read_kernels(self) -> None:
        symbols = self._database.whole(
            self._name("info_kernel_symbol"),
            "id arch_vgpr_count accum_vgpr_count",
            "display_name kernel_name",
        )
        shown = symbols["display_name"]
        names = StringTable(
            symbols["id"], pc.if_else(pc.equal(shown, ""), symbols["kernel_name"], shown)
        )
        counts = symbols["arch_vgpr_count"] + np.maximum(symbols["accum_vgpr_count"], 0)
        registers = dict(zip(symbols["id"].tolist(), counts.tolist(), strict=True))
        wanted = {"agent": "own.agent_id", "streamId": "own.stream_id", "kernel": "own.kernel_id"}
        wanted["lds"] = "own.group_segment_size"
        for axis in "XYZ":
            wanted |= {f"grid{axis}": f"grid_size_{axis}", f"block{axis}": f"workgroup_size_{axis}"}
        for batch in self._records("kernel_dispatch", wanted, {}):
            batch["text"] = names.texts(batch["kernel"])
            batch["registers"] = look_up(registers, batch["kernel"])
            self._capture.add_kernels(batch | {"deviceId": look_up(self._gpus, batch["agent"])})

    def read_copies(self) -> None:
        wanted = {"name": "own.name_id", "streamId": "own.stream_id", "bytes": "own.size"}
        wanted |= {"source": "own.src_agent_id", "target": "own.dst_agent_id"}
        for batch in self._records("memory_copy", wanted, {}):
            batch["text"] = self._strings.texts(batch["name"])
            source, target = (look_up(self._gpus, batch[end]) for end in ("source", "target"))
            self._capture.add_copies_between(batch, source, target)

    def note_unread(self) -> None:
        findings, has_rows = self._capture.findings, self._database.has_rows
        findings.add("serialised_kernels", has_rows(self._name("pmc_event")))
        if held := [text for table, text in _UNREAD.items() if has_rows(self._name(table))]:
            findings.add("unread_section", len(held), detail=" and ".join(held))


def read_rocpd(database: Database, capture: Capture) -> None:
    for number, suffix in enumerate(table_suffixes(database)):
        tables = _TableSet(database, suffix, number, capture)
        tables.read_processes()
        tables.read_gpus()
        tables.read_host()
        tables.read_kernels()
        tables.read_copies()
        tables.note_unread()
