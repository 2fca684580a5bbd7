"""Each kernel against a plain Python version."""

import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracekit.columns.arrays import BLOCK_ROWS, follow, sort_order
from tracekit.columns.intervals import covered_time, sweep
from tracekit.columns.joins import (
    distinct_paths,
    group_rows,
    latest_match,
    pair_in_time,
    rank_among,
)
from tracekit.columns.kernels import spans
from tracekit.columns.strings import Strings, factorise

small = st.integers(0, 12)
pairs = st.lists(st.tuples(st.integers(0, 2), small))
forests = st.lists(st.integers(0, 99)).map(
    lambda seeds: np.array([seed % (row + 1) - 1 for row, seed in enumerate(seeds)], np.int32)
)


def columns(rows, width):
    return [np.array([row[index] for row in rows], np.int64) for index in range(width)]


def lineage(parent, row):
    return [row, *lineage(parent, parent[row])] if row >= 0 else []


@given(st.lists(st.tuples(st.integers(0, 1), small, small)))
def test_nest_spans(drawn):
    ordered = sorted(((t, s, s + d) for t, s, d in drawn), key=lambda s: (s[0], s[1], -s[2]))
    track, start, end = columns(ordered, 3)
    parent, self_time = np.full(len(drawn), -1, np.int32), end - start
    spans.nest_spans(np.arange(len(drawn)), track.astype(np.int32), start, end, parent, self_time)

    stack, parents = [], []
    for row in range(len(drawn)):
        while stack and (
            track[top := stack[-1]] != track[row] or start[row] >= end[top] or end[row] > end[top]
        ):
            stack.pop()
        parents.append(stack[-1] if stack else -1)
        stack.append(row)
    ticks = [set(range(s, e)) for _, s, e in ordered]
    own = [
        t.difference(*(ticks[c] for c, p in enumerate(parents) if p == row))
        for row, t in enumerate(ticks)
    ]
    assert parent.tolist() == parents
    assert self_time.tolist() == [len(t) for t in own]


@given(forests)
def test_tree_kernels(parent):
    rows = range(len(parent))
    marked, nearest = np.arange(len(parent)) % 3 == 1, np.empty(len(parent), np.int32)
    spans.find_nearest_marked(parent, marked, nearest)
    assert nearest.tolist() == [
        next((r for r in lineage(parent, row) if marked[r]), -1) for row in rows
    ]

    totals = np.arange(len(parent))
    spans.add_up_subtrees(parent, totals)
    assert totals.tolist() == [sum(r for r in rows if row in lineage(parent, r)) for row in rows]

    end, climbed = np.arange(len(parent)) * 7 % 5, np.arange(len(parent), dtype=np.int32)
    spans.climb_until_open(climbed, parent, end, np.full(len(parent), 3))
    assert climbed.tolist() == [
        next((r for r in lineage(parent, row) if end[r] >= 3), -1) for row in rows
    ]


@given(pairs, pairs)
def test_rank_among(known, wanted):
    counts = rank_among(*columns(sorted(known), 2), *columns(wanted, 2))
    assert counts.tolist() == [sum(pair <= query for pair in known) for query in wanted]


@given(pairs, pairs)
def test_latest_match(known, wanted):
    def match(key, time):
        same = sorted((t, row) for row, (k, t) in enumerate(known) if k == key)
        before = [row for t, row in same if t <= time]
        return before[-1] if before else same[0][1] if same else -1

    found = latest_match(np.arange(len(known)), *columns(known, 2), *columns(wanted, 2))
    assert found.tolist() == [match(*query) for query in wanted]


@given(
    st.lists(st.tuples(st.integers(0, 2), small, st.booleans(), st.integers(0, 2))), st.booleans()
)
def test_pair_in_time(drawn, trusting):
    partners, stacks = [-1] * len(drawn), {0: [], 1: [], 2: []}
    for row, (group, _, opens, name) in sorted(enumerate(drawn), key=lambda item: item[1][1]):
        stack = stacks[group]
        named = [begin for begin in stack if name in (0, drawn[begin][3])]
        if opens:
            stack.append(row)
        elif candidates := named or stack * trusting:
            partners[row], partners[candidates[-1]] = candidates[-1], row
            while (begin := stack.pop()) != partners[row]:
                partners[begin] = spans.ABANDONED
    groups, times, opens, names = columns(drawn, 4)
    found = pair_in_time(
        groups.astype(np.int32), times, opens > 0, names.astype(np.int32), trusting
    )
    assert found.tolist() == partners


@given(st.lists(st.tuples(small, st.sampled_from([0, -(2**63), 2**63 - 1]), st.integers(0, 1))))
def test_group_rows(drawn):
    groups, first_rows = group_rows(*columns(drawn, 3))
    distinct = list(dict.fromkeys(drawn))
    assert groups.tolist() == [distinct.index(row) for row in drawn]
    assert first_rows.tolist() == [drawn.index(row) for row in distinct]


def test_group_rows_outgrows_its_first_table():
    assert group_rows(np.arange(50_000) % 40_000)[0].tolist() == [n % 40_000 for n in range(50_000)]


@given(st.lists(small))
def test_factorise(ids):
    distinct, dense = factorise(np.array(ids, np.int32), 13)
    assert (distinct.tolist(), distinct[dense].tolist()) == (list(dict.fromkeys(ids)), ids)


@given(st.lists(st.none() | st.text(max_size=30)))
def test_interning_survives_growth_and_pickling(texts):
    strings = Strings()
    ids = strings.add_all(texts)
    strings.add_all([f"filler {n}" * 9 for n in range(3000)])
    strings = pickle.loads(pickle.dumps(strings))
    assert strings.add_all(texts).tolist() == ids.tolist()
    assert strings.to_arrow(ids).to_pylist() == texts
    assert len(set(ids.tolist())) == len(set(texts))


@given(st.lists(st.tuples(*[st.integers(-1, 5)] * 3), min_size=6, max_size=6))
def test_inherit_labels_takes_the_first_source_that_has_one(rows):
    first, second, labels = (np.array(column, np.int32) for column in zip(*rows, strict=True))
    plain = labels.tolist()
    for row in range(6):
        offers = [plain[row], *(plain[source] for source in rows[row][:2] if source >= 0)]
        plain[row] = next((label for label in offers if label >= 0), -1)
    spans.inherit_labels(np.arange(6, dtype=np.int32), first, second, labels)
    assert labels.tolist() == plain


@given(forests, st.data(), st.integers(1, 5))
def test_number_paths(parent, data, deepest):
    names = np.array([data.draw(st.integers(-1, 2)) for _ in parent], np.int64)
    path_of, paths = distinct_paths(parent, names, deepest)
    spelt = [[paths[p, 1] for p in lineage(paths[:, 0], path)][::-1] for path in path_of]
    named = [
        [names[r] for r in lineage(parent, row) if names[r] >= 0] for row in range(len(parent))
    ]
    assert spelt == [path[::-1][:deepest] for path in named]
    assert len(paths) == len({tuple(path) for path in spelt if path})


intervals = st.lists(st.tuples(st.integers(0, 2), small, small))


@given(intervals, small, small)
def test_sweep_winners(drawn, begin, length):
    label, start, dur = columns(drawn, 3)
    found = sweep(start, start + dur, label, 3, dur >= 0)
    active = [[n for n, s, d in drawn if s <= at < s + d] for at in range(begin, begin + length)]
    for wanted in range(3):
        won = found.won(wanted, np.array([begin]), np.array([begin + length]))
        assert won == [sum(min(labels, default=3) == wanted for labels in active)]


@given(intervals)
def test_add_covered_time(drawn):
    group, start, dur = columns(drawn, 3)
    covered = [{at for n, s, d in drawn if n == own for at in range(s, s + d)} for own in range(3)]
    assert covered_time(group, start, start + dur, 3).tolist() == list(map(len, covered))


@given(st.lists(st.tuples(small, small, small)))
def test_sort_order_is_a_stable_sort_by_all_keys(rows):
    assert sort_order(*columns(rows, 3)).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


def test_long_columns_are_taken_and_grouped_across_their_blocks():
    rows = (np.arange(3 * BLOCK_ROWS + 5) * 7919 % 150_001 - 1).astype(np.int32)
    targets = np.arange(150_000) * 3
    assert follow(rows, targets, -9).tolist() == [-9 if r < 0 else 3 * r for r in rows.tolist()]
    groups, firsts = group_rows(rows, rows // 2)
    assert firsts.tolist() == list(range(150_001))
    assert groups.tolist() == [n % 150_001 for n in range(len(rows))]
