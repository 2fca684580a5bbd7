"""The reader of pickles, against Python's own."""

import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from tracekit.ingest.snapshot.unpickle import Pickle

protocols = st.integers(0, 5)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))


@given(values, protocols)
def test_any_plain_value_loads_as_it_was(value, protocol):
    source = Pickle([pickle.dumps([value, (value, 1), [0] * 2100], protocol)])
    assert source.load(source.root, ()) == [value, [value, 1], [0] * 2100]


@given(st.lists(st.dictionaries(st.sampled_from(["a", "ab", "b"]), scalars)), protocols)
def test_columns_hold_the_counts_and_words_of_each_dict(entries, protocol):
    source = Pickle([pickle.dumps([*entries, {"ab": "word"}], protocol)])
    fields = source.fields(source.items([source.root])[0], "a", "ab")
    wanted = [n if type(n := entry.get("a")) is int and 0 <= n < 2**62 else -1 for entry in entries]
    counts = source.counts(fields["a"])[:-1]
    if protocol > 1:  # before that, a flag is a number
        assert np.where(counts < 2**62, counts, -1).tolist() == wanted
    assert source.words(fields["ab"], ["other", "word"]).tolist() == [-1] * len(entries) + [1]
