"""Durations, instants and dates as users write them."""

from __future__ import annotations

import datetime as dt
import re
import zoneinfo
from fractions import Fraction
from typing import Any

import numpy as np

from tick.errors import DataError

SECOND = 1_000_000_000
DAY = 86_400 * SECOND
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_UNITS = {
    "ns": 1,
    "us": 1_000,
    "µs": 1_000,
    "ms": 1_000_000,
    "s": SECOND,
    "m": 60 * SECOND,
    "min": 60 * SECOND,
    "h": 3_600 * SECOND,
    "d": DAY,
}
_TERM = re.compile(r"(\d+(?:\.\d+)?) *(ns|us|µs|ms|s|min|m|h|d) *")
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")


def nanoseconds(duration: Any) -> int:
    """The length of "100ms", "-1m30s", a timedelta, or an integer of nanoseconds."""
    if isinstance(duration, np.timedelta64):
        return int(duration.astype("m8[ns]").astype(np.int64))
    if isinstance(duration, int | np.integer) and not isinstance(duration, bool):
        return int(duration)
    if isinstance(duration, dt.timedelta):
        whole = dt.timedelta(duration.days, duration.seconds, duration.microseconds)
        return whole // dt.timedelta(microseconds=1) * 1_000 + getattr(duration, "nanoseconds", 0)
    if isinstance(duration, str):
        text = duration.strip()
        terms = text[1:] if text.startswith(("-", "+")) else text
        if terms == "0" or (terms and not _TERM.sub("", terms)):
            total = sum(Fraction(count) * _UNITS[unit] for count, unit in _TERM.findall(terms))
            return int(-total if text.startswith("-") else total)
    raise DataError(f"{duration!r} is not a duration; write it like '100ms', '5s', '1m' or '1h'")


def seconds(timeout: Any) -> float:
    """A timeout, given in seconds or as a duration. None waits for ever."""
    if timeout is None:
        return float("inf")
    return float(timeout) if isinstance(timeout, int | float) else nanoseconds(timeout) / SECOND


def time_zone(name: str | dt.tzinfo) -> dt.tzinfo:
    if isinstance(name, dt.tzinfo):
        return name
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError, TypeError):
        raise DataError(
            f"unknown time zone {name!r}; write it like 'America/New_York', or 'Etc/GMT+5' for UTC-5"
        ) from None


def instant(value: Any, zone: str | dt.tzinfo | None = None) -> int:
    """Nanoseconds since 1970 UTC. Text and datetimes need an offset, or a `zone`."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64):
        return int(value)
    if isinstance(value, np.datetime64) and not np.isnat(value):
        return int(value.astype("M8[ns]").astype(np.int64))
    if isinstance(value, str):
        try:
            moment = dt.datetime.fromisoformat(value.strip())
        except ValueError:
            raise DataError(f"{value!r} is not a time; write it like '2026-01-02T09:30:00-05:00'") from None
        finer = _BELOW_MICROSECONDS.search(value)
        extra_ns = int(finer[1].ljust(3, "0")) if finer else 0
    elif isinstance(value, dt.datetime) and value == value:  # pandas' NaT differs from itself
        moment = dt.datetime.combine(value.date(), value.timetz())
        extra_ns = getattr(value, "nanosecond", 0)
    else:
        raise DataError(f"{value!r} is not a time; give text, a datetime or integer nanoseconds")
    if moment.utcoffset() is None:
        if zone is None:
            raise DataError(f"the time {value!r} has no zone; add an offset such as Z, or pass zone=")
        moment = moment.replace(tzinfo=time_zone(zone))
        if moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset():
            raise DataError(f"{value!r} occurs twice or never in {zone}, as clocks change; add its offset")
    return nanoseconds(moment - EPOCH) + extra_ns


def as_datetime(time_ns: int) -> dt.datetime:
    """An aware datetime, cut to the microsecond."""
    return EPOCH + dt.timedelta(microseconds=time_ns // 1_000)


def as_date(value: Any) -> dt.date:
    """A date, from itself, ISO text or a midnight."""
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]").item()
    if isinstance(value, dt.datetime):
        if value == value and value.time() == dt.time():
            return value.date()
    elif isinstance(value, dt.date):
        return value
    elif isinstance(value, str):
        try:
            return dt.date.fromisoformat(value.strip().replace(".", "-").replace("/", "-"))
        except ValueError:
            pass
    raise DataError(f"{value!r} is not a date; write it like '2026-01-02'")


def day_number(date: dt.date) -> int:
    """Days since 1970, as records and Arrow store a date."""
    return (date - EPOCH.date()).days


def date_of(day: int) -> dt.date:
    return EPOCH.date() + dt.timedelta(days=day)
