"""Works out, as they are read, the columns that a run of the first release does not store."""

import shlex
from functools import cache

from tracekit.analysis.names import META_CATEGORIES, RULES, WARM_UP
from tracekit.store.manifest import Manifest
from tracekit.store.session import StoreSession
from tracekit.store.sql import quote

_FIRST_RELEASE = "0.1.0"
_BACKLOG = (
    "did not store when the device finished the work from before the first step. If the host ran "
    "ahead, that step is too long"
)
_OTHER_STEPS = "It also inferred steps by older rules"
_FEW_COSTS = "had formulas for fewer ops, and none for the kernels of a graph"
_UNSCOPED_BACKWARD = "left backward work that ran on another thread out of the range around it"


def is_of_first_release(run: Manifest) -> bool:
    return run.tracekit_version == _FIRST_RELEASE


def _note(run: Manifest, shortfall: str) -> str:
    return (
        f"tracekit 0.1.0 ingested this run, and {shortfall}. Ingest the trace again with "
        f"--run {shlex.quote(run.name)} --replace to mend that."
    )


def step_note(run: Manifest, has_markers: bool) -> str:
    return _note(run, _BACKLOG if has_markers else f"{_BACKLOG}. {_OTHER_STEPS}")


def cost_notes(run: Manifest) -> list[str]:
    return [_note(run, _FEW_COSTS)] if is_of_first_release(run) else []


def scope_notes(session: StoreSession) -> list[str]:
    """Return a note if a fresh ingest may give a scope to backward work that has none."""
    unscoped = """events WHERE kind = 'kernel' AND training_pass = 'backward' AND scope IS NULL
        AND op_id IS NULL"""
    is_affected = is_of_first_release(session.run.manifest) and session.exists(unscoped)
    return [_note(session.run.manifest, _UNSCOPED_BACKWARD)] if is_affected else []


@cache
def _meaning() -> str:
    tests = [(f"kind = 'meta' AND category = {quote(c)}", m) for c, m in META_CATEGORIES.items()]
    for meaning, kinds, pattern in RULES:
        listed = ", ".join(quote(kind.name.lower()) for kind in kinds)
        tests.append((f"kind IN ({listed}) AND regexp_matches(name, {quote(pattern)})", meaning))
    return f"CASE {' '.join(f'WHEN {test} THEN {quote(m.name.lower())}' for test, m in tests)} END"


def added_columns(table: str, run: Manifest) -> str:
    """Return what follows `SELECT *`."""
    if not is_of_first_release(run):
        return ""
    if table == "events":
        # Its dictionaries hold an empty text, on which the JSON functions of DuckDB 1 fail.
        return f""" REPLACE (if(length(args) > 0, args, NULL) AS args), {_meaning()} AS meaning,
            NULL::BOOLEAN AS replays_call"""
    if table == "memory_events":
        return ", NULL::BIGINT AS free_requested_id"
    if table == "sources":
        return """, NULL::VARCHAR AS role, NULL::VARCHAR AS coordinates, NULL::INTEGER AS replica,
            rank AS recorded_rank"""
    if table == "steps":
        return f""", coalesce(regexp_matches(name, {quote(WARM_UP)}), false) AS named_warm_up,
            device_end_ns AS work_end_ns, max(device_end_ns) OVER (
                PARTITION BY run, rank ORDER BY start_ns, step
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            ) AS earlier_work_end_ns, false AS has_capture"""
    return ""
