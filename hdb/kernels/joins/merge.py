"""As-of matching of two tables in time order: one pass, holding the last row of each key."""

from __future__ import annotations

import numpy as np

from hdb.kernels.columns.keys import slot_of
from hdb.kernels.columns.views import empty, filled
from hdb.kernels.runtime.loops import EARLIEST, Int32s, Int64s, OutInt32s, at, clamped, loop, step
from hdb.kernels.runtime.machine import shifted
from hdb.kernels.runtime.pool import over, run, spans, threads


@step
def _sweep(
    times: Int64s,
    codes: Int32s,
    right_times: Int64s,
    right_codes: Int32s,
    first_row: int,
    shift: int,
    flip: int,
    last: OutInt32s,
    out: OutInt32s,
) -> bool:
    """`flip` is 0, or -1 to go from the end: XOR with it reverses the order of times and of positions."""
    key_count, count = len(last) - 1, len(right_times)
    fell, previous, right_previous, passed = False, EARLIEST, EARLIEST, 0
    for done in range(len(times) + 1):
        i = at((done ^ flip) + (len(times) & flip))
        limit = shifted(times[i], shift) ^ flip if done < len(times) else ~EARLIEST
        while passed < count:
            j = (passed ^ flip) + (count & flip)
            time = right_times[at(j)] ^ flip
            if time > limit:
                break
            if time < right_previous:
                return False
            right_previous = time
            last[slot_of(right_codes[at(j)], key_count)] = first_row + j
            passed += 1
        if done < len(times):
            fell |= limit < previous
            previous = limit
            last[key_count] = -1
            out[i] = last[slot_of(codes[i], key_count)]
    return not fell


@loop
def _merge(
    times: Int64s,
    codes: Int32s,
    right_times: Int64s,
    right_codes: Int32s,
    first_row: int,
    shift: int,
    forward: bool,
    last: OutInt32s,
    out: OutInt32s,
) -> bool:
    """Whether both sides were in order, without which `out` means nothing."""
    if forward:
        return _sweep(times, codes, right_times, right_codes, first_row, shift, -1, last, out)
    return _sweep(times, codes, right_times, right_codes, first_row, shift, 0, last, out)


@loop
def _patch(codes: Int32s, carried: Int32s, out: OutInt32s) -> None:
    for i in range(len(out)):
        if out[i] < 0:
            out[i] = carried[slot_of(codes[i], len(carried) - 1)]


def _cuts(times: np.ndarray, right_times: np.ndarray, shift: int, forward: bool) -> list[tuple[int, int]]:
    """Places to cut both sides so that no left row needs a right row of a later piece (forward: earlier)."""
    rows, count = len(times), len(right_times)
    cuts = [(0, 0)]
    for start, _ in spans(max(rows, count), threads())[1:]:
        right = start if count >= rows else int(right_times.searchsorted(clamped(int(times[start]) + shift)))
        if cuts[-1][1] < right < count:
            bound = int(right_times[right - 1]) + 1 if forward else int(right_times[right])
            left = rows if bound - shift > ~EARLIEST else int(times.searchsorted(clamped(bound - shift)))
            cuts.append((max(left, cuts[-1][0]), right))
    return [*cuts, (rows, count)]


def merge(
    times: np.ndarray,
    codes: np.ndarray,
    right_times: np.ndarray,
    right_codes: np.ndarray,
    key_count: int,
    shift: int,
    forward: bool,
) -> np.ndarray | None:
    """Each left row's right row as of `time + shift`, or None if a side turns out not to be in time order."""
    cuts, out = _cuts(times, right_times, shift, forward), empty(len(times), np.int32)
    for seams in cuts[1:-1]:
        for side, seam in zip((times, right_times), seams, strict=True):
            if 0 < seam < len(side) and side[seam] < side[seam - 1]:
                return None

    def merge_piece(piece: int) -> np.ndarray | None:
        (a, c), (b, d) = cuts[piece], cuts[piece + 1]
        last = filled(key_count + 1, -1, np.int32)
        sides = times[a:b], codes[a:b], right_times[c:d], right_codes[c:d]
        return last if _merge(*sides, c, shift, forward, last, out[a:b]) else None

    pieces = range(len(cuts) - 1)[:: -1 if forward else 1]
    lasts = [last for last in run(merge_piece, pieces) if last is not None]
    if len(lasts) < len(pieces):
        return None
    # A row with no match in its own piece takes the one carried in from the pieces before.
    carried = lasts[0]
    for piece, last in zip(pieces[1:], lasts[1:], strict=True):
        own = slice(cuts[piece][0], cuts[piece + 1][0])
        _patch_all(codes[own], carried, out[own])
        carried = np.where(last < 0, carried, last)
    return out


def _patch_all(codes: np.ndarray, carried: np.ndarray, out: np.ndarray) -> None:
    carried[-1] = -1
    over(len(out), lambda start, stop: _patch(codes[start:stop], carried, out[start:stop]))
