"""However a trace was saved, it gives the clean file's tables."""

import gzip
import json
import re

import pytest
import zstandard
from support import CNN, column, findings, op, read_bytes, rows, span

CLEAN = read_bytes(CNN)
EVENTS = json.loads(CLEAN)["traceEvents"]
EVERYTHING = "SELECT * EXCLUDE (run) REPLACE (json_keys(args).list_sort() AS args) FROM events"


def minified(**options):
    return json.dumps(json.loads(CLEAN), separators=(",", ":"), **options).encode()


RESAVED = {
    "minified": minified,
    "sorted keys": lambda: minified(sort_keys=True),
    "tabs": lambda: minified(indent="\t"),
    "BOM and CRLF": lambda: b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"),
    "CR": lambda: CLEAN.replace(b"\n", b"\r"),
    "UTF-16": lambda: CLEAN.decode().encode("utf-16"),
    "UTF-16BE without BOM": lambda: CLEAN.decode().encode("utf-16-be"),
    "gzipped UTF-16": lambda: gzip.compress(CLEAN.decode().encode("utf-16")),
    "gzip in two members": lambda: gzip.compress(CLEAN[:9999]) + gzip.compress(CLEAN[9999:]),
    "gzip padded with zeros": lambda: gzip.compress(CLEAN) + bytes(512),
    "zstd": lambda: zstandard.compress(CLEAN),
    "zstd in two frames": lambda: zstandard.compress(CLEAN[:777]) + zstandard.compress(CLEAN[777:]),
    "bare list": lambda: json.dumps(EVENTS).encode(),
    "JSON lines": lambda: "\n".join(map(json.dumps, EVENTS)).encode(),
    "JSON lines under a header": lambda: "\n".join(map(json.dumps, [{"v": 1}, *EVENTS])).encode(),
    "times as strings": lambda: re.sub(rb'"(ts|dur)": ([\d.]+)', rb'"\1": "\2"', CLEAN),
    "an empty last event": lambda: json.dumps({"traceEvents": [*EVENTS, {}]}).encode(),
    "a long header": lambda: json.dumps({"notes": "x" * 600_000, "traceEvents": EVENTS}).encode(),
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_resaved_trace_gives_the_same_events_and_no_finding(form, store, ingest):
    run = ingest(RESAVED[form]())
    assert rows(run, EVERYTHING) == rows(store.ingest(CNN), EVERYTHING)
    assert findings(run) == {}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"[INFO] saving {rank 0}\n", b""),
        (b"<frozen site>: warning\n", b""),
        (b"```json\n", b"\n```\n"),
        (b"", bytes(4096)),
    ],
)
@pytest.mark.parametrize("trace", [CLEAN, json.dumps(EVENTS).encode()], ids=["object", "list"])
def test_text_around_a_trace_is_skipped_and_reported(before, after, trace, store, ingest):
    run = ingest(before + trace + after)
    assert rows(run, EVERYTHING) == rows(store.ingest(CNN), EVERYTHING)
    assert set(findings(run)) == {"skipped_text"}


@pytest.mark.parametrize(
    ("text", "nanoseconds"),
    [
        ("1712195495519689.047", 1712195495519689047),
        ("1.712195495519689047e15", 1712195495519689047),
        ("26.700000000000003", 26700),
        ("102.95699890136719", 102957),
        ("5E-3", 5),
        ("0.0004", 0),
    ],
)
def test_times_are_parsed_to_exact_nanoseconds(text, nanoseconds, ingest):
    origin = nanoseconds // 10**9 * 10**6
    events = (f'{{"ph":"X","name":"a","ts":{time},"dur":1}}' for time in (origin, text))
    run = ingest(f"[{','.join(events)}]".encode())
    assert column(run, "SELECT max(start_ns) FROM events") == [nanoseconds % 10**9]


@pytest.mark.parametrize(
    "wrap", [lambda t: {"result": {"trace": t}}, lambda t: {"data": t["traceEvents"]}]
)
def test_a_trace_inside_another_document_is_found(wrap, store, ingest):
    run = ingest(json.dumps(wrap(json.loads(CLEAN))).encode())
    assert rows(run, EVERYTHING) == rows(store.ingest(CNN), EVERYTHING)
    assert set(findings(run)) == {"wrapped_trace"}


def test_epoch_times_keep_their_last_digit(ingest):
    run = ingest(
        b'[{"ph":"X","name":"a","ts":1712195495519689.047,"dur":1},'
        b'{"ph":"X","name":"b","ts":1712195495519699.048,"dur":1}]'
    )
    assert column(run, "SELECT start_ns FROM events") == [0, 10_001]
    assert column(run, "SELECT origin_epoch_ns FROM runs") == [1712195495519689047]


def test_ids_past_64_bits_are_kept(ingest):
    huge = 2**128 - 1
    run = ingest([op("a", 1, 1, pid=2**64 - 1, Comms_Id=huge, External_id=huge, Ev_Idx=2**63 - 1)])
    ((args, external_id, index),) = rows(run, "SELECT args, external_id, event_index FROM events")
    assert json.loads(args) == {"Comms Id": huge, "External id": huge}
    assert (external_id, index) == (None, 2**63 - 1)
    assert column(run, "SELECT pid FROM tracks") == [str(2**64 - 1)]


def test_only_memory_records_give_up_their_byte_counts(ingest):
    run = ingest([span("read", 1, 1, Bytes=5, Addr=6)])
    assert column(run, "SELECT args FROM events") == ['{"Bytes":5,"Addr":6}']


def test_members_after_the_events_are_read(ingest):
    run = ingest([op("a", 1, 1)], traceName="a]b", distributedInfo={"rank": 3})
    assert rows(run, "SELECT rank, metadata ->> 'traceName' FROM sources") == [(3, "a]b")]


@pytest.mark.parametrize("text", [b"[]", b'{"traceEvents": []}', b'{"traceEvents": [{}]}'])
def test_a_trace_without_events_ingests_with_a_warning(text, ingest):
    run = ingest(text)
    assert findings(run) == {"no_events": 1}
    assert run.report("op").tables["ops"].is_empty()
