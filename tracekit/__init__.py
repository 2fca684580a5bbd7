"""Turn machine-learning profiles into Parquet tables, and report on them offline.

The names in `__all__` are the public API. Every submodule is private.
"""

from tracekit.api import Run, Store, load
from tracekit.base.errors import InputError, QueryError, StoreError, TracekitError, UsageError
from tracekit.base.op_costs import OpCall, OpCost
from tracekit.base.version import VERSION as __version__
from tracekit.precompiling import compile_kernels
from tracekit.reports.report import Report
from tracekit.training import trace_handler
from tracekit.views.plug_ins import ViewContext

__all__ = [
    "InputError",
    "OpCall",
    "OpCost",
    "QueryError",
    "Report",
    "Run",
    "Store",
    "StoreError",
    "TracekitError",
    "UsageError",
    "ViewContext",
    "__version__",
    "compile_kernels",
    "load",
    "trace_handler",
]
