"""`--view kernel`: device time by kernel, with copies and graph launches apart."""

from typing import TYPE_CHECKING

from tracekit.results import Field, ResultTable
from tracekit.views.view import Selection, View, fetch, order_clause, run_queries, side_limit

if TYPE_CHECKING:
    from tracekit.engine import Connection

_OP = Field("op", "Op", "name")
_TIMES = (
    Field("calls", "Calls", "count"),
    Field("total_ns", "Total", "ns"),
    Field("share", "Device %", "share"),
    Field("mean_ns", "Mean", "ns", 2),
    Field("min_ns", "Min", "ns", 4),
    Field("max_ns", "Max", "ns", 3),
)
_KERNELS = (Field("name", "Kernel", "name"), _OP, *_TIMES)
_COPIES = (Field("name", "Copy or fill", "name"), Field("size_bytes", "Size", "bytes"), *_TIMES)
_GRAPHS = (Field("name", "Graph launch", "name"), _OP, *_TIMES)
_LONGEST_FIRST = "total_ns DESC NULLS LAST, name, op"


def _build(connection: "Connection", selection: Selection) -> tuple[list[ResultTable], list[str]]:
    order = order_clause(_KERNELS, selection.order_by, _LONGEST_FIRST)
    run_queries(connection, "kernel", selection)
    few = side_limit(selection)
    tables = [
        fetch(connection, "kernels", _KERNELS, order, selection.limit),
        fetch(connection, "copies", _COPIES, _LONGEST_FIRST, few),
        fetch(connection, "graphs", _GRAPHS, _LONGEST_FIRST, few),
    ]
    how = (
        "No device work was recorded. Record with nsys profile --trace=cuda,nvtx, or add "
        "ProfilerActivity.CUDA to torch.profiler's `activities`."
    )
    return tables, [] if any(table.rows for table in tables) else [how]


VIEW = View(
    "kernel",
    "Calls and device time by kernel and op; copies and graph launches",
    ("events", "totals"),
    _build,
)
