"""Dates as people write them."""

from __future__ import annotations

import datetime as dt
import re

import pyarrow as pa

from hdb.loading.values.cells import BadCell, by_spelling
from hdb.writing.preparing import YEARS

_NO_SUCH_DATE = (
    "is not a date in the calendar; if it is a count, give time_format=, and date= if from midnight"
)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:letters]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for letters in (3, 4, None)
}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_YEAR_FIRST = re.compile(r"(\d{4})[-/. ](\d\d?)[-/. ](\d\d?)|(\d{4})(\d\d)(\d\d)", re.ASCII)
_YEAR_LAST = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)", re.ASCII)
_DAY, _MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})"
_GAP = r"[-/., ]*"
_NAMED = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        rf"{_DAY}{_GAP}{_MONTH}{_GAP}(?P<year>\d{{4}}|\d\d)",
        rf"{_MONTH}{_GAP}{_DAY}[-/., ]+(?P<year>\d{{4}}|\d\d)",
        rf"(?P<year>\d{{4}}){_GAP}{_MONTH}{_GAP}{_DAY}",
    )
]
_UNKNOWN = "has a form that I cannot read; give its pattern, as in time_format='%d/%m/%Y %H:%M'"
_ASK = "could have the day or the month first; say which with day_first=True or False"


class Dates:
    """Reads one file's dates, which all have the day and month in the same order."""

    def __init__(self, day_first: bool | None) -> None:
        self._settled = {} if day_first is None else {"day_first": day_first}

    def read(self, texts: pa.Array, pattern: str | None = None) -> pa.Array:
        def parse(spellings: list[str]) -> list[dt.date]:
            if not pattern:
                self._settle(spellings)
            dates = []
            for row, text in enumerate(spellings):
                try:
                    dates.append(
                        dt.datetime.strptime(text, pattern).date() if pattern else self._parse(row, text)
                    )
                except (ValueError, KeyError, re.error):
                    raise BadCell(
                        row, f"is not a date like {pattern!r}" if pattern else _NO_SUCH_DATE
                    ) from None
            return dates

        return by_spelling(parse, texts, pa.date32())

    def _settle(self, spellings: list[str]) -> None:
        for found in filter(None, map(_YEAR_LAST.fullmatch, spellings)):
            first, second = int(found[1]), int(found[2])
            if min(first, second) <= 12 < max(first, second) and (len(found[3]) == 4 or second > 12):
                self._settled.setdefault("day_first", first > 12)

    def _parse(self, row: int, text: str) -> dt.date:
        text = _WEEKDAY.sub("", text.lower()).removesuffix(".0")  # 2024.0 has been through a float
        if found := _YEAR_FIRST.fullmatch(text):
            return dt.date(*(int(part) for part in found.groups() if part))
        if found := _YEAR_LAST.fullmatch(text):
            day, month = int(found[1]), int(found[2])
            if day != month and "day_first" not in self._settled:
                raise BadCell(row, _ASK)
            day, month = (day, month) if self._settled.get("day_first") else (month, day)
            if month > 12 >= day:
                raise BadCell(row, "has its day and month in the other order from the rest")
            return dt.date(_year(found[3]), month, day)
        if found := next(filter(None, (pattern.fullmatch(text) for pattern in _NAMED)), None):
            return dt.date(_year(found["year"]), _MONTHS[found["month"]], int(found["day"]))
        if text.isdecimal() and int(text) in YEARS:
            return dt.date(int(text), 1, 1)
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            raise BadCell(
                row, "looks like a spreadsheet's day number; format the column as dates, and save again"
            )
        raise BadCell(row, _UNKNOWN)


def _year(digits: str) -> int:
    return int(digits) if len(digits) == 4 else dt.datetime.strptime(digits, "%y").year
