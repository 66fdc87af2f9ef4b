"""The data of a `.u.upd`, in the forms that `Publisher.publish` takes."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tick.errors import DataError
from tick.values import times
from tickplant.gateways.kdb.decoding import Chars

_HOUR = 3_600 * times.SECOND


def publishable(table: str, names: list[str], data: Any, zone: str) -> Any:
    """As in tick.q, the first item tells a row from columns, and its type whether there is a time."""
    if isinstance(data, dict):
        is_row, given = not _is_column(data.get("sym")), list(data)
        values = list(data.values())
    elif isinstance(data, list) and data:
        is_row, values = not _is_column(data[0]), data
        given = names[1:] if _is_text(data[0]) else names
        if len(values) > len(given):
            raise DataError(
                f"table {table!r} has the columns {', '.join(names)}, but {len(values)} were given"
            )
    elif isinstance(data, pa.StringArray):  # a row of symbols alone
        return tuple(data.to_pylist())
    else:
        raise DataError(f"table {table!r}: the data must be a row, a list of columns or a table")
    named = dict(zip(given, values if is_row else map(_column, values), strict=False))
    moment: Any = named.get("time")
    kind = moment.dtype.kind if type(moment) is np.ndarray else None
    if type(moment) is np.timedelta64:
        named["time"] = int(on_a_date(np.array([moment]).view(np.int64), zone)[0])
    elif kind == "m" and len(moment):
        named["time"] = on_a_date(moment.view(np.int64), zone)
    elif type(moment) is int or kind == "i":
        raise DataError(f"table {table!r}: the time is a long, whose epoch is unknown; send a timestamp")
    return named


def _is_column(value: Any) -> bool:
    return isinstance(value, (np.ndarray, list, pa.Array))


def _is_text(value: Any) -> bool:
    return isinstance(value[0] if type(value) is list and value else value, (str, pa.StringArray))


def _column(values: Any) -> Any:
    return [None if letter == " " else letter for letter in values] if type(values) is Chars else values


def on_a_date(since_midnight: np.ndarray, zone: str, now_ns: int | None = None) -> np.ndarray:
    """Times of day are today's, except for those that crossed midnight on their way here."""
    if since_midnight.min() < 0 or since_midnight.max() >= times.DAY:
        raise DataError("a time of day must be from 00:00 to 24:00")
    now_ns = now_ns or time.time_ns()
    offset = times.as_datetime(now_ns).astimezone(times.time_zone(zone)).utcoffset()
    local_now = now_ns + times.nanoseconds(offset)
    ahead = since_midnight - local_now % times.DAY
    local = local_now + ahead - times.DAY * (ahead > 12 * _HOUR) + times.DAY * (ahead < -23 * _HOUR)
    if zone == "UTC":
        return local
    clocks = pa.array(local.view("M8[ns]"))
    first, second = (
        pc.assume_timezone(clocks, zone, ambiguous=which, nonexistent="latest").to_numpy().view(np.int64)
        for which in ("earliest", "latest")
    )
    return np.where(abs(first - now_ns) <= abs(second - now_ns), first, second)  # an hour that occurs twice
