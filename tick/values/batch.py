"""Rows of one table, as subscribers and processors see them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tick.errors import DataError
from tick.values import cells, tables
from tick.values.cells import Cells
from tick.values.schema import TYPES, suggest, type_name


class UnknownColumn(DataError, KeyError):
    __str__ = DataError.__str__


class Column:
    """One column of a batch, still in the form of a record."""

    __slots__ = ("cells", "kind")

    def __init__(self, column: Cells, kind: str) -> None:
        self.cells, self.kind = column, kind

    def __len__(self) -> int:
        return self.cells.rows

    def to_arrow(self) -> pa.Array:
        return cells.to_arrow(self.cells, self.kind)


class Batch:
    """Immutable rows. `batch["price"]` is a column; `batch[mask]` and `batch[a:b]` are batches.

    `kinds` maps each column's name to its type's name. `column` fetches one column by name, so that
    a column nobody reads costs nothing.
    """

    __slots__ = ("_column", "kinds", "rows")

    def __init__(self, kinds: Mapping[str, str], rows: int, column: Callable[[str], Cells]) -> None:
        self.kinds = kinds
        self.rows = rows
        self._column = column

    def cells(self, name: str) -> Cells:
        return self._column(name)

    @classmethod
    def of(cls, kinds: Mapping[str, str], columns: Sequence[Cells]) -> Batch:
        return cls(kinds, columns[0].rows, dict(zip(kinds, columns, strict=True)).__getitem__)

    @classmethod
    def named(cls, /, **columns: tuple[str, Cells]) -> Batch:
        """From each column's type and cells."""
        return cls.of(
            {name: kind for name, (kind, _) in columns.items()}, [one for _, one in columns.values()]
        )

    @classmethod
    def from_table(cls, data: Any) -> Batch:
        """Any table with named columns, each in the nearest of our types."""
        if isinstance(data, Batch):
            return data
        table = tables.to_arrow(data)
        kinds = {field.name: _nearest_kind(field.name, field.type) for field in table.schema}
        columns = []
        for (name, kind), column in zip(kinds.items(), table.columns, strict=True):
            exact = tables.whole(tables.cast_exactly(column, TYPES[kind], f"column {name!r}"))
            columns.append(cells.from_arrow(exact, kind) if len(exact) else cells.nulls(kind, 0))
        return cls.of(kinds, columns)

    @classmethod
    def concat(cls, batches: Sequence[Batch]) -> Batch:
        """Batches of one table, end to end. A column that the table gained on the way is null before."""
        if len(batches) == 1:
            return batches[0]
        kinds = batches[-1].kinds
        return cls.of(kinds, [cells.concat([b._or_nulls(name, kinds) for b in batches]) for name in kinds])

    def _or_nulls(self, name: str, kinds: Mapping[str, str]) -> Cells:
        return self.cells(name) if name in self.kinds else cells.nulls(kinds[name], self.rows)

    def __len__(self) -> int:
        return self.rows

    def __contains__(self, name: object) -> bool:
        return name in self.kinds

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            self._require(key)
            column = cells.to_numpy(self.cells(key), self.kinds[key])
            column.flags.writeable = False
            return column
        if isinstance(key, slice) and key.step is None:
            start, stop, _ = key.indices(self.rows)
            stop = max(start, stop)
            return Batch(self.kinds, stop - start, lambda name: self.cells(name).cut(start, stop))
        rows = self._row_numbers(key)
        return Batch.of(self.kinds, [self.cells(name).take(rows) for name in self.kinds])

    def _row_numbers(self, key: Any) -> np.ndarray:
        if isinstance(key, slice):
            return np.arange(self.rows)[key]
        chosen = np.ma.filled(key, False)
        if chosen.ndim != 1 or (len(chosen) and chosen.dtype.kind not in "biu"):
            raise DataError("index a batch with a column name, a slice, a mask or row numbers")
        if chosen.dtype != bool:
            return chosen.astype(np.int64)
        if len(chosen) != self.rows:
            raise DataError(f"a mask of {len(chosen)} values does not fit a batch of {self.rows} rows")
        return np.flatnonzero(chosen)

    def columns(self, *names: str) -> dict[str, Column]:
        """These columns, or all, for a dict to publish or emit. It is quick, and nulls stay null."""
        for name in names:
            self._require(name)
        return {name: Column(self.cells(name), self.kinds[name]) for name in names or self.kinds}

    def _require(self, name: str) -> None:
        if name not in self.kinds:
            raise UnknownColumn(f"no column {name!r}{suggest(name, self.kinds)}")

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([(name, TYPES[kind]) for name, kind in self.kinds.items()])

    @property
    def column_names(self) -> list[str]:
        return list(self.kinds)

    def to_arrow(self) -> pa.Table:
        columns = [cells.to_arrow(self.cells(name), kind) for name, kind in self.kinds.items()]
        return pa.Table.from_arrays(columns, names=self.column_names)

    def to_pandas(self) -> Any:
        """A DataFrame. An integer column with nulls gets a nullable type, so that it stays exact."""
        import pandas

        table = self.to_arrow()
        inexact = {c.type for c in table.columns if c.null_count and pa.types.is_integer(c.type)}
        nullable = {kind: pandas.api.types.pandas_dtype(str(kind).title()) for kind in inexact}
        return table.to_pandas(types_mapper=nullable.get)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __reduce__(self) -> tuple[Any, ...]:
        def owned(column: Cells) -> Cells:
            values, width, valid, text = column
            valid = bytes(valid) if valid else None
            return Cells(bytes(values), width, valid, None if text is None else bytes(text))

        return Batch.of, (dict(self.kinds), [owned(self.cells(name)) for name in self.kinds])

    def __repr__(self) -> str:
        columns = "".join(f"\n  {name}: {self[:5][name]}" for name in self.kinds)
        return f"Batch of {self.rows} rows{columns}"


def _nearest_kind(name: str, arrow_type: pa.DataType) -> str:
    types = pa.types
    if tables.is_text(arrow_type):
        return "symbol" if name == "sym" or types.is_dictionary(arrow_type) else "string"
    if type_name(arrow_type) in TYPES and TYPES[type_name(arrow_type)] == arrow_type:
        return type_name(arrow_type)
    families = {"timestamp": types.is_timestamp, "duration": types.is_duration, "date": types.is_date}
    return next(
        (kind for kind, test in {**families, "int64": types.is_integer}.items() if test(arrow_type)),
        "float64",
    )
