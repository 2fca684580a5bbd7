import struct

from databases import write_database
from support import column, findings, op_rows, rows

EPOCH = 1_559_681_431_548_470_251
THREAD = -570_288_384
ON_THREAD = {"objectId": struct.pack("<iii", 77, THREAD, 0), "domain": 0}


def span(start, end, correlation, **more):
    return {"start": EPOCH + start, "end": EPOCH + end, "correlationId": correlation, **more}


def test_a_database_under_any_name(store):
    strings = [
        "-- null --",
        "_Z5saxpyIfEviPT_",
        "add, seq = 3",
        "python train.py --key hunter2",
        "tick",
    ]
    caller, stream = {"processId": 77, "threadId": THREAD}, {"deviceId": 0, "streamId": 7}
    tables = {
        "RUNTIME": [span(1, 3, 1, cbid=211, **caller), span(20, 22, 2, cbid=9999, **caller)],
        "DRIVER": [span(30, 31, 3, cbid=276, **caller)],
        "CONCURRENT_KERNEL": [span(5, 12, 1, name=1, **stream)],
        "MEMCPY": [span(32, 35, 3, copyKind=1, srcKind=2, dstKind=3, bytes=8, **stream)],
        "MEMORY": [span(2, 40, 0, address=64, bytes=16, memoryKind=3, deviceId=0)],
        "MARKER": [
            {"flags": 2, "timestamp": EPOCH, "id": 1, "name": 2, **ON_THREAD},
            {"flags": 1, "timestamp": EPOCH + 4, "id": 2, "name": 4, **ON_THREAD},
            {"flags": 4, "timestamp": EPOCH + 9, "id": 1, "name": 0, **ON_THREAD},
        ],
        "NAME": [{"objectKind": 1, "name": 3, "objectId": ON_THREAD["objectId"]}],
    }
    tables = {f"CUPTI_ACTIVITY_KIND_{name}": found for name, found in tables.items()}
    tables["StringTable"] = [{"_id_": n, "value": value} for n, value in enumerate(strings)]
    run = store.ingest(write_database("profile.out", tables))

    assert rows(run, "SELECT name, kind, start_ns, dur_ns FROM events ORDER BY start_ns") == [
        ("add", "op", 0, 9),
        ("cudaLaunchKernel", "api", 1, 2),
        ("tick", "instant", 4, 0),
        ("void saxpy<float>(int, float*)", "kernel", 5, 7),
        ("runtime call 9999", "api", 20, 2),
        ("cuMemcpyHtoD", "api", 30, 1),
        ("Memcpy HtoD (Pinned -> Device)", "memcpy", 32, 3),
    ]
    assert op_rows(run)["add"]["device_ns"] == 7
    assert column(run, "SELECT origin_epoch_ns FROM runs") == [EPOCH]
    assert rows(run, "SELECT time_ns, size_bytes FROM memory_events") == [(2, 16), (40, -16)]
    assert rows(run, "SELECT DISTINCT pid, process FROM tracks") == [("77", "python")]
    assert findings(run) == {}
