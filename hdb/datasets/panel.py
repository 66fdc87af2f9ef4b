"""For each trading day and security, the latest value known before that day's open.

One pass drops each row into the cell of the first day that may see it, and a second carries cells forward.
"""

from __future__ import annotations

import datetime as dt

import numpy as np
import pyarrow as pa

from hdb.checks.calendar import TradingCalendar
from hdb.datasets.revisions import History, alphabetical, in_key_order, pick
from hdb.kernels.columns.views import empty, filled, from_numbers, numbers
from hdb.kernels.runtime import pool
from hdb.kernels.runtime.loops import (
    EARLIEST,
    LATEST,
    Bytes,
    Int32s,
    Int64s,
    OutInt32s,
    OutInt64s,
    at,
    loop,
    step,
)
from tick.errors import DataError
from tick.values.schema import TYPES
from tick.values.times import date_of, day_number

MAX_CELLS = 2**31 - 1
_YEARS = range(1900, 2100)
_NONE = -1


def sessions(calendar: str, first: dt.date, last: dt.date) -> tuple[np.ndarray, np.ndarray]:
    """The trading days' numbers, and their opening times."""
    exchange = TradingCalendar(calendar)
    for date in (first, last):
        if date.year not in _YEARS or not exchange.knows(date):
            raise DataError(f"the calendar {calendar} does not reach {date}")
    days = range(day_number(first), day_number(last) + 1)
    found = [(day, session.open) for day in days if (session := exchange.session(date_of(day)))]
    return np.array([day for day, _ in found], np.int32), np.array([time for _, time in found], np.int64)


def panel(history: History, days: np.ndarray, opens: np.ndarray) -> pa.Table:
    rows = history.rows
    codes, sids = alphabetical(rows["sid"])
    width, cells = len(sids), len(sids) * len(days)
    if cells > MAX_CELLS:
        raise DataError(
            f"{len(days):,} days of {width:,} securities are over {MAX_CELLS:,} rows; ask for fewer days"
        )
    dates, stamps = numbers(rows["asof_date"]), numbers(rows["timestamp"])
    withdrawn, earlier = history.withdrawn.view(np.uint8), np.empty(0, np.int32)
    if withdrawn.any():
        order = in_key_order(rows)[0]
        earlier = np.empty(len(rows), np.int32)
        earlier[order] = np.where(np.append(False, np.diff(codes[order]) == 0), np.roll(order, 1), _NONE)

    grid = filled(cells, _NONE, np.int32)
    lanes = pool.threads() if cells > pool.SPAN_ROWS else 1

    def fill(lane: int) -> None:
        low, high = width * lane // lanes, width * (lane + 1) // lanes
        _drop_in(codes, dates, stamps, opens, width, low, high, grid)
        best, shown = np.full(width, EARLIEST), np.full(width, _NONE, np.int32)
        _carry(dates, stamps, withdrawn, earlier, opens, low, high, best, shown, grid)

    pool.run(fill, range(lanes))
    day_cells, sid_cells = (empty(cells, np.int32).reshape(len(days), width) for _ in range(2))
    pool.run(
        lambda pair: np.copyto(*pair),
        [(day_cells, days[:, None]), (sid_cells, np.arange(width, dtype=np.int32))],
    )
    found = pick(
        rows.drop_columns([name for name in rows.column_names if name.lower() in ("date", "sid")]), grid
    )
    found = found.add_column(0, "sid", pa.DictionaryArray.from_arrays(sid_cells.ravel(), sids, safe=False))
    return found.add_column(0, "date", from_numbers(day_cells.ravel(), TYPES["date"]))


@step
def _rank(dates: Int32s, row: int) -> int:
    """A later date wins, and for one date, the later revision."""
    return np.int64(dates[at(row)]) << 32 | row  # type: ignore[return-value]


@loop
def _drop_in(
    codes: Int32s,
    dates: Int32s,
    stamps: Int64s,
    opens: Int64s,
    width: int,
    low: int,
    high: int,
    grid: OutInt32s,
) -> None:
    """Only the securities from `low` to `high`. Stamps from `since` to `until` are first seen on `day`."""
    day, since, until = 0, LATEST, EARLIEST
    for row in range(len(codes)):
        code = codes[row]
        if code < low or code >= high:
            continue
        stamp = stamps[row]
        if stamp < since or stamp >= until:
            day, stop = 0, len(opens)
            while day < stop:
                middle = (day + stop) >> 1
                day, stop = (middle + 1, stop) if opens[middle] <= stamp else (day, middle)
            since = opens[day - 1] if day else EARLIEST
            until = opens[day] if day < len(opens) else LATEST
        if day < len(opens):
            cell = at(day * width + code)
            if grid[cell] == _NONE or dates[row] >= dates[at(grid[cell])]:
                grid[cell] = row


@loop
def _carry(
    dates: Int32s,
    stamps: Int64s,
    withdrawn: Bytes,
    earlier: Int32s,
    opens: Int64s,
    low: int,
    high: int,
    best: OutInt64s,
    shown: OutInt32s,
    grid: OutInt32s,
) -> None:
    """`earlier` links each row to the one before it by date and arrival; it is empty if none is withdrawn."""
    for day in range(len(opens)):
        for code in range(low, high):
            cell = at(day * len(best) + code)
            if grid[cell] != _NONE:
                best[at(code)] = max(best[at(code)], _rank(dates, np.int64(grid[cell])))
                row = best[at(code)] & 0xFFFFFFFF
                ended = EARLIEST
                while len(earlier) and row != _NONE:  # back to the latest date that still stands
                    if stamps[row] < opens[day] and dates[row] != ended:
                        if not withdrawn[row]:
                            break
                        ended = dates[row]
                    row = earlier[row]
                shown[at(code)] = row
            grid[cell] = shown[at(code)]
