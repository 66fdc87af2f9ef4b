"""When a cron or Quartz expression next fires, also on the days that clocks change."""

from __future__ import annotations

import bisect
import calendar as months
import datetime as dt
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from croniter import CroniterBadDateError, croniter

from tick.errors import DataError
from tick.values.times import SECOND, as_datetime, instant, time_zone

if TYPE_CHECKING:
    from hdb.checks.calendar import TradingCalendar

_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_HORIZON = dt.timedelta(days=50 * 366)
_LAST_YEAR = 2_200
_DAY_S = 86_400


class Schedule:
    """Five fields are cron's. Six or seven are Quartz's: seconds first, 1 for Sunday, then perhaps a year.

    A time of day fires once a date: the first time if it occurs twice, and as clocks jump if it is skipped.
    An expression for every hour keeps its pace instead. With a `calendar`, it fires only on trading days.
    """

    def __init__(
        self, cron: str, zone: str | dt.tzinfo = "UTC", calendar: str | TradingCalendar | None = None
    ) -> None:
        if isinstance(calendar, str):
            from hdb.checks.calendar import TradingCalendar

            calendar = TradingCalendar(calendar)
        self.cron, self.zone, self._calendar = cron, time_zone(zone), calendar
        self._month_end = ""
        try:
            self._expression = " ".join(self._translate(str(cron).upper().split()))
            hours = self._iterate(dt.datetime(1970, 1, 1)).expanded[1]
            self._iterate(dt.datetime(1970, 1, 1)).get_next()
        except CroniterBadDateError:
            raise DataError(f"the schedule {cron!r} names a day that never comes") from None
        except (ValueError, KeyError) as error:
            raise DataError(f"{cron!r} is not a schedule: {error}") from None
        self._hourly = hours == ["*"] or len(hours) == 24

    def __repr__(self) -> str:
        return f"Schedule({self.cron!r}, zone={str(self.zone)!r})"

    def _translate(self, fields: list[str]) -> list[str]:
        if len(fields) not in (5, 6, 7):
            raise ValueError(f"it has {len(fields)} fields, where cron has 5 and Quartz 6 or 7")
        if any(re.match(r"[RH]\b", field) for field in fields):
            raise ValueError("random and hashed times are not supported")
        fields = ["*" if field == "?" else field for field in fields]
        if len(fields) == 5:
            return ["0", *fields]
        if "*" not in (fields[3], fields[5]):
            raise ValueError("Quartz takes a day of the month or of the week; write ? for the other")
        if re.fullmatch(r"LW|L-([12]?\d|30)", fields[3]):  # croniter has neither
            self._month_end, fields[3] = fields[3], "*"
        fields[5] = ",".join(map(_quartz_weekdays, fields[5].split(",")))
        return fields

    def _iterate(self, start: dt.datetime) -> croniter:
        return croniter(self._expression, start, second_at_beginning=True, max_years_between_matches=200)

    def _allows(self, date: dt.date) -> bool:
        if self._month_end:
            last = date.replace(day=months.monthrange(date.year, date.month)[1])
            back = max(0, last.weekday() - 4) if self._month_end == "LW" else int(self._month_end[2:])
            if date.day != last.day - back:
                return False
        return not self._calendar or self._calendar.is_open(date)

    def after(self, when: Any) -> dt.datetime:
        """The first run strictly after `when`, which is in the schedule's zone if it has no offset."""
        slot = next(self.slots(instant(when, self.zone)), None)
        if slot is None:
            raise DataError(f"the schedule {self.cron!r} has no run after {when}")
        moment = self.local(slot)
        # With a fixed offset, or Python would call the two 01:30s of an autumn night equal.
        return moment.replace(tzinfo=dt.timezone(moment.utcoffset() or dt.timedelta(), moment.tzname() or ""))

    def local(self, time_ns: int) -> dt.datetime:
        return as_datetime(time_ns).astimezone(self.zone)

    def slots(self, after_ns: int) -> Iterator[int]:
        """Every later run, in nanoseconds."""
        start = self.local(after_ns).replace(microsecond=0)
        while True:
            moments = self._iterate(start if self._hourly else start.replace(tzinfo=None))
            while True:
                try:
                    moment = moments.get_next(dt.datetime)
                except CroniterBadDateError:
                    return
                if moment.year > _LAST_YEAR or moment.date() > self.local(after_ns).date() + _HORIZON:
                    return
                if not self._allows(moment.date()):
                    break
                slot = instant(moment) if self._hourly else first_instant(moment, self.zone)
                if slot > after_ns:
                    yield (after_ns := slot)
            start = dt.datetime.combine(moment.date(), dt.time(23, 59, 59, fold=1), self.zone)


def first_instant(wall: dt.datetime, zone: dt.tzinfo) -> int:
    """When clocks in the zone first show that time, or jump over it."""

    def shown(second: int) -> dt.datetime:
        return dt.datetime.fromtimestamp(second, zone).replace(tzinfo=None)

    guess = int(wall.replace(tzinfo=zone, fold=0).timestamp())
    if shown(guess) != wall:
        before = range(guess - _DAY_S, guess + 1)
        guess = before[bisect.bisect_left(before, wall, key=shown)]
    return guess * SECOND


def _quartz_weekdays(term: str) -> str:
    """As croniter counts them, from 0 for Sunday."""

    def number(day: str) -> int:
        if day not in (*_WEEKDAYS, *"1234567"):
            raise ValueError(f"{day!r} is no weekday; Quartz has SUN to SAT, or 1 to 7")
        return _WEEKDAYS.index(day) if day in _WEEKDAYS else int(day) - 1

    if term in ("*", "L"):
        return "*" if term == "*" else "6"
    if term.endswith("L"):
        return f"L{number(term[:-1])}"
    if "#" in term:
        day, _, week = term.partition("#")
        return f"{number(day)}#{week}"
    span, stepped, step = term.partition("/")
    first, _, last = ("1" if span == "*" else span).partition("-")
    start, stop = number(first), number(last or ("7" if stepped else first))
    return ",".join(str(day % 7) for day in range(start, start + (stop - start) % 7 + 1, int(step or 1)))
