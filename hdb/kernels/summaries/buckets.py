"""Time buckets aligned to a zone's wall clock."""

from __future__ import annotations

import bisect
import datetime as dt
import functools
from typing import Any

import numpy as np

from hdb.kernels.runtime.loops import EARLIEST, LATEST, Int64s, step
from hdb.kernels.runtime.machine import shifted
from hdb.kernels.runtime.pool import over
from tick.errors import DataError
from tick.values.times import DAY, SECOND, nanoseconds, time_zone

# A grid is an int64 array: the width, then three numbers for each stretch of time with one offset from UTC:
# when it begins, the offset, and whether a bucket runs on into it from the stretch before.
ONE_BUCKET = np.zeros(1, np.int64)
_BEGINS, _OFFSET, _RUNS_ON, _STRETCH = 0, 1, 2, 3
_DAY_S = DAY // SECOND
_YEAR_S = 365 * _DAY_S
_FIRST_YEAR, _LAST_YEAR = -300, 300  # from 1970; nanosecond timestamps reach no further
_MONDAY_TO_EPOCH = 3 * DAY


@step
def bucket_of(grid: Int64s, time: int) -> tuple[int, int]:
    """The first and last instant of the bucket that holds `time`."""
    width = grid[0]
    if width == 0:
        return EARLIEST, LATEST
    own = 1
    while own + _STRETCH < len(grid) and grid[own + _STRETCH + _BEGINS] <= time:
        own += _STRETCH
    stretch, moment = own, time
    while True:
        first = shifted(moment, -(shifted(moment, grid[stretch + _OFFSET]) % width))
        if first > grid[stretch + _BEGINS] or not grid[stretch + _RUNS_ON]:
            first = max(first, grid[stretch + _BEGINS])
            break
        stretch, moment = stretch - _STRETCH, grid[stretch + _BEGINS] - 1
    stretch, moment = own, time
    while True:
        last = shifted(moment, width - 1 - shifted(moment, grid[stretch + _OFFSET]) % width)
        stretch += _STRETCH
        if stretch == len(grid) or last < grid[stretch + _BEGINS] - 1:
            return first, last
        moment = grid[stretch + _BEGINS]
        if not grid[stretch + _RUNS_ON]:
            return first, moment - 1


def _offset_s(zone: dt.tzinfo, second: int) -> int:
    return nanoseconds(dt.datetime.fromtimestamp(second, zone).utcoffset()) // SECOND


@functools.lru_cache(maxsize=4096)
def _changes(zone: dt.tzinfo, year: int) -> list[int]:
    """The seconds at which the zone's offset changes. zoneinfo does not list them, so each day is probed."""
    changes = []
    for day in range(year * _YEAR_S, (year + 1) * _YEAR_S, _DAY_S):
        after = _offset_s(zone, day + _DAY_S)
        if _offset_s(zone, day) != after:
            seconds = range(day, day + _DAY_S + 1)
            changes.append(day + bisect.bisect_left(seconds, True, key=lambda s: _offset_s(zone, s) == after))
    return changes


def _years(times: np.ndarray, unit_ns: int, width_ns: int) -> range:
    ends = over(len(times), lambda start, stop: (times[start:stop].min(), times[start:stop].max()))
    first = (int(np.min(ends)) * unit_ns - width_ns - DAY) // (_YEAR_S * SECOND)
    last = (int(np.max(ends)) * unit_ns + width_ns + DAY) // (_YEAR_S * SECOND)
    return range(min(max(first, _FIRST_YEAR), _LAST_YEAR), min(last, _LAST_YEAR) + 1)


def width_of(every: Any) -> int:
    width_ns = nanoseconds(every)
    if not 0 < width_ns <= LATEST:
        raise DataError(f"a bucket's width must be more than nothing and under 292 years, not {every!r}")
    return width_ns


def grid_for(times: np.ndarray, unit_ns: int, width_ns: int, zone: str | dt.tzinfo) -> np.ndarray:
    """The grid that covers `times`. Buckets count from the zone's 1970-01-01; whole weeks, from a Monday."""
    width, clock = width_ns // unit_ns, time_zone(zone)
    origin = _MONDAY_TO_EPOCH if width_ns % (7 * DAY) == 0 else 0
    years = _years(times, unit_ns, width_ns) if len(times) and clock.utcoffset(None) is None else range(0)

    def offset_at(second: int) -> int:
        return (_offset_s(clock, second) * SECOND + origin) // unit_ns

    grid = [width, EARLIEST, offset_at(years.start * _YEAR_S), False]
    for second in (second for year in years for second in _changes(clock, year)):
        begins, before, offset = second * SECOND // unit_ns, grid[-2], offset_at(second)
        same_reading = (begins - 1 + before) // width == (begins + offset) // width
        if EARLIEST < begins <= LATEST:
            # An hour that the clock repeats is two hourly buckets, but part of one daily bucket.
            grid += [begins, offset, same_reading and width > abs(offset - before)]
    return np.array(grid, np.int64)
