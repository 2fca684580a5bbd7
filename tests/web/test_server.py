"""The server's answers and guards, without a browser."""

import http.client
import json
from urllib.parse import urlencode, urlsplit

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CNN, GPU_JOB, snapshot

from tracekit import QueryError
from tracekit.server import console
from tracekit.server.counters import CounterRow
from tracekit.server.spans import SpanRow


def get(server, route, headers=None, **values):
    parts = urlsplit(server.url)
    query = urlencode({"token": parts.query.removeprefix("token="), "run": "gpu"} | values)
    connection = http.client.HTTPConnection(parts.netloc)
    try:
        connection.request("GET", f"{route}?{query}", headers=headers or {})
        return (response := connection.getresponse()).status, response.read().decode()
    finally:
        connection.close()


@pytest.mark.parametrize("route", ["/", "/api/runs"])
@pytest.mark.parametrize(
    ("headers", "values", "status"),
    [
        ({}, {}, 200),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, {}, 200),
        ({}, {"token": ""}, 403),
        ({}, {"token": "é"}, 403),
        ({"Host": "other.example"}, {}, 403),
        ({"Host": "["}, {}, 403),
        ({"Origin": "http://other.example"}, {}, 403),
        ({"Origin": "null"}, {}, 403),
    ],
    ids=str,
)
def test_only_its_own_pages_get_an_answer(server, route, headers, values, status):
    assert server.url.startswith("http://127.0.0.1:")
    if route == "/" and "token" in values:  # the page may hold a newer token, but holds no data
        status = 200
    found, text = get(server, route, headers, **values)
    assert (found, server.url.partition("token=")[2] in text) == (status, False)


@pytest.mark.parametrize(
    ("route", "values", "message"),
    [
        ("report", {}, "lacks view"),
        ("report", {"view": "nope"}, "no view"),
        ("report", {"view": "op", "rank": "x"}, "takes a number"),
        ("report", {"view": "op", "steps": "1"}, "no such choice"),
        ("search", {"match": "[", "first": 0}, "does not say which events"),
        ("report", {"view": "op", "run": "../x"}, "no run named"),
        ("slices", {"rows": "x", "start": 0, "end": 5, "pixels": 9}, "no row"),
        ("slices", {"rows": "path", "start": 5, "end": 5, "pixels": 9}, "end must be"),
        ("slices", {"rows": "path", "start": 0, "end": 5, "pixels": 10**9}, "pixels must be"),
        ("event", {"rank": 0, "id": 999}, "no event 999"),
    ],
)
def test_a_bad_request_says_what_is_wrong(server, route, values, message):
    status, text = get(server, f"/api/{route}", **values)
    assert status == 400
    assert message in text


def test_a_port_in_use_is_named(server, cli):
    port = urlsplit(server.url).port
    result = cli("serve", "--port", port, "--store", server.store.path)
    assert result.status == 1
    assert f"cannot listen on port {port}" in result.err


@pytest.mark.parametrize(
    "query",
    [
        "FROM read_text('{folder}/gpu.json')",
        "FROM read_text('{store}/runs/../../gpu.json')",
        "FROM glob('{folder}/*')",
        "COPY (SELECT 1) TO '{store}/runs/x.csv'",
        "WITH x AS (COPY (SELECT 1) TO '{store}/runs/x.csv') SELECT 1",
        "SELECT 1; COPY (SELECT 1) TO '{store}/runs/x.csv'",
        "ATTACH '{store}/runs/x.db'",
        "FROM enable_logging(storage = 'file', storage_path = '{store}/runs/log')",
        """FROM "Enable_Logging"(storage = 'file', storage_path = '{store}/runs/log')""",
        """FROM query('FROM enable_' || $$logging(storage = 'file',
            storage_path = '{store}/runs/log')$$)""",
        "SET enable_external_access = true",
        "LOAD httpfs",
    ],
)
def test_the_console_only_reads_the_store(server, query):
    store = server.store.path
    before = snapshot(store.parent)
    _, text = get(server, "/api/sql", query=query.format(store=store, folder=store.parent))
    assert list(json.loads(text)) == ["error"]
    assert snapshot(store.parent) == before


def test_the_console_spans_runs_and_stops_a_long_query(server, monkeypatch):
    _, text = get(server, "/api/sql", query="SELECT count(*) FROM all_runs.runs;")
    assert json.loads(text)["tables"][0]["rows"] == [[6]]
    monkeypatch.setattr(console, "TIME_LIMIT_SECONDS", 0.2)
    with pytest.raises(QueryError, match=r"stopped after 0\.2 s"):
        console.run_query(
            server.store.run()._stored, "SELECT sum(sin(range)) FROM range(10000000000000)"
        )


def test_a_page_takes_a_views_options_only_with_that_view(ingest, cli, store):
    ingest(GPU_JOB)
    assert cli("report", "--format", "html", "--view", "op", "--idle").out.startswith("<!doctype")
    assert cli("report", "--format", "html", "--order-by", "steps").status == 2
    assert 'fill="#0072b2"' in store.ingest(CNN).report("steps")._repr_html_()


SPANS = st.lists(
    st.tuples(st.integers(0, 3000), st.integers(0, 400) | st.integers(0, 4)), max_size=60
)


@settings(max_examples=60)
@given(SPANS, st.integers(0, 2000), st.integers(1, 3000), st.integers(1, 40))
def test_a_window_counts_each_span_once_and_keeps_the_wide_ones(
    tmp_path_factory, found, low, length, pixels
):
    spans = sorted(((at, at + n) for at, n in found), key=lambda span: (span[0], -span[1]))
    rows = [
        {"start": a, "end": b, "id": n, "name": "x", "colour": "op"}
        for n, (a, b) in enumerate(spans)
    ]
    batches = pa.Table.from_pylist(rows).to_batches(7)
    edges = np.linspace(low, low + length, pixels + 1).astype(int)
    shown = SpanRow(tmp_path_factory.mktemp("row") / "row", batches).window(edges)
    inside = [(a, b) for a, b in spans if b > low and a < edges[-1]]
    touching = [(a, b) for a, b in spans if b >= low and a < edges[-1]]
    assert len(inside) <= sum(shown.get("count", [])) <= len(touching)
    assert len(shown["start"]) <= shown["lanes"] * (2 * pixels + 1)
    pieces = zip(shown["start"], shown.get("end", []), shown.get("count", []), strict=True)
    wide = {(a, b, 1) for a, b in inside if b - a >= 2 * (length // pixels + 1)}
    assert wide <= set(pieces)


@pytest.mark.parametrize("length", [50, 5_000, 400_000])
def test_a_counter_keeps_its_peak_at_any_zoom(tmp_path, length):
    values = np.ones(400_000)
    values[length // 3] = 9
    batches = pa.table({"start": np.arange(len(values)), "value": values}).to_batches(99_999)
    shown = CounterRow(tmp_path / "row", batches).window(np.linspace(0, length, 11).astype(int))
    assert shown["values"] == [1, 1, 1, 9, 1, 1, 1, 1, 1, 1]


def test_a_whole_name_finds_only_itself(server):
    def count(text):
        return json.loads(get(server, "/api/search", run="cnn", text=text, first=0)[1])["count"]

    run = server.store.run("cnn")
    (calls,) = run.sql("SELECT count(*) FROM events WHERE name = 'aten::t'").row(0)
    assert 0 < calls == count("aten::t") < count("ATEN::T")
