import json

import pytest
from support import FIXTURES, column, corpus, findings, op_rows, read_json, rows

PREDICT = FIXTURES / "tfjs/predict.json"
TOTALS = "SELECT new_bytes, new_tensors, peak_bytes, mean_bytes FROM memory_totals"


@pytest.mark.parametrize(
    "file", [*sorted(PREDICT.parent.iterdir()), *corpus("recorded/tfjs/*.json")]
)
def test_each_kernel_is_kept_in_order_with_no_invented_time(file, store):
    run, profile = store.ingest(file, strict=True), read_json(file)
    assert rows(run, TOTALS) == [
        (profile["newBytes"], profile["newTensors"], profile["peakBytes"], None)
    ]
    query = """SELECT name, start_ns, dur_ns, size_bytes, allocated_bytes, new_tensors,
        live_tensors, args -> 'Input Dims'
        FROM events JOIN memory_events ON events.id = event_id ORDER BY events.id"""
    keys = ("bytesAdded", "totalBytesSnapshot", "tensorsAdded", "totalTensorsSnapshot")
    assert [(*row[:-1], json.loads(row[-1] or "[]")) for row in rows(run, query)] == [
        (
            k["name"],
            None,
            k.get("kernelTimeMs") and round(k["kernelTimeMs"] * 1e6),
            *map(k.get, keys),
            k["inputShapes"],
        )
        for k in profile["kernels"]
        if not k["name"].endswith("__op")
    ]


def test_a_wrapper_does_not_count_its_kernels_time_again(store):
    run = store.ingest(PREDICT)
    assert "fusedMatMul__op" in column(run, "SELECT name FROM events WHERE kind = 'meta'")
    assert op_rows(run)["_FusedMatMul"]["calls"] == 2
    assert "fusedMatMul__op" not in op_rows(run)


def test_the_layout_of_the_2018_proposal(ingest):
    kernel = {
        "name": "square",
        "bytesAdded": 12,
        "bytesUsed": 24,
        "inputShapes": [[3]],
        "outputShape": [3],
    }
    run = ingest(
        json.dumps(
            {"newBytes": 12, "newTensors": 1, "peak": 24, "average": 20, "kernels": [kernel]}
        ).encode()
    )
    assert rows(run, TOTALS) == [(12, 1, 24, 20)]
    assert rows(run, "SELECT allocated_bytes, live_tensors FROM memory_events") == [(24, None)]
    assert [op_rows(run)["square"][c] for c in ("calls", "self_ns", "self_host_bytes")] == [
        1,
        None,
        12,
    ]


def test_times_that_were_still_promises_are_null_with_advice(ingest):
    profile = read_json(PREDICT)
    profile["kernels"][0]["kernelTimeMs"] = {}
    assert any("await" in note for note in ingest(json.dumps(profile).encode()).report().notes)


def test_a_cut_or_a_bad_byte_costs_one_kernel(ingest):
    text, count = PREDICT.read_bytes(), len(read_json(PREDICT)["kernels"])
    for damaged in (
        text.replace(b'"bytesAdded":', b'"bytesAdded"\xff', 1),
        text[: text.rindex(b"bytesAdded")],
    ):
        run = ingest(damaged)
        assert column(run, "SELECT count(*) FROM events") == [count - 1]
        assert findings(run)["broken_record"] == 1


def test_the_order_of_the_keys_does_not_matter(store, ingest):
    turned = json.loads(PREDICT.read_text(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    assert op_rows(ingest(json.dumps(turned).encode())) == op_rows(store.ingest(PREDICT))


def test_a_note_of_a_profiles_totals_is_no_damaged_profile(store, save):
    save(b'{"newBytes": 12, "newTensors": 1, "peakBytes": 24}', "run/notes.json")
    save(PREDICT.read_bytes(), "run/profile.json")
    assert findings(store.ingest("run", strict=True)) == {"skipped_file": 1, "no_timeline": 1}
