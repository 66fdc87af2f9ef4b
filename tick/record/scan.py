"""Finds the intact records in bytes that may be damaged."""

from __future__ import annotations

import numpy as np

from tick.jit import kernel, step
from tick.record import layout
from tick.record.layout import HEADER_BYTES
from tick.record.memory import address_of, checksum, i64, u16, u32

CUT_SHORT, DAMAGED = -1, -2


@step
def intact_size(record: int, available: int) -> int:
    """The size of the record at an address, or why there is none."""
    if available < HEADER_BYTES:
        return CUT_SHORT
    size = u32(record + layout.AT_SIZE)
    if not HEADER_BYTES <= size <= layout.MAX_RECORD_BYTES or size % 8:
        return DAMAGED
    if size > available:
        return CUT_SHORT
    return size if checksum(record, size) == i64(record) else DAMAGED


def walk(buffer: np.ndarray, position: int) -> tuple[np.ndarray, int, int, int]:
    """Follows records from `position` for as long as they are intact and in order.

    Gives the offsets of those that change the plant's state, the offset and position reached, and why
    it stopped. Of one publisher's records, only the last matters.
    """
    offsets = np.empty(len(buffer) // HEADER_BYTES + 1, np.int64)
    count, size, position, stopped = _walk(buffer, position, offsets, np.full(256, -1))
    return offsets[:count][offsets[:count] >= 0], size, position, stopped


@kernel
def _walk(
    buffer: np.ndarray, position: int, offsets: np.ndarray, places: np.ndarray
) -> tuple[int, int, int, int]:
    """`places` has where in `offsets` a source was last seen, by its low byte."""
    base, at, count = address_of(buffer), 0, 0
    while True:
        size = intact_size(base + at, len(buffer) - at)
        if size > 0 and i64(base + at + layout.AT_POSITION) != position:
            size = DAMAGED
        if size < 0:
            return count, at, position, size
        source = i64(base + at + layout.AT_SOURCE)
        if u16(base + at + layout.AT_KIND) < layout.DAY:
            place = places[source & 255]
            if place >= 0 and i64(base + offsets[place] + layout.AT_SOURCE) == source:
                offsets[place] = -1
            places[source & 255] = count
        offsets[count] = at
        count += 1
        position += u32(base + at + layout.AT_SPAN)
        at += size


@kernel
def next_intact(buffer: np.ndarray, position: int) -> int:
    """The offset of the first intact record at `position` or later, or -1."""
    base = address_of(buffer)
    for at in range(0, len(buffer) - HEADER_BYTES + 1, 8):
        # A cheap test first: a checksum at every word would take quadratic time.
        plausible = 0 <= i64(base + at + layout.AT_POSITION) - position < 1 << 32 and u32(base + at + 60) == 0
        kind = u16(base + at + layout.AT_KIND)
        if plausible and 0 < kind <= layout.STATE and intact_size(base + at, len(buffer) - at) > 0:
            return at
    return -1
