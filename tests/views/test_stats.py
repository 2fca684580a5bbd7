import statistics

import pytest
from support import annotation, event, op, span

DURATIONS = [900, 4, 1, 3, 2, 10]
WARMING_UP = [op("aten::mm", 1000 * n, dur) for n, dur in enumerate(DURATIONS)]


def test_the_distribution_of_each_category_and_name(ingest):
    others = [span("aten::mm", 0, 1, "user_annotation", tid=2), span("Trace", 0, 9, "Trace")]
    first, second = ingest([*WARMING_UP, *others]).report("stats").tables["stats"].to_dicts()
    nanos = [1000 * dur for dur in DURATIONS]
    assert {name: value for name, value in first.items() if name.endswith("_ns")} == {
        "total_ns": sum(nanos),
        "self_ns": sum(nanos),
        "mean_ns": sum(nanos) // 6,
        "min_ns": 1000,
        "median_ns": 3500,
        "p95_ns": round(statistics.quantiles(nanos, n=20, method="inclusive")[-1]),
        "max_ns": 900_000,
        "stddev_ns": round(statistics.stdev(nanos)),
    }
    assert (second["category"], second["calls"], second["stddev_ns"]) == (
        "user_annotation",
        1,
        None,
    )


def test_a_first_call_that_dwarfs_the_rest_is_pointed_out_and_can_be_skipped(ingest):
    run = ingest(WARMING_UP[::-1])
    report = run.report("stats")
    assert report.tables["first_calls"].select("first_ns", "later_mean_ns").rows() == [
        (900_000, 4000)
    ]
    assert "--skip-first 1" in report.notes[0]
    skipped = run.report("stats", skip_first=1)
    assert skipped.tables["stats"].select("calls", "max_ns").rows() == [(5, 10_000)]
    assert skipped.notes == []


def test_a_slow_call_that_is_not_the_first_is_no_warm_up(ingest):
    assert (
        ingest([op("aten::mm", -10, 5), *WARMING_UP])
        .report("stats")
        .tables["first_calls"]
        .is_empty()
    )


def test_a_counters_mean_is_weighted_by_time_and_can_be_narrowed_to_a_step(ingest):
    values = [(10, 0), (0, 100), (11, 50), (20, 7)]
    counter = [event("C", "queue", ts, args={"depth": value}) for ts, value in values]
    run = ingest([*counter, annotation("ProfilerStep#1", 10, 5)])

    def figures(**options):
        table = run.report("stats", **options).tables["counters"]
        return table.select("name", "samples", "last", "min", "max", "mean").rows()

    assert figures() == [("queue depth", 4, 7, 0, 100, pytest.approx((100 * 10 + 50 * 9) / 20))]
    assert figures(step=1) == [("queue depth", 2, 50, 0, 50, 0)]


@pytest.mark.parametrize(
    "arguments", [("--view", "op", "--skip-first", 1), ("--view", "stats", "--skip-first", -1)]
)
def test_skip_first_is_refused_where_it_means_nothing(arguments, cli, save):
    result = cli("report", save(WARMING_UP), *arguments)
    assert (result.status, "--skip-first" in result.err) == (2, True)


def test_each_rank_has_a_first_call_of_its_own(store, save):
    run = store.ingest([save(WARMING_UP, f"rank{rank}.json") for rank in range(5)])
    (found,) = run.report("stats").tables["first_calls"].rows()
    assert found[2:] == (900_000, 4000, pytest.approx(900 / 920))
