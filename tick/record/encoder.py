"""Turns whatever a user publishes into checked columns of one table."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tick.errors import DataError
from tick.record import layout, rows, scalars
from tick.record.tables import Table
from tick.values import cells, tables
from tick.values.batch import Batch, Column
from tick.values.cells import DTYPES, Cells
from tick.values.schema import TYPES, suggest

_STAMP_ME = layout.STAMP_ME.to_bytes(8, "little", signed=True)
_READY_TYPES = {kind: (arrow_type,) for kind, arrow_type in TYPES.items()} | {
    "symbol": (pa.string(), pa.large_string(), TYPES["symbol"]),
    "string": (pa.string(), pa.large_string()),
}
ColumnReader = Callable[[pa.RecordBatch, int], Cells]
_COLUMN_TYPES = (np.ndarray, list, Column)
_FEW_SYMBOLS = 250  # below this, looking each one up beats NumPy's cost per call


class Encoder:
    def __init__(self, table: Table, zone: str | None = None) -> None:
        self.table = table
        self._zone = zone
        self._converters = {
            name: scalars.converter(name, kind, table.where(name), zone) for name, kind in table.kinds.items()
        }
        self.check_row = rows.row_checker(table, list(self._converters.values()))
        self.pack_lone_row = rows.lone_row_packer(table)
        self._strings = [number for number, form in enumerate(table.forms) if form == layout.STRING]
        self._exact_dtypes = {
            name: (DTYPES[kind], np.dtype("i8")) if kind in ("timestamp", "duration") else (DTYPES[kind],)
            for name, kind in table.kinds.items()
            if kind not in ("symbol", "string", "date")
        }
        self._names = frozenset(table.kinds)
        self._untimed_names = self._names - {"time"}
        self._planned: pa.Schema | None = None  # the last Arrow schema seen, and how to read each column
        self._plan: list[ColumnReader] = []
        self._values = operator.itemgetter(*table.kinds)

    def row(self, data: Any) -> rows.Row | None:
        """The converted values if `data` is one row, else None."""
        if isinstance(data, dict):
            sym = data.get("sym")
            if type(sym) is not str and any(map(tables.is_column, data.values())):
                return None
            if data.keys() == self._names:
                return self.check_row(self._values(data))
            self._check_names(data.keys())
            return self.check_row(rows.in_order(self.table, data))
        if isinstance(data, tuple):
            return self.row(data._asdict()) if hasattr(data, "_asdict") else self.check_row(data)
        if isinstance(data, list) and data and not isinstance(data[0], tuple | list | dict):
            return self.check_row(data)
        return None

    def pack_rows(self, values: Sequence[Any]) -> list[Cells]:
        """Columns from the converted values of rows that lie end to end."""
        step = len(self.table.kinds)
        return [scalars.pack(kind, values[n::step]) for n, kind in enumerate(self.table.kinds.values())]

    def columns(self, data: Any) -> list[Cells]:
        """Every column of the table, from anything that `publish` takes. They share no memory with it."""
        if type(data) is pa.RecordBatch:
            columns = self._from_record_batch(data)
        elif type(data) is dict and type(data.get("sym")) in _COLUMN_TYPES:
            columns = self._from_named(data)
        elif (row := self.row(data)) is not None:
            return self.pack_rows(row)
        elif isinstance(data, list):
            return self._from_rows(data)
        else:
            columns = self._from_table(data)
        if self._strings and columns[0].values and _text_sizes(columns).max() > layout.MAX_ROW_TEXT_BYTES:
            raise rows.too_much_text(self.table)
        return columns

    def _from_rows(self, data: list[Any]) -> list[Cells]:
        values: list[Any] = []
        for item in data:
            row = self.check_row(item) if type(item) is tuple else self.row(item)
            if row is None:
                raise DataError(f"table {self.table.name!r}: {item!r:.60} is not a row")
            values += row
        return self.pack_rows(values)

    def _from_named(self, data: Mapping[str, Any]) -> list[Cells]:
        self._check_names(data.keys())
        count = self._length(data)
        return [
            self._column(name, kind, data[name]) if count and name in data else _absent(name, kind, count)
            for name, kind in self.table.kinds.items()
        ]

    def _from_table(self, data: Any) -> list[Cells]:
        if isinstance(data, Batch):
            return self._from_named(data.columns())
        if isinstance(data, Mapping | np.ndarray):
            return self._from_named(tables.named_columns(data))
        pandas = sys.modules.get("pandas")
        if pandas and isinstance(data, pandas.DataFrame):  # much quicker than Arrow's own conversion
            if any(name in self.table.kinds and name not in data for name in data.index.names):
                data = data.reset_index()
            self._check_distinct(list(data.columns))
            return self._from_named({name: _unwrapped(series) for name, series in data.items()})
        try:
            table = tables.to_arrow(data)
        except DataError as error:
            raise DataError(f"table {self.table.name!r}: {error}") from None
        batches = table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
        pieces = [self._from_record_batch(batch) for batch in batches]
        return pieces[0] if len(pieces) == 1 else [cells.concat(one) for one in zip(*pieces, strict=True)]

    def _from_record_batch(self, batch: pa.RecordBatch) -> list[Cells]:
        if self._planned is None or not batch.schema.equals(self._planned):
            names = batch.schema.names
            self._check_distinct(names)
            self._check_names(set(names))
            self._plan = [
                self._column_reader(name, kind, batch.schema) for name, kind in self.table.kinds.items()
            ]
            self._planned = batch.schema
        if not (count := batch.num_rows):
            return [_absent(name, kind, 0) for name, kind in self.table.kinds.items()]
        return [read(batch, count) for read in self._plan]

    def _column_reader(self, name: str, kind: str, schema: pa.Schema) -> ColumnReader:
        """All that the schema settles is settled here, and not for each batch."""
        if (at := schema.get_field_index(name)) < 0:
            return lambda _, count: _absent(name, kind, count)
        width, is_ready = DTYPES[kind].itemsize, schema.field(at).type in _READY_TYPES[kind]
        is_plain_symbol = kind == "symbol" and is_ready and not pa.types.is_dictionary(schema.field(at).type)

        def convert(batch: pa.RecordBatch, count: int) -> Cells:
            try:
                if is_plain_symbol and count <= _FEW_SYMBOLS:
                    return scalars.pack_symbols(batch.column(at).to_pylist())
            except (TypeError, ValueError):
                pass  # the long way names the cause
            return self._from_arrow(name, kind, batch.column(at))

        def copy(batch: pa.RecordBatch, count: int) -> Cells:
            values = batch.column(at)
            if values.null_count:
                return convert(batch, count)
            column = cells.from_fixed(values, width)
            return self._checked(name, column) if name == "time" else column

        return copy if is_ready and kind not in ("symbol", "string", "bool") else convert

    def _check_distinct(self, names: list[str]) -> None:
        if len(set(names)) < len(names):
            raise DataError(f"{self.table.where(max(names, key=names.count))} is given twice")

    def _check_names(self, names: Collection[str]) -> None:
        if names == self._untimed_names or names == self._names:
            return
        for name in names:
            if name not in self._names:
                raise DataError(
                    f"table {self.table.name!r} has no column {name!r}{suggest(name, self.table.kinds)}"
                )
        for name in list(self.table.kinds)[1 : self.table.required]:
            if name not in names:
                raise DataError(f"{self.table.where(name)} is missing")

    def _length(self, data: Mapping[str, Any]) -> int:
        for name, values in data.items():
            if not (values.ndim == 1 if type(values) is np.ndarray else tables.is_column(values)):
                raise DataError(f"{self.table.where(name)} must be a column of values, as the others are")
        lengths = set(map(len, data.values()))
        if len(lengths) > 1:
            raise DataError(f"table {self.table.name!r}: {tables.ragged(data)}")
        return lengths.pop()

    def _column(self, name: str, kind: str, values: Any) -> Cells:
        if type(values) is np.ndarray:
            if values.dtype in self._exact_dtypes.get(name, ()) and (name == "time" or kind[0] in "if"):
                return self._checked(name, Cells(values.tobytes(), values.itemsize))
            many_symbols = values.dtype.kind == "U" and kind == "symbol" and len(values) > _FEW_SYMBOLS
            if many_symbols and (symbols := cells.from_ascii(values)):
                return symbols
            if values.dtype.kind in "OUT":
                values = values.tolist()
        if isinstance(values, list | tuple):
            return self._from_python(name, kind, values)
        if type(values) is Column and values.kind == kind:
            return self._checked(name, values.cells)
        return self._from_arrow(name, kind, values)

    def _from_python(self, name: str, kind: str, values: Sequence[Any]) -> Cells:
        try:
            if kind == "symbol":
                return scalars.pack_symbols(values)
            if kind == "float64" and set(map(type, values)) == {float}:
                return scalars.pack(kind, values)
            limit = scalars.INTEGER_LIMITS.get(kind)
            if limit and set(map(type, values)) == {int} and -limit <= min(values) <= max(values) < limit:
                return scalars.pack(kind, values)
        except (TypeError, ValueError):
            pass  # the converter names the value
        return scalars.pack(kind, list(map(self._converters[name], values)))

    def _from_arrow(self, name: str, kind: str, values: Any) -> Cells:
        if not isinstance(values, pa.Array) or values.type not in _READY_TYPES[kind]:
            values = self._cast(name, kind, values)
        try:
            column = cells.from_arrow(values, kind)
        except (ValueError, pa.ArrowException) as error:
            raise DataError(f"{self.table.where(name)}: {error}") from None
        return self._checked(name, column) if name in ("time", "sym") else column

    def _cast(self, name: str, kind: str, values: Any) -> pa.Array:
        where = self.table.where(name)
        if kind == "symbol":
            values = tables.to_column(values, where)
            kind = kind if pa.types.is_dictionary(values.type) else "string"
        return tables.whole(tables.cast_exactly(values, TYPES[kind], where, self._zone))

    def _checked(self, name: str, column: Cells) -> Cells:
        if name != "time" and name != "sym":
            return column
        if column.valid is not None and 0 in bytes(column.valid):
            raise DataError(f"{self.table.where(name)} may not be null")
        if name == "time":
            values = np.frombuffer(column.values, np.int64)
            earliest, latest = values.item(values.argmin()), values.item(values.argmax())  # beats min and max
            if earliest < layout.EARLIEST_TIME or latest >= layout.LATEST_TIME:
                for extreme in (earliest, latest):
                    self._converters[name](None if extreme == layout.STAMP_ME else extreme)
        return column if column.valid is None else column._replace(valid=None)


def _unwrapped(series: Any) -> Any:
    """A pandas column's own array. In pandas, NaN is null."""
    if not isinstance(series.dtype, np.dtype):
        return series.array
    values = series.to_numpy()
    return (
        series
        if values.dtype.kind == "O" or (values.dtype.kind == "f" and np.isnan(values).any())
        else values
    )


def _absent(name: str, kind: str, count: int) -> Cells:
    return Cells(_STAMP_ME * count, 8) if name == "time" else cells.nulls(kind, count)


def _text_sizes(columns: Sequence[Cells]) -> np.ndarray:
    lengths = [np.frombuffer(column.values, np.uint32) for column in columns if column.text is not None]
    return np.array(lengths, np.int64).sum(axis=0)


def size_bytes(columns: Sequence[Cells]) -> int:
    size = 0
    for values, _, _, text in columns:
        size += len(values) + len(text) if text else len(values)
    return size


def split(columns: list[Cells], piece_bytes: int) -> Iterator[list[Cells]]:
    """The same rows, in pieces of about `piece_bytes`."""
    count, row_bytes = columns[0].rows, sum(column.width for column in columns)
    offsets = [None if column.text is None else column.text_offsets() for column in columns]
    if any(column.text for column in columns):
        piece_of_row = np.cumsum(_text_sizes(columns) + row_bytes) // piece_bytes
        starts = [0, *(np.flatnonzero(np.diff(piece_of_row)) + 1).tolist()]
    else:
        starts = list(range(0, count, max(1, piece_bytes // row_bytes)))
    for start, stop in zip(starts, [*starts[1:], count], strict=True):
        yield [column.cut(start, stop, text) for column, text in zip(columns, offsets, strict=True)]
