"""Open, high, low, close and volume for each symbol and time bucket."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.gather import take
from hdb.kernels.columns.source import By, Source
from hdb.kernels.columns.views import empty, from_numbers
from hdb.kernels.runtime.loops import Int32s, Int64s, OutInt32s, OutInt64s, loop
from hdb.kernels.runtime.progress import showing
from hdb.kernels.summaries.buckets import bucket_of
from hdb.kernels.summaries.summary import EXACT, Summary, as_type, ratio, table_of
from hdb.kernels.summaries.tallies import Totals
from tick.errors import DataError

MAX_EMPTY_BARS = 50_000_000


def bars(
    trades: Any,
    every: Any,
    zone: str = "UTC",
    fill: bool = False,
    *,
    on: str = "time",
    by: By = "sym",
    price: str = "price",
    size: str = "size",
) -> pa.Table:
    """A bar for each symbol and bucket with trades, in order of symbol and time; `time <= trade < end`.

    Buckets are aligned to the wall clock of `zone`. `fill` adds the empty bars between each symbol's first
    and last, at the last close and with no volume.
    """
    if every is None:
        raise DataError("bars need a width, such as '1m'")
    with showing("bars"):
        summary = Summary(Source(trades, "trades"), price, size, True, on, by, every, zone)
        totals = _with_empty_bars(summary.totals, summary.grid) if fill else summary.totals
        prices, priced, is_whole = summary.x, totals.high >= totals.low, pa.types.is_integer(summary.y.type)
        if is_whole and max(totals.y_sum.max(initial=0), -totals.y_sum.min(initial=0)) >= EXACT:
            raise DataError(f"a bar's sum of {summary.source.where(size)} is beyond 2**53; pass it as floats")
        close = summary.picked(prices, totals.last_x)
        high, low = as_type(totals.high, prices.type, priced), as_type(totals.low, prices.type, priced)
        if fill:
            high, low = high.fill_null(close), low.fill_null(close)
        volume_type = pa.int64() if is_whole else pa.float64()
        columns = {
            **summary.bucket_columns(totals, on),
            "open": summary.picked(prices, totals.first_x),
            "high": high,
            "low": low,
            "close": close,
            "volume": as_type(totals.y_sum, volume_type, (totals.last_y >= 0) | (totals.rows == 0)),
            "vwap": ratio(totals.other_sum, totals.sum),
            "count": from_numbers(totals.rows, pa.int64()),
        }
        return table_of(summary.key_columns(totals), columns)


@loop
def _list_buckets(keys: Int32s, opens: Int64s, grid: Int64s, follows: OutInt32s, edges: OutInt64s) -> int:
    """For every bucket from each key's first bar to its last: the latest bar so far, and both ends.

    With empty outputs, only count them.
    """
    count = 0
    for bar in range(len(keys)):
        time, has_next = opens[bar], bar + 1 < len(keys) and keys[bar + 1] == keys[bar]
        while count <= len(keys) + MAX_EMPTY_BARS:
            closes = bucket_of(grid, time)[1]
            if len(follows):
                follows[count], edges[2 * count], edges[2 * count + 1] = bar, time, closes
            time, count = closes + 1, count + 1
            if not has_next or time >= opens[bar + 1]:
                break
    return count


def _with_empty_bars(totals: Totals, grid: np.ndarray) -> Totals:
    count = _list_buckets(totals.key, totals.opens, grid, np.empty(0, np.int32), np.empty(0, np.int64))
    if count > len(totals.key) + MAX_EMPTY_BARS:
        raise DataError(f"fill=True would make over {MAX_EMPTY_BARS:,} bars; use wider bars or fewer symbols")
    follows, edges = empty(count, np.int32), empty(2 * count, np.int64)
    _list_buckets(totals.key, totals.opens, grid, follows, edges)
    filled = Totals(*(take(column, follows) for column in totals))
    is_empty = edges[::2] != filled.opens
    filled.opens[:], filled.closes[:] = edges[::2], edges[1::2]
    last_priced = np.maximum.accumulate(np.where(totals.last_x >= 0, np.arange(len(totals.key)), 0))
    last_close = np.where(totals.key[last_priced] == totals.key, totals.last_x[last_priced], -1)
    filled.first_x[is_empty] = filled.last_x[is_empty] = last_close[follows[is_empty]]
    filled.high[is_empty] = np.nan
    for column in (filled.rows, filled.y_sum, filled.sum):
        column[is_empty] = 0
    return filled
