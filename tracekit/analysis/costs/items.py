"""Defines the view `items`, which holds the costs that are accounted, and sums over it."""

from tracekit.analysis.costs.amounts import wants
from tracekit.analysis.patterns import matches, unmatched
from tracekit.analysis.selection import Selection
from tracekit.analysis.session import Session
from tracekit.store.sql import Row

READS = ("events", "totals", "graph_nodes", "tracks")
MEMORY_READS = ("memory_events", "memory_totals", "sources")
_SUMMED = """self_ns device_ns self_host_bytes self_device_bytes requested_bytes peak_bytes
    residual_bytes output_bytes params flops"""
_DESCRIBED = {
    "device": "list(DISTINCT device)",
    "types": """flatten(list(DISTINCT [op_type] || coalesce(node_types, [])
        || coalesce(defined_types, [])))""",
    "shapes": "list(DISTINCT coalesce(shapes, node_shapes))",
}
_NEVER_RAN = """UPDATE node_items SET flops = NULL
    WHERE node IN (SELECT node FROM event_items WHERE flops IS NOT NULL)"""


def is_accounting(selection: Selection) -> bool:
    return bool(selection.account_type_regexes) and ".*" not in selection.account_type_regexes


def needs_types(selection: Selection) -> bool:
    is_described = any(wants(selection, column) for column in _DESCRIBED)
    return is_described or bool(selection.define_type) or is_accounting(selection)


def _distinct(session: Session, expression: str) -> set[str]:
    rows = session.execute(f"SELECT DISTINCT {expression} FROM typed_items").fetchall()
    return {text for (text,) in rows if text}


def _define_types(session: Session, selection: Selection) -> list[str]:
    definitions = [definition.split("=", 1) for definition in selection.define_type]
    names = _distinct(session, "unnest([full_name, op_type])") if definitions else set()
    rows = [(n, [kind for kind, regex in definitions if matches([regex], n)]) for n in names]
    types = {"text": "VARCHAR", "kinds": "VARCHAR[]"}
    session.create_table("defined", types, (row for row in rows if row[1]))
    return unmatched("define_type", [regex for _, regex in definitions], names)


def account(session: Session, selection: Selection) -> list[str]:
    """Define `items`, and return notes on the filters that match nothing."""
    session.run_queries("items", selection)
    if session.exists("node_items WHERE flops IS NOT NULL"):
        session.execute(_NEVER_RAN)
    if not needs_types(selection):
        session.execute("CREATE TEMP VIEW items AS FROM all_items")
        return []

    session.run_queries("item_types", selection)
    notes, test = _define_types(session, selection), "true"
    if is_accounting(selection):
        types = _distinct(session, "unnest([op_type, device] || coalesce(node_types, []))")
        types |= {definition.partition("=")[0] for definition in selection.define_type}
        patterns = selection.account_type_regexes
        notes += unmatched("account_type_regexes", patterns, types)
        wanted = [[[kind for kind in types if matches(patterns, kind)]]]
        session.create_table("wanted", {"types": "VARCHAR[]"}, wanted)
        test = """role <> 'function' AND list_has_any((FROM wanted),
            [op_type, device] || coalesce(node_types, []) || defined_types)"""
    session.execute(f"""
        CREATE TEMP VIEW items AS
        SELECT typed_items.*, list_concat(by_name.kinds, by_type.kinds, []) AS defined_types
        FROM typed_items
        LEFT JOIN defined AS by_name ON by_name.text = full_name
        LEFT JOIN defined AS by_type ON by_type.text = op_type
        WHERE {test}""")
    if is_accounting(selection) and not notes and not session.exists("items"):
        notes.append("No op passes --account-type-regexes, and Python functions never do.")
    return notes


def define_loose_memory(session: Session, selection: Selection) -> list[str]:
    """Define `loose_memory` from the tables in `MEMORY_READS`, and return notes."""
    session.run_queries("loose_memory", selection, all_types=not is_accounting(selection))
    used = "The bytes come from the trace. --view memory shows the snapshot of the same devices."
    return [used] if session.exists("repeated_memory") else []


def amounts(selection: Selection) -> str:
    """Return the SQL aggregates that the op, scope, graph and code views share."""
    described = [f"{sql} AS {name}" for name, sql in _DESCRIBED.items() if wants(selection, name)]
    return ", ".join([*(f"sum({name}) AS {name}" for name in _SUMMED.split()), *described])


def sum_items(
    session: Session, selection: Selection, keys: str, source: str = "items"
) -> list[Row]:
    """Return what the items of each group add to a node of a tree."""
    return session.query(
        f"""SELECT {keys}, {amounts(selection)},
            coalesce(sum(calls) FILTER (role <> 'device'), 0) AS calls,
            coalesce(sum(calls) FILTER (role = 'device'), 0) AS launches,
            sum(occurrences) AS occurrences,
            sum(self_ns) FILTER (is_backward) AS backward_ns,
            sum(device_ns) FILTER (is_backward) AS backward_device_ns
        FROM {source} GROUP BY ALL ORDER BY ALL""",
    )
