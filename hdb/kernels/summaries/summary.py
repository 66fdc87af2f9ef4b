"""A table's totals for each key and time bucket, in order of key and time."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.columns.gather import gather, take
from hdb.kernels.columns.keys import Keys, combine
from hdb.kernels.columns.ordering import Ordering, order_by, sort
from hdb.kernels.columns.source import By, Source, floats, key_names, magnitude, time_scale
from hdb.kernels.columns.views import converted, decoded, empty, filled, from_numbers, number_type
from hdb.kernels.runtime.pool import run, spans
from hdb.kernels.summaries.buckets import ONE_BUCKET, grid_for, width_of
from hdb.kernels.summaries.tallies import TALLY, TOO_SHUFFLED, TOTAL, add_up, tally_rows
from tick.errors import DataError
from tick.values.schema import TYPES
from tick.values.tables import Column

# Tallies are float64, which holds every integer up to here.
EXACT = 2**53
_NO_CODES, _NO_TIMES = np.empty(0, np.int32), np.empty(0, np.int64)
_MOST_PIECES = 64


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
        if pa.types.is_integer(column.type) and magnitude(self.source.integers(name, column)) > EXACT:
            raise DataError(f"{self.source.where(name)} has an integer beyond 2**53, too large to summarise")
        return floats(column)

    def _tally(self, codes: np.ndarray, times: np.ndarray, x: Column, y: Column) -> np.ndarray | None:
        slots = 4 * (self.key_count + 1)

        def tally(span: tuple[int, int]) -> np.ndarray | None:
            start, stop = span
            rows = (
                codes[start:stop],
                times[start:stop],
                *map(self._floats, self._names, (x[start:stop], y[start:stop])),
            )
            tallies = empty(stop - start if self.grid[0] else min(stop - start, slots), TALLY)
            used = tally_rows(self._trades, *rows, start, self.grid, filled(slots, -1, np.int32), tallies)
            return None if used == TOO_SHUFFLED else tallies[:used].view(np.uint8).copy()

        # The pieces depend on the data alone, so rounding does not change with the thread count.
        pieces = min(max(len(x) // (32 * slots), 2), _MOST_PIECES)
        parts = [part for part in run(tally, spans(len(x), pieces - pieces % 2)) if part is not None]
        if len(parts) < len(spans(len(x), pieces - pieces % 2)):
            return None
        return (np.concatenate(parts) if len(parts) > 1 else parts[0]).view(TALLY)

    def _tally_sorted(self) -> np.ndarray:
        ordering = self.ordering()
        self._rows = ordering.rows
        assert self._rows is not None
        codes = np.repeat(ordering.keys, np.diff(ordering.edges))
        tallies = self._tally(codes, ordering.times, gather(self.x, self._rows), gather(self.y, self._rows))
        assert tallies is not None
        return tallies

    def _add_up(self, tallies: np.ndarray) -> np.ndarray:
        ranks = self._ranks(tallies) if self.by else None
        order = sort(tallies["key"].copy(), self.key_count, tallies["opens"].copy(), ranks).rows
        totals = empty(len(tallies), TOTAL)
        assert order is not None
        return totals[: add_up(self._trades, tallies, order, totals)]

    def _ranks(self, tallies: np.ndarray) -> np.ndarray:
        """Each code's place in the order of the keys' values."""
        rows = np.full(self.key_count + 1, -1, np.int32)
        rows[tallies["key"]] = tallies["first_row"]
        codes = np.flatnonzero(rows >= 0)
        values = pa.table([self._labels(keys, rows[codes]) for keys in self._keys], names=self.by)
        order = pc.sort_indices(values, [(name, "ascending") for name in self.by]).to_numpy()
        ranks = np.zeros(self.key_count + 1, np.int32)
        ranks[codes[order]] = np.arange(len(codes))
        return ranks[:-1]

    def source_rows(self, rows: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(rows)
        return rows if self._rows is None else take(self._rows, rows, -1)

    def _labels(self, keys: Keys, rows: np.ndarray) -> Column:
        return gather(keys.labels, take(keys.codes, self.source_rows(rows)))

    def key_columns(self, totals: np.ndarray) -> dict[str, Column]:
        """Symbols stay symbols; other keys keep their type."""
        columns = {}
        for name, keys in zip(self.by, self._keys, strict=True):
            kind = self.source.column(name).type
            if pa.types.is_dictionary(kind):
                codes = take(keys.codes, self.source_rows(totals["row"]))
                indices = from_numbers(codes, pa.int32(), codes.view(np.uint32) < len(keys.labels))
                columns[name] = pa.DictionaryArray.from_arrays(indices, keys.labels, safe=False)
            else:
                columns[name] = decoded(self._labels(keys, totals["row"])).cast(kind)
        return columns

    def bucket_columns(self, totals: np.ndarray, on: str) -> dict[str, Column]:
        edges = {on: totals["opens"].copy(), "end": totals["closes"] + 1}
        return {name: from_numbers(values, self.time_type) for name, values in edges.items()}

    def picked(self, column: Column, rows: np.ndarray) -> Column:
        return gather(column, self.source_rows(rows))


def as_type(values: np.ndarray, kind: pa.DataType, valid: np.ndarray) -> pa.Array:
    """float64 totals back in their column's own type."""
    return from_numbers(converted(np.where(valid, values, 0), number_type(kind)), kind, valid)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> pa.Array:
    """Null where there is nothing to divide by."""
    valid = denominator != 0
    return from_numbers(numerator / np.where(valid, denominator, 1), pa.float64(), valid)


def table_of(keys: dict[str, Column], columns: dict[str, Column]) -> pa.Table:
    if clashing := keys.keys() & columns:
        raise DataError(f"the key column {min(clashing)!r} has the name of a result column")
    return pa.Table.from_arrays([*keys.values(), *columns.values()], [*keys, *columns])
