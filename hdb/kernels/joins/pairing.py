"""Two tables brought to one time unit and one set of key codes, and matched by the cheapest route."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.gather import take
from hdb.kernels.columns.keys import NULL, Coder, combine, value_type
from hdb.kernels.columns.numbering import TEXT_WIDTHS
from hdb.kernels.columns.ordering import Ordering, order_by
from hdb.kernels.columns.sorting import sort_by_time
from hdb.kernels.columns.source import By, Source, key_names, time_scale
from hdb.kernels.columns.views import plain, valid_mask
from hdb.kernels.joins.merge import merge
from hdb.kernels.joins.seek import Runs, Want
from hdb.kernels.runtime import pool
from hdb.kernels.runtime.loops import clamped
from tick.errors import DataError
from tick.values.schema import type_name
from tick.values.tables import Column, cast_exactly
from tick.values.times import nanoseconds

_SAMPLE_ROWS = 256


class Side(NamedTuple):
    source: Source
    times: np.ndarray
    codes: np.ndarray


def duration(value: Any, what: str) -> int:
    try:
        return nanoseconds(value)
    except DataError as error:
        raise DataError(f"{what}: {error}") from None


def tolerance_ns(tolerance: Any, on: str) -> int | None:
    if tolerance is None:
        return None
    length = duration(tolerance, f"the tolerance on {on!r}")
    if length < 0:
        raise DataError(f"the tolerance on {on!r} is negative: {tolerance!r}")
    return length


class Pairing:
    """Times count in units of `unit_ns`. A row with a null key or time has the code -1, so no match."""

    def __init__(self, left: Source, right: Source, on: str, by: By) -> None:
        self.on, self.by = on, key_names(by)
        self.left_clock, self.right_clock = left.time_column(on), right.time_column(on)
        left_times, right_times = self._common_times(left, right)
        left_codes, right_codes, self.key_count = self._common_codes(left, right)
        self.left = Side(left, left_times, _without_null_times(left_codes, self.left_clock))
        self.right = Side(right, right_times, _without_null_times(right_codes, self.right_clock))
        self.merges = self.key_count > 1 and _looks_ordered(left_times) and _looks_ordered(right_times)

    def _common_times(self, left: Source, right: Source) -> tuple[np.ndarray, np.ndarray]:
        clocks = self.left_clock, self.right_clock
        (measure, unit), (right_measure, right_unit) = (time_scale(clock.type) or ("", 1) for clock in clocks)
        if measure != right_measure and all(clock.null_count < len(clock) for clock in clocks):
            raise _mismatch(self.on, left, right)
        self.unit_ns = min(unit, right_unit)
        return (
            left.integers(self.on, clocks[0], unit // self.unit_ns),
            right.integers(self.on, clocks[1], right_unit // self.unit_ns),
        )

    def _common_codes(self, left: Source, right: Source) -> tuple[np.ndarray, np.ndarray, int]:
        if not self.by:
            return np.zeros(left.rows, np.int32), np.zeros(right.rows, np.int32), 1
        shared = [_shared_codes(name, left, right) for name in self.by]
        if len(shared) == 1:
            return shared[0]
        columns = [(np.concatenate([ours, theirs]), count) for ours, theirs, count in shared]
        codes, count = combine(columns, null_is_a_value=False)
        return codes[: left.rows], codes[left.rows :], count

    @functools.cached_property
    def runs(self) -> Runs:
        source, right = self.right.source, None
        if source.vouches_for(self.on, self.by) and not self.right_clock.null_count:
            right = source.vouched_order(self.right.codes, self.right.times)
        return Runs(self._order(self.left), right or self._order(self.right), self.key_count)

    def _order(self, side: Side) -> Ordering:
        return order_by(side.codes, self.key_count, side.times)

    def match(self, shift: int, forward: bool = False) -> np.ndarray:
        """For each left row, the last right row up to `time + shift` (forward: the first from it), or -1."""
        left, right, shift = self.left, self.right, clamped(shift)
        if self.merges:
            rows = merge(left.times, left.codes, right.times, right.codes, self.key_count, shift, forward)
            if rows is not None:
                return rows
            self.merges = False
        if left.source.rows + right.source.rows < pool.SPAN_ROWS // 8:
            return self._sort_and_merge(shift, forward)
        runs = self.runs
        places = runs.places(shift - 1, Want.FIRST_AFTER) if forward else runs.places(shift, Want.LAST_UP_TO)
        return runs.left.restore(runs.right.source_rows(places))

    def _sort_and_merge(self, shift: int, forward: bool) -> np.ndarray:
        """For few rows, this has less to set up than parting them."""
        (times, order), (right_times, right_order) = (
            sort_by_time(self.left.times),
            sort_by_time(self.right.times),
        )
        right = right_times, self.right.codes.take(right_order)
        places = merge(times, self.left.codes.take(order), *right, self.key_count, shift, forward)
        assert places is not None
        rows = np.empty(len(order), np.int32)
        rows[order] = take(right_order, places, -1)
        return rows


def _looks_ordered(times: np.ndarray) -> bool:
    sample = times[:: len(times) // _SAMPLE_ROWS + 1]
    return not np.count_nonzero(sample[1:] < sample[:-1])


def _without_null_times(codes: np.ndarray, clock: Column) -> np.ndarray:
    return np.where(valid_mask(clock), codes, np.int32(NULL)) if clock.null_count else codes


def _mismatch(name: str, left: Source, right: Source) -> DataError:
    ours, theirs = (f"{type_name(side.column(name).type)} in the {side.role} table" for side in (left, right))
    return DataError(f"column {name!r} is {ours} but {theirs}")


def _shared_codes(name: str, left: Source, right: Source) -> tuple[np.ndarray, np.ndarray, int]:
    """The right side comes first and so keeps its codes, which a `Parted` table's offsets go by."""
    ours, theirs = left.key_column(name), right.key_column(name)
    kind, right_kind = value_type(ours), value_type(theirs)
    if not (kind.id in TEXT_WIDTHS and right_kind.id in TEXT_WIDTHS) and kind != right_kind:
        if pa.types.is_integer(kind) and pa.types.is_integer(right_kind):
            ours, theirs = _as_int64(left, name), _as_int64(right, name)
        elif ours.null_count < len(ours) and theirs.null_count < len(theirs):
            raise _mismatch(name, left, right)
    coder = Coder(left.rows + right.rows)
    right_codes = coder.codes(theirs)
    return coder.codes(ours), right_codes, coder.count


def _as_int64(source: Source, name: str) -> Column:
    return cast_exactly(source.column(name), pa.int64(), source.where(name))


def extended(left: Source, columns: list[tuple[str, Column]]) -> pa.Table:
    """The left table with more columns; a name that is taken gets `_right`."""
    names = list(left.names)
    for name, _ in columns:
        while name in names:
            name += "_right"
        names.append(name)
    return pa.Table.from_arrays([*map(plain, left.table.columns), *(column for _, column in columns)], names)
