"""Printed reports, as the tools write them and as people save them."""

import csv
import io
from itertools import product

import pytest
from databases import Export
from support import column, findings, op_rows, rows

import tracekit

GPU_TRACE = """\
Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Reg/Trd,StcSMem (MB),Bytes (MB),\
SrcMemKd,DstMemKd,Device,Ctx,Strm,Name
1234000,2500,1,,,,,,,,,0.016,Pinned,Device,A100 (1),1,7,[CUDA memcpy Host-to-Device]
1250500,1200750,2,4096,1,1,128,1,1,32,0.001,,,,A100 (1),1,7,"gemm<float, 2>(int, int)"
"""
API_TRACE = """\
Start (ns),Duration (ns),Name,Result,CorrID,Pid,Tid,T-Pri,Thread Name
1230000,1000,cudaMemcpyAsync,0,1,44,45,0,main
1240000,1000,cudaLaunchKernel,0,2,44,45,0,main
"""
NVTX_TRACE = """\
Start (ns),End (ns),Duration (ns),DurChild (ns),DurNonChild (ns),Name,PID,TID,Lvl
1239000,1242000,3000,0,3000,":aten::mm, seq = 1",44,45,0
"""
WORK = "SELECT name, start_ns, dur_ns, args FROM events ORDER BY start_ns"
WANTED = [
    ("Memcpy HtoD (Pinned -> Device)", 0, 2500, '{"bytes":16000}'),
    (
        "gemm<float, 2>(int, int)",
        16500,
        1200750,
        '{"grid":[4096,1,1],"block":[128,1,1],"registers per thread":32,"shared memory":1000}',
    ),
]


def resaved(text, number=lambda cell: cell, **dialect):
    out = io.StringIO()
    table = list(csv.reader(io.StringIO(text)))
    cells = [[number(c) if c.replace(".", "").isdigit() else c for c in row] for row in table]
    csv.writer(out, **dialect).writerows(cells)
    return out.getvalue()


def grouped(cell):
    return cell if "." in cell else f"{int(cell):,}"


def german(cell):
    return grouped(cell).translate(str.maketrans(".,", ",."))


def aligned(text):
    table = list(csv.reader(io.StringIO(resaved(text, grouped))))
    widths = [max(len(row[index]) for row in table) for index in range(len(table[0]))]
    table.insert(1, ["-" * width for width in widths])
    return "".join(" " + "  ".join(map(str.rjust, row, widths)) + "\n" for row in table)


def in_microseconds(text):
    for old, new in [
        ("(ns)", "(μs)"),
        ("1234000,2500", "1234.000,2.500"),
        ("1250500,1200750", "1250.500,1200.750"),
    ]:
        text = text.replace(old, new)
    return text


FORMS = {
    "as written": lambda text: text.encode(),
    "captured output": lambda text: (
        f'Processing [r.sqlite] with "x.py...\n{text}\nDone, 2 rows\n'.encode()
    ),
    "None for empty": lambda text: text.replace(",,,,A100", ",None,None,None,A100").encode(),
    "CRLF, BOM, all quoted": lambda text: resaved(text, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "UTF-16 and tabs": lambda text: resaved(text, delimiter="\t").encode("utf-16"),
    "thousands": lambda text: resaved(text, grouped).encode(),
    "German": lambda text: resaved(text, german, delimiter=";").encode(),
    "French": lambda text: resaved(
        text, lambda c: german(c).replace(".", "\u202f"), delimiter=";"
    ).encode(),
    "padded by a spreadsheet": lambda text: (
        "My run,,,\n,,,\n" + text.replace("\n", ",,\n")
    ).encode(),
    "blanks around quotes": lambda text: (
        text.replace(",2,4096", ', "2" ,4096').replace('int)"', 'int)" ').encode()
    ),
    "upper-case header": lambda text: text.replace("Start (ns)", "START (NS)").encode(),
    "pasted from a page": lambda text: text.replace("CUDA memcpy ", "CUDA\xa0memcpy\xa0").encode(),
    "microseconds": lambda text: in_microseconds(text).encode(),
    "decimal commas": lambda text: resaved(
        in_microseconds(text), lambda c: c.replace(".", ",")
    ).encode(),
    "aligned text": lambda text: aligned(text).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_gpu_trace_in_any_form(form, ingest):
    run = ingest(FORMS[form](GPU_TRACE))
    assert rows(run, WORK) == WANTED
    assert rows(run, "SELECT device, name FROM devices") == [("gpu:1", "A100")]
    assert findings(run) == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GPU_TRACE.replace("1234000", "1.234E+06"), r"rounded start to 1\.234E\+06"),
        (GPU_TRACE.replace("(ns)", "(fortnights)"), "unit 'fortnights'"),
        (
            in_microseconds(GPU_TRACE).replace("2.500", '"2,5"'),
            "mix decimal points and decimal commas",
        ),
        ("Start (us);Duration (us);Name\n1,234;2,500;cudaFree\n", "ambiguous whether [12],"),
        (GPU_TRACE.replace(" (ns)", ""), "its times have no unit"),
        ("Start,Duration,Name\n215.4,8.25,cudaFree\n", "its times have no unit"),
        ("==1== Metric result:\nInvocations  Metric Name  Min  Max\n", "hardware metrics"),
    ],
)
def test_what_is_ambiguous_is_named(text, cause, ingest):
    with pytest.raises(tracekit.InputError, match=cause):
        ingest(text.encode())


def test_numbers_that_nsys_cut_to_fit_a_column_are_reported(ingest):
    run = ingest(aligned(GPU_TRACE).replace("1,250,500", "1,250,50…").encode())
    assert rows(run, WORK) == WANTED[:1]
    assert "use --format csv" in column(run, "SELECT message FROM diagnostics")[0]


@pytest.mark.parametrize("separator", ",;\t|")
def test_stray_quotes_cost_their_own_row_at_most(separator, ingest):
    header, whole, other = [line.split(",") for line in API_TRACE.splitlines()]
    cells = map("".join, product('" 1', repeat=4))
    odd = [[*other[:place], cell, *other[place + 1 :]] for cell in cells for place in (0, 2, 8)]
    text = "".join(separator.join(row) + "\n" for row in (header, *odd, whole))
    assert "cudaMemcpyAsync" in column(ingest(text.encode()), "SELECT name FROM events")


def test_a_call_printed_again_for_its_backtrace_counts_once(ingest):
    run = ingest((API_TRACE + "1240100,800,cudaLaunchKernel,0,2,44,45,0,main\n").encode())
    assert column(run, "SELECT dur_ns FROM events") == [1000, 800]
    assert findings(run)["duplicate_rows"] == 1


def test_a_row_cut_short_is_counted(ingest):
    run = ingest(GPU_TRACE.encode()[:-12])
    assert (rows(run, WORK), findings(run)) == (WANTED[:1], {"broken_record": 1})


SUMMARY = """\
Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Name
100.0,1200750,3,400250.0,400000.0,300750,500000,99.5,"gemm<float, 2>(int, int)"
"""


@pytest.mark.parametrize(
    "names", ["gpu api nvtx sums", "r_gputrace r_cuda_api_trace r_nvtxpptrace r_gpukernsum"]
)
def test_the_reports_of_one_capture_make_one_timeline_and_count_once(names, store, save):
    texts = (GPU_TRACE, API_TRACE, NVTX_TRACE, SUMMARY)
    run = store.ingest(
        *(save(t.encode(), f"{n}.csv") for n, t in zip(names.split(), texts, strict=True))
    )
    assert op_rows(run)["aten::mm"]["device_ns"] == 1200750
    assert run.report("kernel").tables["kernels"].select("op", "calls").rows() == [("aten::mm", 1)]
    assert findings(run) == {"duplicate_totals": 1}
    assert column(run, "SELECT count(*) FROM sources") == [4]


def test_reports_of_two_ranks_stay_apart(store, save):
    for rank in (0, 1):
        save(GPU_TRACE.encode(), f"out/rank{rank}_cuda_gpu_trace.csv")
        save(API_TRACE.encode(), f"out/rank{rank}_cuda_api_trace.csv")
    query = "SELECT rank, count(launcher_id) FROM events GROUP BY 1 ORDER BY 1"
    assert rows(store.ingest("out"), query) == [(0, 2), (1, 2)]


@pytest.mark.parametrize(
    "text", [SUMMARY, aligned(SUMMARY), resaved(SUMMARY, german, delimiter=";")]
)
def test_a_summary_has_totals_and_no_timeline(text, ingest):
    run = ingest(text.encode())
    report = run.report("kernel")
    assert report.tables["kernels"][:, "name":"max_ns"].rows() == [
        ("gemm<float, 2>(int, int)", None, 3, 1200750, 1.0, 400250, 300750, 500000)
    ]
    assert column(run, "SELECT count(*) FROM events") == [0]
    assert "no timeline" in report.notes[-1]


NVPROF_SUMMARY = """\
epoch 1, loss 0.5
==42== NVPROF is profiling process 42, command: ./train --key hunter2
==42== Profiling result:
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
 GPU activities:   90.00%  1.50000s         2  750.00ms  500.00ms  1.00000s  _Z5saxpyi
                   10.00%  12.500us         1  12.500us  12.500us  12.500us  [CUDA memcpy DtoH]
saving the model
      API calls:  100.00%     896ns         4     224ns     200ns     296ns  cudaLaunchKernel

==42== NVTX result:
==42==       Range "forward"
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
          Range:  100.00%  2.0000ms         1  2.0000ms  2.0000ms  2.0000ms  forward
 GPU activities:  100.00%  500.00ms         1  500.00ms  500.00ms  500.00ms  _Z5saxpyi
"""


def test_nvprofs_summary_amid_the_programs_output(ingest):
    run = ingest(NVPROF_SUMMARY.encode())
    assert rows(run, "SELECT name, kind, calls, total_ns FROM totals") == [
        ("saxpy(int)", "kernel", 2, 1_500_000_000),
        ("Memcpy DtoH", "memcpy", 1, 12_500),
        ("cudaLaunchKernel", "api", 4, 896),
        ("forward", "annotation", 1, 2_000_000),
    ]
    tables = run.report("op").tables
    assert tables["runtime"].select("name", "calls", "self_ns").rows() == [
        ("cudaLaunchKernel", 4, None)
    ]
    assert tables["ops"].select("name", "device_ns").rows() == [("forward", None)]


def test_nvprofs_traces_as_text_and_csv_are_joined_by_correlation(store, save):
    gpu = """======== Profiling result:
  Start  Duration  Grid Size  Block Size  SSMem*  DSMem*  Size  Device  Context  Stream  Name
  0ns  3.5070us  (48 1 1)  (1024 1 1)  1.0000KB  0B  -  GeForce GTX 950  1  13  scale(float*) [7]

Regs: Number of registers used per CUDA thread.
"""
    api = '"Start","Duration","Name","Correlation_ID"\ns,us,,\n'
    api += '0.5,2.0,"cudaLaunch (scale(float*) [7])",7\n'
    run = store.ingest(save(gpu.encode(), "gpu.txt"), save(api.encode(), "api.csv"))
    assert rows(
        run, "SELECT name, start_ns, dur_ns, launcher_id, args ->> 'shared memory' FROM events"
    ) == [
        ("cudaLaunch", 0, 2000, None, None),
        ("scale(float*)", 0, 3507, 0, "1024"),
    ]
    assert findings(run) == {"unaligned_clock": 1}


def test_reports_that_overlap_count_each_kernel_once(store, save):
    with_category = SUMMARY.replace(",Name", ",Category,Operation").replace(
        ',"gemm', ',CUDA_KERNEL,"gemm'
    )
    for name, text in [
        ("cuda_gpu_kern_sum", SUMMARY),
        ("cuda_gpu_sum", with_category),
        ("cuda_api_gpu_sum", with_category),
    ]:
        save(text.encode(), f"sums/w_{name}.csv")
    assert column(store.ingest("sums"), "SELECT calls FROM totals") == [3]
    save(GPU_TRACE.encode(), "traces/w_cuda_gpu_trace.csv")
    save(aligned(GPU_TRACE).encode(), "traces/w_cuda_gpu_trace.txt")
    assert rows(store.ingest("traces"), WORK) == WANTED


def test_reports_give_way_to_the_database_that_they_came_from(store, save):
    export = Export().call("cudaMemcpyAsync", 0, 1, 1).launch("gemm", 5, 2).save()
    run = store.ingest(save(API_TRACE.encode()), export)
    assert column(run, "SELECT count(*) FROM events WHERE kind = 'api'") == [2]
    assert findings(run) == {"duplicate_recording": 1}


def test_processes_in_lockstep_lose_no_call_and_get_no_false_link(store, save):
    twin = "1239990,900,cudaLaunchKernel,0,2,55,56,0,main\n"
    run = store.ingest(save((API_TRACE + twin).encode()), save(GPU_TRACE.encode()))
    query = "SELECT kind, count(*), count(launcher_id) FROM events GROUP BY 1 ORDER BY 1"
    assert rows(run, query) == [("api", 3, 0), ("kernel", 1, 0), ("memcpy", 1, 1)]
    assert "merged_processes" in findings(run)


def test_nvprofs_text_with_two_gpus_and_a_log_line_after_it(ingest):
    row = "  1ms  2us  GeForce GTX TIT  {}  13  scale(float*)\n"
    header = "  Start  Duration  Device  Context  Stream  Name\n"
    log = "200 1532 GET  1  2  /upload?token=hunter2\n"
    run = ingest((header + row.format(1) + row.format(2) + log).encode())
    query = "SELECT device, events.name FROM events JOIN tracks USING (track_id)"
    assert rows(run, query) == [("gpu:0", "scale(float*)"), ("gpu:1", "scale(float*)")]
    per_gpu = "\n".join(NVPROF_SUMMARY.splitlines()[3:5]) + "\n"
    assert column(ingest((per_gpu * 2).encode()), "SELECT sum(calls) FROM totals") == [4]


def test_nvprofs_units_are_found_below_a_stray_line(ingest):
    run = ingest(b"Start,Duration,Name\n,,-\nms,us,\n1,8.25,cudaFree\n3,1,cudaFree\n")
    query = "SELECT start_ns, dur_ns FROM events ORDER BY 1"
    assert rows(run, query) == [(0, 8250), (2_000_000, 1000)]
