"""An exchange's trading days and hours, for any year that exchange_calendars can work out."""

from __future__ import annotations

import datetime as dt
import functools
import statistics
from collections.abc import Iterable
from typing import Any, NamedTuple

from tick.errors import DataError
from tick.values.schema import suggest
from tick.values.times import as_date

_SATURDAY = 5


class Session(NamedTuple):
    """Times are nanoseconds. `pause` is the lunch break, and `share` is below 1 on a short day."""

    open: int
    close: int
    pause: tuple[int, int] = (0, 0)
    share: float = 1.0


class TradingCalendar:
    """`closures` are days off that the library does not know of."""

    def __init__(self, name: str = "XNYS", closures: Iterable[Any] = ()) -> None:
        import exchange_calendars  # a second's work, as it loads pandas

        if name not in (names := exchange_calendars.get_calendar_names()):
            raise DataError(f"there is no exchange calendar {name!r}{suggest(str(name).upper(), names)}")
        self.name, self._closures = name, frozenset(map(as_date, closures))

    def knows(self, date: dt.date) -> bool:
        """False beyond the years for which the exchange's holidays are recorded."""
        return date in self._closures or _sessions(self.name, date.year) is not None

    def session(self, date: dt.date) -> Session | None:
        return None if date in self._closures else (_sessions(self.name, date.year) or {}).get(date)

    def is_open(self, date: dt.date) -> bool:
        """Where the calendar is unknown, every weekday."""
        return self.session(date) is not None if self.knows(date) else date.weekday() < _SATURDAY


@functools.cache
def _sessions(name: str, year: int) -> dict[dt.date, Session] | None:
    import exchange_calendars

    try:
        known = exchange_calendars.get_calendar(name, start=f"{year}-01-01", end=f"{year}-12-31")
    except (ValueError, exchange_calendars.errors.CalendarError):
        return None
    usual = statistics.median((known.closes_nanos - known.opens_nanos).tolist())
    short = {*known.early_closes, *known.late_opens}
    edges = (known.opens_nanos, known.closes_nanos, known.break_starts_nanos, known.break_ends_nanos)
    return {
        day.date(): Session(
            opens,
            closes,
            (pauses, resumes) if pauses < resumes else (0, 0),
            min(1.0, (closes - opens) / usual) if day in short else 1.0,
        )
        for day, opens, closes, pauses, resumes in zip(
            known.sessions, *(e.tolist() for e in edges), strict=True
        )
    }
