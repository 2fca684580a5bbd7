import gzip
import json
from pathlib import Path

import pytest
from made_up_rocprof import (
    GEMM,
    HIP,
    MODEL,
    RING,
    ROCTX,
    Process,
    training,
    write_csv,
    write_tables,
)
from support import all_rows, column, corpus, findings, notes, op_rows, rows, table
from tracekit.ingest.amd import csv_tables, json_pieces
from tracekit.ingest.captures import sqlite

import tracekit

FORMS = {"sqlite": Process.save_database, "json": Process.save_json, "csv": Process.save_csv}
every_form = pytest.mark.parametrize("write", FORMS.values(), ids=FORMS)
EVENTS = "SELECT name, kind, start_ns, dur_ns, launcher_id FROM events ORDER BY id"
GPUS = "SELECT DISTINCT rank, pid, device FROM tracks WHERE device IS NOT NULL ORDER BY rank"


def flaws(run):
    return {code: count for code, count in findings(run).items() if code != "duplicate_totals"}


@pytest.mark.parametrize("form", FORMS)
def test_work_is_linked_to_its_call_its_op_and_its_step(store, form):
    run = store.ingest(FORMS[form](training()))
    assert rows(run, "SELECT DISTINCT format, producer FROM sources") == [
        (f"rocprofv3-{form}", "rocprofv3")
    ]
    assert flaws(run) == {}
    assert rows(
        run,
        """SELECT work.name, work.activity, work.dur_ns, call.name, work.op_type, device, stream
        FROM events AS work JOIN events AS call ON call.id = work.launcher_id
        JOIN tracks ON tracks.track_id = work.track_id
        WHERE work.step = 1 ORDER BY work.start_ns""",
    ) == [
        ("Memcpy HtoD", "input", 10_000, "hipMemcpyAsync", "Batch 1", "gpu:1", 1),
        (GEMM, "device_compute", 600_001, "hipLaunchKernel", "aten::mm", "gpu:1", 1),
        (RING, "collective", 200_000, "hipExtLaunchKernel", "all_reduce", "gpu:1", 2),
        ("Memcpy DtoH", "output", 9000, "hipMemcpy", "Batch 1", "gpu:1", 1),
    ]
    assert op_rows(run)['forward, "first"']["total_device_ns"] == 3 * 600_001
    assert column(run, "SELECT type FROM collectives") == ["all_reduce"] * 3
    assert rows(run, "SELECT DISTINCT name, category FROM events WHERE kind = 'instant'") == [
        ("queued", "roctx")
    ]
    assert table(run, "overview", "summary")[0]["bound_by"] == "the device"


@every_form
def test_a_grid_counts_blocks_and_the_device_has_its_peaks(store, write):
    run = store.ingest(write(training()))
    (args,) = column(run, "SELECT DISTINCT args FROM events WHERE kind = 'kernel'")
    assert json.loads(args) == {
        "grid": [4, 2, 1],
        "block": [256, 1, 1],
        "registers per thread": 16,
        "shared memory": 512,
    }
    assert rows(run, "SELECT device, name, sm_count, compute_capability FROM devices") == [
        (f"gpu:{n}", MODEL, 304, "9.4") for n in range(2)
    ]
    assert "MI300X" in run.report("roofline").render()


@every_form
def test_no_argument_or_variable_is_stored(store, write):
    assert "hunter2" not in repr(all_rows(store.ingest(write(training()))))


@every_form
def test_without_calls_work_belongs_to_the_range_that_it_names(store, write):
    process = Process()
    process.add("kernel", GEMM, 500, 100, process.add(ROCTX, "forward", 0, 400))
    assert op_rows(store.ingest(write(process)))["forward"]["device_ns"] == 100


@every_form
def test_small_batches_change_nothing(store, write, monkeypatch):
    path = write(training(steps=40))
    whole = rows(store.ingest(path), EVENTS)
    monkeypatch.setattr(sqlite, "BATCH_ROWS", 7)
    monkeypatch.setattr(json_pieces, "PIECE_BYTES", 100)
    monkeypatch.setattr(csv_tables, "CHUNK_BYTES", 100)
    monkeypatch.setattr(csv_tables, "HEAD_BYTES", 500)
    monkeypatch.setattr("tracekit.loading.inputs.streams._TEXT_BLOCK", 1000)
    assert rows(tracekit.Store("other").ingest(path), EVENTS) == whole


@every_form
def test_each_process_is_a_rank_on_the_clock_of_its_host(store, write):
    for pid, gpu in ((99, 0), (100, 1)):
        write(training(pid=pid, gpu=gpu, late=700 * gpu), "node1")
    write(Process(pid=98), "node1")  # their launcher
    run = store.ingest("node1")
    assert rows(run, GPUS) == [(0, "99", "gpu:0"), (1, "100", "gpu:1")]
    assert column(run, "SELECT min(start_ns) FROM events GROUP BY rank ORDER BY rank") == [0, 700]
    assert not {"unaligned_clock", "concurrent_files", "mixed_jobs"} & set(findings(run))
    assert "rank_from_order" in findings(run)


def test_the_launchers_rank_holds_for_every_form_of_the_process(store):
    for pid, rank in ((50, 1), (51, 0)):
        variables = {"RANK": str(rank), "LOCAL_RANK": "0", "WORLD_SIZE": "2"}
        process = training(pid=pid, gpu=rank, late=pid, environment=variables)
        for write in FORMS.values():
            write(process, "out")
    run = store.ingest("out")
    assert rows(run, GPUS) == [(0, "51", "gpu:0"), (1, "50", "gpu:1")]
    assert column(run, "SELECT count(*) FROM events WHERE kind = 'kernel'") == [12]
    assert findings(run) == {"duplicate_recording": 4}


def test_a_rank_in_the_name_is_used(store):
    path = training().save_database().rename("rank3_results.db")
    assert column(store.ingest(path), "SELECT DISTINCT rank FROM events") == [3]


def test_runs_with_equally_many_kernels_are_not_taken_for_copies(store):
    run = store.ingest(training().save_database(), training(pid=41, late=5).save_csv())
    assert column(run, "SELECT DISTINCT rank FROM events ORDER BY rank") == [0, 1]


def test_files_that_hold_several_processes_are_taken_apart(store, save):
    both = [training(pid=60, gpu=1), training(pid=61, gpu=0, late=9)]
    merged = write_tables("merged.db", both[0].tables() | both[1].tables())
    document = {"rocprofiler-sdk-tool": [process.document() for process in both]}
    Path("converted").mkdir()
    for name in ("agent_info", "kernel_trace", "hip_api_trace"):
        lines = [{"Guid": f"g{p.pid}"} | row for p in both for row in p.csv_tables()[name]]
        write_csv(f"converted/out_{name}.csv".replace("hip_api", "regions"), lines)
    for path in (merged, save(json.dumps(document).encode()), "converted"):
        run = store.ingest(path)
        assert rows(run, GPUS) == [(0, "61", "gpu:0"), (1, "60", "gpu:1")]
        assert "work_without_launch" not in findings(run)


def test_summaries_alone_give_the_totals_of_the_trace_and_no_verdict(store):
    process = training()
    run = store.ingest(process.save_csv("sums", only="stats"))
    assert findings(run) == {"totals_only": 1}
    assert {(r["name"], r["calls"], r["total_ns"]) for r in table(run, "kernel")} == {
        (GEMM, 3, 3 * 600_001),
        (RING, 3, 600_000),
    }
    kinds = dict(rows(run, "SELECT name, kind FROM totals"))
    assert [kinds[name] for name in ("hipMemcpy", "Memcpy HtoD", "queued", "ncclAllReduce")] == [
        *("api", "memcpy", "annotation", "annotation")
    ]
    assert "no timeline" in notes(run, "overview")
    both = store.ingest("sums", process.save_database())
    assert column(both, "SELECT count(*) FROM totals") == [0]


def test_kernels_alone_give_no_sure_verdict_on_their_gaps(store):
    process = Process()
    for n in range(20):
        process.add("kernel", GEMM, n * 1_000_000, 10_000)
    run = store.ingest(process.save_csv(only="kernel_trace"))
    assert findings(run) == {"unknown_gpu_model": 1}
    assert "That is uncertain" in " ".join(run.report().render().split())


def test_before_streams_were_recorded_the_queue_is_the_stream(store):
    tables = training().csv_tables()
    old = [row | {"Agent_Id": 3} for row in tables["kernel_trace"] if row.pop("Stream_Id")]
    run = store.ingest(
        write_csv("kernel_trace.csv", old), write_csv("agent_info.csv", tables["agent_info"])
    )
    assert rows(run, "SELECT device, stream FROM tracks") == [("gpu:1", 77)]


def test_counters_spoil_the_step_time(store):
    tables = training().tables() | {"rocpd_pmc_event_0000_40": [{"event_id": 1, "value": 2.0}]}
    run = store.ingest(write_tables("counted.db", tables))
    assert findings(run) == {"serialised_kernels": 1, "unread_section": 1}
    assert "step and idle times are too high" in run.report().render(width=999)


def test_a_table_of_counters_gives_each_kernel_once(store):
    kernels = training().csv_tables()["kernel_trace"]
    counted = [
        row | {"Dispatch_Id": number, "Counter_Name": name, "Counter_Value": 1.5}
        for number, row in enumerate(kernels)
        for name in ("SQ_WAVES", "FETCH_SIZE")
    ]
    path = write_csv("40_counter_collection.csv", counted)
    for paths in ([path], [path, write_csv("40_kernel_trace.csv", kernels)]):
        run = store.ingest(*paths)
        assert [row["calls"] for row in table(run, "kernel")] == [3, 3]
        assert "serialised_kernels" in findings(run)


def test_a_row_of_sums_that_someone_added_is_left_out(store):
    tables = training().csv_tables()
    for name, sums in (
        ("hip_api_stats", {"Name": "Total", "Calls": 12}),
        ("kernel_trace", {"Kind": "Total", "Start_Timestamp": 10**16, "End_Timestamp": 10**16}),
    ):
        write_csv(f"{name}.csv", [*tables[name], sums])
    run = store.ingest("hip_api_stats.csv", "kernel_trace.csv")
    assert rows(run, "SELECT kind, sum(calls)::INT FROM totals GROUP BY kind") == [("api", 12)]
    assert column(run, "SELECT count(*) FROM events") == [6]


def test_a_kernel_whose_symbol_is_lost_is_numbered(store):
    tables = training().tables()
    tables["rocpd_info_kernel_symbol_0000_40"].pop()
    run = store.ingest(write_tables("lost.db", tables))
    assert [row["name"] for row in table(run, "kernel")] == [GEMM, "kernel 1"]
    assert findings(run) == {"lost_names": 3}


def test_a_page_that_has_lost_a_row_is_refused_whichever_table_it_is_of(store, save):
    whole = training(steps=5).save_database().read_bytes()
    leaves = [at for at in range(512, len(whole), 512) if whole[at] == 13 and whole[at + 4]]
    assert len(leaves) > 20
    for at in leaves:
        damaged = bytearray(whole)
        damaged[at + 4] -= 1  # the low byte of the page's count of cells
        with pytest.raises(tracekit.InputError, match=r"a\.db: the database is corrupt"):
            store.ingest(save(bytes(damaged), "a.db"))


def test_calls_alone_say_how_to_record_the_work(store):
    process = Process()
    process.add(HIP, "hipMalloc", 0, 100)
    (message,) = column(store.ingest(process.save_database()), "SELECT message FROM diagnostics")
    assert "rocprofv3 --runtime-trace" in message


def test_json_may_be_indented_compressed_and_cut_short(store, save):
    whole = rows(store.ingest(training().save_json()), EVENTS)
    text = training().save_json(indent=2).read_bytes()
    assert rows(store.ingest(save(gzip.compress(text))), EVENTS) == whole
    run = store.ingest(save(text[: text.index(b'"hip_api"') - 200]))
    assert column(run, "SELECT count(*) FROM events") == [5]
    assert findings(run) == {"missing_ending": 1}


def test_a_cut_line_and_bytes_that_are_not_utf8_cost_only_themselves(store, save):
    text = training().save_csv().joinpath("40_kernel_trace.csv").read_bytes()
    run = store.ingest(save(text.replace(b"gemm", b"ge\xffmm")[:-60], "cut.csv"))
    assert [(r["name"][:10], r["calls"]) for r in table(run, "kernel")] == [
        ("void ge\ufffdmm", 3),
        (RING[:10], 2),
    ]
    assert findings(run)["broken_record"] == 1


def test_files_that_cannot_be_read_are_refused_with_the_cause(store, save):
    process = training()
    rounded = [
        row | {"Start_Timestamp": "1.07E+15"} for row in process.csv_tables()["kernel_trace"]
    ]
    counters = {"Dispatch_Id": 1, "Kernel_Name": "k", "Counter_Name": "W", "Counter_Value": 1}
    newer = process.tables() | {"rocpd_region_0000_40": "id track_id start_id end_id"}
    text = process.save_json().read_bytes()
    for path, cause in (
        (write_csv("a.csv", rounded), r"column 7 of a\.csv has '1\.07E\+15'.*spreadsheet"),
        (write_csv("b.csv", [counters]), "hardware counters"),
        (write_tables("c.db", newer), "rocpd convert"),
        (save(process.save_database().read_bytes()[:5000], "d.db"), "truncated"),
        (save(text.replace(b'"kind": 0', b'"kind": "x"'), "e.json"), "corrupt"),
        (write_tables("f.db", {"KERN": "pair width"}), r"other program.*\(its tables: KERN\)"),
    ):
        with pytest.raises(tracekit.InputError, match=f"{Path(path).name}: .*{cause}"):
            store.ingest(path)


@pytest.mark.parametrize("path", corpus("public/accelerators/rocprofv3_results.json.gz"))
def test_a_real_job_has_the_kernels_that_its_json_lists(store, path):
    (process,) = json.loads(gzip.decompress(path.read_bytes()).decode(errors="replace"))[
        "rocprofiler-sdk-tool"
    ]
    kernels = process["buffer_records"]["kernel_dispatch"]
    run = store.ingest(path)
    assert rows(run, "SELECT count(*), sum(dur_ns)::BIGINT FROM events") == [
        (len(kernels), sum(k["end_timestamp"] - k["start_timestamp"] for k in kernels))
    ]
    assert column(run, "SELECT count(*) FROM steps") == [50]  # as its command line asks for
