"""The window join."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.gather import gather
from hdb.kernels.columns.source import By, Source, floats, magnitude, time_scale
from hdb.kernels.columns.views import converted, decoded, from_numbers, number_type, valid_mask
from hdb.kernels.joins.pairing import Pairing, duration, extended
from hdb.kernels.joins.seek import Want
from hdb.kernels.joins.sliding import MAX, MIN, NEUTRAL, SUM, slide
from hdb.kernels.runtime.loops import LATEST
from hdb.kernels.runtime.pool import over
from hdb.kernels.runtime.progress import showing
from tick.errors import DataError
from tick.values.tables import Column

# Each function, and how many columns it takes.
FUNCTIONS = {"count": 1, "sum": 1, "mean": 1, "min": 1, "max": 1, "first": 1, "last": 1, "weighted_mean": 2}


def window_join(
    left: Any,
    right: Any,
    window: tuple[Any, Any],
    aggs: Mapping[str, Sequence[str]],
    prevailing: bool = False,
    *,
    on: str = "time",
    by: By = "sym",
) -> pa.Table:
    """Each row of `left`, in its order, with aggregates of its key's `right` rows in a window about its time.

    The window includes both ends; `prevailing` adds the row in force at its start. `aggs` maps a new column's
    name to `(function, column)`, or to `("weighted_mean", column, weights)`.
    """
    if isinstance(window, str) or not hasattr(window, "__len__") or len(window) != 2:
        raise DataError(f"the window on {on!r} is {window!r}, not a pair such as ('-2s', '1s')")
    opens, closes = (duration(end, f"the window on {on!r}") for end in window)
    if opens > closes:
        raise DataError(f"the window on {on!r} ends before it starts: {window!r}")
    with showing("window join"):
        left, right = Source(left, "left"), Source(right, "right")
        for name, spec in aggs.items():
            _check_aggregate(name, spec, left, right)
        windows = _Windows(Pairing(left, right, on, by), opens, closes, prevailing)
        return extended(left, [(name, windows.aggregate(*spec)) for name, spec in aggs.items()])


def _check_aggregate(name: str, spec: Sequence[str], left: Source, right: Source) -> None:
    if not isinstance(spec, tuple | list) or not spec or FUNCTIONS.get(spec[0]) != len(spec) - 1:
        raise DataError(
            f"aggregate {name!r} is {spec!r}; write (function, column) with one of"
            " count, sum, mean, min, max, first and last, or ('weighted_mean', column, weights)"
        )
    if name in left.names:
        raise DataError(f"aggregate {name!r} has the name of a column of the left table")
    for column in spec[1:]:
        right.column(column)


def _not_nan(values: np.ndarray) -> np.ndarray | None:
    """None if there is no NaN."""
    has_nan = over(len(values), lambda start, stop: np.isnan(values[start:stop].max(initial=0)))
    return values == values if any(has_nan) else None


class _Windows:
    """Works in both sides' sorted order, and gives results in the left table's own."""

    def __init__(self, pairing: Pairing, opens_ns: int, closes_ns: int, prevailing: bool) -> None:
        runs, unit = pairing.runs, pairing.unit_ns
        self.source, self.left, self.right = pairing.right.source, runs.left, runs.right
        self.starts = runs.places(-(-opens_ns // unit) - 1, Want.BOUNDARY)
        self.stops = runs.places(closes_ns // unit, Want.BOUNDARY)
        if prevailing:
            in_force = runs.places(opens_ns // unit, Want.LAST_UP_TO)
            np.minimum(self.starts, in_force, out=self.starts, where=in_force >= 0)
        self._columns: dict[str, tuple[np.ndarray, np.ndarray | None]] = {}
        self._sizes = self.stops - self.starts
        self._occupied = self.left.restore(self._sizes > 0)

    def aggregate(self, function: str, name: str, weights: str | None = None) -> Column:
        if weights is not None:
            return self._weighted_mean(name, weights)
        if function == "count":
            return from_numbers(
                converted(self.left.restore(self._count(self._present(name))), "i8"), pa.int64()
            )
        if function in ("first", "last"):
            return self._end(name, first=function == "first")
        column = self.source.column(name)
        if function in ("sum", "mean") or not time_scale(column.type):
            column = self.source.number_column(name)
        values, present = self._values(name, column)
        counts, kind = self._count(present), column.type
        if function == "mean":
            with np.errstate(invalid="ignore"):
                result, kind = self._slide(SUM, converted(values, "f8"), present) / counts, pa.float64()
        elif function == "sum":
            result, kind = self._sum(name, values, present), pa.from_numpy_dtype(values.dtype)
        else:
            result = converted(
                self._slide(MIN if function == "min" else MAX, values, present), number_type(kind)
            )
        valid = self._occupied if present is None else self.left.restore(counts > 0)
        return from_numbers(self.left.restore(result), kind, valid)

    def _values(self, name: str, column: Column) -> tuple[np.ndarray, np.ndarray | None]:
        """A column as float64 or int64, and which rows count (None: all), in sorted order."""
        if name not in self._columns:
            if pa.types.is_floating(column.type):
                values = self.right.arrange(floats(column))
                self._columns[name] = values, _not_nan(values)
            else:
                self._columns[name] = (
                    self.right.arrange(self.source.integers(name, column)),
                    self._present(name),
                )
        return self._columns[name]

    def _present(self, name: str) -> np.ndarray | None:
        column = self.source.column(name)
        if pa.types.is_dictionary(column.type) and any(
            chunk.dictionary.null_count for chunk in column.chunks
        ):
            column = decoded(column)
        if pa.types.is_floating(column.type):
            return self._values(name, column)[1]
        return self.right.arrange(valid_mask(column)) if column.null_count else None

    def _slide(self, operation: int, values: np.ndarray, present: np.ndarray | None) -> np.ndarray:
        if present is not None:
            values = np.where(present, values, NEUTRAL[values.dtype.kind][operation])
        return slide(operation, values, self.starts, self.stops)

    def _count(self, present: np.ndarray | None) -> np.ndarray:
        return self._sizes if present is None else self._slide(SUM, converted(present, np.int64), None)

    def _sum(self, name: str, values: np.ndarray, present: np.ndarray | None) -> np.ndarray:
        total = self._slide(SUM, values, present)
        if values.dtype.kind == "i" and magnitude(values) * int(self._sizes.max(initial=0)) > LATEST:
            # A sum that wrapped is 2**64 from the truth, which floats are precise enough to show.
            estimate = self._slide(SUM, converted(values, np.float64), present)
            if (abs(estimate - total) > LATEST).any():
                raise DataError(f"a sum of {self.source.where(name)} is too large for int64")
        return total

    def _weighted_mean(self, name: str, weight_name: str) -> pa.Array:
        values, present = self._values(name, self.source.number_column(name))
        weights, weighted = self._values(weight_name, self.source.number_column(weight_name))
        if weighted is not None:
            present = weighted if present is None else present & weighted
        weights = converted(weights, np.float64)
        total_weight = self._slide(SUM, weights, present)
        with np.errstate(all="ignore"):
            mean = self._slide(SUM, values * weights, present) / total_weight
        return from_numbers(self.left.restore(mean), pa.float64(), self.left.restore(total_weight != 0))

    def _end(self, name: str, first: bool) -> Column:
        present = self._present(name)
        if present is None:
            places = self.starts if first else self.stops - 1
        else:
            places = self._slide(MIN if first else MAX, np.arange(len(present)), present)
        places = np.where((self.starts <= places) & (places < self.stops), places, -1).astype(np.int32)
        return gather(self.source.column(name), self.left.restore(self.right.source_rows(places)))
