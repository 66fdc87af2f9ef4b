"""A table as DuckDB scans it: only the dates, symbols, times and columns that the query can use."""

from __future__ import annotations

import datetime as dt
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# DuckDB's public Arrow scan offers filters only to pyarrow's own classes.
from duckdb._sources import ArrowScanSource
from duckdb._sources.nodes import Binary, Col, In, Lit, Node

from hdb.queries.arguments import Span
from hdb.queries.table import ALL_TIME, Table
from hdb.sql.ties import ARRIVAL
from hdb.storage.piece import SEQ, Where
from tick.values.schema import TYPES
from tick.values.times import day_number

_BATCH_ROWS = 1 << 18
_SHORT_DICTIONARY = 256
_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def sql_schema(table: Table, numbered: bool = False) -> pa.Schema:
    """Durations are integers of nanoseconds, since an INTERVAL would cut them to microseconds."""
    taken = {name.lower() for name in table.schema.names}
    added = [("date", TYPES["date"])] * (table.info.method == "partitioned") + [("seq", pa.int64())]
    fields = [(f.name, pa.int64() if pa.types.is_duration(f.type) else f.type) for f in table.schema]
    fields += [field for field in added if field[0] not in taken]
    return pa.schema(
        [*fields, *zip(ARRIVAL, (TYPES["date"], pa.int64()), strict=True)] if numbered else fields
    )


class Scan(ArrowScanSource):
    """Registered once with a connection, and pointed at each query's table in turn."""

    schema_is_stable = True
    table: Table

    def __init__(self, schema: pa.Schema) -> None:
        super().__init__(None)
        self.schema = schema
        self.times = ALL_TIME
        self.only_counts = False
        self.failure: Exception | None = None

    def release(self) -> None:
        self.__dict__.pop("table", None)
        self.times, self.failure = ALL_TIME, None

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.stream(None, ())[0]

    def rows(self) -> int | None:
        return self.table.row_count()

    def accepts(self, predicate: Node) -> bool:
        """DuckDB does not test an accepted predicate again."""
        return bool(self._date_test(predicate) or self._row_test(predicate))

    @property
    def _date_is_partition(self) -> bool:
        info = self.table.info
        return info.method == "partitioned" and not info.own_date and "date" in self.schema.names

    def _date_test(self, predicate: Node) -> Callable[[Any], bool] | None:
        if not self._date_is_partition:
            return None
        match predicate:
            case Binary(op="AND" | "OR" as joiner, left=left, right=right):
                tests = [test for side in (left, right) if (test := self._date_test(side))]
                if len(tests) == 2:
                    return lambda date: (all if joiner == "AND" else any)(test(date) for test in tests)
            case Binary(op=op, left=Col(parts=("date",)), right=Lit(value=dt.date() as value, type="DATE")):
                return lambda date: _COMPARISONS[op](date, value)
            case In(operand=Col(parts=("date",))) if found := _choices(predicate):
                return set(found[1]).__contains__
        return None

    def _row_test(self, predicate: Node) -> Where | None:
        """Tests of symbols, and of the column that has the table's attribute."""
        info, schema = self.table.info, self.table.schema
        found = _choices(predicate)
        if found and found[0] in schema.names and schema.field(found[0]).type == TYPES["symbol"]:
            return Where({found[0]: found[1]}, {})
        name = info.attr_column
        if not name or not (pa.types.is_integer(kind := schema.field(name).type) or kind == TYPES["date"]):
            return None
        if info.attr == "sorted":
            limits = _range(predicate, name)
            return Where({}, {name: limits}) if limits else None
        return Where({name: list(map(_integer, found[1]))}, {}) if found and found[0] == name else None

    def stream(self, columns: Sequence[int] | None, filters: Sequence[Node]) -> tuple[object, bool]:
        schema = (
            self.schema if columns is None else pa.schema([self.schema.field(place) for place in columns])
        )
        where = Where({}, {} if self.times == ALL_TIME else {"time": self.times})
        dates = self.table.dates(times=self.times)
        for predicate in filters:
            if test := self._date_test(predicate):
                dates = list(filter(test, dates))
            elif narrower := self._row_test(predicate):
                where = where.intersection(narrower)
        if self.only_counts and self._date_is_partition and self.rows() is not None:
            batches = _blank_rows(self.table, schema, dates)
        else:
            batches = self._batches(self.table, schema, dates, where)
        return pa.RecordBatchReader.from_batches(schema, batches).__arrow_c_stream__(), columns is not None

    def _batches(
        self, table: Table, schema: pa.Schema, dates: list[dt.date | None], where: Where
    ) -> Iterator[pa.RecordBatch]:
        names = [SEQ if name == ARRIVAL[1] else name for name in schema.names if name != ARRIVAL[0]]
        try:
            for date in dates:
                for rows in table.scan(date, names or table.schema.names[:1], where):
                    for batch in rows.to_batches(_BATCH_ROWS):
                        if ARRIVAL[0] in schema.names:
                            days = pa.repeat(pa.scalar(date, TYPES["date"]), len(batch))
                            batch = batch.append_column(ARRIVAL[0], days).select(schema.names)
                        if len(batch):
                            yield _with_short_dictionaries(
                                batch if batch.schema == schema else batch.cast(schema)
                            )
        except Exception as error:
            self.failure = error  # DuckDB would pass on only its text
            raise


def _blank_rows(table: Table, schema: pa.Schema, dates: list[dt.date | None]) -> Iterator[pa.RecordBatch]:
    """As many as each date has, with no part opened. DuckDB asks for a column even to count rows."""
    counts = [table.row_count(Span(date, date)) or 0 for date in dates]
    size = min(_BATCH_ROWS, max(counts, default=0))
    blank = pa.record_batch([pa.nulls(size, field.type) for field in schema], schema=schema)
    place = schema.get_field_index("date")
    for date, count in zip(dates, counts, strict=True):
        batch = blank[:count]
        if place >= 0:
            batch = batch.set_column(place, "date", pa.repeat(pa.scalar(date, TYPES["date"]), len(batch)))
        for done in range(0, count, _BATCH_ROWS):
            yield batch[: count - done]


def _with_short_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    """DuckDB works per symbol, not per row, if a dictionary is short, as a parted batch's can be."""
    for place, field in enumerate(batch.schema):
        if (
            pa.types.is_dictionary(field.type)
            and len((column := batch[place]).dictionary) > _SHORT_DICTIONARY
        ):
            least, most = pc.min_max(column.indices).values()
            if least.is_valid:
                labels = column.dictionary[least.as_py() : most.as_py() + 1]
                short = pa.DictionaryArray.from_arrays(pc.subtract(column.indices, least), labels, safe=False)
                batch = batch.set_column(place, field, short)
    return batch


def _choices(predicate: Node) -> tuple[str, list[Any]] | None:
    """The column and values of `=`, `IN`, or an `OR` of those."""
    match predicate:
        case Binary(op="=", left=Col(parts=(name,)), right=Lit(value=value)) if value is not None:
            return name, [value]
        case In(operand=Col(parts=(name,)), values=values):
            return name, [
                choice.value for choice in values if isinstance(choice, Lit) and choice.value is not None
            ]
        case Binary(op="OR", left=left, right=right):
            first, second = _choices(left), _choices(right)
            if first and second and first[0] == second[0]:
                return first[0], first[1] + second[1]
    return None


def _range(predicate: Node, column: str) -> tuple[int, int] | None:
    least, most = ALL_TIME
    match predicate:
        case Binary(op="AND", left=left, right=right):
            first, second = _range(left, column), _range(right, column)
            if first and second:
                return max(first[0], second[0]), min(first[1], second[1])
        case Binary(op=op, left=Col(parts=(name,)), right=Lit(value=int() | dt.date() as value)):
            limit = _integer(value)
            if name == column and least < limit < most:
                below = {"=": limit, "<=": limit, "<": limit - 1}.get(op, most)
                above = {"=": limit, ">=": limit, ">": limit + 1}.get(op, least)
                return None if op == "!=" else (above, below)
    return None


def _integer(value: Any) -> int:
    return day_number(value) if isinstance(value, dt.date) else value
