"""Users' tables and columns as Arrow, with no silent loss."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tick.errors import DataError
from tick.values.schema import TYPES, type_name
from tick.values.times import as_date, instant, nanoseconds

_ARROW_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
_ONE_VALUE = (str, bytes, dict, pa.Scalar)
Column: TypeAlias = pa.Array | pa.ChunkedArray


def is_column(value: Any) -> bool:
    """Whether a value holds many values, as opposed to being one."""
    return hasattr(value, "__len__") and not isinstance(value, _ONE_VALUE)


def to_arrow(data: Any) -> pa.Table:
    """Any table that `publish` takes, apart from rows without names. Types are left as they are."""
    if isinstance(data, pa.Table):
        return data
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(data, pandas.DataFrame):
            named_index = any(name is not None and name not in data for name in data.index.names)
            return pa.Table.from_pandas(data.reset_index() if named_index else data, preserve_index=False)
        if hasattr(data, "to_arrow"):
            table = data.to_arrow()
            return table if isinstance(table, pa.Table) else pa.table(table)
        if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
            return pa.table(data)
    except _ARROW_ERRORS as error:
        raise DataError(f"this {type(data).__name__} is not a table that Arrow can hold: {error}") from None
    columns = {name: to_column(values, f"column {name!r}") for name, values in named_columns(data).items()}
    if len({len(column) for column in columns.values()}) > 1:
        raise DataError(ragged(columns))
    return pa.table(columns)


def named_columns(data: Any) -> Mapping[str, Any]:
    """The columns of a dict of columns, a dict that is one row, a list of dicts or a record array."""
    if isinstance(data, Mapping):
        if any(map(is_column, data.values())):
            return data
        return {name: [value] for name, value in data.items()}
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return {name: [row.get(name) for row in data] for name in names}
    raise DataError(f"expected a table (Arrow, a DataFrame or a dict of columns), not {type(data).__name__}")


def ragged(columns: Mapping[str, Any]) -> str:
    lengths = ", ".join(f"{name!r} has {len(values)}" for name, values in columns.items())
    return f"columns differ in length: {lengths}"


def to_column(values: Any, where: str) -> Column:
    if isinstance(values, Column):
        return values
    if not is_column(values):
        raise DataError(f"{where} is the single value {values!r}, beside columns of many")
    try:
        if hasattr(values, "to_arrow"):
            return values.to_arrow()
        if isinstance(values, np.ndarray) and values.dtype.kind == "T":
            values = values.astype(object)
        return pa.array(values)
    except _ARROW_ERRORS as error:
        raise DataError(f"{where} cannot be read as one type: {error}") from None


def whole(column: Column) -> pa.Array:
    """One array. Text that passes 2 GiB becomes large_string."""
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    if column.type == pa.string() and column.nbytes >= 2**31:
        column = column.cast(pa.large_string())
    return column.combine_chunks()


def is_text(arrow_type: pa.DataType) -> bool:
    if pa.types.is_dictionary(arrow_type):
        return is_text(arrow_type.value_type)
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def cast_exactly(values: Any, arrow_type: pa.DataType, where: str, zone: str | None = None) -> Column:
    """`values` as `arrow_type`, or a DataError naming `where` if any value would change.

    The one rounding allowed is to float32. Zoneless timestamp arrays are UTC unless `zone` says otherwise.
    """
    parse = _parser(arrow_type, zone)
    try:
        of_objects = is_column(values) and getattr(values, "dtype", None) in (None, object)
        if parse and of_objects and not isinstance(values, Column):  # Arrow takes naive datetimes as UTC
            return _parsed(values, parse, arrow_type)
        column = to_column(values, where)
        if column.type == arrow_type:
            return column
        if parse and is_text(column.type):
            return _parsed(column.to_pylist(), parse, arrow_type)
        return _cast(column, arrow_type, zone)
    except _ARROW_ERRORS as error:
        cause = str(error)
        if not cause.startswith(where):
            cause = f"{where} takes {type_name(arrow_type)}: {cause}"
        raise DataError(cause) from None


def _parser(arrow_type: pa.DataType, zone: str | None) -> Callable[[Any], Any] | None:
    if pa.types.is_timestamp(arrow_type):
        return lambda value: instant(value, zone)
    if pa.types.is_duration(arrow_type):
        return nanoseconds
    return as_date if pa.types.is_date(arrow_type) else None


def _parsed(values: Any, parse: Callable[[Any], Any], arrow_type: pa.DataType) -> pa.Array:
    parsed = [None if value is None or value != value else parse(value) for value in values]
    if pa.types.is_date(arrow_type):
        return pa.array(parsed, arrow_type)
    exact = TYPES["timestamp" if pa.types.is_timestamp(arrow_type) else "duration"]
    return pa.array(parsed, exact).cast(arrow_type)


def _cast(column: Column, target: pa.DataType, zone: str | None) -> Column:
    import pyarrow.compute as pc  # slow to import, and not needed by a feed of plain rows

    types, source = pa.types, column.type
    if column.null_count == len(column):
        return pa.nulls(len(column), target)
    if types.is_dictionary(source):
        if is_text(source.value_type) and types.is_dictionary(target):
            return column.cast(target)
        if source.value_type == pa.string_view():
            column = column.cast(pa.dictionary(source.index_type, pa.large_string()))
        return _cast(column.cast(column.type.value_type), target, zone)
    if is_text(source) and is_text(target):
        if types.is_dictionary(target):
            return column.cast(pa.large_string()).dictionary_encode().cast(target)
        return column.cast(target)
    if types.is_floating(source) and types.is_floating(target):
        narrowed = column.cast(target)
        if pc.any(pc.and_(pc.is_inf(narrowed), pc.is_finite(column))).as_py():
            raise ValueError("a value is too large")
        return narrowed
    if types.is_decimal(source) and types.is_floating(target):
        return column.cast(pa.string()).cast(target)  # the direct cast can miss the nearest float
    if _is_number(source) and _is_number(target):
        return column.cast(target)
    if types.is_integer(source) and (types.is_timestamp(target) or types.is_duration(target)):
        return column.cast(pa.int64()).cast(target)
    if types.is_timestamp(source) and types.is_timestamp(target):
        return (pc.assume_timezone(column, zone) if zone and not source.tz else column).cast(target)
    if types.is_timestamp(source) and types.is_date(target):
        if pc.any(pc.not_equal(pc.floor_temporal(column, unit="day"), column)).as_py():
            raise ValueError("a time of day would be lost")
        return column.cast(target)
    if source == target or any(same(source) and same(target) for same in (types.is_date, types.is_duration)):
        return column.cast(target)
    raise TypeError(f"{type_name(source)} was given")


def _is_number(arrow_type: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(arrow_type) or types.is_floating(arrow_type) or types.is_decimal(arrow_type))
