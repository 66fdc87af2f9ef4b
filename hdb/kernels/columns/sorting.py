"""The loops that put rows in order: a counting sort by code, and a radix sort by time. Both are stable."""

from __future__ import annotations

import numpy as np

from hdb.kernels.columns.gather import load, store
from hdb.kernels.columns.keys import slot_of
from hdb.kernels.columns.views import NO_BYTES, empty
from hdb.kernels.runtime.loops import Bytes, Int32s, Int64s, OutBytes, OutInt32s, OutInt64s, at, loop, step
from hdb.kernels.runtime.machine import leading_zeros, prefetch
from hdb.kernels.runtime.pool import over, run, spans, threads

_RADIX_BITS = 13
_INSERTION_ROWS = 24
_AHEAD = 16


@loop
def _count(codes: Int32s, counts: OutInt32s) -> None:
    for code in codes:
        counts[slot_of(code, len(counts) - 1)] += 1


@loop
def _scatter(codes: Int32s, values: Bytes, width: int, first: int, cursors: OutInt32s, out: OutBytes) -> None:
    """Put each value at its code's cursor. With no values, put the row numbers, counting from `first`."""
    key_count, last = len(cursors) - 1, len(codes) - 1
    for i in range(len(codes)):
        if key_count > 4096:
            prefetch(out, cursors[slot_of(codes[at(min(i + _AHEAD, last))], key_count)] * width)
        slot = slot_of(codes[i], key_count)
        position = np.int64(cursors[slot])
        cursors[slot] = position + 1
        if key_count <= 4096:
            prefetch(out, position * width + 64)
        store(out, position, width, load(values, i, width) if len(values) else first + i)


class CountingSort:
    """Where each row goes when rows are grouped by code: in order of `ranks` or else of code, nulls last."""

    def __init__(self, codes: np.ndarray, key_count: int, ranks: np.ndarray | None = None) -> None:
        self._codes, self._spans = codes, spans(len(codes), threads())
        counts = np.zeros((len(self._spans), key_count + 1), np.int32)
        run(lambda part: _count(codes[slice(*self._spans[part])], counts[part]), range(len(counts)))
        self.sizes = counts.sum(axis=0, dtype=np.int32)
        order = np.flatnonzero(self.sizes).astype(np.int32)
        if ranks is not None:
            order = order[np.argsort(np.append(ranks, np.iinfo(np.int32).max)[order])]
        self.keys = order
        self.edges = np.zeros(len(order) + 1, np.int64)
        np.cumsum(self.sizes[order], out=self.edges[1:])
        self._cursors = np.zeros_like(counts)
        self._cursors[0, order] = self.edges[:-1]
        for part in range(1, len(counts)):
            self._cursors[part] = self._cursors[part - 1] + counts[part - 1]

    def arrange(self, values: np.ndarray | None) -> np.ndarray:
        """`values` in sorted order; for None, the number of the row that goes to each place."""
        out = empty(len(self._codes), np.int32 if values is None else values.dtype)

        def scatter(part: int) -> None:
            start, stop = self._spans[part]
            source = NO_BYTES if values is None else values[start:stop].view(np.uint8)
            cursors = self._cursors[part].copy()
            _scatter(self._codes[start:stop], source, out.itemsize, start, cursors, out.view(np.uint8))

        run(scatter, range(len(self._spans)))
        return out


@step
def descents(times: Int64s, start: int, stop: int) -> int:
    """How many rows of `start + 1` to `stop` are earlier than the row before."""
    count = 0
    for i in range(start + 1, stop):
        count += times[at(i)] < times[at(i - 1)]
    return count


@loop
def _runs_ascend(times: Int64s, edges: Int64s, start: int, stop: int) -> bool:
    """Whether every descent among these rows is at one of `edges`."""
    count = descents(times, start, stop)
    for edge in edges:
        count -= times[edge] < times[edge - 1]
    return count == 0


def ascends(times: np.ndarray, edges: np.ndarray) -> bool:
    """Whether time never falls within a run. Run `i` is rows `edges[i]` to `edges[i + 1]`, and has some."""

    def check(start: int, stop: int) -> bool:
        first, last = edges.searchsorted((max(start, 1), stop))
        return _runs_ascend(times, edges[first:last], max(start - 1, 0), stop)

    return all(over(len(times), check))


@step
def _insertion_sort(times: OutInt64s, rows: OutInt32s, start: int, stop: int) -> None:
    for i in range(start + 1, stop):
        time, row, place = times[at(i)], rows[at(i)], i
        while place > start and times[at(place - 1)] > time:
            times[at(place)], rows[at(place)] = times[at(place - 1)], rows[at(place - 1)]
            place -= 1
        times[at(place)], rows[at(place)] = time, row


@loop
def _sort_runs(
    times: OutInt64s,
    rows: OutInt32s,
    edges: Int64s,
    spare_times: OutInt64s,
    spare_rows: OutInt32s,
    counts: OutInt32s,
    pending: OutInt64s,
) -> None:
    """Split each run by its times' leading bits until the pieces are small, then finish by insertion."""
    for index in range(len(edges) - 1):
        if descents(times, edges[index], edges[index + 1]) == 0:
            continue
        pending[0], pending[1], depth = edges[index], edges[index + 1], 2
        while depth:
            depth -= 2
            start, size = pending[depth], pending[depth + 1] - pending[depth]
            if size <= _INSERTION_ROWS:
                continue
            low = high = times[start]
            for i in range(size):
                low, high = min(low, times[at(start + i)]), max(high, times[at(start + i)])
            if low == high:
                continue
            bits = min(65 - leading_zeros(size), _RADIX_BITS)
            shift = at(max(64 - leading_zeros(high - low) - bits, 0))
            digits = np.int64(at(high - low) >> shift) + 1
            for digit in range(digits):
                counts[digit] = 0
            for i in range(size):
                spare_times[i], spare_rows[i] = times[at(start + i)], rows[at(start + i)]
                counts[at(spare_times[i] - low) >> shift] += 1
            place = start
            for digit in range(digits):
                count, counts[digit] = counts[digit], place
                if count > _INSERTION_ROWS:
                    pending[depth], pending[depth + 1] = place, place + count
                    depth += 2
                place += count
            for i in range(size):
                bucket = at(spare_times[i] - low) >> shift
                target = at(counts[bucket])
                counts[bucket] += 1
                times[target], rows[target] = spare_times[i], spare_rows[i]
        _insertion_sort(times, rows, edges[index], edges[index + 1])


def _sort(times: np.ndarray, rows: np.ndarray, edges: np.ndarray, longest: int) -> None:
    spare = empty(longest, np.int64), empty(longest, np.int32), np.empty(1 << _RADIX_BITS, np.int32)
    _sort_runs(times, rows, edges, *spare, empty(2 * (longest // _INSERTION_ROWS + 1), np.int64))


def sort_runs(times: np.ndarray, rows: np.ndarray, edges: np.ndarray) -> None:
    """Sort each run by time, in place, moving `rows` along."""

    def sort(start: int, stop: int) -> None:
        first, last = edges.searchsorted((start, stop))
        own = edges[first : last + 1]
        _sort(times, rows, own, int(np.diff(own).max(initial=0)))

    over(len(times), sort, 16 * threads())


def sort_by_time(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times in order and their rows, on one thread."""
    times, rows = times.copy(), np.arange(len(times), dtype=np.int32)
    _sort(times, rows, np.array([0, len(times)]), len(times))
    return times, rows
