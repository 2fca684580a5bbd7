"""Writes small Nsight Systems and nvprof databases."""

import sqlite3
from collections import defaultdict
from contextlib import closing


def write_database(path, tables):
    with closing(sqlite3.connect(path)) as database, database:
        for table, rows in tables.items():
            names = list(dict.fromkeys(name for row in rows for name in row))
            blobs = {
                name for row in rows for name, value in row.items() if isinstance(value, bytes)
            }
            columns = ", ".join(f'"{name}"' + " BLOB" * (name in blobs) for name in names)
            database.execute(f"CREATE TABLE {table} ({columns})")
            values = [[row.get(name) for name in names] for row in rows]
            database.executemany(
                f"INSERT INTO {table} VALUES ({','.join('?' * len(names))})", values
            )
    return path


def global_id(pid, tid=0):
    return 1 << 48 | pid << 24 | tid


class Export:
    """An Nsight Systems export. Times are nanoseconds."""

    def __init__(self):
        self.tables = defaultdict(list)
        self.string("API_TOKEN=hunter2")

    def string(self, value):
        self.tables["StringIds"].append({"id": len(self.tables["StringIds"]), "value": value})
        return len(self.tables["StringIds"]) - 1

    def add(self, table, **row):
        self.tables[table].append(row)
        return self

    def host(self, table, name, start, end, pid=10, tid=10, **more):
        ids = {"globalTid": global_id(pid, tid), "nameId": self.string(name)}
        return self.add(table, start=start, end=end, **ids, **more)

    def call(self, name, start, end, correlation, event_class=0, **more):
        ids = {"correlationId": correlation, "eventClass": event_class}
        return self.host("CUPTI_ACTIVITY_KIND_RUNTIME", name, start, end, **ids, **more)

    def device(self, table, start, end, correlation, pid=10, **more):
        place = {"deviceId": 0, "streamId": 7, "globalPid": global_id(pid)} | more
        return self.add(
            f"CUPTI_ACTIVITY_KIND_{table}", start=start, end=end, correlationId=correlation, **place
        )

    def kernel(self, name, start, end, correlation, **more):
        return self.device(
            "KERNEL", start, end, correlation, demangledName=self.string(name), **more
        )

    def launch(self, name, at, correlation, pid=10, tid=10, **more):
        self.call("cudaLaunchKernel_v7000", at, at + 1, correlation, pid=pid, tid=tid)
        return self.kernel(name, at + 5, at + 105, correlation, pid=pid, **more)

    def nvtx(self, text, start, end, event_type=59, pid=10, tid=10, **more):
        ids = {"eventType": event_type, "globalTid": global_id(pid, tid)}
        return self.add("NVTX_EVENTS", start=start, end=end, text=text, **ids, **more)

    def save(self, path="report.sqlite"):
        return write_database(path, self.tables)
