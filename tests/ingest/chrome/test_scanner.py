"""The scanner against Python's own JSON and decimal parsers."""

import json
import os
import subprocess
import sys
from decimal import ROUND_HALF_UP, Decimal

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scanning import scan
from support import CNN, ROOT, read_bytes, rows
from tracekit.ingest.chrome import chunks, places

texts = st.text(max_size=20) | st.text('"\\,:{}[] ph\n', max_size=20)
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
values = st.recursive(
    scalars | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
)
layouts = st.fixed_dictionaries(
    {
        "indent": st.sampled_from([None, 2]),
        "ensure_ascii": st.booleans(),
        "sort_keys": st.booleans(),
    }
)


@settings(max_examples=150)
@given(st.lists(st.tuples(texts, st.dictionaries(texts, values, max_size=4)), max_size=4), layouts)
def test_valid_json_is_read_as_python_reads_it(events, layout):
    trace = {"traceEvents": [{"name": name, "ph": "X", "args": args} for name, args in events]}
    records, findings = scan(json.dumps(trace, **layout).encode())
    assert [(e["name"], json.loads(e["args"] or "{}")) for e in records["events"]] == events
    assert findings == []


@settings(max_examples=500)
@given(
    st.from_regex(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,20})?([eE][-+]?[0-9]{1,2})?", fullmatch=True)
)
def test_times_equal_decimal_arithmetic(number):
    (record,) = scan(f'[{{"ph":"X","ts":{number}}}]'.encode())[0]["events"]
    sign, digits, exponent = Decimal(number).as_tuple()
    exact = int(Decimal((sign, digits, exponent + 3)).to_integral_value(ROUND_HALF_UP))
    assume(not 4.6e18 < abs(exact) < 2**62)
    assert record.get("start") == (exact if abs(exact) < 2**62 else None)


@pytest.mark.parametrize(("chunk_bytes", "jobs"), [(100, 1), (1000, 3), (70_000, 2)])
def test_chunk_size_and_thread_count_do_not_change_the_tables(
    chunk_bytes, jobs, store, monkeypatch
):
    query = "SELECT * EXCLUDE (run) FROM events"
    whole = rows(store.ingest(CNN), query)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    assert rows(store.ingest(CNN, replace=True, jobs=jobs), query) == whole


def test_cuts_are_found_in_a_minified_trace(monkeypatch):
    text = json.dumps(json.loads(read_bytes(CNN)), separators=(",", ":")).encode()
    scanned, scan_plain = [], chunks.scan_plain

    def counting(data, end, *rest):
        outcome = scan_plain(data, end, *rest)
        scanned.extend([end] * (outcome == places.FINISHED))
        return outcome

    monkeypatch.setattr(chunks, "scan_plain", counting)
    scan(text, 100_000, jobs=2)
    assert len(scanned) > 3
    assert sum(scanned) == len(text)  # no byte was scanned twice


def test_dense_records_and_distinct_strings_outgrow_the_first_buffers():
    text = json.dumps([{"ph": "i", "name": str(n)} for n in range(30_000)]).encode()
    assert [e["name"] for e in scan(text, 1 << 20)[0]["events"]] == list(map(str, range(30_000)))


def test_a_record_past_the_size_limit_is_skipped():
    huge = b'{"ph":"X","name":"' + b"x" * places.LARGEST_RECORD + b'"}'
    records, findings = scan(b"[" + huge + b',{"ph":"X","name":"next"}]', 4 << 20, jobs=2)
    assert [record["name"] for record in records["events"]] == ["next"]
    assert findings == [("broken_record", 1, 1)]


def test_mutated_traces_stay_in_bounds_and_split_anywhere():
    command = [sys.executable, ROOT / "tests/scanning.py", "1500"]
    done = subprocess.run(command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
