"""What the peers do with a trace: `peers.py NAME TRACE SCRATCH`."""

import gc
import os
import pickle
import sys
from pathlib import Path


def simdjson(trace: Path, scratch: Path) -> None:
    import simdjson

    assert len(simdjson.Parser().load(str(trace))["traceEvents"])


def orjson(trace: Path, scratch: Path) -> None:
    import orjson

    gc.disable()
    document = orjson.loads(trace.read_bytes())
    assert document["traceEvents"]
    os._exit(0)  # freeing the objects is no part of parsing


def duckdb(trace: Path, scratch: Path) -> None:
    import duckdb

    event = """STRUCT(ph VARCHAR, cat VARCHAR, name VARCHAR, pid VARCHAR, tid VARCHAR,
        ts DOUBLE, dur DOUBLE, id BIGINT, args JSON)"""
    parquet = scratch / "duckdb.parquet"
    events = f"""
        SELECT unnest(traceEvents, max_depth := 2)
        FROM read_json(
            $trace, columns = {{traceEvents: '{event}[]'}}, maximum_object_size = $size)"""
    size = trace.stat().st_size + 1024
    duckdb.execute(f"COPY ({events}) TO '{parquet}'", {"trace": str(trace), "size": size})
    totals = f"SELECT name, count(*), sum(dur) FROM '{parquet}' WHERE ph = 'X' GROUP BY name"
    assert duckdb.sql(totals).fetchall()


def hta(trace: Path, scratch: Path) -> None:
    from hta.trace_analysis import TraceAnalysis

    loaded = TraceAnalysis(trace_files={0: str(trace)}, trace_dir=str(trace.parent))
    assert len(loaded.get_temporal_breakdown(visualize=False))


def hta_paths(trace: Path, scratch: Path) -> None:
    from hta.trace_analysis import TraceAnalysis

    files = {1: str(trace)}
    loaded = TraceAnalysis(files, str(trace.parent), include_last_profiler_step=True)
    for number in range(len(loaded.get_profiler_steps())):
        _, succeeded = loaded.critical_path_analysis(1, "ProfilerStep", number)
        assert succeeded


def xprof(trace: Path, scratch: Path) -> None:
    from xprof.convert.raw_to_tool_data import xspace_to_tool_data

    assert xspace_to_tool_data([str(trace)], "framework_op_stats", {"use_saved_result": False})[0]


def unpickle(trace: Path, scratch: Path) -> None:
    gc.disable()
    with trace.open("rb") as file:
        snapshot = pickle.load(file)
    assert snapshot["segments"]
    os._exit(0)


if __name__ == "__main__":
    name, trace, scratch = sys.argv[1:]
    peers = (simdjson, orjson, duckdb, hta, hta_paths, xprof, unpickle)
    {peer.__name__: peer for peer in peers}[name](Path(trace), Path(scratch))
