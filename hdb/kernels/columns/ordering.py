"""Rows in order of key, time and arrival, at the least cost that their present order allows."""

from __future__ import annotations

import functools

import numpy as np

from hdb.kernels.columns.gather import take
from hdb.kernels.columns.keys import slot_of
from hdb.kernels.columns.sorting import CountingSort, ascends, sort_runs
from hdb.kernels.columns.views import empty
from hdb.kernels.runtime.loops import EARLIEST, Int32s, Int64s, OutInt32s, OutInt64s, at, loop
from hdb.kernels.runtime.machine import prefetch
from hdb.kernels.runtime.pool import over

_SCAN_ROWS = 256
_SAMPLE_ROWS = 4096
# A slice of one key's day is sorted within the processor's cache.
SLICE_ROWS = 32_768


class Ordering:
    """Run `i` holds the rows of code `keys[i]`, at `edges[i]` to `edges[i + 1]` of the sorted `times`.

    Null keys have the code `key_count`.
    """

    def __init__(
        self,
        times: np.ndarray,
        keys: np.ndarray,
        edges: np.ndarray,
        moved: CountingSort | np.ndarray | None = None,
    ) -> None:
        self.times, self.keys, self.edges, self._moved = times, keys, edges, moved

    @functools.cached_property
    def rows(self) -> np.ndarray | None:
        """The source row of each sorted row, or None if nothing moved."""
        return self._moved.arrange(None) if isinstance(self._moved, CountingSort) else self._moved

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """A column in sorted order."""
        if isinstance(self._moved, CountingSort):
            return self._moved.arrange(values)
        return values if self._moved is None else take(values, self._moved)

    def source_rows(self, places: np.ndarray) -> np.ndarray:
        """The source rows at these places in sorted order; -1 stays -1."""
        return places if self.rows is None else take(self.rows, places, -1)

    def restore(self, values: np.ndarray) -> np.ndarray:
        """A sorted column back in the source's order."""
        return values if self._moved is None else take(values, self._places)

    @functools.cached_property
    def _places(self) -> np.ndarray:
        rows, places = self.rows, empty(len(self.times), np.int32)
        assert rows is not None
        over(len(rows), lambda start, stop: _invert(rows[start:stop], start, places))
        return places


@loop
def _invert(rows: Int32s, first: int, places: OutInt32s) -> None:
    for i in range(len(rows)):
        prefetch(places, rows[at(min(i + 32, len(rows) - 1))])
        places[at(rows[i])] = first + i


@loop
def _find_runs(codes: Int32s, times: Int64s, start: int, stop: int, edges: OutInt32s) -> int:
    """Note each row at which the code changes; -1 if there are too many, or time falls in a run."""
    count = 0
    for block in range(max(start, 1), stop, _SCAN_ROWS):
        end, changes, falls = min(block + _SCAN_ROWS, stop), np.int32(0), False
        for i in range(block, end):
            changes = np.int32(changes | (codes[at(i)] ^ codes[at(i - 1)]))
        for i in range(block, end):
            falls |= times[at(i)] < times[at(i - 1)]
        if changes or falls:
            for i in range(block, end):
                if codes[at(i)] != codes[at(i - 1)]:
                    if count == len(edges):
                        return -1
                    edges[count] = i
                    count += 1
                elif times[at(i)] < times[at(i - 1)]:
                    return -1
    return count


def as_parted(codes: np.ndarray, key_count: int, times: np.ndarray) -> Ordering | None:
    """The rows as they lie, if each key's are together and in order of time."""

    def find(start: int, stop: int) -> np.ndarray | None:
        edges = empty(min(key_count, stop - start), np.int32)
        count = _find_runs(codes, times, start, stop, edges)
        return None if count < 0 else edges[:count]

    found = over(len(codes), find)
    inner = [edges for edges in found if edges is not None]
    if len(inner) < len(found):
        return None
    edges = np.concatenate([[0], *inner, [len(codes)]]) if len(codes) else np.zeros(1, np.int64)
    keys = np.minimum(codes[edges[:-1]].view(np.uint32), key_count).view(np.int32)
    return Ordering(times, keys, edges) if np.bincount(keys, minlength=1).max() <= 1 else None


@loop
def _falls(codes: Int32s, times: Int64s, latest: OutInt64s) -> int:
    """How many rows are earlier than the row before them of the same key."""
    count = 0
    for i in range(len(codes)):
        slot = slot_of(codes[i], len(latest) - 1)
        count += times[i] < latest[slot]
        latest[slot] = times[i]
    return count


def looks_shuffled(codes: np.ndarray, key_count: int, times: np.ndarray) -> bool:
    """A guess from a sample, which decides only how the work is done."""
    sample = slice(None, None, len(codes) // _SAMPLE_ROWS + 1)
    codes, times = codes[sample].copy(), times[sample].copy()
    return _falls(codes, times, np.full(key_count + 1, EARLIEST)) > len(codes) // 16


@loop
def _slice(codes: Int32s, times: Int64s, firsts: Int32s, low: int, scale: float, out: OutInt32s) -> None:
    """Key `k` has the slices `firsts[2k]` to `firsts[2k + 1]`, which divide the day evenly."""
    for i in range(len(codes)):
        slot = slot_of(codes[i], len(firsts) // 2 - 1)
        first, last = firsts[at(2) * slot], firsts[at(2) * slot + at(1)]
        fraction = min(max((float(times[i]) - float(low)) * scale, 0.0), 1.0)
        out[i] = min(first + np.int64(fraction * (last + 1 - first)), last)


def _sort_in_slices(codes: np.ndarray, times: np.ndarray, by_key: CountingSort) -> Ordering:
    """Spread rows by key and time of day at once, so that even a single key's sort uses every core."""
    slices = by_key.sizes[by_key.keys] // SLICE_ROWS + 1
    ranges = np.zeros((len(by_key.sizes), 2), np.int32)
    ranges[by_key.keys, 1] = np.cumsum(slices) - 1
    ranges[by_key.keys, 0] = ranges[by_key.keys, 1] + 1 - slices
    sample = np.sort(times[:: len(times) // _SAMPLE_ROWS + 1])
    low, high = int(sample[len(sample) // 1024]), int(sample[-1 - len(sample) // 1024])  # past any strays
    sliced, scale = empty(len(codes), np.int32), 1 / (high - low + 1)
    over(len(codes), lambda a, b: _slice(codes[a:b], times[a:b], ranges.ravel(), low, scale, sliced[a:b]))
    by_slice = CountingSort(sliced, int(slices.sum()))
    ordered, rows = by_slice.arrange(times), by_slice.arrange(None)
    sort_runs(ordered, rows, by_slice.edges)
    return Ordering(ordered, by_key.keys, by_key.edges, rows)


def sort(codes: np.ndarray, key_count: int, times: np.ndarray, ranks: np.ndarray | None = None) -> Ordering:
    """Runs in order of `ranks[code]`, or else of code."""
    by_key = CountingSort(codes, key_count, ranks)
    if len(codes) > SLICE_ROWS and looks_shuffled(codes, key_count, times):
        return _sort_in_slices(codes, times, by_key)
    ordered = by_key.arrange(times)
    if ascends(ordered, by_key.edges):
        return Ordering(ordered, by_key.keys, by_key.edges, by_key)
    rows = by_key.arrange(None)
    sort_runs(ordered, rows, by_key.edges)
    return Ordering(ordered, by_key.keys, by_key.edges, rows)


def order_by(
    codes: np.ndarray, key_count: int, times: np.ndarray, ranks: np.ndarray | None = None
) -> Ordering:
    """As `sort`, but parted rows stay where they are unless `ranks` asks for another order."""
    parted = as_parted(codes, key_count, times)
    if parted and (ranks is None or np.all(np.diff(np.append(ranks, len(ranks))[parted.keys]) > 0)):
        return parted
    return sort(codes, key_count, times, ranks)
