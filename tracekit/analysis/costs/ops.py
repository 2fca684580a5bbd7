"""Sums calls, time and memory by op type."""

from collections.abc import Iterable

from tracekit.analysis.costs import items
from tracekit.analysis.costs.nodes import Node
from tracekit.analysis.costs.op_groups import grouping
from tracekit.analysis.costs.showing import show_list
from tracekit.analysis.devices.gaps import device_gaps, thread_gaps
from tracekit.analysis.selection import Selection
from tracekit.analysis.session import Session
from tracekit.store.sql import Row

SHARES = {"self_share": "self_ns", "total_share": "total_ns", "device_share": "device_ns"}


def sum_recorded(rows: Iterable[Row], column: str) -> int | None:
    values = [row[column] for row in rows if row.get(column) is not None]
    return sum(values) if values else None


def _completed(rows: list[Row]) -> list[Row]:
    """Return the rows with their means, in the default order."""
    has_graph = sum_recorded(rows, "occurrences") is not None
    # A summary's kernels, which have no calls here, say nothing of any op.
    has_device = sum_recorded((row for row in rows if row["calls"]), "device_ns") is not None
    for row in rows:
        row |= {name[4:]: value for name, value in row.items() if name.startswith("key_")}
        row["name"] = row["label"]
        if row["device_ns"] is not None:
            row["total_device_ns"] = max(row["total_device_ns"] or 0, row["device_ns"])
        elif has_device:
            row["device_ns"] = 0
        if not has_graph:
            row["occurrences"] = row["calls"]
        for mean, total, calls in (
            ("mean_ns", row["total_ns"], row["timed_calls"]),
            ("mean_device_ns", row["total_device_ns"], row["calls"]),
        ):
            row[mean] = total // calls if calls and total is not None else None
    times = ("device_ns", "self_ns", "total_ns", "params")
    # A row with no call and no cost is a marker that only says where a step is.
    rows = [r for r in rows if r["calls"] != 0 or r["occurrences"] or any(r[t] for t in times)]
    return sorted(
        rows, key=lambda r: ([-(r[time] or 0) for time in times], r["name"] or "", str(r))
    )


def add_shares(rows: list[Row], host_ns: int | None, device_ns: int | None) -> None:
    for share, amount in SHARES.items():
        so_far, whole = 0, device_ns if amount == "device_ns" else host_ns
        for row in rows:
            if whole and row.get(amount) is not None:
                so_far += row[amount]
                # Recursion, or a wait that another thread covers, makes totals exceed the whole.
                row[share], row[f"cumulative_{share}"] = min(row[amount] / whole, 1), so_far / whole


def filter_rows(rows: list[Row], selection: Selection) -> tuple[list[Row], list[str]]:
    nodes = []
    for row in rows:
        nodes.append(node := Node(row.get("op") or row["name"], row["name"]))
        node.add(row)
        node.total, node.facts = node.own, row | node.facts
    shown, notes = show_list(nodes, selection)
    return [node.described() for node in shown], notes


def accounted_rows(session: Session, selection: Selection) -> tuple[list[Row], list[str]]:
    notes = items.account(session, selection) + items.define_loose_memory(session, selection)
    sql = grouping(session, selection) | {"amounts": items.amounts(selection)}
    if not (sql["keys"] or items.needs_types(selection)):
        sql["source"] = "summed_items"
    session.run_queries("op", selection, **sql)
    return _completed(session.query("FROM by_name")), notes


def op_rows(session: Session, selection: Selection) -> list[Row]:
    """Return a row for each op type, runtime call and span, and one for work with no op."""
    return accounted_rows(session, selection)[0]


def idle_row(session: Session, selection: Selection) -> Row:
    """Return the time between the ops of each thread, and between the work of each device."""
    on_host, on_device = thread_gaps(session), device_gaps(session, selection)
    (row,) = session.query(f"""SELECT (SELECT sum(gap_ns) FROM {on_host}) AS self_ns,
        (SELECT sum(gap_ns) FROM {on_device}) AS device_ns""")
    return row | {"name": "[idle]", "role": "idle"}
