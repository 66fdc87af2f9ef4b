"""The one accumulator behind bars and quote statistics.

A tally summarises two columns, x and y, over some rows of one key and time bucket. Any rows can be tallied
apart and the tallies added up later, which is how threads (or the batches of a stream) share the work.

|        | x     | y    | high  | low   | sums                 |
|--------|-------|------|-------|-------|----------------------|
| quotes | bid   | ask  | max x | min y | x + y, and y - x     |
| trades | price | size | max x | min x | y, and x times y     |
"""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numba
import numpy as np

from hdb.kernels.columns.keys import slot_of
from hdb.kernels.columns.views import empty
from hdb.kernels.runtime.loops import (
    EARLIEST,
    LATEST,
    Floats,
    Int32s,
    Int64s,
    OutInt32s,
    array_of,
    at,
    loop,
    step,
)
from hdb.kernels.runtime.machine import prefetch, vector_add, vector_max, vector_min
from hdb.kernels.runtime.pool import over
from hdb.kernels.summaries.buckets import bucket_of

# Rows that lack x or y are tallied apart, by `sides`, so that adding a row need not test for NaN.
HAS_X, HAS_Y, HAS_BOTH = 1, 2, 3
TALLY = np.dtype(
    [(name, "f8") for name in ("high", "low", "sum", "other_sum")]
    + [("last_time", "i8"), ("last_row", "i4"), ("count", "i4")]
    + [("opens", "i8"), ("closes", "i8"), ("first_time", "i8"), ("first_row", "i4")]
    + [("key", "i4"), ("sides", "i8")],
    align=True,
)
Tallies = Annotated[np.ndarray, array_of(numba.from_dtype(TALLY), writable=True)]
FloatRows = Annotated[np.ndarray, array_of(numba.float64, writable=True, dimensions=2)]
Int64Rows = Annotated[np.ndarray, array_of(numba.int64, writable=True, dimensions=2)]
Int32Rows = Annotated[np.ndarray, array_of(numba.int32, writable=True, dimensions=2)]
TOO_SHUFFLED = -1
BLOCK = 256


class Totals(NamedTuple):
    """Columns, with a place for each key and bucket. The two sums are over rows with both x and y."""

    high: np.ndarray
    low: np.ndarray
    sum: np.ndarray
    other_sum: np.ndarray
    y_sum: np.ndarray  # trades only
    opens: np.ndarray
    closes: np.ndarray
    rows: np.ndarray
    pairs: np.ndarray
    key: np.ndarray
    any_row: np.ndarray
    first_x: np.ndarray  # the row of the first x that is not missing, or -1
    first_y: np.ndarray
    last_x: np.ndarray
    last_y: np.ndarray


@step
def _terms(trades: bool, x: float, y: float) -> tuple[float, float, float]:
    """What a row offers to the low, and adds to the two sums."""
    return (x, y, x * y) if trades else (y, x + y, y - x)


@step
def _open(tally: Any, opens: int, closes: int, key: int, sides: int, time: int, row: int) -> None:
    tally.opens, tally.closes = opens, closes
    tally.high, tally.low, tally.sum, tally.other_sum, tally.count = -np.inf, np.inf, 0.0, 0.0, 0
    tally.first_time, tally.last_time, tally.first_row, tally.last_row = time, time, row, row
    tally.key, tally.sides = key, sides


@step
def _add(tally: Any, high: float, low: float, total: float, other_total: float, count: int) -> None:
    tally.high = high if high > tally.high else tally.high
    tally.low = low if low < tally.low else tally.low
    tally.sum += total
    tally.other_sum += other_total
    tally.count += count


@step
def _note_time(tally: Any, time: int, row: int) -> None:
    if time >= tally.last_time:
        tally.last_time, tally.last_row = time, row
    elif time < tally.first_time:
        tally.first_time, tally.first_row = time, row


@step
def _block(trades: bool, xs: Floats, ys: Floats, start: int, stop: int) -> tuple[float, float, float, float]:
    high, low, total, other_total = -np.inf, np.inf, 0.0, 0.0
    for i in range(start, stop):
        x = xs[at(i)]
        lower, term, other_term = _terms(trades, x, ys[at(i)])
        high, low = vector_max(high, x), vector_min(low, lower)
        total, other_total = vector_add(total, term), vector_add(other_total, other_term)
    return high, low, total, other_total


@step
def _is_one_run(codes: Int32s, times: Int64s, start: int, stop: int) -> bool:
    """Whether these rows have one key and are in order of time."""
    changes, falls = np.int32(0), False
    if len(codes):
        if codes[start] != codes[stop - 1]:
            return False
        for i in range(start, stop):
            changes = np.int32(changes | (codes[at(i)] ^ codes[start]))
    if len(times):
        for i in range(start + 1, stop):
            falls |= times[at(i)] < times[at(i - 1)]
    return not (changes or falls)


@step
def _add_rows(
    trades: bool,
    times: Int64s,
    xs: Floats,
    ys: Floats,
    start: int,
    stop: int,
    first_row: int,
    chosen: Int32s,
    tallies: Tallies,
) -> None:
    for i in range(start, stop):
        tally, x = tallies[np.uint32(chosen[at(i - start)])], xs[at(i)]
        lower, term, other_term = _terms(trades, x, ys[at(i)])
        time = times[at(i)] if len(times) else 0
        prefetch(xs, i + 2 * BLOCK)
        prefetch(ys, i + 2 * BLOCK)
        prefetch(times, i + 2 * BLOCK)
        _add(tally, x, lower, term, other_term, 1)
        _note_time(tally, time, first_row + i)


@loop
def tally_rows(
    trades: bool,
    codes: Int32s,
    times: Int64s,
    xs: Floats,
    ys: Floats,
    begin: int,
    first_row: int,
    grid: Int64s,
    current: OutInt32s,
    chosen: OutInt32s,
    tallies: Tallies,
) -> tuple[int, int]:
    """Tally from row `begin` until done or `tallies` may fill; return the row reached and the tallies used.

    The row is TOO_SHUFFLED if keys keep going back to earlier buckets. Empty `codes` means one key; empty
    `times`, that rows are in order. `current` is `4 * (key_count + 1)` times -1; `chosen` is scratch.
    """
    slots, used, returns, bucketed = len(current) // 4, 0, 0, grid[0] > 0
    opens, closes = LATEST, EARLIEST
    for start in range(begin, len(xs), BLOCK):
        stop = min(start + BLOCK, len(xs))
        if used + stop - start > len(tallies):
            return start, used
        # Most blocks of a parted table belong to one tally and have no NaN: those go at vector speed.
        index = current[HAS_BOTH * slots + (np.int64(slot_of(codes[start], slots - 1)) if len(codes) else 0)]
        if index >= 0 and _is_one_run(codes, times, start, stop):
            tally = tallies[index]
            earliest, latest = (times[start], times[stop - 1]) if len(times) else (0, 0)
            if tally.opens <= earliest and latest <= tally.closes:
                high, low, total, other_total = _block(trades, xs, ys, start, stop)
                if other_total == other_total:
                    _add(tally, high, low, total, other_total, stop - start)
                    _note_time(tally, earliest, first_row + start)
                    _note_time(tally, latest, first_row + stop - 1)
                    continue
        # Choosing each row's tally first keeps the additions from waiting on one another's addresses.
        for i in range(start, stop):
            x, y = xs[at(i)], ys[at(i)]
            key = np.int64(slot_of(codes[at(i)], slots - 1)) if len(codes) else 0
            sides = HAS_BOTH if x == x and y == y else (x == x) * HAS_X + (y == y) * HAS_Y
            index = current[at(sides * slots + key)]
            if index < 0 or (
                bucketed and not tallies[at(index)].opens <= times[at(i)] <= tallies[at(index)].closes
            ):
                time = times[i] if len(times) else 0
                returns += index >= 0 and time < tallies[index].opens
                if not opens <= time <= closes:
                    opens, closes = bucket_of(grid, time)
                index = current[sides * slots + key] = used
                _open(tallies[used], opens, closes, key, sides, time, first_row + i)
                used += 1
            chosen[at(i - start)] = index
        _add_rows(trades, times, xs, ys, start, stop, first_row, chosen, tallies)
        if returns > 1024 + (start - begin) // 8:
            return TOO_SHUFFLED, used
    return len(xs), used


@loop
def _add_up(
    trades: bool,
    tallies: Tallies,
    order: Int32s,
    bounds: Int64s,
    start: int,
    stop: int,
    sums: FloatRows,
    counts: Int64Rows,
    rows: Int32Rows,
) -> None:
    """The three outputs hold the fields of `Totals`, in its order."""
    for i in range(start, stop):
        high, low, total, other_total, y_total, count, pairs = -np.inf, np.inf, 0.0, 0.0, 0.0, 0, 0
        first_x = first_y = (LATEST, 2**31)
        last_x = last_y = (EARLIEST, -1)
        for place in range(bounds[i], bounds[i + 1]):
            ahead = order[min(place + 16, len(order) - 1)]
            prefetch(tallies, ahead)
            prefetch(tallies, ahead + 1)
            tally = tallies[order[place]]
            first: tuple[Any, Any] = (tally.first_time, np.int64(tally.first_row))
            last: tuple[Any, Any] = (tally.last_time, np.int64(tally.last_row))
            high, low, count = max(high, tally.high), min(low, tally.low), count + tally.count
            if tally.sides == HAS_BOTH:
                total, other_total, pairs = (
                    total + tally.sum,
                    other_total + tally.other_sum,
                    pairs + tally.count,
                )
            if tally.sides & HAS_X:
                first_x, last_x = first if first < first_x else first_x, last if last > last_x else last_x
            if tally.sides & HAS_Y:
                first_y, last_y = first if first < first_y else first_y, last if last > last_y else last_y
                y_total += tally.sum if trades else 0.0
        tally = tallies[order[bounds[i]]]
        for field, value in enumerate((high, low, total, other_total, y_total)):
            sums[field, i] = value
        for field, number in enumerate((tally.opens, tally.closes, count, pairs)):
            counts[field, i] = number
        rows[0, i], rows[1, i], rows[4, i], rows[5, i] = tally.key, tally.first_row, last_x[1], last_y[1]
        rows[2, i], rows[3, i] = first_x[1] if last_x[1] >= 0 else -1, first_y[1] if last_y[1] >= 0 else -1


def add_up(trades: bool, tallies: np.ndarray, order: np.ndarray, bounds: np.ndarray) -> Totals:
    """Total `i` is of the tallies `order[bounds[i]:bounds[i + 1]]`."""
    count = len(bounds) - 1
    blocks = [
        empty(fields * count, dtype).reshape(fields, count)
        for fields, dtype in ((5, "f8"), (4, "i8"), (6, "i4"))
    ]
    over(count, lambda start, stop: _add_up(trades, tallies, order, bounds, start, stop, *blocks))
    return Totals(*(column for block in blocks for column in block))
