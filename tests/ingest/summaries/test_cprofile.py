import marshal
import pstats
import random

import pytest
from support import FIXTURES, column, corpus, findings, op_rows, rows

PROF, TABLE = FIXTURES / "python/workload.prof", FIXTURES / "python/workload.txt"
KEY = ("a.py", 1, "f")


def stats(run):
    table = run.report("stats").tables["stats"]
    return {
        n: tuple(f)
        for n, *f in table.select("name", "primitive_calls", "calls", "self_ns", "total_ns").rows()
    }


@pytest.mark.parametrize("file", [PROF, *corpus("recorded/cprofile/*.prof")])
def test_functions_and_callers_equal_pstats(file, store):
    run, theirs, name = (
        store.ingest(file, strict=True),
        pstats.Stats(str(file)).stats,
        pstats.func_std_string,
    )

    def in_ns(figures):
        return (*figures[:2], *(round(seconds * 1e9) for seconds in figures[2:4]))

    assert stats(run) == {name(key): in_ns(figures) for key, figures in theirs.items()}
    assert set(rows(run, "SELECT * EXCLUDE (run, rank) FROM callers")) == {
        (name(caller), name(key), *in_ns(figures))
        for key, record in theirs.items()
        for caller, figures in record[4].items()
    }
    assert column(run, "SELECT count(*) FROM events") == [0]


@pytest.mark.parametrize("version", [2, 3, 4])
def test_each_version_of_marshal(version, ingest):
    record = (1, 2**40, 0.5, 1.0, {KEY: (3, 2, 0.25, 0.5)})
    assert stats(ingest(marshal.dumps({KEY: record}, version))) == {
        "a.py:1(f)": (1, 2**40, 5 * 10**8, 10**9)
    }


def test_functions_are_the_rows_of_the_op_view(store):
    assert next(iter(op_rows(store.ingest(PROF)))) == "workload.py:6(spin)"


@pytest.mark.parametrize(
    "value",
    [
        marshal.dumps(compile("raise SystemExit", "x", "exec")),
        b"(\xff\xff\xff\x7f",
        b"s\xff\xff\xff\x7f",
        b")\x01" * 100_000,
        b"\xa9\x01r\0\0\0\0",
        b"r\x09\0\0\0",
        marshal.dumps((1, 1, float("inf"), 1.0, {}), 2),
    ],
    ids=["code", "long tuple", "long text", "deep", "holds itself", "dangling", "infinite"],
)
def test_a_hostile_value_is_only_damage(value, ingest):
    good = marshal.dumps({KEY: (1, 1, 1.0, 1.0, {})}, 2)[:-1]
    run = ingest(good + marshal.dumps(("b.py", 1, "g"), 2) + value + b"0")
    assert list(stats(run)) == ["a.py:1(f)"]
    assert column(run, "SELECT count(*) FROM diagnostics WHERE severity = 'error'") == [1]


@pytest.mark.parametrize("seed", range(8))
def test_random_damage_keeps_what_came_before_it(seed, ingest):
    chance, data = random.Random(seed), bytearray(PROF.read_bytes())
    for _ in range(4):
        data[chance.randrange(len(data) // 2, len(data))] = chance.randrange(256)
    assert len(stats(ingest(bytes(data[: chance.randrange(len(data) // 2, len(data))])))) >= 2


def test_the_printed_table_has_recursion_and_gives_way_to_the_file(store):
    assert stats(store.ingest(TABLE))["workload.py:12(fib)"] == (20, 3540, 10**6, 10**6)
    assert stats(store.ingest(TABLE, PROF)) == stats(store.ingest(PROF))


def test_a_table_that_was_cut_to_its_top_rows_says_so(ingest):
    run = ingest("".join(TABLE.read_text().splitlines(keepends=True)[:8]).encode())
    assert len(stats(run)) == 3
    assert "partial_table" in findings(run)


@pytest.mark.parametrize("line", ["40  0.507  0.013  0.8", "3 0.25 0.91 accuracy"])
def test_a_cut_row_or_a_logs_figures_are_no_function(line, store, ingest):
    run = ingest(TABLE.read_bytes() + line.encode())
    assert stats(run) == stats(store.ingest(TABLE))
    assert findings(run)["broken_record"] == 1
