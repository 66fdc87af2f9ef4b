"""Query arguments as users type them, or as they come through msgpack."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable
from typing import Any, NamedTuple

from hdb.kernels.runtime.loops import EARLIEST, LATEST
from tick.errors import DataError
from tick.values.times import as_date, date_of, instant

_LEAST_DIGITS_DATE = 1000_01_01


class Span(NamedTuple):
    """Dates from `first` to `last`, both included. None leaves an end open."""

    first: dt.date | None = None
    last: dt.date | None = None

    @property
    def is_one_date(self) -> bool:
        return self.first is not None and self.first == self.last

    def holds(self, date: dt.date | None) -> bool:
        return date is None or (self.first or date) <= date <= (self.last or date)


ALL_DATES = Span()


def one_date(value: Any) -> dt.date:
    """As `as_date`; an integer is digits (20260102) or days since 1970."""
    if isinstance(value, int) and not isinstance(value, bool):
        if value >= _LEAST_DIGITS_DATE:
            return as_date(str(value))
        if abs(value) < 700_000:
            return date_of(value)
    return as_date(value)


def date_span(date: Any) -> Span:
    if date is None:
        return ALL_DATES
    if not isinstance(date, tuple | list):
        day = one_date(date)
        return Span(day, day)
    if len(date) != 2:
        raise DataError(f"date is one date or a (first, last) pair, not {len(date)} dates")
    first, last = (None if end is None else one_date(end) for end in date)
    if first and last and first > last:
        raise DataError(f"the first date, {first}, is after the last, {last}")
    return Span(first, last)


def time_range(start: Any, end: Any, zone: str | None) -> tuple[int, int]:
    """`start <= time < end` as a range that is closed at both ends."""
    least = EARLIEST if start is None else instant(start, zone)
    most = LATEST if end is None else instant(end, zone) - 1
    return min(max(least, EARLIEST), LATEST), min(max(most, EARLIEST), LATEST)


def texts(values: Any, what: str) -> list[str]:
    """One name, or any collection of names, without repeats."""
    if isinstance(values, str):
        return [values]
    if hasattr(values, "to_pylist"):
        values = values.to_pylist()
    if not isinstance(values, Iterable) or isinstance(values, bytes):
        raise DataError(f"{what} is a name or a list of names, not {values!r}")
    names = list(values)
    for name in names:
        if not isinstance(name, str):
            raise DataError(f"{what} holds {name!r}, which is not text")
    return list(dict.fromkeys(names))
