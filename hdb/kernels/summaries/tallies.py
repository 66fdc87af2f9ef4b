"""The one accumulator behind bars and quote statistics.

A tally summarises two columns, x and y, over some rows of one key and time bucket. Any rows can be tallied
apart and the tallies added up later, which is how threads (or the batches of a stream) share the work.

|        | x     | y    | high  | low   | sums                 |
|--------|-------|------|-------|-------|----------------------|
| quotes | bid   | ask  | max x | min y | x + y, and y - x     |
| trades | price | size | max x | min x | y, and x times y     |
"""

from __future__ import annotations

from typing import Annotated, Any

import numba
import numpy as np

from hdb.kernels.columns.keys import slot_of
from hdb.kernels.runtime.loops import Floats, Int32s, Int64s, OutInt32s, array_of, at, loop, step
from hdb.kernels.runtime.machine import prefetch, vector_add, vector_max, vector_min
from hdb.kernels.summaries.buckets import bucket_of


def _record(**fields: str) -> np.dtype:
    return np.dtype([(name, kind) for kind, names in fields.items() for name in names.split()], align=True)


# Rows that lack x or y are tallied apart, by `sides`, so that the loop over rows need not test for NaN.
HAS_X, HAS_Y, HAS_BOTH = 1, 2, 3
TALLY = _record(
    f8="high low sum other_sum",
    i8="first_time last_time opens closes",
    i4="count first_row last_row key sides",
)
# The rows are those of the first and last x and y that are not missing, or -1.
TOTAL = _record(
    f8="high low sum other_sum paired_sum",
    i8="opens closes count x_count y_count pair_count first_x_time first_y_time last_x_time last_y_time",
    i4="key row first_x first_y last_x last_y",
)
Tallies = Annotated[np.ndarray, array_of(numba.from_dtype(TALLY), writable=True)]
Totals = Annotated[np.ndarray, array_of(numba.from_dtype(TOTAL), writable=True)]
TOO_SHUFFLED = -1
_BLOCK = 256


@step
def _terms(trades: bool, x: float, y: float) -> tuple[float, float, float]:
    """What a row offers to the low, and adds to the two sums."""
    return (x, y, x * y) if trades else (y, x + y, y - x)


@step
def _open(tally: Any, grid: Int64s, key: int, sides: int, time: int, row: int) -> None:
    tally.opens, tally.closes = bucket_of(grid, time)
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


@loop
def tally_rows(
    trades: bool,
    codes: Int32s,
    times: Int64s,
    xs: Floats,
    ys: Floats,
    first_row: int,
    grid: Int64s,
    current: OutInt32s,
    tallies: Tallies,
) -> int:
    """Fill `tallies` and return their count, or TOO_SHUFFLED if keys keep going back to earlier buckets.

    Empty `codes` means one key; empty `times`, that rows are in order. `current` is all -1, and has
    `4 * (key_count + 1)` places.
    """
    slots, used, returns = len(current) // 4, 0, 0
    for start in range(0, len(xs), _BLOCK):
        stop = min(start + _BLOCK, len(xs))
        # Most blocks of a parted table belong to one tally and have no NaN: those go at vector speed.
        key = np.int64(slot_of(codes[start], slots - 1)) if len(codes) else 0
        index = current[HAS_BOTH * slots + key]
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
        for i in range(start, stop):
            x, y, time = xs[at(i)], ys[at(i)], times[at(i)] if len(times) else 0
            key = np.int64(slot_of(codes[at(i)], slots - 1)) if len(codes) else 0
            sides = HAS_BOTH if x == x and y == y else (x == x) * HAS_X + (y == y) * HAS_Y
            index = current[at(sides * slots + key)]
            if index < 0 or not tallies[at(index)].opens <= time <= tallies[at(index)].closes:
                returns += index >= 0 and time < tallies[at(index)].opens
                index = current[at(sides * slots + key)] = used
                _open(tallies[at(index)], grid, key, sides, time, first_row + i)
                used += 1
            lower, term, other_term = _terms(trades, x, y)
            _add(tallies[at(index)], x, lower, term, other_term, 1)
            _note_time(tallies[at(index)], time, first_row + i)
        if returns > 1024 + start // 8:
            return TOO_SHUFFLED
    return used


@step
def _begin(total: Any, tally: Any) -> None:
    total.high, total.low, total.sum, total.other_sum, total.paired_sum = -np.inf, np.inf, 0.0, 0.0, 0.0
    total.count = total.x_count = total.y_count = total.pair_count = 0
    total.first_x = total.first_y = total.last_x = total.last_y = -1
    total.opens, total.closes, total.key, total.row = tally.opens, tally.closes, tally.key, tally.first_row


@step
def _precedes(time: int, row: int, other_time: int, other_row: int) -> bool:
    return time < other_time or (time == other_time and row < other_row)


@loop
def add_up(trades: bool, tallies: Tallies, order: Int32s, totals: Totals) -> int:
    """Add tallies, which `order` sorts by key and bucket, into one total for each; return their count."""
    count = 0
    for place in range(len(order)):
        prefetch(tallies, order[min(place + 16, len(order) - 1)])
        tally = tallies[order[place]]
        if count == 0 or totals[count - 1].key != tally.key or totals[count - 1].opens != tally.opens:
            _begin(totals[count], tally)
            count += 1
        total = totals[count - 1]
        total.count += tally.count
        total.high, total.low = max(total.high, tally.high), min(total.low, tally.low)
        if tally.sides == HAS_BOTH:
            total.pair_count += tally.count
            total.paired_sum += tally.sum
            total.other_sum += tally.other_sum
        if tally.sides & HAS_X:
            if not total.x_count or _precedes(
                tally.first_time, tally.first_row, total.first_x_time, total.first_x
            ):
                total.first_x_time, total.first_x = tally.first_time, tally.first_row
            if not total.x_count or _precedes(
                total.last_x_time, total.last_x, tally.last_time, tally.last_row
            ):
                total.last_x_time, total.last_x = tally.last_time, tally.last_row
            total.x_count += tally.count
        if tally.sides & HAS_Y:
            if not total.y_count or _precedes(
                tally.first_time, tally.first_row, total.first_y_time, total.first_y
            ):
                total.first_y_time, total.first_y = tally.first_time, tally.first_row
            if not total.y_count or _precedes(
                total.last_y_time, total.last_y, tally.last_time, tally.last_row
            ):
                total.last_y_time, total.last_y = tally.last_time, tally.last_row
            total.y_count += tally.count
            if trades:
                total.sum += tally.sum
    return count
