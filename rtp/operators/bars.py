"""Live bars, bucketed by tick time and released by the log's clock."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hdb.kernels.summaries.buckets import bucket_of, grid_for, width_of
from rtp.intraday.codes import Codes, at
from rtp.operators.groups import Groups, Numbers, grown, kind_of, times_of
from rtp.operators.running import Aggregate
from tick.jit import kernel
from tick.values.batch import Batch
from tick.values.cells import Cells
from tick.values.schema import schema
from tick.values.times import instant, time_zone

_GROUP, _OPENS, _ENDS = range(3)
_NEVER = np.iinfo(np.int64).max


@kernel(_nrt=False)
def _buckets(grid: np.ndarray, groups: np.ndarray, times: np.ndarray, keys: np.ndarray) -> None:
    first, last = 1, 0
    for number in range(len(times)):
        row = at(number)
        if not first <= times[row] <= last:
            first, last = bucket_of(grid, times[row])
        keys[row, _GROUP], keys[row, _OPENS], keys[row, _ENDS] = groups[row], first, last + 1


@kernel(_nrt=False)
def _open_and_close(
    bars: np.ndarray,
    times: np.ndarray,
    prices: np.ndarray,
    valid: np.ndarray,
    when: np.ndarray,
    ends: np.ndarray,
) -> None:
    """By tick time, so that a late tick can still open a bar. `when` starts at the far future."""
    for number in range(len(bars)):
        row = at(number)
        bar, price, time = at(bars[row]), prices[row], times[row]
        if price == price and (not len(valid) or valid[row]):
            if when[bar, 0] == _NEVER or time >= when[bar, 1]:
                when[bar, 1], ends[bar, 1] = time, price
            if time < when[bar, 0]:
                when[bar, 0], ends[bar, 0] = time, price


class Bars:
    """The bars of `hdb.bars`, as trades arrive. `update` takes trades; `close` gives what is ready.

    A late tick revises its bar, and the next `close` gives that bar again: the last row for a symbol
    and time is the right one.
    """

    schema = schema(
        time="timestamp",
        sym="symbol",
        end="timestamp",
        **dict.fromkeys(("open", "high", "low", "close"), "float64"),
        volume="int64",
        vwap="float64",
        count="int64",
    )

    def __init__(
        self,
        every: Any,
        zone: str = "UTC",
        *,
        by: str | Sequence[str] | None = "sym",
        price: str = "price",
        size: str = "size",
    ) -> None:
        self._width_ns, self._zone, self._price_name = width_of(every), time_zone(zone), price
        self._groups, self._bars = Groups(by), Codes()
        specs: dict[str, Any] = {"high": ("max", price), "low": ("min", price), "volume": ("sum", size)}
        specs |= {"vwap": ("weighted_mean", price, size), "count": "count"}
        self._aggregates = {name: Aggregate(name, spec) for name, spec in specs.items()}
        self._price = Numbers(price, "float64")
        self._when, self._ends = np.zeros((0, 2), np.int64), np.zeros((0, 2))
        self._changed: list[np.ndarray] = []

    def update(self, data: Any) -> None:
        batch = Batch.from_table(data)
        if not len(batch):
            return
        if not self._bars.count:
            self._price = Numbers(self._price_name, kind_of(batch, self._price_name))
            self._ends = self._ends.astype(self._price.dtype)
        inputs = [(aggregate, aggregate.read(batch)) for aggregate in self._aggregates.values()]
        times, keys = times_of(batch), np.empty((len(batch), 3), np.int64)
        _buckets(grid_for(times, 1, self._width_ns, self._zone), self._groups.encode(batch), times, keys)
        bars = self._bars.encode(Cells(keys.data.cast("B"), keys.strides[0]))
        for aggregate, read in inputs:
            aggregate.add(bars, self._bars.count, read)
        self._when, self._ends = (
            grown(self._when, self._bars.count, _NEVER),
            grown(self._ends, self._bars.count),
        )
        _open_and_close(bars, times, *self._price.read(batch), self._when, self._ends)
        self._changed.append(self._bars.distinct(bars))
        if len(self._changed) > 1_000:
            self._changed = [self._bars.distinct(np.concatenate(self._changed))]

    def close(self, now: Any = None) -> Batch:
        """The new or revised bars that end by `now`, such as `ctx.time`; with None, the open ones too."""
        changed = self._bars.distinct(np.concatenate([np.empty(0, np.int32), *self._changed]))
        is_due = self._keys(changed)[:, _ENDS] <= (_NEVER if now is None else instant(now))
        self._changed = [changed[~is_due]]
        return self._rows(changed[is_due])

    def table(self) -> Batch:
        """Every bar so far."""
        return self._rows(np.arange(self._bars.count))

    def _keys(self, bars: np.ndarray) -> np.ndarray:
        return self._bars.words(bars).view(np.int64).reshape(len(bars), 3)

    def _rows(self, bars: np.ndarray) -> Batch:
        bars = np.sort(bars)  # by first tick, however the stream was cut
        keys, priced = self._keys(bars), self._when[bars, 0] != _NEVER
        columns = {name: (one.kind, one.of(bars)) for name, one in self._aggregates.items()}
        opening, closing = (
            (self._price.kind, self._price.write(self._ends[bars, n], priced)) for n in (0, 1)
        )
        return Batch.named(
            time=("timestamp", Cells(keys[:, _OPENS].tobytes(), 8)),
            **self._groups.columns(keys[:, _GROUP]),
            end=("timestamp", Cells(keys[:, _ENDS].tobytes(), 8)),
            open=opening,
            high=columns.pop("high"),
            low=columns.pop("low"),
            close=closing,
            **columns,
        )
