"""Turns the result of a user's query into a table to render."""

import re
from collections import Counter
from itertools import chain, islice
from typing import TYPE_CHECKING

from tracekit.base.results import Field, ResultTable

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

_NUMBER = re.compile(r"\w*INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")


def query_fields(result: "DuckDBPyRelation") -> list[Field]:
    seen: Counter[str] = Counter()
    fields = []
    for name, column_type in zip(result.columns, result.types, strict=True):
        unique = f"{name}_{seen[name]}" if seen[name] else name
        seen[name] += 1
        fields.append(
            Field(unique, unique, "number" if _NUMBER.fullmatch(str(column_type)) else "text")
        )
    return fields


def query_table(result: "DuckDBPyRelation", limit: int | None) -> ResultTable:
    """Return the result with exact values. With no limit its rows stream, and can be read once."""
    from tracekit.runtime.database import python_rows

    fields, types = query_fields(result), [str(column_type) for column_type in result.types]
    if any("TIME ZONE" in column_type for column_type in types):  # Python would need pytz for these
        casts = ["::VARCHAR" if "TIME ZONE" in column_type else "" for column_type in types]
        result = result.project(", ".join(f"#{i + 1}{cast}" for i, cast in enumerate(casts)))

    table = ResultTable("result", fields, [], hide_empty_columns=False)
    if limit is None:
        stream = python_rows(result)
        first = list(islice(stream, 1))  # so that an error comes before any output
        table.rows = chain(first, stream)
    else:
        rows = result.limit(limit + 1).fetchall()
        table.rows, table.omitted_rows = rows[:limit], len(result) - limit if rows[limit:] else 0
    return table
