"""Aggregates over each key's latest rows, by time or by count.

As in `hdb.window_join`, a window is an older part summed backward from a pivot and a newer part summed
forward. So the cost does not depend on the width, and nothing is subtracted: a huge value leaves no trace.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtp.intraday.codes import at
from rtp.operators.groups import Groups, floats_of, grown, kind_of, parse_aggregate, times_of
from tick.errors import DataError
from tick.jit import kernel, step
from tick.values.batch import Batch
from tick.values.cells import Cells
from tick.values.times import nanoseconds

FUNCTIONS = ("min", "max", "first", "last", "count", "sum", "mean", "weighted_mean", "variance", "std")
_MIN, _MAX, _FIRST, _LAST, _COUNT, _SUM, _MEAN, _WEIGHTED_MEAN, _VARIANCE, _STD = range(len(FUNCTIONS))
# A summary is a weight (0 for none), a value, and for a variance the sum of squared deviations.
Summary = tuple[float, float, float]
_ROW = np.dtype([("time", "i8"), ("weight", "f8"), ("value", "f8"), ("squares", "f8")])
# A group's rows lie in a ring within one pool; `oldest`, `pivot` and `count` count its rows from the first.
_RING = np.dtype(
    [(name, "i8") for name in ("base", "size", "oldest", "pivot", "count", "latest")] + _ROW.descr[1:]
)
_FIRST_RING_ROWS = 4
_EXACT = 2**53


@step
def _joined(function: int, older: Summary, newer: Summary) -> Summary:
    weight = older[0] + newer[0]
    if _COUNT <= function <= _WEIGHTED_MEAN:
        return weight, older[1] + newer[1], 0.0
    if older[0] == 0 or newer[0] == 0:
        return newer if older[0] == 0 else older
    if function == _MIN:
        return weight, min(older[1], newer[1]), 0.0
    if function == _MAX:
        return weight, max(older[1], newer[1]), 0.0
    if function <= _LAST:
        return weight, older[1] if function == _FIRST else newer[1], 0.0
    gap, share = newer[1] - older[1], newer[0] / weight  # Chan's update, which keeps precision on prices
    return weight, older[1] + gap * share, older[2] + newer[2] + gap * gap * older[0] * share


@step
def _summary(holder: Any) -> Summary:
    return holder.weight, holder.value, holder.squares


@step
def _keep(holder: Any, summary: Summary) -> None:
    holder.weight, holder.value, holder.squares = summary


@step
def _place(ring: Any, number: int) -> Any:
    return at(ring.base + (number & (ring.size - 1)))


@kernel(_nrt=False, error_model="numpy")
def _roll(
    function: int,
    width: int,
    start: int,
    inputs: tuple[np.ndarray, ...],
    rings: np.ndarray,
    pool: np.ndarray,
    used: int,
    out: np.ndarray,
) -> tuple[int, int]:
    """Gives the row reached (not the last if the pool is too small), and how much of the pool is used."""
    groups, times, values, weights = inputs
    for number in range(start, len(groups)):
        row = at(number)
        ring = rings[at(groups[row])]
        time = max(times[row], ring.latest) if len(times) else ring.count
        while ring.oldest < ring.count and time - pool[_place(ring, ring.oldest)].time > width:
            ring.oldest += 1
        if ring.oldest > ring.pivot:
            total = (0.0, 0.0, 0.0)
            _keep(ring, total)
            for earlier in range(ring.count - 1, ring.oldest - 1, -1):
                total = _joined(function, _summary(pool[_place(ring, earlier)]), total)
                _keep(pool[_place(ring, earlier)], total)
            ring.pivot = ring.count
        if ring.count - ring.oldest == ring.size:
            size = max(_FIRST_RING_ROWS, 2 * ring.size)
            if used + size > len(pool):
                return number, used
            for earlier in range(ring.oldest, ring.count):
                pool[used + (earlier & (size - 1))] = pool[_place(ring, earlier)]
            ring.base, ring.size, used = used, size, used + size
        weight = weights[row] if len(weights) else 1.0
        own = (
            (weight, values[row] * weight, 0.0)
            if values[row] == values[row] and weight == weight
            else (0.0, 0.0, 0.0)
        )
        newest = pool[_place(ring, ring.count)]
        newest.time = ring.latest = time
        _keep(newest, own)
        _keep(ring, _joined(function, _summary(ring), own))
        ring.count += 1
        total = _summary(ring)
        if ring.oldest < ring.pivot:
            total = _joined(function, _summary(pool[_place(ring, ring.oldest)]), total)
        out[row] = _finished(function, total)
    return len(groups), used


@step
def _finished(function: int, total: Summary) -> float:
    weight, value, squares = total
    if function == _COUNT:
        return weight
    if function >= _VARIANCE:
        return (
            np.nan
            if weight < 2
            else squares / (weight - 1)
            if function == _VARIANCE
            else np.sqrt(squares / (weight - 1))
        )
    return np.nan if weight == 0 else value / weight if function >= _MEAN else value


class _Window:
    def __init__(self, name: str, spec: Any) -> None:
        self._name = name
        self._function, self._columns = parse_aggregate(name, spec, FUNCTIONS)
        self._rings, self._pool, self._used = np.zeros(0, _RING), np.zeros(1_024, _ROW), 0

    def read(self, batch: Batch) -> list[np.ndarray]:
        columns = [floats_of(batch, name) for name in self._columns] or [np.frombuffer(bytes(8 * len(batch)))]
        return [*columns, np.frombuffer(b"")][:2]

    def scan(
        self, batch: Batch, width: int, inputs: tuple[np.ndarray, ...], groups: int
    ) -> tuple[str, Cells]:
        self._rings, out, done = grown(self._rings, groups), np.empty(len(batch)), 0
        while True:
            done, self._used = _roll(
                self._function, width, done, inputs, self._rings, self._pool, self._used, out
            )
            if done == len(batch):
                break
            self._pool = grown(self._pool, len(self._pool) + 1)
        valid = out == out
        flags = None if valid.all() else valid.tobytes()
        if self._function != _COUNT and (self._function > _SUM or kind_of(batch, self._columns[0])[0] == "f"):
            return "float64", Cells(out.tobytes(), 8, flags)
        whole = np.where(valid, out, 0)
        if np.abs(whole).max(initial=0) >= _EXACT:
            raise DataError(f"{self._name}: an integer is beyond 2**53; pass the column as floats")
        return "int64", Cells(whole.astype(np.int64).tobytes(), 8, flags)


class Rolling:
    """`Rolling("1m", high=("max", "price"))` or `Rolling(rows=20, spread=("std", "price"))`.

    A row's window is its key's rows so far with times from `window` before its own, both ends included,
    or the last `rows` of them. A tick older than one before it counts as of that one's time.
    """

    def __init__(
        self,
        window: Any = None,
        *,
        rows: int | None = None,
        by: str | Sequence[str] | None = "sym",
        **aggregates: Any,
    ) -> None:
        self._by_time = rows is None
        if (window is None) == (rows is None):
            raise DataError("Rolling needs a window such as '1m', or rows=, and not both")
        self._width = nanoseconds(window) if rows is None else int(rows) - 1
        if not 0 <= self._width < 1 << 62:
            raise DataError(f"the window {rows if window is None else window!r} is out of range")
        self._groups = Groups(by, aggregates)
        self._windows = {name: _Window(name, spec) for name, spec in aggregates.items()}

    def scan(self, data: Any) -> Batch:
        """Adds rows, and gives for each its keys and the aggregates of its window."""
        batch = Batch.from_table(data)
        read = {name: window.read(batch) for name, window in self._windows.items()}
        times = times_of(batch) if self._by_time else np.frombuffer(b"", np.int64)
        groups = self._groups.encode(batch)
        columns = {
            name: window.scan(batch, self._width, (groups, times, *read[name]), self._groups.count)
            for name, window in self._windows.items()
        }
        return Batch.named(**self._groups.columns_in(batch), **columns)
