"""`nsys export --type json`, reshaped by DuckDB into the tables of the SQLite export."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tracekit.base.errors import QueryError, Unreadable
from tracekit.loading.inputs.streams import as_utf8, open_bytes
from tracekit.loading.readers import ReadOptions
from tracekit.loading.recording import Recording
from tracekit.runtime.database import Connection, arrow_batches, connect

from ..captures.tables import BATCH_ROWS, Tables
from .capture import Capture
from .device_work import GEOMETRY
from .nsys import read_nsys


def _struct(integers: str, **others: str) -> str:
    fields = dict.fromkeys(integers.split(), "BIGINT") | others
    members = ", ".join(f'"{name}" {kind}' for name, kind in fields.items())
    return f"STRUCT({members})"


_LINE = {
    "Type": "BIGINT",
    "data": "JSON[]",
    "TraceProcessEvent": _struct("startNs endNs correlationId eventClass name globalTid"),
    "NvtxEvent": _struct(
        "Type Timestamp EndTimestamp GlobalTid EndGlobalTid DomainId TextId", Text="VARCHAR"
    ),
    "CudaEvent": _struct(
        "startNs endNs correlationId deviceId streamId globalPid",
        kernel=_struct(f"demangledName {GEOMETRY}"),
        memcpy=_struct("sizebytes copyKind srcKind dstKind"),
        memset=_struct("sizebytes memKind"),
        sync=_struct("eventId"),
        graph=_struct("graphId"),
    ),
}
_SPAN = 'startNs AS start, endNs AS "end"'
_ON_DEVICE = {
    "KERNEL": ("kernel", "kernel.*"),
    "MEMCPY": ("memcpy", "memcpy.*, memcpy.sizebytes AS bytes"),
    "MEMSET": ("memset", "memset.*, memset.sizebytes AS bytes"),
    "SYNCHRONIZATION": ("sync", "sync.*"),
    "GRAPH_TRACE": ("graph", "graph.*"),
}
_ON_HOST = {  # by event class
    "CUPTI_ACTIVITY_KIND_RUNTIME": "0, 1, 67",
    "CUPTI_ACTIVITY_KIND_OVERHEAD": "103",
    "PROFILER_OVERHEAD": "3",
    "OSRT_API": "27",
    "CUDNN_EVENTS": "28",
    "CUBLAS_EVENTS": "29",
}
_TABLES = {
    "StringIds": """SELECT generate_subscripts(data, 1) - 1 AS id, unnest(data) ->> '$' AS value
        FROM lines WHERE rowid = 0""",
    "ThreadNames": """SELECT try_cast(item ->> 'nameIdx' AS BIGINT) AS nameId,
            try_cast(item ->> 'globalTid' AS BIGINT) AS globalTid
        FROM (SELECT unnest(data) AS item FROM lines WHERE rowid > 0) WHERE nameId IS NOT NULL""",
    "NVTX_EVENTS": """SELECT Timestamp AS start, EndTimestamp AS "end", Type AS eventType,
            Text AS text, TextId AS textId, GlobalTid AS globalTid, EndGlobalTid AS endGlobalTid,
            DomainId AS domainId
        FROM (SELECT NvtxEvent.* FROM lines WHERE NvtxEvent IS NOT NULL)""",
    **{
        f"CUPTI_ACTIVITY_KIND_{table}": f"""
            SELECT {_SPAN}, correlationId, deviceId, streamId, globalPid, {columns}
            FROM (SELECT CudaEvent.* FROM lines) WHERE "{member}" IS NOT NULL"""
        for table, (member, columns) in _ON_DEVICE.items()
    },
    **{
        table: f"""SELECT {_SPAN}, correlationId, eventClass, name AS nameId, globalTid
            FROM (SELECT TraceProcessEvent.* FROM lines) WHERE eventClass IN ({classes})"""
        for table, classes in _ON_HOST.items()
    },
}


class _Lines(Tables):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def columns(self, table: str) -> set[str]:
        return set(self._connection.sql(_TABLES[table]).columns) if table in _TABLES else set()

    def _read(self, table: str, integers: Sequence[str], texts: Sequence[str]) -> Iterator[Any]:
        for batch in arrow_batches(self._connection.sql(_TABLES[table]), BATCH_ROWS):
            yield pa.Table.from_batches([batch])


def read(paths: Sequence[Path], options: ReadOptions) -> list[Recording]:
    capture = Capture()
    with tempfile.TemporaryDirectory(prefix="tracekit-") as folder:
        text = Path(folder, "export.jsonl")
        with (
            open_bytes(paths[0], capture.findings, options.on_progress) as raw,
            text.open("wb") as out,
        ):
            out.writelines(as_utf8(raw).blocks())
        try:
            with connect() as connection:
                connection.execute(
                    """CREATE TABLE lines AS FROM read_ndjson($path, columns = $columns,
                        ignore_errors = true, maximum_object_size = $most)""",
                    {
                        "path": str(text),
                        "columns": _LINE,
                        "most": min(text.stat().st_size, 2**28) + 99,
                    },
                )
                broken = "SELECT count(*) FROM lines WHERE Type IS NULL AND data IS NULL"
                capture.findings.add("broken_record", connection.execute(broken).fetchall()[0][0])
                read_nsys(_Lines(connection), capture)
        except QueryError as error:
            raise Unreadable(f"the export is corrupt: {str(error).splitlines()[0]}") from error
    return capture.recordings("nsys", "nsys-json")
