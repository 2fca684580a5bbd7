"""The plain scanner and its templates give the rows that the repairing scanner gives alone."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scanning import scan, scan_by_repairing
from support import CNN, corpus, read_bytes
from tracekit.ingest.chrome import chunks, scanner, templates

NUMBERS = st.sampled_from(
    [
        *("0", "-0", "7", "-7", "12345678", "123456789", "3999999999999999", "4000000000000001"),
        *("12345678901234567", "9" * 19, "007", "1.5", "1.0", "0.0004", "0.0005", "-0.9995"),
        *("1.12345678901234567", "1.", "1e3", "-", '"5"', '"5x"', '""', "null", "true", "[]"),
    ]
)
WORDS = st.sampled_from(['"[memory]"', '"mm"', '"mn"', '""', '"é"', '"a\\"b"', "1", "null", "{}"])
KEYS = st.sampled_from(["External id", "external id", "Bytes", "Addr", "correlation", "dims"])


def members(pairs):
    return "{" + ", ".join(f'"{key}": {value}' for key, value in pairs) + "}"


def record_like(draw, keys, inner_keys):
    """Records of one form share templates, whatever their values."""
    values = {
        "ph": st.sampled_from(['"X"', '"i"', '"C"', '"XX"']),
        "args": st.tuples(*(st.tuples(st.just(key), NUMBERS) for key in inner_keys)).map(members),
        "bp": st.sampled_from(['"e"', '""']),
    }
    values |= dict.fromkeys(("ts", "dur", "id", "s"), NUMBERS)
    return members((key, draw(values.get(key, WORDS))) for key in keys)


@st.composite
def traces(draw):
    others = st.lists(st.sampled_from(["name", "ts", "dur", "id", "pid", "bp", "s"]), max_size=4)
    keys = draw(others.flatmap(lambda own: st.permutations(["ph", "args", *own])))
    inner_keys = draw(st.lists(KEYS, max_size=3))
    records = [record_like(draw, keys, inner_keys) for _ in range(draw(st.integers(1, 8)))]
    forms = ('{"v": [1], "traceEvents": [%s], "w": true}', "[%s]", "%s")
    form = draw(st.sampled_from(forms))
    return (form % ("\n" if form == "%s" else ",\n").join(records * 2)).encode()


@settings(max_examples=1500)
@given(traces())
def test_records_of_one_form_with_any_values(text):
    assert scan(text) == scan_by_repairing(text)


@pytest.mark.parametrize("trace", [CNN, *corpus("public/kineto/*.json.gz")])
def test_real_traces(trace):
    text = read_bytes(trace)[: 2 << 20]
    assert scan(text, 1 << 18, jobs=2) == scan_by_repairing(text)


def test_a_plain_trace_needs_no_repairing_scanner_and_few_templates(monkeypatch):
    made = []

    def keeping(size):
        made.append(templates.new_templates(size))
        return made[-1]

    monkeypatch.setattr(scanner, "scan_chunk", lambda *_: pytest.fail("it was handed over"))
    monkeypatch.setattr(chunks, "new_templates", keeping)
    events = [
        {"ph": "X", "name": f"op{n % 5}", "ts": n / 8, "args": {"correlation": n, "a": [None]}}
        for n in range(1000)
    ]
    records, _ = scan(json.dumps({"traceEvents": events}, indent=1).encode(), 1 << 20)
    found = [(one["name"], one["start"], one["correlation"]) for one in records["events"]]
    assert found == [(f"op{n % 5}", 125 * n, n) for n in range(1000)]
    assert [own.state[1] for own in made] == [4]  # a branch for each name but the first


def test_strings_and_templates_that_outgrow_their_tables_are_started_anew():
    events = [{"ph": "i", "name": f"{n:0150}", "ts": n} for n in range(9000)]
    text = json.dumps(events * 2).encode()
    assert scan(text, 4000, jobs=2) == scan_by_repairing(text)
