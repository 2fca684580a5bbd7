"""Gathers the scans of a file's chunks into whole columns that share one set of strings."""

from collections.abc import Iterable

import numpy as np

from tracekit.base.diagnostics import Findings
from tracekit.columns.arrays import MISSING, Array, Columns
from tracekit.columns.strings import Strings
from tracekit.runtime.growing import GrowingColumns

from . import places
from .chunks import PARTS, Scan

_TEXT_FIELDS = ("name", "category", "pid", "tid", "args")
_BYTE_FIELDS = ("phase", "enclosed")


def _in_file_terms(columns: Columns, text_ids: Array, offset: int) -> Columns:
    converted = {}
    for name, values in columns.items():
        if name in _TEXT_FIELDS:
            values = text_ids.take(values)
        elif name in _BYTE_FIELDS:
            values = values.astype(np.uint8)
        elif name == "offset":
            values = values + offset
        elif name == "id":
            is_text = (values < 0) & (values != MISSING)
            values[is_text] = ~text_ids[~values[is_text]]
        converted[name] = values
    return converted


def _ids_in_file(scan: Scan, strings: Strings) -> Array:
    """Add the strings that are new since its thread's last scan, and return the ids of all."""
    own = scan.vocabulary
    if scan.string_count > len(own.ids_in_file):
        offsets = own.table.offsets[len(own.ids_in_file) : scan.string_count + 1]
        own.ids_in_file = np.append(own.ids_in_file, strings.add_packed(own.table.text, offsets))
    return own.ids_in_file


def empty_parts() -> dict[str, GrowingColumns]:
    """Return each part with its columns, and no rows."""
    parts = {part: GrowingColumns() for part in PARTS}
    for part, fields in PARTS.items():
        no_values = {name: np.empty(0, np.int64) for name in fields.always}
        parts[part].append(_in_file_terms(no_values, np.empty(0, np.int32), 0))
    return parts


def collect(scans: Iterable[Scan], strings: Strings, findings: Findings) -> dict[str, Columns]:
    parts, open_documents = empty_parts(), 0
    for scan in scans:
        text_ids = _ids_in_file(scan, strings)
        for part, columns in scan.parts.items():
            parts[part].append(_in_file_terms(columns, text_ids, scan.offset))
        for code, count, offset in scan.faults:
            findings.add(code, count, scan.offset + offset)
        open_documents += scan.open_documents

    end = scan.offset + scan.consumed
    if open_documents < 0 and "missing_beginning" not in findings:
        findings.add("missing_beginning", offset=0)
    ends_open = scan.state.place != places.OUTSIDE
    if open_documents > 0 and (ends_open or "missing_ending" not in findings):
        findings.add("missing_ending", offset=end)
    elif scan.state.place == places.IN_EVENTS:
        findings.add("open_list", offset=end)  # the format allows it
    elif scan.state == (places.IN_MEMBERS, places.AFTER_COMMA):
        findings.add("stray_comma", offset=end)
    return {part: growing.finish() for part, growing in parts.items()}
