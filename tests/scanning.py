"""Runs the scanner alone, for tests that scan thousands of texts. As a script, it fuzzes it:

NUMBA_BOUNDSCHECK=1 python tests/scanning.py ROUNDS [SEED]
"""

import io
import json
import random
from unittest import mock

from tracekit.ingest.chrome import chunks
from tracekit.ingest.chrome.collect import collect
from tracekit.ingest.chrome.places import NO_ROOM, PAUSED, ROWS

from tracekit.base.diagnostics import Findings
from tracekit.columns.arrays import MISSING
from tracekit.columns.strings import Strings
from tracekit.loading.inputs.streams import Stream

TEXT_FIELDS = ("name", "category", "pid", "tid", "args")
SEED_EVENTS = [
    {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": "1", "ts": 1.5, "dur": 2e3,
     "args": {"External id": 7, "Input Dims": [[1, 2], []], "l": [{"ph": "X"}, {"name": "é😀"}]}},
    {"name": "[memory]", "args": {"Bytes": -4, "Addr": 9, "b": True}, "ph": "i", "s": "t", "ts": 3},
    {"ph": "f", "id": "0x1f", "bp": "e", "ts": "4", "name": 'a "quoted"\\ name\n', "args": None},
    {"ph": "M", "name": "process_name", "pid": 2**64, "args": {"name": "}, {\"ph\": "}},
    {"ph": "X", "name": "mm", "pid": 1, "ts": 12.5, "dur": 3, "args": {"correlation": 7, "a": [1]}},
    {"ph": "X", "name": "mm", "pid": 1, "ts": 13, "dur": 0.5, "args": {"correlation": 81, "a": []}},
    {"ph": "C", "name": "[memory]", "ts": 4, "id": 3, "args": {"Bytes": 5, "Ev Idx": None}},
]  # fmt: skip
SPLINTERS = [
    *(bytes([b]) for b in b'{}[]",:\\ \n\0\xff\xc3-.eu0'),
    b'"ph":',
    b"},{",
    b"\\u",
    b"nul",
]


def scan(text, chunk_bytes=1 << 16, jobs=1):
    """Each part's records as dictionaries, and the findings."""
    strings, findings = Strings(), Findings()
    scans = chunks.scan_stream(Stream(io.BytesIO(text).readinto), jobs, chunk_bytes)

    def value(field, number):
        if field in TEXT_FIELDS or (field == "id" and MISSING < number < 0):
            return strings[number if number >= 0 else ~number]
        return number

    records = {
        part: [
            {
                field: value(field, number)
                for field, number in zip(table, row, strict=True)
                if number != MISSING
            }
            for row in zip(*(values.tolist() for values in table.values()), strict=True)
        ]
        for part, table in collect(scans, strings, findings).items()
    }
    return records, [(row.code, row.count, row.first_offset) for row in findings.rows(None)]


def scan_by_repairing(text):
    """The same, with no help from the plain scanner."""

    def hand_over(data, end, work, templates, number_at, rows, progress):
        return NO_ROOM if progress[ROWS] == len(rows) else PAUSED

    with mock.patch.object(chunks, "scan_plain", hand_over):
        return scan(text)


def mutant(chance):
    events = chance.choices(SEED_EVENTS, k=6)
    layout = {"indent": chance.choice([None, 1]), "ensure_ascii": chance.random() < 0.5}
    whole = {
        "v": [{"id": 0}, {"id": 1}],
        "traceEvents": events,
        "samples": [{"ts": 1}],
        "traceName": "x",
    }
    forms = ([whole], [events], events)
    text = bytearray(
        "\n".join(json.dumps(item, **layout) for item in chance.choice(forms)).encode()
    )
    for _ in range(chance.randrange(6)):
        at, other = chance.randrange(len(text) + 1), chance.randrange(len(text) + 1)
        inserted = chance.choice([b"", chance.choice(SPLINTERS), text[other : other + 40]])
        text[at : at + chance.choice([0, 0, 1, 30, 9999 * (chance.random() < 0.3)])] = inserted
    return bytes(text)


def reject(word):
    raise ValueError(word)


def check(text, chunk_bytes, jobs):
    records, findings = whole = scan(text)
    for record in (record for part in records.values() for record in part):
        json.loads(record.get("args") or "0", parse_constant=reject)
    assert scan(text, chunk_bytes, jobs) == whole == scan_by_repairing(text)
    if not findings:  # then it is valid JSON
        decoder, rest = json.JSONDecoder(parse_constant=reject), text.decode().strip()
        while rest:
            rest = rest[decoder.raw_decode(rest)[1] :].strip()


def fuzz(rounds, seed):
    chance = random.Random(seed)
    for _ in range(rounds):
        case = mutant(chance), chance.randrange(8, 400), chance.choice([1, 2])
        try:
            check(*case)
        except Exception as error:
            error.add_note(f"check{case!r}")
            raise
