"""The as-of join."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.gather import Selection
from hdb.kernels.columns.source import By, Source
from hdb.kernels.joins.pairing import Pairing, extended, tolerance_ns
from hdb.kernels.runtime.loops import Int32s, Int64s, OutInt32s, at, clamped, loop
from hdb.kernels.runtime.machine import prefetch, shifted
from hdb.kernels.runtime.pool import over
from hdb.kernels.runtime.progress import showing
from tick.errors import DataError

DIRECTIONS = ("backward", "forward", "nearest")


def asof_join(
    left: Any,
    right: Any,
    on: str = "time",
    by: By = "sym",
    direction: str = "backward",
    strict: bool = False,
    tolerance: Any = None,
    right_time: str | None = None,
) -> pa.Table:
    """Each row of `left`, in its order, with the columns of the `right` row in force for its key.

    Of right rows tied in time, backward takes the last and forward the first; `"nearest"` prefers backward.
    `strict` passes over equal times. No match, or none within `tolerance`, gives nulls. `right_time` names a
    column for the matched time.
    """
    if direction not in DIRECTIONS:
        raise DataError(f"direction is {direction!r}, not one of {', '.join(DIRECTIONS)}")
    reach = tolerance_ns(tolerance, on)
    with showing("as-of join"):
        left, right = Source(left, "left"), Source(right, "right")
        pairing = Pairing(left, right, on, by)
        forward, gap = direction == "forward", int(bool(strict))
        rows = pairing.match(gap if forward else -gap, forward)
        if direction == "nearest":
            _take_nearer(pairing, rows, pairing.match(gap, forward=True))
        if reach is not None:
            drop_outside(pairing, rows, -(reach // pairing.unit_ns), reach // pairing.unit_ns)
        matched = Selection(rows, right.rows)
        carried = [name for name in right.names if name != on and name not in pairing.by]
        columns = [(name, matched.of(right.column(name))) for name in carried]
        if right_time is not None:
            if right_time in left.names or right_time in carried:
                raise DataError(f"right_time={right_time!r} is already the name of a column")
            columns.append((right_time, matched.of(pairing.right_clock)))
        return extended(left, columns)


@loop
def _nearer(times: Int64s, right_times: Int64s, later: Int32s, rows: OutInt32s) -> None:
    for i in range(len(rows)):
        before, after, time = rows[i], later[i], times[i]
        if before < 0 or after < 0:
            rows[i] = max(before, after)
        else:
            rows[i] = (
                after if at(right_times[at(after)] - time) < at(time - right_times[at(before)]) else before
            )


def _take_nearer(pairing: Pairing, rows: np.ndarray, later: np.ndarray) -> None:
    times, right_times = pairing.left.times, pairing.right.times
    over(len(rows), lambda a, b: _nearer(times[a:b], right_times, later[a:b], rows[a:b]))


@loop
def _drop(times: Int64s, right_times: Int64s, earliest: int, latest: int, rows: OutInt32s) -> None:
    for i in range(len(rows)):
        prefetch(right_times, rows[at(min(i + 64, len(rows) - 1))])
        if rows[i] >= 0:
            time = right_times[at(rows[i])]
            rows[i] |= -((time < shifted(times[i], earliest)) | (time > shifted(times[i], latest)))


def drop_outside(pairing: Pairing, rows: np.ndarray, earliest: int, latest: int) -> None:
    """Undo each match whose time, less the left row's, is not from `earliest` to `latest`."""
    times, right_times, bounds = pairing.left.times, pairing.right.times, (clamped(earliest), clamped(latest))
    over(len(rows), lambda a, b: _drop(times[a:b], right_times, *bounds, rows[a:b]))
