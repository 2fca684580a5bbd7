"""Defines the tables of the critical path, from their saved files if there are any."""

from pathlib import Path

from tracekit.analysis.saved import saved_files
from tracekit.analysis.session import Session
from tracekit.store.catalog import StoredRun
from tracekit.store.sql import Row

BEFORE_FIRST_EVENT = "(before the first event)"


def _files(session: Session, rank: int | None) -> dict[str, str]:
    suffix = f"-rank{rank}" if rank is not None and len(session.run.manifest.ranks) > 1 else ""
    return {"slack": "slack"} | {name: name + suffix for name in ("critical_path", "path_notes")}


def saved_paths(run: StoredRun) -> list[str]:
    return sorted(name for name in saved_files(run) if name.startswith("critical_path"))


def has_saved_path(session: Session, rank: int | None) -> bool:
    return not session.load(_files(session, rank))


def need_critical_path(session: Session, rank: int | None = None) -> list[str]:
    """Define `critical_path` and `slack`, and return the notes on them. It may end on a rank."""

    def build() -> dict[str, Path]:
        from tracekit.analysis.replay.path_tables import build_path  # here, as it brings numpy

        return build_path(session, rank)

    session.load_or_build(_files(session, rank), build)
    return [row["note"] for row in session.query("FROM path_notes")]


def path_of_step(step: int | None) -> str:
    """Return the path as a query in which a step that was picked is the only typical one."""
    is_typical = "is_typical" if step is None else f"counts_for_step = {int(step)}"
    return f"SELECT * REPLACE ({is_typical} AS is_typical) FROM critical_path"


def account_of_path(session: Session, path: str) -> Row:
    """Return the shares of a path's typical steps that are recorded, inferred and unexplained."""
    tests = {basis: f"basis = '{basis}'" for basis in ("recorded", "inferred", "unexplained")}
    tests["early"] = f"name = '{BEFORE_FIRST_EVENT}' AND basis = 'unexplained'"
    shares = (
        f"coalesce(sum(dur_ns) FILTER ({test}), 0) / nullif(sum(dur_ns), 0) AS {name}_share"
        for name, test in tests.items()
    )
    return session.query(f"SELECT {', '.join(shares)} FROM ({path}) WHERE is_typical")[0]
