"""The mid price at fixed horizons from each trade."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.source import By, Source, floats
from hdb.kernels.columns.views import empty, from_numbers, valid_mask
from hdb.kernels.joins.asof import drop_outside
from hdb.kernels.joins.pairing import Pairing, duration, extended, tolerance_ns
from hdb.kernels.runtime.loops import EARLIEST, Floats, Int32s, Int64s, OutBytes, OutFloats, at, clamped, loop
from hdb.kernels.runtime.machine import prefetch
from hdb.kernels.runtime.pool import over
from hdb.kernels.runtime.progress import showing
from tick.errors import DataError
from tick.values.tables import is_column
from tick.values.times import instant


def markouts(
    trades: Any,
    quotes: Any,
    horizons: Sequence[Any],
    tolerance: Any = None,
    *,
    on: str = "time",
    by: By = "sym",
    bid: str = "bid",
    ask: str = "ask",
    until: Any = None,
) -> pa.Table:
    """`trades` with `mid_<horizon>`: the mid of the quote in force that long after each trade.

    It is null if that quote lacks a side or is older than `tolerance`, or if the moment is past `until`, the
    end of the data, which defaults to the time of the last quote of any symbol.
    """
    reach = tolerance_ns(tolerance, on)
    horizons = horizons if is_column(horizons) else [horizons]
    offsets = {f"mid_{horizon}": duration(horizon, "a horizon") for horizon in horizons}
    with showing("markouts"):
        trades, quotes = Source(trades, "trades"), Source(quotes, "quotes")
        if taken := offsets.keys() & trades.names:
            raise DataError(f"{trades.where(min(taken))} has the name of a markout")
        bids, asks = floats(quotes.number_column(bid)), floats(quotes.number_column(ask))
        pairing = Pairing(trades, quotes, on, by)
        unit, end_ns = pairing.unit_ns, None if until is None else instant(until)
        columns = []
        for name, offset in offsets.items():
            rows = pairing.match(offset // unit)
            if reach is not None:
                drop_outside(pairing, rows, -((reach - offset) // unit), offset // unit)
            if end_ns is None:
                end_ns = _last_time(pairing) * unit
            columns.append((name, _mids(pairing.left.times, (end_ns - offset) // unit, rows, bids, asks)))
        return extended(trades, columns)


def _last_time(pairing: Pairing) -> int:
    """Once a match has shown how the quotes are ordered, few of their times need reading."""
    times = pairing.right.times
    if pairing.right_clock.null_count:
        times = times[valid_mask(pairing.right_clock)]
    elif pairing.merges:
        times = times[-1:]
    elif pairing.key_count < len(times) // 1024:
        times = pairing.runs.right.times[pairing.runs.right.edges[1:] - 1]
    return int(times.max(initial=EARLIEST))


@loop
def _mid(
    times: Int64s, latest: int, rows: Int32s, bids: Floats, asks: Floats, out: OutFloats, valid: OutBytes
) -> None:
    for i in range(len(rows)):
        ahead = rows[at(min(i + 32, len(rows) - 1))]
        prefetch(bids, ahead)
        prefetch(asks, ahead)
        row = rows[i]
        mid = (bids[at(row)] + asks[at(row)]) / 2 if row >= 0 and times[i] <= latest else np.nan
        out[i], valid[i] = mid, mid == mid


def _mids(times: np.ndarray, latest: int, rows: np.ndarray, bids: np.ndarray, asks: np.ndarray) -> pa.Array:
    out, valid = empty(len(rows), np.float64), empty(len(rows), np.uint8)
    over(
        len(rows), lambda a, b: _mid(times[a:b], clamped(latest), rows[a:b], bids, asks, out[a:b], valid[a:b])
    )
    return from_numbers(out, pa.float64(), valid.view(bool))
