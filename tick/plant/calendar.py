"""Which trading date an instant belongs to."""

from __future__ import annotations

import datetime as dt

from tick.errors import DataError
from tick.values import times


class Calendar:
    """A date ends at a roll from noon on, and begins at an earlier one. Dates are day numbers."""

    def __init__(self, roll_at: str = "00:00 UTC") -> None:
        clock, _, zone = str(roll_at).strip().partition(" ")
        try:
            self._time = dt.time.fromisoformat(clock.zfill(5))
        except ValueError:
            raise DataError(f"roll_at={roll_at!r} must be written like '17:00 America/New_York'") from None
        self._zone = self._time.tzinfo or times.time_zone(zone.strip() or "UTC")

    def end_of(self, date: int) -> int:
        """A roll time that occurs twice counts the first time; one that is skipped, an hour later."""
        day = times.date_of(date + (self._time.hour < 12))
        return times.instant(dt.datetime.combine(day, self._time, self._zone))

    def date_at(self, time_ns: int) -> int:
        date = time_ns // times.DAY - 3
        while self.end_of(date) <= time_ns:
            date += 1
        return date
