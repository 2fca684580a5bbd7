"""`--view op`: host time, device time and memory by op type."""

from typing import TYPE_CHECKING

from tracekit.results import Field, ResultTable
from tracekit.views.view import Selection, View, fetch, order_clause, run_queries, side_limit

if TYPE_CHECKING:
    from tracekit.engine import Connection

_OPS = (
    Field("name", "Op", "name"),
    Field("calls", "Calls", "count"),
    Field("self_ns", "Self host", "ns"),
    Field("self_share", "Self %", "share", 3),
    Field("total_ns", "Total host", "ns", 1),
    Field("total_share", "Total %", "share", 7),
    Field("mean_ns", "Mean host", "ns", 5),
    Field("device_ns", "Self device", "ns"),
    Field("device_share", "Device %", "share", 2),
    Field("total_device_ns", "Total device", "ns", 4),
    Field("self_host_bytes", "Self host mem", "bytes", 6),
    Field("total_host_bytes", "Total host mem", "bytes", 9),
    Field("self_device_bytes", "Self dev mem", "bytes", 6),
    Field("total_device_bytes", "Total dev mem", "bytes", 8),
)
_CALLS = (
    Field("name", "Call", "name"),
    *_OPS[1:7],
    Field("total_device_ns", "Launched on device", "ns", 2),
)
_TOTALS = (
    Field("host_ns", "Self host time, all threads", "ns"),
    Field("op_host_ns", "  in ops and annotations", "ns"),
    Field("device_ns", "Device time, all streams", "ns"),
    Field("device_without_op_ns", "  launched by no op", "ns"),
)


def _build(connection: "Connection", selection: Selection) -> tuple[list[ResultTable], list[str]]:
    by_host = "self_ns DESC NULLS LAST, total_ns DESC, name"
    by_device = f"device_ns DESC NULLS LAST, {by_host}"
    order = order_clause(_OPS, selection.order_by, by_device)
    run_queries(connection, "op", selection)
    limit = selection.limit
    ops = fetch(connection, "ops", _OPS, order, limit)
    few = side_limit(selection)
    title = "Runtime calls and other spans"
    calls = fetch(connection, "runtime", _CALLS, by_host, few, title=title)
    totals = fetch(connection, "totals", _TOTALS, is_record=True)

    notes = []
    query = """SELECT functions_are_ops, spans_are_ops,
        if(has_device_events, device_without_op_ns / device_ns, NULL)
        FROM view_totals"""
    ((functions_are_ops, spans_are_ops, without_op),) = connection.execute(query).fetchall()
    if not ops.rows:
        notes.append(
            "No ops were recorded. With torch.profiler, add ProfilerActivity.CPU to `activities`; "
            "under nsys or nvprof, run the model inside torch.autograd.profiler.emit_nvtx()."
        )
    elif functions_are_ops:
        notes.append("No framework ops were recorded, so the rows are functions.")
    elif spans_are_ops:
        notes.append("No framework ops were recorded, so the rows are plain spans, by name.")
    if ops.rows and without_op and without_op >= 0.005:
        notes.append(
            f"{without_op:.0%} of the device time is in no row: it was launched outside every op, "
            "or before the recording began."
        )
    return [ops, calls, totals], notes


VIEW = View(
    "op",
    "Calls, host time, device time and memory by op type",
    ("events", "memory_events", "totals"),
    _build,
)
