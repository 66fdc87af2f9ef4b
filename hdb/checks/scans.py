"""The loops that read a day. Group `i` is the rows `edges[i]:edges[i + 1]`, in order of time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hdb.checks.calendar import Session
from hdb.kernels.columns.source import floats
from hdb.kernels.columns.views import numbers
from hdb.kernels.runtime.loops import EARLIEST, LATEST, Int32s, Int64s, OutFloats, OutInt64s, at, loop, step
from hdb.kernels.runtime.machine import vector_add, vector_max, vector_min
from hdb.kernels.runtime.pool import over, run, threads
from tick.jit import kernel
from tick.values.tables import Column

PIECE_ROWS = 1 << 20  # fixed, so that rounding does not depend on the thread count
_TIME_BUCKETS = 1 << 18


class Tally(NamedTuple):
    """For each group, of its values that are not missing. `last_row` is -1 if there is none."""

    present: np.ndarray
    sum: np.ndarray
    min: np.ndarray
    max: np.ndarray
    last_row: np.ndarray


def pieces(start: int, stop: int) -> list[tuple[int, int]]:
    return [(first, min(first + PIECE_ROWS, stop)) for first in range(start, stop, PIECE_ROWS)]


def values_of(column: Column) -> np.ndarray:
    """Numbers in their own type where that needs no copy, and otherwise floats with NaN for null."""
    values = floats(column) if column.null_count else numbers(column)
    values.flags.writeable = False  # or numba would compile each loop twice
    return values


@loop
def find_runs(codes: Int32s, edges: OutInt64s) -> int:
    """Where each code's rows end, given that they lie together. It touches few of them."""
    count, start = 0, 0
    while start < len(codes) and count < len(edges):
        low, reach = start, 1
        while low + reach < len(codes) and codes[low + reach] == codes[start]:
            low, reach = low + reach, 2 * reach
        high = min(low + reach, len(codes))
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if codes[middle] == codes[start] else (low, middle)
        edges[count] = start = high
        count += 1
    return count


@kernel(_nrt=False)
def _tally(values: np.ndarray, edges: np.ndarray, first_row: int, out: np.ndarray) -> None:
    for i in range(len(edges) - 1):
        start, stop = edges[i] - first_row, edges[i + 1] - first_row
        present, total, low, high, last = stop - start, 0.0, np.inf, -np.inf, stop - 1
        for row in range(start, stop):
            value = np.float64(values[at(row)])
            total, low, high = vector_add(total, value), vector_min(low, value), vector_max(high, value)
        if total != total:
            present, total, low, high, last = 0, 0.0, np.inf, -np.inf, -1 - first_row
            for row in range(start, stop):
                value = np.float64(values[at(row)])
                if value == value:
                    present, total, last = present + 1, total + value, row
                    low, high = min(low, value), max(high, value)
        out[i, 0], out[i, 1], out[i, 2], out[i, 3], out[i, 4] = present, total, low, high, first_row + last


def tally(column: Column, edges: np.ndarray) -> Tally:
    """Every simple metric of a column, in one pass."""
    cuts = np.union1d(edges, np.arange(0, len(column), PIECE_ROWS))
    parts = np.empty((len(cuts), len(Tally._fields)))
    parts[-1] = nothing = 0, 0, np.inf, -np.inf, -1

    def scan(piece: tuple[int, int]) -> None:
        first, last = cuts.searchsorted(piece)
        _tally(values_of(column[piece[0] : piece[1]]), cuts[first : last + 1], piece[0], parts[first:last])

    run(scan, pieces(0, len(column)))
    firsts, filled = cuts.searchsorted(edges[:-1]), np.diff(edges) > 0
    folds = (np.add, np.add, np.minimum, np.maximum, np.maximum)
    with np.errstate(invalid="ignore"):
        totals = [np.where(filled, f.reduceat(parts[:, n], firsts), nothing[n]) for n, f in enumerate(folds)]
    return Tally(*totals)._replace(last_row=totals[-1].astype(np.int64))


@step
def _trading_time(time: int, hours: Int64s) -> int:
    """Nanoseconds of the session that have passed. `hours` is its open, its close and its pause's ends."""
    time = min(max(time, hours[0]), hours[1])
    return time - hours[0] - (min(max(time, hours[2]), hours[3]) - hours[2])


@loop
def _longest_gaps(times: Int64s, edges: Int64s, hours: Int64s, out: OutFloats) -> None:
    for i in range(len(out)):
        start, stop, longest = edges[i], edges[i + 1], 0
        for row in range(start + 1, stop):
            gap = _trading_time(times[at(row)], hours) - _trading_time(times[at(row - 1)], hours)
            longest = max(longest, gap)
        out[i] = whole = _trading_time(hours[1], hours)
        if stop > start:
            first, last = _trading_time(times[start], hours), _trading_time(times[stop - 1], hours)
            out[i] = max(longest, first, whole - last)


def longest_gaps(times: np.ndarray, edges: np.ndarray, session: Session) -> np.ndarray:
    """Nanoseconds with no row while the market trades, also just after the open and before the close."""
    out, hours = np.empty(len(edges) - 1), np.array([session.open, session.close, *session.pause])

    def scan(start: int, stop: int) -> None:
        first, last = edges[:-1].searchsorted([start, stop + (stop == len(times))])
        _longest_gaps(times, edges[first : last + 1], hours, out[first:last])

    over(len(times), scan)
    return out


@loop
def _mark_buckets(times: Int64s, opens: int, closes: int, shift: int, ends: OutInt64s) -> None:
    for row in range(len(times)):
        time = min(max(times[at(row)], opens), closes)
        place = 2 * ((time - opens) >> shift)
        ends[at(place)], ends[at(place + 1)] = min(ends[at(place)], time), max(ends[at(place + 1)], time)


def outline(times: np.ndarray, session: Session) -> np.ndarray:
    """The first and last time in each small bucket, in order: they show every longer gap, with no sort."""
    shift = ((session.close - session.open) // _TIME_BUCKETS).bit_length()

    def mark(start: int, stop: int) -> np.ndarray:
        ends = np.tile([LATEST, EARLIEST], ((session.close - session.open) >> shift) + 1)
        _mark_buckets(times[start:stop], session.open, session.close, shift, ends)
        return ends

    marked = np.array(over(len(times), mark, threads()))
    ends = np.stack([marked[:, ::2].min(axis=0), marked[:, 1::2].max(axis=0)], axis=1)
    return ends[ends[:, 0] <= ends[:, 1]].ravel()
