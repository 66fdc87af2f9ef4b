"""From marks in a text column's bytes to its rows. Offsets are clamped, so damaged ones cannot lead astray."""

from __future__ import annotations

import numpy as np

from hdb.kernels.columns.gather import load
from hdb.kernels.runtime.loops import Bytes, Int32s, OutBytes, OutInt64s, at, loop, step
from hdb.kernels.runtime.machine import load64, prefetch, trailing_zeros
from hdb.kernels.text.marking import mark

# Text is marked a stretch at a time, small enough to stay in the fastest cache.
_STRETCH_BYTES = 16_384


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


@loop
def flag_rows(
    data: Bytes,
    offsets: Bytes,
    width: int,
    needle: Bytes,
    folds: Bytes,
    borders: Int32s,
    marks: OutInt64s,
    mark_bytes: Bytes,
    found: OutBytes,
) -> None:
    """Set `found` for each row that holds the needle. `mark_bytes` is `marks` seen as bytes."""
    rows, row, stretch = len(found), 0, 64 * (len(marks) - 2)
    end = load(offsets, rows, width) - len(needle) + 1
    for start in range(load(offsets, 0, width), end, stretch):
        size = min(stretch, end - start)
        count = mark(data, start, start + size, needle, folds, borders, marks)
        if count == 0:
            continue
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
        row = _row_at(offsets, width, row, rows, start)
        first = 0
        while row < rows and at(first) < at(size):
            prefetch(offsets, row * width + 1024)
            following = load(offsets, row + 1, width) - start
            places, bits = min(following - len(needle) + 1, size) - first, 0
            while places > 56:
                bits |= (load64(mark_bytes, first >> 3) >> (first & 7)) & ((1 << 56) - 1)
                first, places = first + 56, places - 56
            bits |= (load64(mark_bytes, first >> 3) >> (first & 7)) & ((1 << max(places, 0)) - 1)
            found[at(row)] |= bits != 0
            first, row = following, row + 1
        row -= 1


@loop
def list_matches(
    data: Bytes,
    offsets: Bytes,
    width: int,
    needle: Bytes,
    folds: Bytes,
    borders: Int32s,
    marks: OutInt64s,
    counts: OutInt64s,
    positions: OutInt64s,
) -> int:
    """Count each row's matches that don't overlap, list their character positions, and return their number."""
    rows, row, stretch = len(counts), 0, 64 * (len(marks) - 2)
    begin, end = load(offsets, 0, width), load(offsets, rows, width) - len(needle) + 1
    total, free, counted, characters = 0, begin, begin, 0
    for start in range(begin, end, stretch):
        size = min(stretch, end - start)
        if mark(data, start, start + size, needle, folds, borders, marks) == 0:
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
