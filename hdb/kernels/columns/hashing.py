"""Numbering the distinct values of a text or integer array, in order of first appearance."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.gather import load
from hdb.kernels.columns.views import NO_BYTES, empty, filled, numbers, text_buffers
from hdb.kernels.runtime.loops import Bytes, Int64s, OutInt32s, OutInt64s, at, loop, step
from hdb.kernels.runtime.machine import load64, prefetch
from tick.errors import DataError

# Each value becomes one word. An integer is its own word, and so is text of up to 7 bytes, with its length
# in the top byte. Longer text is hashed to a negative word, and then compared in full.
_BLOCK = 256
_MIXER = 0x2545F4914F6CDD1D
_TOP_BIT = -(2**63)
_FREE = -1
_BAD_OFFSETS = -1


@step
def _slot(word: int, table: Int64s) -> int:
    """Where the search for a word starts. The table holds pairs of word and code."""
    mixed = word * _MIXER
    return ((mixed ^ (mixed >> 32)) * _MIXER >> 31) & (len(table) - 2)


@step
def _text_word(data: Bytes, begin: int, length: int) -> int:
    if length < 8 and begin + 8 <= len(data):
        return load64(data, begin) & ((1 << 8 * length) - 1) | length << 56
    if length < 8:
        word = length << 56
        for byte in range(length):
            word |= np.int64(data[begin + byte]) << 8 * byte
        return word
    word = length
    for byte in range(0, length, 8):
        word = (word ^ (word >> 29) ^ load64(data, begin + min(byte, length - 8))) * _MIXER
    return word | _TOP_BIT


@step
def _same_text(data: Bytes, offsets: Bytes, width: int, row: int, other: int) -> bool:
    begin, other_begin = load(offsets, row, width), load(offsets, other, width)
    length = load(offsets, row + 1, width) - begin
    if length != load(offsets, other + 1, width) - other_begin:
        return False
    difference = 0
    for byte in range(0, length, 8):
        within = min(byte, length - 8)
        difference |= load64(data, begin + within) ^ load64(data, other_begin + within)
    return difference == 0


@loop
def _number(
    data: Bytes,
    offsets: Bytes,
    width: int,
    row: int,
    count: int,
    table: OutInt64s,
    words: OutInt64s,
    first_rows: OutInt32s,
    codes: OutInt32s,
) -> tuple[int, int]:
    """Go on from `row` until done or `first_rows` may fill; return the row reached and the count of values.

    Without `offsets`, `data` holds integers of `width` bytes.
    """
    is_text = len(offsets) > 0
    while row < len(codes):
        rows = min(_BLOCK, len(codes) - row)
        if count + rows > len(first_rows):
            break
        for i in range(rows):
            if is_text:
                begin, end = load(offsets, row + i, width), load(offsets, row + i + 1, width)
                if at(begin) > at(end) or at(end) > at(len(data)):
                    return _BAD_OFFSETS, count
                word = _text_word(data, begin, end - begin)
            else:
                word = load(data, row + i, width)
            slot = _slot(word, table)
            words[at(2 * i)], words[at(2 * i + 1)] = word, slot
            prefetch(table, slot)
        for i in range(rows):
            word, slot = words[at(2 * i)], words[at(2 * i + 1)]
            while True:
                code = table[at(slot + 1)]
                if code == _FREE:
                    code = count
                    table[at(slot)], table[at(slot + 1)] = word, code
                    first_rows[at(code)] = row + i
                    count += 1
                    break
                if table[at(slot)] == word and (
                    word >= 0 or not is_text or _same_text(data, offsets, width, row + i, first_rows[code])
                ):
                    break
                slot = (slot + 2) & (len(table) - 2)
            codes[at(row + i)] = code
        row += rows
    return row, count


@loop
def _move(old: Int64s, table: OutInt64s) -> None:
    for entry in range(0, len(old), 2):
        if old[entry + 1] != _FREE:
            slot = _slot(old[entry], table)
            while table[slot + 1] != _FREE:
                slot = (slot + 2) & (len(table) - 2)
            table[slot], table[slot + 1] = old[entry], old[entry + 1]


def number_values(array: pa.Array, codes: np.ndarray, mostly_distinct: bool = False) -> np.ndarray:
    """Write each row's code to `codes` and return the first row of each code. `array` has no nulls."""
    if array.type in (pa.string(), pa.large_string()):
        offsets, data = text_buffers(array)
        source = data, offsets.view(np.uint8), offsets.itemsize
    else:
        values = numbers(array)
        source = values.view(np.uint8), NO_BYTES, values.itemsize
    capacity = 1 << (len(array) if mostly_distinct else min(len(array), 8191)).bit_length()
    table, first_rows = filled(4 * capacity, _FREE, np.int64), empty(capacity, np.int32)
    words = np.empty(2 * _BLOCK, np.int64)
    row = count = 0
    while True:
        row, count = _number(*source, row, count, table, words, first_rows, codes)
        if row == len(array):
            return first_rows[:count]
        if row == _BAD_OFFSETS:
            raise DataError("a text column is damaged: its offsets point outside its data")
        old, table = table, filled(4 * len(table), _FREE, np.int64)
        first_rows = np.resize(first_rows, 4 * len(first_rows))
        _move(old, table)
