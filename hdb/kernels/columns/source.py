"""A caller's table, checked column by column before any loop reads it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.frames import as_table
from hdb.kernels.columns.keys import Keys, encode, value_type
from hdb.kernels.columns.numbering import TEXT_WIDTHS
from hdb.kernels.columns.ordering import Ordering
from hdb.kernels.columns.views import converted, decoded, empty, numbers
from hdb.kernels.runtime.loops import LATEST
from hdb.kernels.runtime.pool import over
from tick.errors import DataError
from tick.values.schema import TYPES, type_name
from tick.values.tables import Column, cast_exactly, is_text
from tick.values.times import DAY, SECOND

By = str | Sequence[str] | None
MAX_ROWS = 2**31 - 1
UNIT_NS = {"s": SECOND, "ms": 1_000_000, "us": 1_000, "ns": 1}


@dataclass(frozen=True)
class Parted:
    """A table whose rows `offsets[i]` to `offsets[i + 1]` hold the `i`th value of `sym`'s dictionary.

    Whoever makes one vouches for that, and that `time` never falls within a symbol: kernels do not check.
    """

    table: pa.Table
    offsets: Any


def key_names(by: By) -> list[str]:
    return [] if by is None else [by] if isinstance(by, str) else list(dict.fromkeys(by))


def time_scale(kind: pa.DataType) -> tuple[str, int] | None:
    """What a type measures, and the nanoseconds in its unit. Integers count as nanoseconds."""
    if isinstance(kind, pa.TimestampType):
        return "instant", UNIT_NS[kind.unit]
    if isinstance(kind, pa.DurationType | pa.Time32Type | pa.Time64Type):
        return "duration", UNIT_NS[kind.unit]
    if pa.types.is_date(kind):
        return "instant", DAY if kind == pa.date32() else UNIT_NS["ms"]
    return ("integer", 1) if pa.types.is_integer(kind) else None


class Source:
    """`role` is how errors speak of the table: "left", "quotes"."""

    def __init__(self, data: Any, role: str) -> None:
        self.role = role
        self._offsets = offsets = np.asarray(data.offsets, np.int64) if isinstance(data, Parted) else None
        self.table: pa.Table = as_table(data.table if isinstance(data, Parted) else data)
        self.names: list[str] = self.table.column_names
        self.rows: int = self.table.num_rows
        if self.rows > MAX_ROWS:
            raise DataError(f"the {role} table has {self.rows:,} rows; a kernel takes at most {MAX_ROWS:,}")
        if offsets is not None and not (
            len(offsets)
            and offsets[0] == 0
            and offsets[-1] == self.rows
            and (offsets[1:] >= offsets[:-1]).all()
        ):
            raise DataError(f"the offsets of the {role} table do not rise from 0 to its {self.rows} rows")
        if len(set(self.names)) < len(self.names):
            repeated = next(name for name in self.names if self.names.count(name) > 1)
            raise DataError(f"the {role} table has more than one column named {repeated!r}")

    def where(self, name: str) -> str:
        return f"column {name!r} of the {self.role} table"

    def column(self, name: str) -> pa.ChunkedArray:
        if name not in self.names:
            raise DataError(f"the {self.role} table has no column {name!r}; it has {self.names}")
        return self.table.column(name)

    def refusal(self, name: str, wanted: str) -> DataError:
        return DataError(f"{self.where(name)} is {type_name(self.column(name).type)}, not {wanted}")

    def time_column(self, name: str) -> Column:
        column = self.column(name)
        if time_scale(column.type):
            return column
        if is_text(column.type) or pa.types.is_null(column.type):
            return cast_exactly(column, TYPES["timestamp"], self.where(name))
        raise self.refusal(name, "a timestamp, date, duration or integer")

    def integers(self, name: str, column: Column, factor: int = 1) -> np.ndarray:
        """An integer or temporal column as int64 times `factor`; null is 0."""
        values = numbers(column)
        if column.null_count:
            values = np.where(np.asarray(column.is_valid()), values, 0)
        if factor == 1 and values.dtype != np.uint64:
            return converted(values, np.int64)
        if magnitude(values) * factor > LATEST:
            raise DataError(f"{self.where(name)} has a value too large to work with as int64")
        out = empty(len(values), np.int64)
        over(len(out), lambda a, b: np.multiply(values[a:b], factor, out[a:b], dtype="i8", casting="unsafe"))
        return out

    def number_column(self, name: str) -> Column:
        """A column of floats or integers; decimals become floats."""
        column = self.column(name)
        column = decoded(column) if isinstance(column.type, pa.DictionaryType) else column
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return column
        if pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
            return cast_exactly(column, pa.float64(), self.where(name))
        raise self.refusal(name, "a number")

    def key_column(self, name: str) -> Column:
        column = self.column(name)
        kind = value_type(column)
        if not (kind.id in TEXT_WIDTHS or time_scale(kind) or kind in (pa.bool_(), pa.null())):
            raise self.refusal(name, "a key: text, a symbol, an integer, a boolean or a date")
        return column

    def keys(self, name: str) -> Keys:
        return encode(self.key_column(name))

    def vouches_for(self, on: str | None, by: list[str]) -> bool:
        return self._offsets is not None and on == "time" and by == ["sym"]

    def vouched_order(self, codes: np.ndarray, times: np.ndarray) -> Ordering | None:
        """The runs of a `Parted` table, if its codes are its dictionary's own."""
        offsets, symbols = self._offsets, self.column("sym")
        assert offsets is not None
        sizes = np.diff(offsets)
        if not (pa.types.is_dictionary(symbols.type) and symbols.num_chunks == 1 and not symbols.null_count):
            return None
        if len(symbols.chunk(0).dictionary) != len(sizes) or not np.may_share_memory(codes, numbers(symbols)):
            return None
        keys = np.flatnonzero(sizes)
        return Ordering(times, keys.astype(np.int32), np.append(offsets[keys], self.rows))


def magnitude(values: np.ndarray) -> int:
    """The largest absolute value among integers."""

    def largest(start: int, stop: int) -> int:
        return max(int(values[start:stop].max(initial=0)), -int(values[start:stop].min(initial=0)))

    return max(over(len(values), largest))


def floats(column: Column) -> np.ndarray:
    """A column of numbers as float64, with NaN for null."""
    values = converted(numbers(column), np.float64)
    return np.where(np.asarray(column.is_valid()), values, np.nan) if column.null_count else values
