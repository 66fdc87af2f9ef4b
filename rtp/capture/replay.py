"""Rebuilds one date of a database from the log alone."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

import hdb
from rtp.intraday.table import Intraday
from tick.errors import DataError, PositionLost
from tick.log.reading import LogReader
from tick.record import decode, layout
from tick.values.times import as_date, date_of, day_number

_CHUNK_BYTES = 64 << 20


def replay_date(log_directory: str | os.PathLike[str], db: hdb.Database, date: Any) -> dict[str, int]:
    """Replaces what was captured for a date, in one commit, and gives each table's count of rows.

    In a database that an RDB writes, it goes only as far as that RDB has written: the RDB adds the rest.
    """
    log, captured, day = LogReader(log_directory), db.captured(), day_number(as_date(date))
    if captured:
        log.ledger.check(captured, log.head)
    if day not in log.ledger.days:
        dates = [date_of(number) for number in log.ledger.days]
        raise DataError(f"the log has no date {as_date(date)}; it runs from {min(dates)} to {max(dates)}")
    if log.ledger.days[day] < log.first:
        raise PositionLost(f"the log of {as_date(date)} has been deleted")
    chunks = _chunks(log, day, captured.index if captured else log.head)
    return db.recapture(as_date(date), chunks, log.ledger.tables.schemas(), captured)


def _chunks(log: LogReader, day: int, end: int) -> Iterator[tuple[str, pa.Table]]:
    """It reads on beyond the date's roll, as derived rows may come late."""
    tables: dict[str, Intraday] = {}
    for header, record in log.records({"kinds": layout.ROWS | layout.DERIVED}, log.ledger.days[day]):
        if header.position >= end:
            break
        for section in decode.sections(record, log.ledger.tables, header) if header.date == day else ():
            name = section.table.name
            if rows := int(section.ends().searchsorted(end, "right")):
                tables.setdefault(name, Intraday(date_of(day), name)).append(section.cut(0, rows))
                if tables[name].size_bytes >= _CHUNK_BYTES:
                    yield name, tables.pop(name).live().rows
    yield from ((name, table.live().rows) for name, table in tables.items())
