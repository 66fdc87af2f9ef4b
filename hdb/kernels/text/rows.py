"""From marks in a text column's bytes to its rows. Even damaged offsets stay within bounds."""

from __future__ import annotations

import numpy as np

from hdb.kernels.columns.gather import load
from hdb.kernels.runtime.loops import Bytes, Int32s, Int64s, OutBytes, OutInt64s, at, loop, step
from hdb.kernels.runtime.machine import load64, prefetch, trailing_zeros
from hdb.kernels.text.marking import mark

# Text is marked a stretch at a time, small enough to stay in the fastest cache.
_STRETCH_BYTES = 16_384
_ROWS_AT_ONCE = 8


def new_marks(needle_bytes: int) -> np.ndarray:
    return np.empty(max(_STRETCH_BYTES, 4 * needle_bytes) // 64 + 2, np.int64)


@step
def _row_at(offsets: Bytes, width: int, row: int, rows: int, place: int) -> int:
    """The row that holds byte `place`, searching on from `row`."""
    stride = 1
    while row + stride < rows and load(offsets, row + stride, width) <= place:
        row += stride
        stride *= 2
    while stride > 1:
        stride >>= 1
        if row + stride < rows and load(offsets, row + stride, width) <= place:
            row += stride
    return row


@step
def _holds_mark(
    offsets: Bytes, width: int, row: int, start: int, size: int, length: int, marks: Bytes
) -> bool:
    bits, stop = 0, min(load(offsets, row + 1, width) - start - length + 1, size)
    for place in range(max(load(offsets, row, width) - start, 0), stop, 56):
        bits |= (load64(marks, place >> 3) >> (place & 7)) & ((1 << min(stop - place, 56)) - 1)
    return bits != 0


@step
def _test_short_rows(
    offsets: Bytes, width: int, row: int, start: int, size: int, length: int, marks: Bytes, found: OutBytes
) -> bool:
    """Test a few rows by one word of marks each, and tell whether that was enough for them all."""
    longest = 0
    for i in range(row, row + _ROWS_AT_ONCE):
        first = load(offsets, i, width)
        bit, last = (first - start) & (_STRETCH_BYTES - 1), load(offsets, i + 1, width) - first - length
        found[at(i)] = trailing_zeros(load64(marks, bit >> 3) >> (bit & 7)) <= last
        longest = max(longest, last)
    return longest < 56 and size <= _STRETCH_BYTES


@step
def _test_rows(
    offsets: Bytes,
    width: int,
    row: int,
    last_row: int,
    start: int,
    size: int,
    length: int,
    marks: Bytes,
    found: OutBytes,
) -> None:
    while row <= last_row:
        prefetch(offsets, row * width + 8192)
        if row + _ROWS_AT_ONCE <= last_row and _test_short_rows(
            offsets, width, row, start, size, length, marks, found
        ):
            row += _ROWS_AT_ONCE
            continue
        for i in range(row, min(row + _ROWS_AT_ONCE, last_row + 1)):
            found[i] = _holds_mark(offsets, width, i, start, size, length, marks)
        row += _ROWS_AT_ONCE


@loop
def flag_rows(
    data: Bytes,
    offsets: Bytes,
    width: int,
    needle: Bytes,
    folds: Bytes,
    borders: Int32s,
    rarest: Int64s,
    marks: OutInt64s,
    mark_bytes: Bytes,
    found: OutBytes,
) -> None:
    """Set `found` for each row that holds the needle. `mark_bytes` is `marks` seen as bytes."""
    rows, row, stretch = len(found), 0, 64 * (len(marks) - 2)
    end = load(offsets, rows, width) - len(needle) + 1
    rows_per_byte, count = rows / (end - load(offsets, 0, width)), 0
    for start in range(load(offsets, 0, width), end, stretch):
        size = min(stretch, end - start)
        count = mark(data, start, start + size, needle, folds, borders, rarest, count * 512 > size, marks)
        if count == 0:
            continue
        # A cautious guess spares a rare match most of the search for its row, and its cache misses.
        near = row + int((start - load(offsets, row, width)) * rows_per_byte * 0.98)
        row = near if row < near < rows and load(offsets, near, width) <= start else row
        if count * 1024 < size:
            for word in range((size + 63) >> 6):
                bits = marks[word]
                while bits:
                    place = start + 64 * word + trailing_zeros(bits)
                    row = _row_at(offsets, width, row, rows, place)
                    found[row] |= place + len(needle) <= load(offsets, row + 1, width)
                    bits &= bits - 1
            continue
        # With many matches it is quicker to test every row's bits, since that takes no branch to mispredict.
        first = _row_at(offsets, width, row, rows, start)
        row = _row_at(offsets, width, first, rows, start + size - 1)
        found[first] |= _holds_mark(offsets, width, first, start, size, len(needle), mark_bytes)
        if width == 8:
            _test_rows(offsets, 8, first + 1, row, start, size, len(needle), mark_bytes, found)
        else:
            _test_rows(offsets, 4, first + 1, row, start, size, len(needle), mark_bytes, found)


@loop
def list_matches(
    data: Bytes,
    offsets: Bytes,
    width: int,
    needle: Bytes,
    folds: Bytes,
    borders: Int32s,
    rarest: Int64s,
    marks: OutInt64s,
    counts: OutInt64s,
    positions: OutInt64s,
) -> int:
    """Count each row's matches that don't overlap, list their positions, and return their number."""
    rows, row, stretch = len(counts), 0, 64 * (len(marks) - 2)
    begin, end = load(offsets, 0, width), load(offsets, rows, width) - len(needle) + 1
    total, free, counted, characters, count = 0, begin, begin, 0, 0
    for start in range(begin, end, stretch):
        size = min(stretch, end - start)
        count = mark(data, start, start + size, needle, folds, borders, rarest, count * 512 > size, marks)
        if count == 0:
            continue
        for word in range((size + 63) >> 6):
            bits = marks[word]
            while bits:
                place = start + 64 * word + trailing_zeros(bits)
                bits &= bits - 1
                if place < free:
                    continue
                row = _row_at(offsets, width, row, rows, place)
                if place + len(needle) > load(offsets, row + 1, width):
                    continue
                if counts[row] == 0:
                    counted, characters = max(load(offsets, row, width), counted), 0
                for byte in range(counted, place):
                    characters += data[at(byte)] & 0xC0 != 0x80  # not a UTF-8 continuation
                positions[total] = characters
                counts[row] += 1
                total, counted, free = total + 1, place, place + len(needle)
    return total
