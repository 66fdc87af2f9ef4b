"""Finding each left row's place among the right rows of its key, when both sides are parted."""

from __future__ import annotations

import enum

import numpy as np

from hdb.kernels.columns.ordering import Ordering
from hdb.kernels.columns.views import empty
from hdb.kernels.runtime.loops import Int64s, OutInt32s, at, clamped, loop, step
from hdb.kernels.runtime.machine import count_up_to, prefetch, shifted
from hdb.kernels.runtime.pool import over


class Want(enum.IntEnum):
    """What to give for the limit `time + shift`."""

    BOUNDARY = 0  # the place just past the rows at or before it
    LAST_UP_TO = 1  # the last row at or before it, or -1
    FIRST_AFTER = 2  # the first row after it, or -1


@step
def seek(times: Int64s, place: int, end: int, limit: int) -> int:
    """The first place from `place` to `end` whose time is past `limit`. Near is cheap, far is logarithmic."""
    for _ in range(4):
        if place + 16 > end:
            break
        count = count_up_to(times, place, limit)
        place += count
        if count < 16:
            return place
    stride = 16
    while place + stride <= end and times[at(place + stride - 1)] <= limit:
        place += stride
        stride *= 4
    size = min(stride, end - place)
    while size > 1:
        half = size >> 1
        place += half if times[at(place + half - 1)] <= limit else 0
        size -= half
    return place + (size == 1 and times[at(place)] <= limit)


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
        end = right_ends[index]
        for i in range(max(edges[index], start), min(edges[index + 1], stop)):
            limit = shifted(times[at(i)], shift)
            if place < end and right_times[at(place)] <= limit:
                prefetch(right_times, place + 256)
                prefetch(right_times, place + 264)
                place = seek(right_times, place + 1, end, limit)
            if want == Want.LAST_UP_TO.value:
                out[at(i)] = place - 1 if place > begin else -1
            else:
                out[at(i)] = place if place < end or want == Want.BOUNDARY.value else -1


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
