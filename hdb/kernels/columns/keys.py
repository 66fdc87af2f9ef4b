"""Key columns as small integers, which kernels use as indexes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.columns.gather import take
from hdb.kernels.columns.numbering import NULL, Numbering
from hdb.kernels.columns.views import (
    chunks_of,
    concatenated,
    converted,
    decoded,
    empty,
    filled,
    from_numbers,
    numbers,
    plain,
    valid_mask,
)
from hdb.kernels.runtime import pool
from hdb.kernels.runtime.loops import step
from hdb.kernels.runtime.pool import over, threads
from tick.values.tables import Column

_EXPECTED_KEYS = 4096
_NULL_TYPE, _BOOLEAN_TYPE = pa.null().id, pa.bool_().id


class Keys(NamedTuple):
    """Row `i` has the key `labels[codes[i]]`, or null for the code -1. Labels differ; some may be unused."""

    codes: np.ndarray
    labels: pa.Array


@step
def slot_of(code: int, key_count: int) -> np.uint64:
    """A code as an index into `key_count + 1` slots. Null, or a damaged code, takes the last."""
    return np.uint64(min(np.uint32(code), np.uint32(key_count)))


def value_type(column: Column) -> pa.DataType:
    kind = column.type
    return kind.value_type if isinstance(kind, pa.DictionaryType) else kind


class Coder:
    """One set of codes for any number of key columns: all of text, or all of one other type.

    Arrow allows a dictionary to repeat a value, to hold a null, and to differ from chunk to chunk.
    """

    def __init__(self, rows: int) -> None:
        self._numbering = Numbering(min(rows, _EXPECTED_KEYS))
        self._dictionary: pa.Array | None = None
        self._translation: np.ndarray | None = None  # None if the dictionary's own indices serve

    @property
    def count(self) -> int:
        return self._numbering.count

    def labels(self, column: Column) -> pa.Array:
        """The value of each code, when `column` is the only one coded."""
        kind = value_type(column)
        if self._dictionary is not None and self._translation is None and len(self._dictionary) == self.count:
            return plain(self._dictionary)
        if pa.types.is_boolean(kind):
            return self._numbering.labels(pa.int8()).cast(kind)
        return pa.nulls(0) if pa.types.is_null(kind) else self._numbering.labels(kind)

    def codes(self, column: Column) -> np.ndarray:
        """The first column, if it is one chunk of dictionary<int32>, is not copied."""
        kind, chunks = value_type(column), chunks_of(column)
        if kind.id == _NULL_TYPE or not chunks:
            return filled(len(column), NULL, np.int32)
        if kind.id == _BOOLEAN_TYPE:
            chunks = chunks_of(decoded(column).cast(pa.int8()))
        if not isinstance(chunks[0], pa.DictionaryArray):
            return self._of_values(chunks, empty(len(column), np.int32))
        return concatenated([self._of_dictionary(chunk, len(column)) for chunk in chunks], np.int32)

    def _of_dictionary(self, chunk: pa.DictionaryArray, column_rows: int) -> np.ndarray:
        dictionary, indices = chunk.dictionary, numbers(chunk)
        indices = indices.view(np.int32) if indices.itemsize == 4 else converted(indices, np.int32)
        if chunk.null_count:
            indices = np.where(valid_mask(chunk.indices), indices, np.int32(NULL))
        if self._dictionary is None or not _same(dictionary, self._dictionary):
            if len(dictionary) > column_rows:
                return self._numbering.add(dictionary, empty(len(indices), np.int32), indices)
            is_first = self.count == 0
            self._numbering.reserve(len(dictionary))
            translation = self._numbering.add(dictionary, empty(len(dictionary), np.int32))
            self._dictionary = dictionary
            self._translation = None if is_first and self.count == len(dictionary) else translation
        return indices if self._translation is None else take(self._translation, indices, NULL)

    def _of_values(self, chunks: list[pa.Array], codes: np.ndarray) -> np.ndarray:
        """Each thread numbers its own rows; the later threads' codes are then translated."""
        if len(chunks) == 1 and len(codes) < pool.SPAN_ROWS:
            return self._numbering.add(chunks[0], codes)
        column = pa.chunked_array(chunks)

        def number(start: int, stop: int) -> tuple[np.ndarray, Numbering]:
            numbering, row = Numbering(_EXPECTED_KEYS) if start else self._numbering, start
            for chunk in chunks_of(column[start:stop]):
                numbering.add(chunk, codes[row : row + len(chunk)])
                row += len(chunk)
            return codes[start:stop], numbering

        for own, numbering in over(len(codes), number, threads())[1:]:
            translation = self._numbering.add(numbering.labels(column.type), empty(numbering.count, np.int32))
            take(translation, own, NULL, out=own)
        return codes


def _same(dictionary: pa.Array, other: pa.Array) -> bool:
    if len(dictionary) != len(other) or dictionary.type != other.type:
        return False
    # Arrow compares every value even when both lie in the same memory, as the chunks of a column mostly do.
    places = [[buffer and buffer.address for buffer in side.buffers()] for side in (dictionary, other)]
    return (places[0] == places[1] and dictionary.offset == other.offset) or dictionary.equals(other)


def is_rising(labels: pa.Array) -> bool:
    """Whether they all differ and are in order, as a stored part's are. Asking costs far less than a sort."""
    if labels.null_count:
        return False
    return len(labels) < 2 or pc.call_function("less", [labels[:-1], labels[1:]]).false_count == 0


def sort_order(labels: pa.Array) -> np.ndarray:
    if len(labels) > _EXPECTED_KEYS // 4 and is_rising(labels):
        return np.arange(len(labels))
    return numbers(pc.call_function("array_sort_indices", [labels]))


def encode(column: Column) -> Keys:
    """The keys of a text, symbol, integer, boolean or temporal column."""
    coder = Coder(len(column))
    return Keys(coder.codes(column), coder.labels(column))


def combine(columns: Sequence[tuple[np.ndarray, int]], null_is_a_value: bool) -> tuple[np.ndarray, int]:
    """Codes and their count for several key columns together, from the codes and count of each."""
    codes, count = columns[0]
    for more, more_count in columns[1:]:
        pairs = _paired(codes, more, more_count)
        valid = None if null_is_a_value else (codes != NULL) & (more != NULL)
        codes, labels = encode(from_numbers(pairs, pa.int64(), valid))
        count = len(labels)
    return codes, count


def _paired(codes: np.ndarray, more: np.ndarray, more_count: int) -> np.ndarray:
    pairs = empty(len(codes), np.int64)

    def pair(start: int, stop: int) -> None:
        np.multiply(codes[start:stop], more_count + 1, out=pairs[start:stop], dtype=np.int64)
        pairs[start:stop] += more[start:stop]

    over(len(pairs), pair)
    return pairs
