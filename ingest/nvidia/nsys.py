"""The tables of an Nsight Systems export, found by their columns."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracekit.columns.arrays import MISSING, Array, is_any_of
from tracekit.columns.joins import group_rows
from tracekit.runtime.threads import made_ahead

from ..captures.tables import Batch, StringTable, Tables, keep
from . import device_work
from .capture import Capture
from .tables import CUPTI

_ON_DEVICE = "start end deviceId contextId streamId correlationId globalPid"
_ID_BITS = 24
_ID_MASK = (1 << _ID_BITS) - 1
_BACKTRACE_CLASS = 67  # a second row for a call that has a CUDA backtrace
_HOST_SPANS = {
    "OSRT_API": "osrt",
    "CUBLAS_EVENTS": "cublas",
    "CUDNN_EVENTS": "cudnn",
    "PROFILER_OVERHEAD": "overhead",
    f"{CUPTI}OVERHEAD": "overhead",
    **{f"MPI_{kind}_EVENTS": "mpi" for kind in ("P2P", "COLLECTIVES", "START_WAIT", "OTHER")},
}
_MARK, _THREAD_NAME, _DOMAIN = 34, 39, 75
_RANGES = (59, 60, 70, 71)


def _process(global_ids: Array) -> Array:
    """With the bits that name the machine, so that equal pids of two machines differ."""
    return np.maximum(global_ids, 0) >> _ID_BITS


def _on_thread(batch: Batch) -> Batch:
    ids = batch["globalTid"]
    return batch | {"process": _process(ids), "thread": np.maximum(ids, 0) & _ID_MASK}


def _on_device(batch: Batch) -> Batch:
    return batch | {"process": _process(batch["globalPid"])}


def _read_calls(tables: Tables, names: StringTable, capture: Capture) -> None:
    wanted = "start end eventClass globalTid correlationId nameId"
    for batch in tables.scan(f"{CUPTI}RUNTIME", wanted):
        repeated = batch["eventClass"] == _BACKTRACE_CLASS
        capture.findings.add("duplicate_rows", np.count_nonzero(repeated))
        for category, is_driver in (("cuda_runtime", False), ("cuda_driver", True)):
            calls = keep(batch, ~repeated & ((batch["eventClass"] == 1) == is_driver))
            capture.add_calls(_on_thread(calls), names.texts(calls["nameId"]), category)
    for table, category in _HOST_SPANS.items():
        name = "nameId" if "nameId" in tables.columns(table) else "textId"
        for batch in tables.scan(table, f"start end globalTid {name}"):
            # Rows of no length only mark where the tracing of a thread starts or stops.
            spans = keep(batch, batch["end"] > batch["start"]) if category == "osrt" else batch
            capture.add_spans(_on_thread(spans), names.texts(spans[name]), category)


def _nvtx_batches(tables: Tables, names: StringTable, capture: Capture) -> Iterator[Batch]:
    """Yield the ranges and marks, and note the names of threads and domains."""
    wanted = "start end eventType textId globalTid endGlobalTid domainId"
    for batch in map(_on_thread, tables.scan("NVTX_EVENTS", wanted, "text")):
        if (registered := batch["textId"] != MISSING).any():
            by_id = names.texts(batch["textId"]).dictionary_decode()
            batch["text"] = pc.if_else(pa.array(registered), by_id, batch["text"])
        for kind, key, target in (
            (_THREAD_NAME, "thread", capture.thread_names),
            (_DOMAIN, "domainId", capture.domain_names),
        ):
            rows = keep(batch, batch["eventType"] == kind)
            keys = zip(rows["process"].tolist(), rows[key].tolist(), strict=True)
            target.update(zip(keys, rows["text"].to_pylist(), strict=True))
        batch["is_mark"] = batch["eventType"] == _MARK
        ends_on = batch["endGlobalTid"]
        batch["changes_thread"] = (ends_on > 0) & (ends_on != batch["globalTid"])
        batch = keep(batch, batch["is_mark"] | is_any_of(batch["eventType"], _RANGES))
        yield batch | {"text": batch["text"].dictionary_encode()}


def _read_nvtx(tables: Tables, names: StringTable, capture: Capture) -> None:
    for batch in made_ahead(_nvtx_batches(tables, names, capture), tables.jobs):
        capture.add_nvtx(batch)


def _read_device_work(tables: Tables, names: StringTable, capture: Capture) -> None:
    devices: dict[tuple[int, int], int] = {}  # by process and context

    def scan(table: str, more: str) -> Iterator[Batch]:
        for batch in map(_on_device, tables.scan(CUPTI + table, f"{_ON_DEVICE} {more}")):
            rows = group_rows(batch["process"], batch["contextId"])[1]
            for row in rows[batch["contextId"][rows] != MISSING]:
                devices[batch["process"][row], batch["contextId"][row]] = batch["deviceId"][row]
            yield batch

    name = "demangledName" if "demangledName" in tables.columns(f"{CUPTI}KERNEL") else "shortName"
    for batch in scan("KERNEL", f"{name} {device_work.GEOMETRY}"):
        device_work.add_kernels(capture, batch, names.texts(batch[name]))
    for batch in scan("MEMCPY", "bytes copyKind srcKind dstKind"):
        device_work.add_copies(capture, batch)
    for batch in scan("MEMSET", "bytes memKind"):
        device_work.add_memsets(capture, batch)
    for batch in scan("GRAPH_TRACE", "graphId"):
        device_work.add_graphs(capture, batch)
    recorded = tables.whole(f"{CUPTI}CUDA_EVENT", "globalPid streamId correlationId eventId")
    syncs = _on_device(tables.whole(f"{CUPTI}SYNCHRONIZATION", f"{_ON_DEVICE} eventId"))
    # A sync's own `deviceId` may be 0 on any device.
    for (process, context), device in devices.items():
        is_own = (syncs["process"] == process) & (syncs["contextId"] == context)
        syncs["deviceId"] = np.where(is_own, device, syncs["deviceId"])
    device_work.add_syncs(capture, syncs, _on_device(recorded))
    wanted = "start globalPid deviceId address bytes memKind memoryOperationType"
    for batch in tables.scan("CUDA_GPU_MEMORY_USAGE_EVENTS", wanted):
        batch["bytes"] = np.where(
            batch["memoryOperationType"] == 1, -batch["bytes"], batch["bytes"]
        )
        device_work.add_memory(capture, _on_device(batch))


def _read_devices(tables: Tables, capture: Capture) -> None:
    """Events name a device by its CUDA ordinal in their process, which is not the table's id."""
    wanted = "id cuDevice totalMemory smCount computeMajor computeMinor"
    gpus = {gpu["id"]: gpu for gpu in tables.rows("TARGET_INFO_GPU", wanted, "name")}
    for old in tables.rows("TARGET_INFO_CUDA_GPU", "gpuId numMultiprocessors"):
        gpus.get(old["gpuId"], {}).update(smCount=old["numMultiprocessors"])
    mapping = tables.rows("TARGET_INFO_CUDA_DEVICE", "gpuId cudaId pid")
    # On Windows the table also lists other makers' adapters, which have no SMs.
    unmapped = [
        {"pid": None, "gpuId": key, "cudaId": key if gpu["cuDevice"] is None else gpu["cuDevice"]}
        for key, gpu in gpus.items()
        if gpu["smCount"] != 0
    ]
    for seen in mapping or unmapped:
        if gpu := gpus.get(seen["gpuId"]):
            version = gpu["computeMajor"], gpu["computeMinor"]
            capture.add_device(
                seen["pid"],
                seen["cudaId"],
                gpu["name"],
                gpu["totalMemory"],
                gpu["smCount"],
                version,
            )


def read_nsys(tables: Tables, capture: Capture) -> None:
    strings = tables.whole("StringIds", "id", "value")
    names = StringTable(strings["id"], strings["value"])
    for session in tables.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"):
        capture.epoch_ns = session["utcEpochNs"] or 0
    threads = _on_thread(tables.whole("ThreadNames", "globalTid nameId"))
    keys = zip(threads["process"].tolist(), threads["thread"].tolist(), strict=True)
    capture.thread_names.update(zip(keys, names.texts(threads["nameId"]).to_pylist(), strict=True))
    for process in tables.rows("PROCESSES", "globalPid", "name"):
        capture.name_process((process["globalPid"] or 0) >> _ID_BITS, process["name"])
    _read_devices(tables, capture)
    _read_calls(tables, names, capture)
    _read_nvtx(tables, names, capture)
    _read_device_work(tables, names, capture)
