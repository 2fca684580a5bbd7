"""Saves a large run's reports, so that a second look at one runs no query."""

import json
from contextlib import suppress
from dataclasses import fields
from typing import Any

import xxhash

from tracekit.analysis import saved
from tracekit.analysis.replay.path import saved_paths
from tracekit.analysis.selection import Selection
from tracekit.base.results import Chart, Field, Finder, Picker, ResultTable
from tracekit.store.catalog import StoredRun
from tracekit.store.checksums import Verifier
from tracekit.views.view import Result, View

SAVED_ABOVE_BYTES = 256 << 10
"""A smaller run's reports take little longer to make than to load."""
_MOST_CELLS, _MOST_REPORTS = 200_000, 500


def _chart(values: list[Any]) -> Chart:
    kind, series, title = values
    return Chart(kind, tuple(series), title)


def _table(own: dict[str, Any]) -> ResultTable:
    own["fields"] = [Field(*values) for values in own["fields"]]
    own["chart"], own["plots"] = own["chart"] and _chart(own["chart"]), [*map(_chart, own["plots"])]
    own["pickers"] = [Picker(*values) for values in own["pickers"]]
    own["finder"] = own["finder"] and Finder(own["finder"][0], tuple(own["finder"][1]))
    own["flame_columns"] = tuple(own["flame_columns"])
    return ResultTable(**own)


class SavedReport:
    """Is the place of one report. Its name follows from all that the report depends on."""

    def __init__(self, run: StoredRun, view: View, selection: Selection) -> None:
        self._run, self._name = run, None
        if view.is_saved and run.manifest.size_bytes > SAVED_ABOVE_BYTES:
            # Advice holds commands that name the run, and a limit may make a replay sample steps.
            key = [view.name, view.variant, selection, run.command_options()]
            key += [run.catalog.memory_limit, view.prefers_saved_path and saved_paths(run)]
            self._name = f"report-{xxhash.xxh3_128_hexdigest(ascii(key).encode())}"

    def load(self) -> Result | None:
        """Return the report, unless it is not saved or a file that it was made from is damaged."""
        if not self._name:
            return None
        verifier = Verifier(self._run)
        with suppress(OSError):
            for file in saved.whole_files(verifier, [self._name], saved.REPORT).values():
                found = json.loads(file.read_bytes())
                if not any(any(verifier.faults(*read)) for read in found["read"].items()):
                    return [*map(_table, found["tables"])], found["notes"]
        return None

    def save(self, result: Result, verifier: Verifier) -> None:
        tables, notes = result
        if not self._name or not all(isinstance(table.rows, list) for table in tables):
            return
        if sum(len(list(table.rows)) * len(table.fields) for table in tables) > _MOST_CELLS:
            return
        if len(saved.saved_files(self._run, saved.REPORT)) >= _MOST_REPORTS:
            return
        plain = [{one.name: getattr(table, one.name) for one in fields(table)} for table in tables]
        with suppress(TypeError):  # a value that JSON has no form for
            text = json.dumps({"tables": plain, "notes": notes, "read": verifier.files_read()})
            saved.save(self._run, self._name, lambda f: f.write_bytes(text.encode()), saved.REPORT)
