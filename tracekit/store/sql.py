"""Defines the rows and fragments of SQL that every layer passes around."""

from collections.abc import Sequence
from typing import Any

Row = dict[str, Any]


def among(column: str, numbers: Sequence[int]) -> str:
    """Return a SQL test that a column is one of the numbers, or `true` if there are none.

    Unlike parameters, literal integers let DuckDB skip row groups, and work in views.
    """
    if not (distinct := sorted(set(map(int, numbers)))):
        return "true"
    if 1 < len(distinct) == distinct[-1] - distinct[0] + 1:  # a long list would become a join
        return f"({column} BETWEEN {distinct[0]} AND {distinct[-1]})"
    return f"{column} IN ({', '.join(map(str, distinct))})"


def quote(text: str | None) -> str:
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"
