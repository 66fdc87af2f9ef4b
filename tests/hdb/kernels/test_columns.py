import numpy as np
import pyarrow as pa
import pytest

from hdb.kernels.columns.gather import gather
from hdb.kernels.columns.keys import encode
from hdb.kernels.columns.ordering import order_by
from tick import DataError


@pytest.mark.parametrize("rows", [0, 1, 30, 5_000, 300_000])
@pytest.mark.parametrize("key_count", [1, 7, 20_000])
@pytest.mark.parametrize("order", ["time", "parted", "shuffled", "one late", "clustered", "extreme"])
def test_rows_are_ordered_by_key_then_time_then_arrival(rows, key_count, order):
    random = np.random.default_rng(rows)
    codes = random.integers(-1, key_count, rows, np.int32)
    times = random.integers(0, rows // 2 + 1, rows)
    if order == "clustered":
        times <<= random.integers(0, 40, rows)
    elif order == "extreme":
        times = random.integers(-(2**63), 2**63 - 1, rows, endpoint=True)
    elif order != "shuffled":
        times.sort()
    if order == "parted":
        codes.sort()
    if order == "one late" and rows:
        times[-1] = -1
    ranks = random.permutation(key_count).astype(np.int32)
    expected = np.lexsort((times, np.append(ranks, key_count)[codes]))

    ordering = order_by(codes, key_count, times, ranks)

    assert np.array_equal(ordering.arrange(np.arange(rows)), expected)
    assert np.array_equal(ordering.times, times[expected])
    assert np.array_equal(ordering.restore(ordering.times), times)
    assert np.array_equal(
        np.repeat(ordering.keys, np.diff(ordering.edges)), codes[expected] % (key_count + 1)
    )


def test_parted_rows_are_not_moved():
    times = np.array([5, 6, 1, 1, 2])
    ordering = order_by(np.array([2, 2, 0, 0, 0], np.int32), 3, times)
    assert ordering.rows is None and ordering.times is times


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), "dictionary"])
@pytest.mark.parametrize("rows", [0, 50, 200_000])
def test_text_of_any_length_gets_one_code_per_value(kind, rows):
    names = [None, "", "\0", "\0\0", *(f"{'é' * (n % 9)}{n}" for n in range(rows // 4))]
    values = [names[n] for n in np.random.default_rng(1).integers(0, len(names), rows)]
    chunks = [values[: rows // 3], values[rows // 3 :]]
    if kind == "dictionary":
        column = pa.chunked_array([pa.array(chunk, pa.string()).dictionary_encode() for chunk in chunks])
    else:
        column = pa.chunked_array(chunks, kind)
    codes, labels = encode(column)
    assert gather(labels, codes).to_pylist() == values
    assert len(labels) == len(set(values) - {None})


def test_a_dictionary_may_repeat_values_and_hold_null():
    codes, labels = encode(pa.DictionaryArray.from_arrays([0, 1, 2, None, 3], ["a", None, "a", "b"]))
    assert (codes.tolist(), labels.to_pylist()) == ([0, -1, 0, -1, 1], ["a", "b"])


def test_stored_symbols_are_not_copied():
    column = pa.array(["a", "b", "a"]).dictionary_encode()
    assert encode(column).codes.ctypes.data == column.buffers()[1].address


def test_damaged_text_offsets_are_refused():
    offsets = pa.py_buffer(np.array([0, 2**30, 2], np.int32))
    with pytest.raises(DataError, match="damaged"):
        encode(pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(b"ab")]))
