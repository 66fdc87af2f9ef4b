"""Bid and ask statistics."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.source import By, Source, floats
from hdb.kernels.columns.views import from_numbers
from hdb.kernels.runtime.loops import Floats, Int64s, OutFloats, loop
from hdb.kernels.runtime.pool import over
from hdb.kernels.runtime.progress import showing
from hdb.kernels.summaries.summary import Summary, as_type, ratio, table_of
from hdb.kernels.summaries.tallies import Totals
from tick.errors import DataError


def quote_stats(
    quotes: Any,
    by: By = None,
    *,
    every: Any = None,
    zone: str = "UTC",
    time_weighted: bool = False,
    on: str | None = "time",
    bid: str = "bid",
    ask: str = "ask",
) -> pa.Table:
    """Extremes, averages, first and last of bid and ask: one row, or one for each key and bucket of `every`.

    First and last go by time, then arrival; with `on=None`, or no `time` column, by arrival alone.
    `time_weighted` adds `twa_spread`, in which each quote counts for as long as it stood.
    """
    with showing("quote statistics"):
        source = Source(quotes, "quotes")
        if on == "time" and on not in source.names and every is None and not time_weighted:
            on = None
        if time_weighted and on is None:
            raise DataError("a time-weighted spread needs a time column, but on=None")
        summary = Summary(source, bid, ask, False, on, by, every, zone)
        totals, bids, asks = summary.totals, summary.x, summary.y
        if not (source.rows or summary.by or every is not None):
            totals = _of_no_rows(totals)
        columns = {} if on is None or every is None else summary.bucket_columns(totals, on)
        columns |= {
            "max_bid": as_type(totals.high, bids.type, totals.last_x >= 0),
            "min_ask": as_type(totals.low, asks.type, totals.last_y >= 0),
            "avg_mid": ratio(totals.sum, 2 * totals.pairs),
            "avg_spread": ratio(totals.other_sum, totals.pairs),
            "first_bid": summary.picked(bids, totals.first_x),
            "first_ask": summary.picked(asks, totals.first_y),
            "last_bid": summary.picked(bids, totals.last_x),
            "last_ask": summary.picked(asks, totals.last_y),
            "count": from_numbers(totals.rows, pa.int64()),
        }
        if time_weighted:
            columns["twa_spread"] = _time_weighted_spread(summary, totals)
        return table_of(summary.key_columns(totals), columns)


def _of_no_rows(like: Totals) -> Totals:
    """One total with nothing in it. The int32 fields are rows, where -1 is none."""
    return Totals(*(np.full(1, -(column.dtype == np.int32), column.dtype) for column in like))


@loop
def _weigh(
    opens: Int64s,
    closes: Int64s,
    counts: Int64s,
    starts: Int64s,
    carries: Int64s,
    times: Int64s,
    bids: Floats,
    asks: Floats,
    bucketed: bool,
    weighted: OutFloats,
    lengths: OutFloats,
) -> None:
    """Total `i` has the sorted rows from `starts[i]`. If `carries[i]`, the row before stands as it opens."""
    for i in range(len(counts)):
        stop, total, length = starts[i] + counts[i], 0.0, 0.0
        for row in range(starts[i] - carries[i], stop):
            begins = max(times[row], opens[i])
            ends = times[row + 1] if row + 1 < stop else closes[i] + 1 if bucketed else begins
            spread = asks[row] - bids[row]
            if spread == spread and ends > begins:
                total += spread * (ends - begins)
                length += ends - begins
        weighted[i], lengths[i] = total, length


def _time_weighted_spread(summary: Summary, totals: Totals) -> pa.Array:
    weighted, lengths = np.zeros((2, len(totals.key)))
    if not summary.source.rows:
        return ratio(weighted, lengths)
    ordering = summary.ordering()
    run_starts = np.zeros(summary.key_count + 1, np.int64)
    run_starts[ordering.keys] = ordering.edges[:-1]
    # A key's totals are in order of time, so they divide its run from the start.
    before = np.cumsum(totals.rows) - totals.rows
    is_first = np.diff(totals.key, prepend=-1) != 0
    starts = run_starts[totals.key] + before - np.maximum.accumulate(before * is_first)
    carries, bucketed = (~is_first).astype(np.int64), bool(summary.grid[0])
    rows = ordering.times, ordering.arrange(floats(summary.x)), ordering.arrange(floats(summary.y))

    def weigh(start: int, stop: int) -> None:
        own = slice(*before.searchsorted((start, stop)))
        buckets = totals.opens[own], totals.closes[own], totals.rows[own]
        _weigh(*buckets, starts[own], carries[own], *rows, bucketed, weighted[own], lengths[own])

    over(summary.source.rows, weigh)
    return ratio(weighted, lengths)
