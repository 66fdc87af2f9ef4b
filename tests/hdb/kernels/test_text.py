import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from hdb.kernels import contains, find
from tick import DataError


def test_positions_count_characters_and_matches_do_not_overlap():
    assert find("a+++b++", "++").tolist() == [1, 5]
    assert find("€€ 5 €", "€").tolist() == [0, 1, 5]
    assert find("", "a").tolist() == []


def test_a_match_never_spans_two_rows():
    assert not contains(["xab", "cx"] * 5_000, "abc").any()
    assert find(["a", "aa", "a"], "aa").to_pylist() == [[], [0], []]


def test_case_is_ignored_beyond_ascii():
    assert contains(["SOCIÉTÉ", "societe"], "Société", ignore_case=True).tolist() == [True, False]
    assert find("οδός ΟΔΌΣ", "ΟΔΌΣ", ignore_case=True).tolist() == [0, 5]


def test_the_empty_needle_is_in_every_text_but_not_in_null():
    assert contains(["a", "", None], "").tolist() == [True, True, False]


def test_bytes_under_a_null_are_not_searched():
    _, offsets, data = pa.array(["ab", "ab"]).buffers()
    column = pa.Array.from_buffers(pa.string(), 2, [pa.py_buffer(b"\x02"), offsets, data])
    assert contains(column, "ab").tolist() == [False, True]
    assert find(column, "ab").to_pylist() == [None, [0]]


@pytest.mark.parametrize("make", [list, np.array, pd.Series, pl.Series, pd.Categorical])
def test_any_kind_of_column_is_searched(make):
    assert contains(make(["up", "down"]), "ow").tolist() == [False, True]
    assert contains(make([]) if make is list else [], "ow").tolist() == []


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
@pytest.mark.parametrize("length", [1, 3, 4, 6, 7, 13, 24, 25, 60])
def test_every_density_of_matches_agrees_with_python(kind, length):
    """Stretches of many, few and no matches, in short and long rows, so that every route is taken."""
    random, needle, rows = np.random.default_rng(length), ("aBcab" * 12)[:length], []
    near_misses = [needle[:place] + "_" + needle[place + 1 :] for place in range(length)]
    for share in random.choice([0, 0.001, 0.3], 12):
        text = "".join(
            needle if random.random() < share else near_misses[miss]
            for miss in random.integers(0, length, 20_000 // length)
        )
        cuts = np.cumsum(random.integers(0, random.choice([length + 40, length + 75, 300]), len(text)))
        rows += [text[a:b] for a, b in itertools.pairwise([0, *cuts[cuts < len(text)]])]
    column = pa.array(rows, kind)
    assert contains(column, needle).tolist() == [needle in row for row in rows]
    assert contains(column, needle.upper(), ignore_case=True).tolist() == [
        needle.lower() in r.lower() for r in rows
    ]
    assert find(column, needle).value_lengths().to_pylist() == [row.count(needle) for row in rows]


def test_repetitive_text_is_searched_in_linear_time():
    # Comparing the needle at each place would take 10**12 steps, far past the suite's time limit.
    needle = "a" * 200_000 + "b" + "a" * 300_000
    assert find("a" * 5_000_000 + needle, needle).tolist() == [5_000_000]


@pytest.mark.slow
def test_over_two_gibibytes_of_text_are_searched():
    chunk = pa.array(["x" * 1_000_000 + "end"] * 220 + ["last"])
    for column in (
        pa.chunked_array([chunk] * 10),
        pa.chunked_array([chunk] * 10).cast("large_string").combine_chunks(),
    ):
        assert contains(column, "last").nonzero()[0].tolist() == list(range(220, 2_210, 221))
        assert find(column, "end")[-2].as_py() == [1_000_000]


def test_bad_input_is_refused():
    with pytest.raises(DataError, match="int64, not text"):
        contains([1], "1")
    with pytest.raises(DataError, match="needle"):
        contains(["a"], None)
    with pytest.raises(DataError, match="empty"):
        find("a", "")
