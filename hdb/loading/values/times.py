"""Timestamps: from ISO text, a pattern or a count, in a zone."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.columns.views import from_numbers, numbers
from hdb.loading.options import COUNT_UNITS, Options
from hdb.loading.values import patterns
from hdb.loading.values.cells import BadCell, attempt, by_spelling, each, refuse, tidied
from hdb.loading.values.dates import Dates
from hdb.writing.preparing import YEARS
from tick.values.schema import TYPES
from tick.values.tables import is_text
from tick.values.times import DAY, SECOND, as_datetime, day_number, time_zone

UTC, LOCAL = TYPES["timestamp"], pa.timestamp("ns")
_MINUTE, _HOUR = 60 * SECOND, 3_600 * SECOND
_MAX_DAYS = 2**63 // DAY - 2
_LEAST_LIKELY_NS = 10**17  # 1973; the same count in microseconds is the year 5138
_OUT_OF_RANGE = f"is outside the years {YEARS[0]} to {YEARS[-1]}"
_WHICH_UNIT = "is a count; give its unit with time_format='s', 'ms', 'us' or 'ns', or else a pattern"
_NO_DATE = "is a time of day with no date; give date=, or a column called date"
RowDates = Callable[[], pa.Array | None]


class Times:
    """Reads one file's times."""

    def __init__(self, options: Options, dates: Dates) -> None:
        self._options, self.dates = options, dates

    def read(self, values: pa.Array, time_format: str | None, row_dates: RowDates) -> pa.Array:
        """`row_dates` gives the date column, if there is one, for times that have no date of their own."""
        if pa.types.is_timestamp(values.type):
            exact = each(lambda part: part.cast(UTC if values.type.tz else LOCAL), values, _OUT_OF_RANGE)
            return exact if values.type.tz else self._localised(exact)
        if not is_text(values.type):
            if pa.types.is_integer(values.type) and time_format in (None, *COUNT_UNITS):
                return self._counted(values, time_format, row_dates)
            values = values.cast(pa.string())
        texts = values.cast(pa.string())
        if (quick := self._plain(texts, time_format, row_dates)) is not None:
            return quick
        texts = tidied(texts)
        if texts.null_count == len(texts):
            return pa.nulls(len(texts), UTC)
        if (quick := self._plain(texts, time_format, row_dates)) is not None:
            return quick
        if time_format in COUNT_UNITS:
            texts = pc.replace_substring(texts, ",", ".") if self._options.decimal == "," else texts
            counts = each(
                lambda part: part.cast(pa.decimal128(28, 9)), texts, f"is not a count of {time_format}"
            )
            return self._counted(counts, time_format, row_dates)
        return self._spelt(texts, time_format, row_dates)

    def _plain(self, texts: pa.Array, time_format: str | None, row_dates: RowDates) -> pa.Array | None:
        """The forms that Arrow reads by itself."""
        if not time_format:
            if (zoned := attempt(lambda part: part.cast(UTC), texts)) is not None:
                return zoned
            if (local := attempt(lambda part: part.cast(LOCAL), texts)) is not None:
                return self._localised(local)
        if time_format in (None, *COUNT_UNITS):
            counts = attempt(lambda part: part.cast(pa.int64()), texts)
            dates = (
                not time_format and counts is not None and 10**7 <= (pc.min(counts).as_py() or 0) < 3 * 10**7
            )
            if counts is not None and (not dates or self._options.date):
                return self._counted(counts, time_format, row_dates)
        return None

    def _counted(self, counts: pa.Array, unit: str | None, row_dates: RowDates) -> pa.Array:
        factor = COUNT_UNITS[unit or "ns"]

        def in_ns(part: pa.Array) -> pa.Array:
            if pa.types.is_decimal(part.type):
                return pc.multiply(
                    part.cast(pa.decimal256(28, 9)), pa.scalar(factor, pa.decimal256(10, 0))
                ).cast(pa.int64())
            return pc.multiply_checked(part.cast(pa.int64()), factor)

        times = each(in_ns, counts, f"{_OUT_OF_RANGE} as a count of {unit}; is that its unit?")
        if not unit:
            refuse(pc.less(times, _LEAST_LIKELY_NS), _WHICH_UNIT)
            return times.view(UTC)
        small = pc.and_(pc.greater_equal(times, 0), pc.less(times, 2 * DAY))
        if self._options.date:
            cause = (
                "is over two days from midnight; is the unit right? For a count since 1970, leave out date="
            )
            refuse(pc.invert(small), cause)
        elif not pc.all(small).as_py() or not (self._options.zone or row_dates() is not None):
            return times.view(UTC)
        return self._localised(pc.add(self._midnights(times, row_dates), times).view(LOCAL))

    def _midnights(self, times: pa.Array, row_dates: RowDates) -> pa.Array:
        if self._options.date:
            dates = pa.repeat(pa.scalar(day_number(self._options.date), pa.int32()), len(times))
        elif (dates := row_dates()) is None:
            dates = pa.nulls(len(times), pa.int32())
        refuse(pc.and_(dates.is_null(), times.is_valid()), _NO_DATE)
        return _midnights_of(dates)

    def _spelt(self, texts: pa.Array, time_format: str | None, row_dates: RowDates) -> pa.Array:
        pattern = patterns.compiled(time_format) if time_format else patterns.ANY_TIME
        # A null borrows a good cell's text, so that rows keep their numbers.
        full = texts.fill_null(texts.drop_null()[0]) if texts.null_count else texts
        try:
            parts = patterns.fields(full, pattern, f"does not match time_format={time_format!r}")
            written = [parts[name] for name in pattern.date if name in parts]
            spelt = pc.binary_join_element_wise(*written, " ") if written else pa.repeat("", len(texts))
            dateless = pc.equal(spelt, "")
            if pc.all(dateless).as_py():
                midnights = self._midnights(texts, row_dates)
            else:
                refuse(dateless, "has no date, though other rows have")
                midnights = _midnights_of(self.dates.read(spelt, pattern.date_pattern))
            clock = numbers(midnights) + _time_of_day(parts)
            offsets = _offsets(parts["z"]) if "z" in parts else pa.nulls(len(texts), pa.int64())
        except BadCell as bad:
            row = bad.row if texts[bad.row].is_valid else pc.index(texts.is_valid(), True).as_py()
            raise BadCell(row, bad.cause) from None
        times = from_numbers(clock, pa.int64(), np.asarray(texts.is_valid()))
        if "Z" in parts:
            return times.view(UTC)
        local = self._localised(pc.if_else(offsets.is_null(), times, None).view(LOCAL))
        return pc.coalesce(pc.subtract(times, offsets).view(UTC), local)

    def _localised(self, local: pa.Array) -> pa.Array:
        zone, which = self._options.zone, self._options.repeated_hour
        if not zone or local.null_count == len(local):
            return local.view(UTC)
        if (offset := steady_offset(local, zone)) is not None:
            return pc.subtract(local.view(pa.int64()), offset).view(UTC)
        first, second = (
            pc.assume_timezone(local, zone, ambiguous=end, nonexistent=end) for end in ("earliest", "latest")
        )
        refuse(
            pc.not_equal(pc.local_timestamp(first), local),
            f"never occurs in {zone}, as the clocks go forward",
        )
        if not which:
            cause = f"occurs twice in {zone}; say which with repeated_hour='first' or 'second'"
            refuse(pc.not_equal(first, second), cause)
        return (second if which == "second" else first).view(UTC)


def steady_offset(times: pa.Array, zone: str) -> int | None:
    """The zone's offset, if the times span a few days and no change of clocks comes near them."""
    least, most = (end.value for end in pc.min_max(times).values())
    if most - least > 3 * DAY:
        return None
    offsets = {
        as_datetime(time).astimezone(time_zone(zone)).utcoffset() for time in (least - DAY, most + DAY)
    }
    offset = offsets.pop()
    return None if offsets or offset is None else int(offset.total_seconds()) * SECOND


def _midnights_of(dates: pa.Array) -> pa.Array:
    days = dates.view(pa.int32()).cast(pa.int64())
    refuse(pc.greater(pc.abs(days), _MAX_DAYS), _OUT_OF_RANGE)
    return pc.multiply(days, DAY)


def _time_of_day(parts: dict[str, pa.Array]) -> np.ndarray:
    def number(name: str) -> np.ndarray:
        if name not in parts:
            return np.zeros(1, np.int64)
        pad = pc.ascii_rpad(parts[name], 9, "0") if name == "f" else pc.ascii_lpad(parts[name], 1, "0")
        return numbers(pad.cast(pa.int64()))

    hours, minutes, seconds = number("I" if "I" in parts else "H"), number("M"), number("S")
    if "p" in parts:
        half = pc.ascii_lower(parts["p"])
        twelve, afternoon = np.asarray(pc.not_equal(half, "")), np.asarray(pc.equal(half, "pm"))
        refuse(twelve & (hours > 12), "is not a time on the clock")
        hours = np.where(twelve, hours % 12 + 12 * afternoon, hours)
    refuse((hours > 23) | (minutes > 59) | (seconds > 59), "is not a time on the clock")
    return hours * _HOUR + minutes * _MINUTE + seconds * SECOND + number("f")


def _offsets(texts: pa.Array) -> pa.Array:
    def parse(row: int, text: str) -> int | None:
        if not text[1:2].isdigit():
            return 0 if text else None
        hours, minutes = int(text[1:3]), int(text[3:].lstrip(":") or 0)
        if hours > 23 or minutes > 59:
            raise BadCell(row, "has an impossible offset")
        return (hours * _HOUR + minutes * _MINUTE) * (-1 if text[0] == "-" else 1)

    return by_spelling(lambda spellings: [parse(*each) for each in enumerate(spellings)], texts, pa.int64())
