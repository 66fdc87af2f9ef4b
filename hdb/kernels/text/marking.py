"""Marking where a needle occurs in a stretch of bytes: one bit for each place at which it starts.

Three of the needle's bytes are compared at 64 places at once. What survives is checked by more such passes,
or one by one, or, on text so repetitive that either would be quadratic, by Knuth-Morris-Pratt.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hdb.kernels.runtime.loops import Bytes, Int32s, OutInt32s, OutInt64s, at, loop, step
from hdb.kernels.runtime.machine import count_ones, equal_bytes, prefetch, trailing_zeros

_LOWER_CASE_BIT = 0x20
_LONGEST_BY_PASSES = 24


class Needle(NamedTuple):
    """A byte of text matches `text[i]` if it equals it once ORed with `folds[i]`."""

    text: np.ndarray
    folds: np.ndarray
    borders: np.ndarray


def prepare(needle: bytes, ignore_ascii_case: bool) -> Needle:
    text = np.frombuffer(needle.lower() if ignore_ascii_case else needle, np.uint8)
    folds, borders = np.zeros(len(text), np.uint8), np.zeros(len(text), np.int32)
    if ignore_ascii_case:
        folds[(text >= ord("a")) & (text <= ord("z"))] = _LOWER_CASE_BIT
    _find_borders(text, borders)
    return Needle(text, folds, borders)


@loop
def _find_borders(needle: Bytes, borders: OutInt32s) -> None:
    """For each prefix of the needle, the length of its longest proper prefix that is also its suffix."""
    length = 0
    for i in range(1, len(needle)):
        while length and needle[i] != needle[length]:
            length = borders[length - 1]
        length += needle[i] == needle[length]
        borders[i] = length


@step
def _sift(
    data: Bytes, start: int, words: int, needle: Bytes, folds: Bytes, a: int, b: int, c: int, marks: OutInt64s
) -> int:
    """Keep the marks at which bytes `a`, `b` and `c` of the needle match, and count them."""
    byte_a, byte_b, byte_c, fold_a, fold_b, fold_c = (
        needle[a],
        needle[b],
        needle[c],
        folds[a],
        folds[b],
        folds[c],
    )
    count = 0
    for word in range(words):
        place = start + 64 * word
        prefetch(data, place + 2048)
        bits = equal_bytes(data, place + a, byte_a, fold_a) & equal_bytes(data, place + b, byte_b, fold_b)
        bits &= equal_bytes(data, place + c, byte_c, fold_c) & marks[at(word)]
        marks[at(word)] = bits
        count += count_ones(bits)
    return count


@step
def _inner(number: int, last: int) -> int:
    """The needle's bytes from 1 on, leaving out the middle one."""
    return min(number + (number >= last // 2), last)


@step
def _confirm(data: Bytes, start: int, words: int, needle: Bytes, folds: Bytes, marks: OutInt64s) -> int:
    count = 0
    for word in range(words):
        bits = marks[word]
        while bits:
            place, matched = start + 64 * word + trailing_zeros(bits), 0
            while matched < len(needle) and data[at(place + matched)] | folds[matched] == needle[matched]:
                matched += 1
            if matched == len(needle):
                count += 1
            else:
                marks[word] ^= bits & -bits
            bits &= bits - 1
    return count


@step
def _mark_bytewise(
    data: Bytes,
    start: int,
    first: int,
    stop: int,
    needle: Bytes,
    folds: Bytes,
    borders: Int32s,
    marks: OutInt64s,
) -> int:
    """Knuth-Morris-Pratt for the places from `first`, which begins a word of `marks`, to `stop`."""
    for word in range((first - start) >> 6, ((stop - start) >> 6) + 2):
        marks[word] = 0
    count = matched = 0
    for place in range(first, stop + len(needle) - 1 if first < stop else first):
        byte = data[place]
        while matched and byte | folds[matched] != needle[matched]:
            matched = borders[matched - 1]
        matched += byte | folds[matched] == needle[matched]
        if matched == len(needle):
            bit = place + 1 - matched - start
            marks[bit >> 6] |= 1 << (bit & 63)
            count, matched = count + 1, borders[matched - 1]
    return count


@step
def mark(
    data: Bytes, start: int, stop: int, needle: Bytes, folds: Bytes, borders: Int32s, marks: OutInt64s
) -> int:
    """Set bit `i` of `marks` if the needle is at `start + i`, before `stop`, and return how many are set.

    The needle must fit in `data` at `stop - 1`. `marks` needs two words beyond those bits.
    """
    words, last = (stop - start) >> 6, len(needle) - 1
    for word in range(words):
        marks[word] = -1
    count = _sift(data, start, words, needle, folds, 0, last // 2, last, marks)
    for unchecked in range(1, last - 1, 3):
        if count * 8 <= words or len(needle) > _LONGEST_BY_PASSES:
            if count * len(needle) > 256 * words:
                words = count = 0
            elif count:
                count = _confirm(data, start, words, needle, folds, marks)
            break
        a, b, c = _inner(unchecked, last), _inner(unchecked + 1, last), _inner(unchecked + 2, last)
        count = _sift(data, start, words, needle, folds, a, b, c, marks)
    return count + _mark_bytewise(data, start, start + 64 * words, stop, needle, folds, borders, marks)
