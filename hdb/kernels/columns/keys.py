"""Key columns as small integers, which kernels use as indexes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.gather import take
from hdb.kernels.columns.hashing import number_values
from hdb.kernels.columns.views import (
    chunks_of,
    converted,
    empty,
    filled,
    from_numbers,
    numbers,
    plain,
    valid_mask,
    whole,
)
from hdb.kernels.runtime.loops import step
from hdb.kernels.runtime.pool import over, run, spans, threads
from tick.values.tables import Column

NULL = -1


class Keys(NamedTuple):
    """Row `i` has the key `labels[codes[i]]`, or null if its code is -1. Labels differ; some may be unused."""

    codes: np.ndarray
    labels: pa.Array


@step
def slot_of(code: int, key_count: int) -> np.uint64:
    """A code as an index into `key_count + 1` slots. Null, or a damaged code, takes the last."""
    return np.uint64(min(np.uint32(code), np.uint32(key_count)))


def encode(column: Column) -> Keys:
    """The keys of a text, symbol, integer, boolean or temporal column."""
    kind = column.type
    if pa.types.is_null(kind):
        return Keys(filled(len(column), NULL, np.int32), pa.nulls(0))
    if pa.types.is_dictionary(kind):
        return _encode_dictionaries(chunks_of(column) or [whole(column)])
    array = whole(plain(column))
    if pa.types.is_boolean(kind):
        codes, labels = encode(array.cast(pa.int8()))
        return Keys(codes, labels.cast(kind))
    if array.null_count:
        present, codes = encode(array.drop_null()), filled(len(array), NULL, np.int32)
        codes[valid_mask(array)] = present.codes
        return Keys(codes, present.labels)
    return _encode_values(array)


def _encode_values(array: pa.Array) -> Keys:
    """Each thread numbers its own rows; the later threads' codes are then translated."""
    codes, parts = empty(len(array), np.int32), spans(len(array), threads())

    def number(span: tuple[int, int]) -> pa.Array:
        part = array[span[0] : span[1]]
        return part.take(from_numbers(number_values(part, codes[span[0] : span[1]]), pa.int32()))

    found = run(number, parts)
    if len(parts) == 1:
        return Keys(codes, found[0])
    translations, labels = _merge_labels(found)
    for (start, stop), translation in zip(parts[1:], translations[1:], strict=True):
        take(translation, codes[start:stop], out=codes[start:stop])
    return Keys(codes, labels)


def _merge_labels(groups: list[pa.Array]) -> tuple[list[np.ndarray], pa.Array]:
    """The code of each label of each group among the distinct labels of all, and those."""
    labels = groups[0] if len(groups) == 1 else whole(pa.chunked_array(groups))
    if labels.null_count or pa.types.is_boolean(labels.type) or not len(labels):
        codes, labels = encode(labels)
    else:
        codes = empty(len(labels), np.int32)
        first_rows = number_values(labels, codes, mostly_distinct=True)
        if len(first_rows) < len(labels):
            labels = labels.take(from_numbers(first_rows, pa.int32()))
    translations, start = [], 0
    for group in groups:
        translations.append(codes[start : start + len(group)])
        start += len(group)
    return translations, labels


def _indices(chunk: pa.DictionaryArray) -> np.ndarray:
    indices = numbers(chunk)
    indices = indices.view(np.int32) if indices.itemsize == 4 else converted(indices, np.int32)
    return np.where(valid_mask(chunk.indices), indices, np.int32(NULL)) if chunk.null_count else indices


def _compact(chunk: pa.DictionaryArray) -> Keys:
    """A chunk's indices and dictionary, cut to the values in use if it has far more than the chunk has rows."""
    dictionary = plain(chunk.dictionary)
    if len(dictionary) <= 4 * len(chunk) + 1024:
        return Keys(_indices(chunk), dictionary)
    codes, used = encode(chunk.indices)
    return Keys(codes, dictionary.take(used))


def _encode_dictionaries(chunks: list[pa.DictionaryArray]) -> Keys:
    """Arrow allows a dictionary to repeat a value, to hold a null, and to differ from chunk to chunk."""
    parts = [_compact(chunk) for chunk in chunks]
    dictionaries: list[pa.Array] = []
    dictionary_of = []
    for part in parts:
        if not (dictionaries and part.labels.equals(dictionaries[-1])):
            dictionaries.append(part.labels)
        dictionary_of.append(len(dictionaries) - 1)
    translations, labels = _merge_labels(dictionaries)
    if len(parts) == 1 and len(labels) == len(dictionaries[0]):
        return Keys(parts[0].codes, labels)
    codes, start = empty(sum(map(len, chunks)), np.int32), 0
    for part, dictionary in zip(parts, dictionary_of, strict=True):
        take(translations[dictionary], part.codes, NULL, out=codes[start : start + len(part.codes)])
        start += len(part.codes)
    return Keys(codes, labels)


def translation(labels: pa.Array, known: pa.Array) -> np.ndarray:
    """The position of each of `labels` in `known`, or -1. Both hold distinct values of one type."""
    codes = _merge_labels([known, labels])[0][1]
    codes[codes >= len(known)] = NULL
    return codes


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
