"""Finding each left row's place among the right rows of its key, when both sides are parted."""

from __future__ import annotations

import enum

import numpy as np

from hdb.kernels.columns.ordering import Ordering
from hdb.kernels.columns.views import empty
from hdb.kernels.runtime.loops import Int64s, OutInt32s, at, clamped, loop, step
from hdb.kernels.runtime.machine import choose, prefetch, shifted
from hdb.kernels.runtime.pool import over

_BLOCK = 32


class Want(enum.IntEnum):
    """What to give for the limit `time + shift`."""

    BOUNDARY = 0  # the place just past the rows at or before it
    LAST_UP_TO = 1  # the last row at or before it, or -1
    FIRST_AFTER = 2  # the first row after it, or -1


@step
def _halve(times: Int64s, place: int, half: int, limit: int) -> int:
    return choose(times[at(place + half - 1)] <= limit, place + half, place)


@step
def _gallop(times: Int64s, place: int, end: int, limit: int, stride: int) -> int:
    """A place up to `end` that is past every time at or before `limit`, and not far past."""
    while place + stride < end and times[at(place + stride)] <= limit:
        place += stride
        stride *= 2
    return min(place + stride, end)


@step
def _seek_block(
    times: Int64s,
    first: int,
    stop: int,
    shift: int,
    right_times: Int64s,
    place: int,
    size: int,
    out: OutInt32s,
) -> None:
    """Binary searches among `size` right rows from `place`, four at a time so that their waits overlap."""
    for i in range(first, stop, 4):
        j, k, m = min(i + 1, stop - 1), min(i + 2, stop - 1), min(i + 3, stop - 1)
        for line in range(0, 64, 8):
            prefetch(right_times, place + size + (i - first) * 16 + line)
        limit_i, limit_j = shifted(times[at(i)], shift), shifted(times[at(j)], shift)
        limit_k, limit_m = shifted(times[at(k)], shift), shifted(times[at(m)], shift)
        a = b = c = d = place
        choices = size + 1
        while choices > 1:
            half = choices >> 1
            a, b = _halve(right_times, a, half, limit_i), _halve(right_times, b, half, limit_j)
            c, d = _halve(right_times, c, half, limit_k), _halve(right_times, d, half, limit_m)
            choices -= half
        out[at(i)], out[at(j)], out[at(k)], out[at(m)] = a, b, c, d


@step
def _walk_block(
    times: Int64s,
    first: int,
    stop: int,
    shift: int,
    right_times: Int64s,
    place: int,
    size: int,
    out: OutInt32s,
) -> None:
    """The same by plain steps, which is quicker when most left rows need none."""
    end = place + size
    for i in range(first, stop):
        limit = shifted(times[at(i)], shift)
        while place < end and right_times[at(place)] <= limit:
            place += 1
        out[at(i)] = place


@loop
def _seek_runs(
    times: Int64s,
    edges: Int64s,
    right_times: Int64s,
    right_starts: Int64s,
    right_ends: Int64s,
    start: int,
    stop: int,
    shift: int,
    want: int,
    out: OutInt32s,
) -> None:
    for index in range(len(edges) - 1):
        begin = place = right_starts[index]
        end, stride, last = right_ends[index], 1, min(edges[index + 1], stop)
        for first in range(max(edges[index], start), last, _BLOCK):
            block_end = min(first + _BLOCK, last)
            size = _gallop(right_times, place, end, shifted(times[block_end - 1], shift), stride) - place
            if size > _BLOCK // 2:
                _seek_block(times, first, block_end, shift, right_times, place, size, out)
            else:
                _walk_block(times, first, block_end, shift, right_times, place, size, out)
            passed = out[block_end - 1] - place
            place, stride = place + passed, passed + (passed >> 1) + 1
            if want != Want.BOUNDARY.value:
                none, back = (begin, 1) if want == Want.LAST_UP_TO.value else (end, 0)
                for i in range(first, block_end):
                    out[at(i)] = -1 if out[at(i)] == none else out[at(i)] - back


class Runs:
    """Each run of the left side, paired with the right side's run of the same key."""

    def __init__(self, left: Ordering, right: Ordering, key_count: int) -> None:
        self.left, self.right = left, right
        ranges = np.zeros((2, key_count + 1), np.int64)
        ranges[0][right.keys], ranges[1][right.keys] = right.edges[:-1], right.edges[1:]
        ranges[:, key_count] = 0  # a null key matches nothing
        self._starts, self._ends = ranges.take(left.keys, axis=1)

    def places(self, shift: int, want: Want) -> np.ndarray:
        """For each left row in sorted order, a place in the right side's sorted order."""
        times, edges, out = self.left.times, self.left.edges, empty(len(self.left.times), np.int32)

        def fill(start: int, stop: int) -> None:
            first, last = max(edges.searchsorted(start, "right") - 1, 0), edges.searchsorted(stop)
            right = self.right.times, self._starts[first:last], self._ends[first:last]
            _seek_runs(times, edges[first : last + 1], *right, start, stop, clamped(shift), want.value, out)

        over(len(out), fill)
        return out
