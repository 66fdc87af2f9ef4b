"""A table's totals for each key and time bucket, in order of key and time."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.columns.gather import gather, take, take_numbers
from hdb.kernels.columns.keys import Keys, combine, sort_order
from hdb.kernels.columns.ordering import Ordering, order_by, sort
from hdb.kernels.columns.source import By, Source, floats, key_names, time_scale
from hdb.kernels.columns.views import (
    concatenated,
    converted,
    decoded,
    empty,
    filled,
    from_numbers,
    number_type,
    numbers,
)
from hdb.kernels.runtime.loops import Int64s, OutFloats, at, loop
from hdb.kernels.runtime.pool import Span, run, spans
from hdb.kernels.summaries.buckets import ONE_BUCKET, grid_for, width_of
from hdb.kernels.summaries.tallies import BLOCK, TALLY, TOO_SHUFFLED, Totals, add_up, tally_rows
from tick.errors import DataError
from tick.values.schema import TYPES
from tick.values.tables import Column

# Tallies are float64, which holds every integer up to here.
EXACT = 2**53
_NO_CODES, _NO_TIMES = np.empty(0, np.int32), np.empty(0, np.int64)
_PIECE_ROWS = 1 << 20
_TALLIES_AT_ONCE = 1 << 16
_SORTING_FIELDS = ("key", "opens", "first_row")


@loop
def _widen(integers: Int64s, out: OutFloats) -> bool:
    """Whether every integer was exact as a float."""
    beyond = False
    for i in range(len(integers)):
        out[i] = integers[i]
        beyond |= at(integers[i] + EXACT) > at(2 * EXACT)
    return not beyond


class Summary:
    """`on=None` takes the rows to be in order of time; `every=None` is one bucket for all time."""

    def __init__(
        self, source: Source, x: str, y: str, trades: bool, on: str | None, by: By, every: Any, zone: Any
    ) -> None:
        self.source, self.by, self._trades = source, key_names(by), trades
        self._names, self.x, self.y = (x, y), source.number_column(x), source.number_column(y)
        self._read_keys()
        self.times, self.grid = _NO_TIMES, ONE_BUCKET
        if on is not None:
            self._read_times(on, every, zone)
        elif every is not None:
            raise DataError("time buckets need a time column, but on=None")
        in_order = every is None and source.vouches_for(on, self.by)
        self._rows: np.ndarray | None = None
        tallies = self._tally(self.codes, _NO_TIMES if in_order else self.times, self.x, self.y)
        if tallies is None:
            tallies = self._tally_sorted()
        self.totals = self._add_up(tallies)

    def _read_keys(self) -> None:
        self._keys = [self.source.keys(name) for name in self.by]
        self.codes, self.key_count = _NO_CODES, 1
        if self.by:
            columns = [(codes, len(labels)) for codes, labels in self._keys]
            self.codes, self.key_count = combine(columns, null_is_a_value=True)

    def _read_times(self, on: str, every: Any, zone: Any) -> None:
        clock = self.source.time_column(on)
        if clock.null_count:
            raise DataError(f"{self.source.where(on)} has nulls; every row needs a time")
        if every is None:
            self.times = self.source.integers(on, clock)
            return
        measure, unit = time_scale(clock.type) or ("", 1)
        width, self.time_type, factor = width_of(every), clock.type, 1
        if measure == "integer":
            self.time_type = pa.int64()
        elif width % unit or not (pa.types.is_timestamp(clock.type) or pa.types.is_duration(clock.type)):
            self.time_type, factor = TYPES["timestamp" if measure == "instant" else "duration"], unit
            if pa.types.is_timestamp(clock.type):
                self.time_type = pa.timestamp("ns", clock.type.tz)
        if zone != "UTC" and (measure == "duration" or pa.types.is_date(clock.type)):
            raise DataError(f"{self.source.where(on)} is not a timestamp, so it cannot be aligned to {zone}")
        self.times = self.source.integers(on, clock, factor)
        self.grid = grid_for(self.times, unit // factor, width, zone)

    def ordering(self) -> Ordering:
        codes = self.codes if self.by else np.zeros(len(self.times), np.int32)
        return order_by(codes, self.key_count, self.times)

    def _floats(self, name: str, column: Column) -> np.ndarray:
        if not pa.types.is_integer(column.type):
            return floats(column)
        values = empty(len(column), np.float64)
        if not _widen(self.source.integers(name, column), values):
            raise DataError(f"{self.source.where(name)} has an integer beyond 2**53, too large to summarise")
        return floats(column) if column.null_count else values

    def _tally(self, codes: np.ndarray, times: np.ndarray, x: Column, y: Column) -> list[np.ndarray] | None:
        """Arrays of tallies, or None if the rows are too shuffled to bucket as they are."""
        slots = 4 * (self.key_count + 1)

        def tally(span: Span) -> list[np.ndarray]:
            own, parts, row = slice(*span), [], 0
            rows = codes[own], times[own], *map(self._floats, self._names, (x[own], y[own]))
            capacity = min(own.stop - own.start, slots + (_TALLIES_AT_ONCE if self.grid[0] else BLOCK))
            while True:
                tallies, scratch = empty(capacity, TALLY), (filled(slots, -1, "i4"), np.empty(BLOCK, "i4"))
                row, used = tally_rows(self._trades, *rows, row, own.start, self.grid, *scratch, tallies)
                if row == TOO_SHUFFLED:
                    return []
                parts.append(tallies[:used])
                if row == own.stop - own.start:
                    return parts

        # The pieces depend on the data alone, so rounding does not change with the thread count.
        pieces = run(tally, spans(len(x), 2 * (len(x) // (2 * max(_PIECE_ROWS, 8 * slots)) + 1)))
        return [part for parts in pieces for part in parts] if all(pieces) else None

    def _tally_sorted(self) -> list[np.ndarray]:
        ordering = self.ordering()
        self._rows = ordering.rows
        assert self._rows is not None
        codes = np.repeat(ordering.keys, np.diff(ordering.edges))
        parts = self._tally(codes, ordering.times, gather(self.x, self._rows), gather(self.y, self._rows))
        assert parts is not None
        return parts

    def _add_up(self, parts: list[np.ndarray]) -> Totals:
        tallies = concatenated([part.view(np.uint8) for part in parts], np.uint8).view(TALLY)
        if not self.by and not self.grid[0]:
            bounds = np.array([0, len(tallies)] if len(tallies) else [0])
            return add_up(self._trades, tallies, np.arange(len(tallies), dtype=np.int32), bounds)
        keys, opens, rows = (
            concatenated([part[name] for part in parts], TALLY[name]) for name in _SORTING_FIELDS
        )
        ordering = sort(keys, self.key_count, opens, self._ranks(keys, rows) if self.by else None)
        begins_total = np.ones(len(tallies) + 1, bool)
        np.not_equal(ordering.times[1:], ordering.times[:-1], out=begins_total[1:-1])
        begins_total[ordering.edges] = True
        assert ordering.rows is not None
        return add_up(self._trades, tallies, ordering.rows, np.flatnonzero(begins_total))

    def _ranks(self, keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each code's place in the order of the keys' values, given a row for each of `keys`."""
        examples = np.full(self.key_count + 1, -1, np.int32)
        examples[keys] = rows
        codes = np.flatnonzero(examples >= 0)
        if len(self.by) == 1:
            codes = codes[codes < self.key_count]  # null sorts last by itself
            order = sort_order(self._keys[0].labels.take(codes))
        else:
            values = pa.table([self._labels(column, examples[codes]) for column in self._keys], names=self.by)
            order = numbers(pc.sort_indices(values, [(name, "ascending") for name in self.by]))
        ranks = np.zeros(self.key_count + 1, np.int32)
        ranks[codes[order]] = np.arange(len(codes))
        return ranks[:-1]

    def source_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._rows is None else take(self._rows, rows, -1)

    def _labels(self, keys: Keys, rows: np.ndarray) -> Column:
        return gather(keys.labels, take(keys.codes, self.source_rows(rows)))

    def key_columns(self, totals: Totals) -> dict[str, Column]:
        """Symbols stay symbols; other keys keep their type."""
        columns = {}
        for name, keys in zip(self.by, self._keys, strict=True):
            kind = self.source.column(name).type
            if pa.types.is_dictionary(kind):
                codes = take(keys.codes, self.source_rows(totals.any_row))
                indices = from_numbers(codes, pa.int32(), codes.view(np.uint32) < len(keys.labels))
                columns[name] = pa.DictionaryArray.from_arrays(indices, keys.labels, safe=False)
            else:
                columns[name] = decoded(self._labels(keys, totals.any_row)).cast(kind)
        return columns

    def bucket_columns(self, totals: Totals, on: str) -> dict[str, Column]:
        edges = {on: totals.opens, "end": totals.closes + 1}
        return {name: from_numbers(values, self.time_type) for name, values in edges.items()}

    def picked(self, column: Column, rows: np.ndarray) -> Column:
        """`rows` of x or y, none of which is null there."""
        return from_numbers(take_numbers(column, self.source_rows(rows)), column.type, rows >= 0)


def as_type(values: np.ndarray, kind: pa.DataType, valid: np.ndarray) -> pa.Array:
    """float64 totals back in their column's own type."""
    if pa.types.is_integer(kind):
        values = np.where(valid, values, 0)
    return from_numbers(converted(values, number_type(kind)), kind, valid)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> pa.Array:
    """Null where there is nothing to divide by."""
    valid = denominator != 0
    quotient = np.divide(numerator, denominator, empty(len(valid), np.float64), where=valid)
    return from_numbers(quotient, pa.float64(), valid)


def table_of(keys: dict[str, Column], columns: dict[str, Column]) -> pa.Table:
    if clashing := keys.keys() & columns:
        raise DataError(f"the key column {min(clashing)!r} has the name of a result column")
    return pa.Table.from_arrays([*keys.values(), *columns.values()], [*keys, *columns])
