"""Python values on their way into a record: each checked alone, then packed a column at a time."""

from __future__ import annotations

import decimal
import math
import numbers
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tick.errors import DataError
from tick.record import layout
from tick.values import times
from tick.values.cells import DTYPES, Cells, symbol_width

STRUCT_CODES = {
    **{"timestamp": "q", "duration": "q", "date": "i", "bool": "?", "symbol": "8s"},
    **{"int8": "b", "int16": "h", "int32": "i", "int64": "q", "float32": "f", "float64": "d"},
}
INTEGER_LIMITS = {f"int{bits}": 1 << (bits - 1) for bits in (8, 16, 32, 64)}
_MOST_CACHED_SYMBOLS = 200_000
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class _PaddedSymbols(dict[Any, bytes]):
    def __missing__(self, symbol: Any) -> bytes:
        if not isinstance(symbol, str):
            raise TypeError
        encoded = symbol.encode()
        if 0 in encoded:
            raise DataError("a symbol holds a zero byte")
        if len(self) >= _MOST_CACHED_SYMBOLS:
            self.clear()
        self[symbol] = padded = encoded.ljust(symbol_width(len(encoded)), b"\0")
        return padded


padded_symbols = _PaddedSymbols()


def check_tick_time(time_ns: int) -> int:
    if layout.EARLIEST_TIME <= time_ns < layout.LATEST_TIME:
        return time_ns
    for unit, scale in (("seconds", 10**9), ("milliseconds", 10**6), ("microseconds", 10**3)):
        if layout.EARLIEST_TIME <= time_ns * scale < layout.LATEST_TIME:
            raise DataError(f"{time_ns} looks like {unit}, but an integer time is nanoseconds")
    raise DataError(f"{time_ns} is not a time from 1971 to 2099 in nanoseconds")


def _integer(value: Any, kind: str) -> int:
    if not _is_number(value) or not math.isfinite(value) or int(value) != value:
        raise TypeError
    if not -INTEGER_LIMITS[kind] <= int(value) < INTEGER_LIMITS[kind]:
        raise DataError(f"{value} is out of range")
    return int(value)


def _float(value: Any, kind: str) -> float:
    if not _is_number(value):
        raise TypeError
    number = float(value)
    if isinstance(value, numbers.Integral):
        if abs(number) > _FLOAT32_MAX or float(DTYPES[kind].type(number)) != int(value):
            raise DataError(f"{value} would be rounded")
    elif kind == "float32" and _FLOAT32_MAX < abs(number) < math.inf:
        raise DataError(f"{value} is out of range")
    return number


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | decimal.Decimal) and not isinstance(value, bool | np.timedelta64)


def _boolean(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError
    return bool(value)


def _is_null(value: Any) -> bool:
    if value is None or value is np.ma.masked:
        return True
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def converter(column: str, kind: str, where: str, zone: str | None) -> Callable[[Any], Any]:
    """A function that gives a value as `pack` takes it, or raises naming `where`."""
    conversions: dict[str, Callable[[Any], Any]] = {
        "timestamp": lambda value: _integer(times.instant(value, zone), "int64"),
        "duration": lambda value: _integer(times.nanoseconds(value), "int64"),
        "date": lambda value: times.day_number(times.as_date(value)),
        "symbol": padded_symbols.__getitem__,
        "string": str.encode,
        "bool": _boolean,
        **dict.fromkeys(INTEGER_LIMITS, lambda value: _integer(value, kind)),
        **dict.fromkeys(("float32", "float64"), lambda value: _float(value, kind)),
    }
    exact = conversions[kind]
    is_key = column in ("time", "sym")

    def convert(value: Any) -> Any:
        if value is None and not is_key:
            return None
        if isinstance(value, pa.Scalar):
            value = (
                value.value
                if kind in ("timestamp", "duration") and "[ns" in str(value.type)
                else value.as_py()
            )
        try:
            return check_tick_time(exact(value)) if column == "time" else exact(value)
        except (TypeError, ValueError, OverflowError) as error:
            if not _is_null(value):
                plain = f"{type(value).__name__} {value!r:.60} was given"
                raise DataError(
                    f"{where} takes {kind}: {error if isinstance(error, DataError) else plain}"
                ) from None
        if is_key:
            raise DataError(f"{where} may not be null")
        return None

    return convert


def pack(kind: str, values: Sequence[Any]) -> Cells:
    """A column of converted values."""
    try:
        return _pack_present(kind, values)
    except (TypeError, struct.error):
        blank = bytes(8) if kind == "symbol" else b"" if kind == "string" else 0
        filled = _pack_present(kind, [blank if value is None else value for value in values])
        return filled._replace(valid=bytes([value is not None for value in values]))


def _pack_present(kind: str, values: Sequence[Any]) -> Cells:
    if kind == "string":
        return Cells(struct.pack(f"{len(values)}I", *map(len, values)), 4, None, b"".join(values))
    if kind == "bool":
        return Cells(bytes(values), 1)
    if kind != "symbol":
        return Cells(struct.pack(f"{len(values)}{STRUCT_CODES[kind]}", *values), DTYPES[kind].itemsize)
    return _joined_symbols(values)


def pack_symbols(symbols: Sequence[Any]) -> Cells:
    """From text. Anything else, a null included, raises TypeError or ValueError."""
    return _joined_symbols(list(map(padded_symbols.__getitem__, symbols)))


def _joined_symbols(values: Sequence[bytes]) -> Cells:
    joined = b"".join(values)
    if len(joined) == 8 * len(values):
        return Cells(joined, 8)
    width = max(map(len, values))
    if len(joined) != width * len(values):
        joined = b"".join([value.ljust(width, b"\0") for value in values])
    return Cells(joined, width)
