"""Sums and extremes over windows that move forward, at a cost that does not depend on their width.

Windows that overlap share a pivot: each is the part before it, built backward, joined to the part after it,
built forward. No value is visited more than twice, and nothing is subtracted, so a huge or infinite value
leaves no trace once it is out of the window.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from hdb.kernels.columns.views import empty
from hdb.kernels.runtime.loops import (
    EARLIEST,
    LATEST,
    Floats,
    Int32s,
    Int64s,
    OutFloats,
    OutInt64s,
    at,
    loop,
    step,
)
from hdb.kernels.runtime.pool import run, spans

SUM, MIN, MAX = range(3)
# What each operation gives for no values.
NEUTRAL = {"f": (0.0, np.inf, -np.inf), "i": (0, LATEST, EARLIEST)}
_MOST_PIECES = 64


@step
def _joined(operation: int, first: Any, second: Any) -> Any:
    if operation == SUM:
        return first + second
    if operation == MIN:
        return second if second < first else first
    return second if second > first else first


@step
def _slide(operation: int, neutral: Any, values: Any, starts: Int32s, stops: Int32s, out: Any) -> None:
    first = 0
    while first < len(out):
        pivot, end = np.int64(stops[at(first)]), first + 1
        while (
            end < len(out)
            and starts[at(end - 1)] <= starts[at(end)] < pivot
            and stops[at(end - 1)] <= stops[at(end)]
        ):
            end += 1
        total, place = neutral, pivot
        for window in range(end - 1, first - 1, -1):
            while place > starts[at(window)]:
                place -= 1
                total = _joined(operation, total, values[at(place)])
            out[at(window)] = total
        total, place = neutral, pivot
        for window in range(first + 1, end):
            while place < stops[at(window)]:
                total = _joined(operation, total, values[at(place)])
                place += 1
            out[at(window)] = _joined(operation, out[at(window)], total)
        first = end


@loop
def _slide_floats(operation: int, values: Floats, starts: Int32s, stops: Int32s, out: OutFloats) -> None:
    if operation == SUM:
        _slide(SUM, 0.0, values, starts, stops, out)
    elif operation == MIN:
        _slide(MIN, np.inf, values, starts, stops, out)
    else:
        _slide(MAX, -np.inf, values, starts, stops, out)


@loop
def _slide_integers(operation: int, values: Int64s, starts: Int32s, stops: Int32s, out: OutInt64s) -> None:
    neutral = 0 if operation == SUM else LATEST if operation == MIN else EARLIEST
    _slide(operation, neutral, values, starts, stops, out)


def slide(operation: int, values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """`operation` over each `values[starts[i]:stops[i]]`, for float64 or int64 values."""
    out = empty(len(starts), values.dtype)
    # The cuts depend on the data alone, so rounding does not change with the thread count. Each cut costs
    # one whole window, so wide windows get fewer.
    cuts = [start for start, _ in spans(len(out), _MOST_PIECES)[1:]]
    while cuts and (stops[cuts] - starts[cuts]).sum() > len(values):
        cuts = cuts[1::2]
    work = _slide_floats if values.dtype.kind == "f" else _slide_integers
    pieces = [slice(*span) for span in itertools.pairwise([0, *cuts, len(out)])]
    run(lambda own: work(operation, values, starts[own], stops[own], out[own]), pieces)
    return out
