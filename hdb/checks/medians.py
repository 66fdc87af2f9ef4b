"""Exact medians in one pass: a sample brackets the middle, which leaves few values to put in order."""

from __future__ import annotations

import itertools

import numpy as np

from hdb.checks import scans
from hdb.kernels.columns.views import empty
from hdb.kernels.runtime.loops import OutFloats, at, loop
from hdb.kernels.runtime.machine import prefetch, trailing_zeros
from hdb.kernels.runtime.pool import run
from tick.jit import kernel, step
from tick.values.tables import Column

_SAMPLED_FROM = 1_024
_WORD = 64


@step
def _partition(values: OutFloats, start: int, stop: int, pivot: float, with_equals: bool) -> int:
    """Lomuto's, which needs no branch."""
    for row in range(start, stop):
        value = values[at(row)]
        values[at(row)], values[at(start)] = values[at(start)], value
        start += (value < pivot) | (with_equals & (value == pivot))
    return start


@step
def _select(values: OutFloats, start: int, stop: int, rank: int) -> float:
    """Moves the value of that rank into its place, with none greater before it and none less after."""
    chance = np.uint64(stop)
    while stop - start > 1:
        chance = chance * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        pivot = values[start + np.int64((chance >> np.uint64(32)) % np.uint64(stop - start))]
        less = _partition(values, start, stop, pivot, False)
        if rank < less:
            stop = less
        else:
            start = less if less > start else _partition(values, start, stop, pivot, True)
            if rank < start:
                return pivot
    return values[rank]


@step
def _bracket(values: np.ndarray, scratch: OutFloats) -> tuple[float, float]:
    """Two values between which the median very likely lies."""
    count = 0
    for row in range(0, len(values) * (len(values) >= _SAMPLED_FROM), int(len(values) ** (1 / 3)) | 1):
        scratch[at(count)] = value = np.float64(values[at(row)])
        count += value == value
    margin = int(1.5 * np.sqrt(count)) + 1
    first, last = count // 2 - margin, count // 2 + margin
    if first < 0 or last >= count:
        return -np.inf, np.inf
    return _select(scratch, 0, count, first), _select(scratch, first, count, last)


@step
def _sift(values: np.ndarray, low: float, high: float, between: OutFloats) -> tuple[int, ...]:
    """How many are below `low`, up to `low`, up to `high`, present, and copied out as strictly between."""
    below = to_low = to_high = present = kept = 0
    for block in range(0, len(values), _WORD):
        inside = np.uint64(0)
        for ahead in range(0, _WORD, 8):
            prefetch(values, block + 8 * _WORD + ahead)
        for bit in range(min(_WORD, len(values) - block)):
            value: float = np.float64(values[at(block + bit)])
            below += value < low
            to_low += value <= low
            to_high += value <= high
            present += value == value
            inside |= np.uint64((value > low) & (value < high)) << np.uint64(bit)
        while inside:
            between[at(kept)] = values[at(block) + at(trailing_zeros(inside))]
            kept, inside = kept + 1, inside & (inside - np.uint64(1))
    return below, to_low, to_high, present, kept


@step
def _misses(below: int, to_high: int, present: int) -> bool:
    return present > 0 and ((present - 1) // 2 < below or present // 2 >= to_high)


@step
def _middle(between: OutFloats, low: float, high: float, to_low: int, present: int) -> float:
    total, settled = 0.0 if present else np.nan, 0
    for rank in ((present - 1) // 2 - to_low, present // 2 - to_low):
        if 0 <= rank < len(between):
            total, settled = total + _select(between, settled, len(between), rank) / 2, rank
        else:
            total += (low if rank < 0 else high) / 2
    return total


@kernel(_nrt=False)
def _medians(values: np.ndarray, edges: np.ndarray, scratch: OutFloats, out: OutFloats) -> None:
    for group in range(len(out)):
        own = values[edges[group] : edges[group + 1]]
        low, high = _bracket(own, scratch)
        while True:
            below, to_low, to_high, present, kept = _sift(own, low, high, scratch)
            if not _misses(below, to_high, present):
                break
            low, high = -np.inf, np.inf
        out[group] = _middle(scratch[:kept], low, high, to_low, present)


@kernel(_nrt=False)
def _bracket_of(values: np.ndarray, scratch: OutFloats) -> tuple[float, float]:
    return _bracket(values, scratch)


@kernel(_nrt=False)
def _sifted(values: np.ndarray, low: float, high: float, between: OutFloats) -> tuple[int, ...]:
    return _sift(values, low, high, between)


@loop
def _middle_of(between: OutFloats, low: float, high: float, to_low: int, present: int) -> float:
    return _middle(between, low, high, to_low, present)


def _large_median(values: np.ndarray, low: float, high: float) -> float:
    """As `_medians` does for one group, but on every thread."""

    def sift(piece: tuple[int, int]) -> tuple[list[int], np.ndarray]:
        between = empty(piece[1] - piece[0], np.float64)
        *counts, kept = _sifted(values[piece[0] : piece[1]], low, high, between)
        return counts, between[:kept].copy()

    counts, found = zip(*run(sift, scans.pieces(0, len(values))), strict=True)
    below, to_low, to_high, present = map(sum, zip(*counts, strict=True))
    if _misses.py_func(below, to_high, present):
        return _large_median(values, -np.inf, np.inf)
    return _middle_of(np.concatenate(found), low, high, to_low, present)


def medians(column: Column, edges: np.ndarray) -> np.ndarray:
    values, sizes, out = scans.values_of(column), np.diff(edges), np.empty(len(edges) - 1)
    large = np.flatnonzero(sizes > scans.PIECE_ROWS)
    starts = edges[:-1].searchsorted(np.arange(0, len(values), scans.PIECE_ROWS))
    cuts = np.unique(np.concatenate([[0, len(out)], starts, large, large + 1])).tolist()

    def scan(groups: tuple[int, int]) -> None:
        first, last = groups
        scratch = empty(sizes[first:last].max(), np.float64)
        if len(scratch) <= scans.PIECE_ROWS:
            _medians(values, edges[first : last + 1], scratch, out[first:last])
        else:
            own = values[edges[first] : edges[last]]
            out[first] = _large_median(own, *_bracket_of(own, scratch))

    run(scan, itertools.pairwise(cuts))
    return out
