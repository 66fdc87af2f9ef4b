"""Marking where a needle occurs in a stretch of bytes: one bit for each place at which it starts.

A few of the needle's bytes are compared at 64 places at once. What survives is checked by more such passes,
or one by one, or, on text so repetitive that either would be quadratic, by Knuth-Morris-Pratt.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hdb.kernels.runtime.loops import Bytes, Int32s, Int64s, OutInt32s, OutInt64s, at, loop, step
from hdb.kernels.runtime.machine import count_ones, equal_bytes, prefetch, trailing_zeros

_LOWER_CASE_BIT = 0x20
_MOST_PASSES = 4
Probe = tuple[int, int, int]  # a place in the needle, its byte and its fold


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


def rarest_bytes(needle: Needle, sample: np.ndarray) -> np.ndarray:
    """Three places in the needle, whose bytes are those that a sample of the text has least."""
    counts = np.bincount(sample, minlength=256)
    seen = counts[needle.text] + counts[needle.text ^ needle.folds]
    return seen.argsort(kind="stable").take([0, 1, 2], mode="clip")


@step
def _probes(needle: Bytes, folds: Bytes, a: int, b: int, c: int) -> tuple[Probe, ...]:
    """Tuples stay in registers, as an array would not."""
    last = len(needle) - 1
    a, b, c = min(a, last), min(b, last), min(c, last)
    return (a, needle[a], folds[a]), (b, needle[b], folds[b]), (c, needle[c], folds[c])


@step
def _sift(
    data: Bytes, start: int, words: int, probes: tuple[Probe, ...], again: bool, marks: OutInt64s
) -> int:
    """Mark the places at which all the probes match (`again`: of those marked), and count them."""
    count = 0
    for word in range(words):
        place, bits = start + 64 * word, -1
        prefetch(data, place + 2048)
        for index, byte, fold in probes:
            bits &= equal_bytes(data, place + index, byte, fold)
        marks[at(word)] = bits = bits & marks[at(word)] if again else bits
        count += count_ones(bits)
    return count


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
    data: Bytes,
    start: int,
    stop: int,
    needle: Bytes,
    folds: Bytes,
    borders: Int32s,
    rarest: Int64s,
    common: bool,
    marks: OutInt64s,
) -> int:
    """Set bit `i` of `marks` if the needle is at `start + i`, before `stop`, and return how many are set.

    The needle must fit in `data` at `stop - 1`. `marks` needs two words beyond those bits. A needle that is
    expected to be `common` skips the light first pass, which would rule out little.
    """
    words, passes = (stop - start) >> 6, (len(needle) + 5) // 6
    count = 64 * words
    if not common or len(needle) <= 3 or passes > _MOST_PASSES:
        count = _sift(
            data, start, words, _probes(needle, folds, rarest[0], rarest[1], rarest[2]), False, marks
        )
    for done in range(passes if len(needle) > 3 else 0):
        if count * 8 <= words or passes > _MOST_PASSES:
            if count * len(needle) > 256 * words:
                words = count = 0
            elif count:
                count = _confirm(data, start, words, needle, folds, marks)
            break
        a, b = done, done + 3 * passes  # six bytes far apart, since neighbours tend to match together
        probes = _probes(needle, folds, a, a + passes, a + 2 * passes)
        count = _sift(
            data,
            start,
            words,
            probes + _probes(needle, folds, b, b + passes, b + 2 * passes),
            done > 0,
            marks,
        )
    return count + _mark_bytewise(data, start, start + 64 * words, stop, needle, folds, borders, marks)
