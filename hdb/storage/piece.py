"""What every run of a table's rows can do, be it a part on disk or rows in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.columns.views import numbers
from hdb.kernels.runtime import pool
from tick.jit import kernel

SEQ = "tickplant:seq"  # not an identifier, so never a user's column


class Where(NamedTuple):
    """Which rows to read. Times, dates and durations are their integers."""

    values: Mapping[str, Sequence[Any]]
    ranges: Mapping[str, tuple[int, int]]  # closed at both ends

    @property
    def columns(self) -> list[str]:
        return [*self.values, *self.ranges]

    def intersection(self, other: Where) -> Where:
        values, ranges = {**other.values, **self.values}, {**other.ranges, **self.ranges}
        for name in self.values.keys() & other.values.keys():
            values[name] = list(set(self.values[name]) & set(other.values[name]))
        for name in self.ranges.keys() & other.ranges.keys():
            (least, most), (other_least, other_most) = self.ranges[name], other.ranges[name]
            ranges[name] = max(least, other_least), min(most, other_most)
        return Where(values, ranges)

    def without_values(self, column: str) -> Where:
        return Where({name: test for name, test in self.values.items() if name != column}, self.ranges)

    def without_range(self, column: str) -> Where:
        return Where(self.values, {name: test for name, test in self.ranges.items() if name != column})

    def apply(self, rows: pa.Table) -> pa.Table:
        if not (self.values or self.ranges):
            return rows
        if not set(self.columns) <= set(rows.column_names):  # a column added since is null here
            return rows.slice(0, 0)
        spans = pool.spans(len(rows))
        return pa.concat_tables(pool.run(lambda span: self._apply(rows[span[0] : span[1]]), spans) or [rows])

    def _apply(self, rows: pa.Table) -> pa.Table:
        for name, values in self.values.items():
            kept = [_having(batch, name, values) for batch in rows.to_batches()]
            rows = pa.Table.from_batches(kept, rows.schema)
        for name, (least, most) in self.ranges.items():
            column = as_integers(rows[name])
            rows = rows.filter(pc.and_(pc.greater_equal(column, least), pc.less_equal(column, most)))
        return rows


EVERYTHING = Where({}, {})


class Piece(Protocol):
    ordered: bool  # whether `read` gives rows by the table's parted column, then time

    def __len__(self) -> int: ...

    def read(self, columns: Sequence[str], where: Where = EVERYTHING) -> pa.Table:
        """Those of `columns` that the piece has. `SEQ` counts a parted key's rows, or else all rows."""

    def edges(self, key: str, where: Where, last: bool) -> pa.Table:
        """Rows, in arrival order, among which is each key's last (or first). The key is plain text.

        `where` tests only the key and the time.
        """

    def counts(self) -> tuple[pa.Array, np.ndarray]:
        """The keys of the parted column, and the rows that each has."""

    def in_arrival_order(self) -> pa.Table:
        """All rows, such that writing them again gives each the same `SEQ`."""


def is_timed(schema: pa.Schema) -> bool:
    place = schema.get_field_index("time")
    return place >= 0 and pa.types.is_timestamp(schema.field(place).type)


def time_range(rows: pa.Table) -> tuple[int | None, int | None]:
    if not is_timed(rows.schema):
        return None, None
    extremes = pc.min_max(rows["time"])
    return extremes["min"].value, extremes["max"].value


def project(rows: pa.Table, columns: Sequence[str]) -> pa.Table:
    present = rows.schema.names
    return rows if present == columns else rows.select([name for name in columns if name in present])


def conform(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Match columns by name. One that is missing reads as null."""
    present = rows.schema.names
    if present == schema.names:
        return rows
    columns = [
        rows[field.name] if field.name in present else pa.nulls(len(rows), field.type) for field in schema
    ]
    return pa.table(columns, schema=schema) if columns else rows.select([])


def as_integers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.int32() if column.type == pa.date32() else pa.int64()).cast(pa.int64())


def with_plain_key(rows: pa.Table, key: str) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(key), key, rows[key].cast(pa.string()))


def places_of(dictionary: pa.Array, values: Sequence[str] | Sequence[int]) -> np.ndarray:
    """A flag for each entry of a dictionary: is it among `values`?"""
    return pc.is_in(dictionary, pa.array(values, dictionary.type)).to_numpy(zero_copy_only=False)


def _having(batch: pa.RecordBatch, name: str, values: Sequence[str] | Sequence[int]) -> pa.RecordBatch:
    column = batch[name]
    if not pa.types.is_dictionary(column.type):
        column = column if column.type == pa.large_string() else as_integers(column)
        return batch.filter(pc.is_in(column, pa.array(values, column.type)))
    return batch.take(_rows_flagged(codes_of(column), places_of(column.dictionary, values)))


def codes_of(column: pa.DictionaryArray) -> np.ndarray:
    """A null's code lies beyond the dictionary. Always read-only, to spare numba a second compile."""
    indices = column.indices.fill_null(-1) if column.null_count else column.indices
    return frozen(numbers(indices).view(np.uint32))


def frozen(values: np.ndarray) -> np.ndarray:
    view = values.view()
    view.flags.writeable = False
    return view


@kernel
def _rows_flagged(codes: np.ndarray, flags: np.ndarray) -> np.ndarray:
    rows = np.empty(len(codes) + 1, np.int64)  # only the pages that are filled take memory
    count = np.uint64(0)
    for row in range(len(codes)):
        rows[count] = row
        count += np.uint64(codes[row] < len(flags) and flags[codes[row]])
    return rows[:count]
