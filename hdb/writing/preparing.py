"""Users' tables made fit to store, or refused with the way to mend them."""

from __future__ import annotations

import datetime as dt
import itertools
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hdb.queries.arguments import one_date
from hdb.storage.catalog import TableInfo
from hdb.storage.parting import Parting
from hdb.storage.piece import is_timed
from hdb.storage.schemas import check_schema
from tick.errors import DataError
from tick.values.schema import TYPES, suggest, type_name
from tick.values.tables import cast_exactly, is_text

METHODS = ("partitioned", "splayed", "flat")
ATTRIBUTES = ("parted", "sorted", "grouped", "unique")
YEARS = range(1678, 2262)  # what a nanosecond timestamp can hold


def choice(what: str, value: Any, known: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in known:
        raise DataError(f"unknown {what} {value!r}{suggest(value, known)}")
    return value


def natural_type(kind: pa.DataType) -> pa.DataType:
    """The stored type that holds every value of an Arrow type, if one does."""
    types = pa.types
    if types.is_dictionary(kind):
        return TYPES["symbol"] if is_text(kind) else natural_type(kind.value_type)
    if is_text(kind):
        return TYPES["string"]
    for name, test in (
        ("timestamp", types.is_timestamp),
        ("date", types.is_date),
        ("duration", types.is_duration),
    ):
        if test(kind):
            return TYPES[name]
    if types.is_unsigned_integer(kind):
        return TYPES[f"int{min(64, kind.bit_width * 2)}"]
    if types.is_decimal(kind):
        return pa.float64() if kind.scale > 0 else pa.int64()
    return pa.float32() if kind == pa.float16() else kind


def _fits(given: pa.DataType, stored: pa.DataType) -> bool:
    """Whether new rows may take a stored column's type, as long as no value changes."""
    types = pa.types
    return bool(
        types.is_null(given)
        or (is_text(given) and is_text(stored))
        or (types.is_integer(given) and (types.is_integer(stored) or types.is_floating(stored)))
        or (types.is_floating(given) and stored == pa.float64())
    )


def typed(name: str, rows: pa.Table, stored: pa.Schema | None, keys: set[str | None]) -> pa.Table:
    """Rows in stored types. Text in a column of `keys` becomes symbols."""
    columns = []
    for field, column in zip(rows.schema, rows.columns, strict=True):
        kind = natural_type(field.type)
        if stored and field.name in stored.names:
            wanted = stored.field(field.name).type
            if _fits(kind, wanted) or column.null_count == len(column):
                kind = wanted
        elif is_text(kind) and field.name in keys:
            kind = TYPES["symbol"]
        if type_name(kind) in TYPES:
            column = _stored(column, kind, f"column {field.name!r}")
        columns.append(column)
    rows = pa.Table.from_arrays(columns, names=rows.column_names)
    check_schema(name, rows.schema)
    return rows


def _stored(given: pa.ChunkedArray, kind: pa.DataType, where: str) -> pa.ChunkedArray:
    column = cast_exactly(given, kind, where)
    if pa.types.is_decimal(given.type) and pa.types.is_floating(kind):
        try:
            exact = column.cast(pa.string()).cast(given.type).equals(given)
        except pa.ArrowInvalid:
            exact = False
        if not exact:
            raise DataError(
                f"{where} has more digits than a float holds; round it, or scale it to an integer"
            )
    # Arrow lets a dictionary hold a null, where a part has it in the codes alone.
    if pa.types.is_dictionary(kind) and any(chunk.dictionary.null_count for chunk in column.chunks):
        return cast_exactly(column.cast(pa.large_string()), kind, where)
    return column


def with_dates(rows: pa.Table) -> pa.Table:
    """The column called date as dates, be it text or midnights."""
    place = rows.schema.get_field_index("date")
    if place < 0 or rows["date"].type == TYPES["date"]:
        return rows
    column = rows["date"]
    if is_text(column.type):  # each spelling is parsed once
        spelt = column.cast(pa.large_string()).combine_chunks().dictionary_encode()
        dates = cast_exactly(spelt.dictionary, TYPES["date"], "column 'date'").take(spelt.indices)
    else:
        dates = cast_exactly(column, TYPES["date"], "column 'date'")
    return rows.set_column(place, "date", dates)


def by_date(rows: pa.Table, date: Any, use_column: bool) -> dict[dt.date | None, pa.Table]:
    """Rows by their partition: `date`, or the column of that name, which must agree."""
    given = None if date is None else one_date(date)
    if not use_column or "date" not in rows.column_names:
        if not given:
            raise DataError("a partitioned table needs date= or a column called date; or use method='flat'")
        return {_plausible(given): rows}
    if rows["date"].null_count:
        raise DataError("column 'date' has nulls, which belong to no partition; fill or drop them")
    try:
        first, last = (_plausible(end.as_py()) for end in pc.min_max(rows["date"]).values())
    except OverflowError:
        raise DataError("column 'date' holds a date beyond the year 9999; is its unit right?") from None
    if given and not given == first == last:
        other = last if given == first else first
        raise DataError(f"date={given} disagrees with {other} in column 'date'; leave out one of the two")
    if first == last:
        return {first: rows}
    parting = Parting(rows, "date", None)
    ordered, edges = parting.table(rows.column_names), itertools.pairwise(parting.offsets.tolist())
    return {day: ordered[a:b] for day, (a, b) in zip(parting.labels.to_pylist(), edges, strict=True)}


def _plausible(date: dt.date) -> dt.date:
    if date.year not in YEARS:
        raise DataError(f"{date} is outside the years {YEARS[0]} to {YEARS[-1]}; is its unit right?")
    return date


def check_attribute(attr: Any, column: Any, names: list[str]) -> None:
    if attr is not None:
        choice("attribute", attr, ATTRIBUTES)
    if attr and column is None:
        raise DataError(f"attr={attr!r} needs its column; add attr_column=")
    if column is not None and not attr:
        raise DataError(
            f"attr_column={column!r} needs an attribute; add attr=, one of {', '.join(ATTRIBUTES)}"
        )
    if attr and column not in names:
        raise DataError(f"attr_column={column!r} is not a column{suggest(column, names)}")


def can_be_parted(rows: pa.Table) -> bool:
    symbols = "sym" in rows.column_names and is_text(rows["sym"].type) and not rows["sym"].null_count
    return symbols and not (is_timed(rows.schema) and rows["time"].null_count)


def verify_attribute(table: TableInfo, rows: pa.Table) -> None:
    """Raise unless `rows`, all of one date and in order, have the table's attribute."""
    name, attr = table.attr_column, table.attr
    if not attr:
        return
    if name not in rows.column_names:
        raise DataError(f"the table is {attr} by {name!r}, so every row needs that column")
    column = rows[name]
    if column.null_count:
        raise DataError(f"column {name!r} has nulls, so it cannot be {attr}; fill or drop them")
    if attr != "sorted" and type_name(column.type) in ("bool", "float32", "float64", "string"):
        raise DataError(
            f"column {name!r} is {type_name(column.type)}; {attr} needs symbols, integers or times"
        )
    if attr in ("parted", "grouped"):
        return
    values = column.cast(pa.large_string()) if is_text(column.type) else column
    if attr == "sorted":
        row = pc.index(pc.less_equal(values[:-1], values[1:]), False).as_py()
        if row >= 0:
            raise DataError(
                f"column {name!r} is not sorted: {values[row + 1]} follows {values[row]}; "
                "sort the rows, or use attr='grouped'"
            )
    elif len(counts := values.value_counts()) < len(values):
        value, count = counts[pc.index(pc.greater(counts.field("counts"), 1), True).as_py()].values()
        raise DataError(
            f"column {name!r} is not unique: {value} occurs {count} times; "
            "drop repeats, or use attr='grouped'"
        )
