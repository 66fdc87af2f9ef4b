"""Open, high, low, close and volume for each symbol and time bucket."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.source import By, Source
from hdb.kernels.columns.views import empty, from_numbers
from hdb.kernels.runtime.loops import Int64s, loop
from hdb.kernels.runtime.progress import showing
from hdb.kernels.summaries.buckets import bucket_of
from hdb.kernels.summaries.summary import EXACT, Summary, as_type, ratio, table_of
from hdb.kernels.summaries.tallies import TOTAL, Totals
from tick.errors import DataError

MAX_FILLED_BARS = 50_000_000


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
        prices, priced, count = summary.x, totals["x_count"] > 0, totals["count"].copy()
        is_whole = pa.types.is_integer(summary.y.type)
        if is_whole and abs(totals["sum"]).max(initial=0) >= EXACT:
            raise DataError(f"a bar's sum of {summary.source.where(size)} is beyond 2**53; pass it as floats")
        close = summary.picked(prices, totals["last_x"])
        high, low = as_type(totals["high"], prices.type, priced), as_type(totals["low"], prices.type, priced)
        if fill:
            high, low = high.fill_null(close), low.fill_null(close)
        volume_type = pa.int64() if is_whole else pa.float64()
        columns = {
            **summary.bucket_columns(totals, on),
            "open": summary.picked(prices, totals["first_x"]),
            "high": high,
            "low": low,
            "close": close,
            "volume": as_type(totals["sum"], volume_type, (totals["y_count"] > 0) | (count == 0)),
            "vwap": ratio(totals["other_sum"], totals["paired_sum"]),
            "count": from_numbers(count, pa.int64()),
        }
        return table_of(summary.key_columns(totals), columns)


@loop
def _fill(totals: Totals, grid: Int64s, out: Totals) -> int:
    """Copy each bar to `out` with the empty ones before it, or only count them all if `out` is empty."""
    count, close = 0, -1
    for i in range(len(totals)):
        if i == 0 or totals[i].key != totals[i - 1].key:
            close = -1
        else:
            opens = totals[i - 1].closes + 1
            while opens < totals[i].opens and count <= MAX_FILLED_BARS:
                closes = bucket_of(grid, opens)[1]
                if len(out):
                    out[count] = totals[i - 1]
                    bar = out[count]
                    bar.opens, bar.closes, bar.first_x, bar.last_x = opens, closes, close, close
                    bar.count = bar.x_count = bar.y_count = 0
                    bar.sum = bar.paired_sum = 0.0
                opens, count = closes + 1, count + 1
        if len(out):
            out[count] = totals[i]
        close, count = totals[i].last_x if totals[i].x_count else close, count + 1
    return count


def _with_empty_bars(totals: np.ndarray, grid: np.ndarray) -> np.ndarray:
    count = _fill(totals, grid, np.empty(0, TOTAL))
    if count > MAX_FILLED_BARS:
        raise DataError(
            f"fill=True would make over {MAX_FILLED_BARS:,} bars; use wider bars or fewer symbols"
        )
    out = empty(count, TOTAL)
    _fill(totals, grid, out)
    return out
