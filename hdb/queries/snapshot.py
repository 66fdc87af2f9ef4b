"""The queries, all answered from one moment of the database."""

from __future__ import annotations

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from hdb.queries.arguments import ALL_DATES, Span, date_span, texts, time_range
from hdb.queries.describing import describe_dates, describe_tables
from hdb.queries.sources import Local, Source
from hdb.queries.table import ALL_TIME, LiveRows, Table
from hdb.storage.piece import Where, is_timed
from tick.errors import DataError
from tick.values.position import Position
from tick.values.schema import suggest


class Tables:
    """Finds tables by name. Holds their parts against clean-up until it is closed or dropped."""

    def __init__(
        self, own: Local, mounts: Sequence[Source] = (), only: Collection[str] | None = None
    ) -> None:
        self._own, self._sources = own, [own, *mounts]
        self._only = None if only is None else frozenset(texts(only, "only"))

    @property
    def position(self) -> Position | None:
        """The log position that the stored parts cover."""
        return self._own.pin.catalog.position if self._own.pin else None

    def names(self) -> list[str]:
        names = {name for source in self._sources for name in source.names()}
        return sorted(names if self._only is None else names & self._only)

    def table(self, name: str) -> Table:
        allowed = isinstance(name, str) and (self._only is None or name in self._only)
        found = [(table, source) for source in self._sources if allowed and (table := source.table(name))]
        if not found:
            raise DataError(f"there is no table {name!r}{suggest(name, self.names())}")
        if len(found) > 1:
            raise DataError(
                f"both {found[0][1].label} and {found[1][1].label} have a table {name!r}; "
                "choose with hdb.Mount(source, tables=[...]), or tell them apart with prefix="
            )
        return found[0][0]

    def close(self) -> None:
        for source in self._sources:
            source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Queries:
    """What a `Database` and a `Snapshot` both answer. A database takes a new snapshot for each call."""

    def _tables(self) -> Tables:
        raise NotImplementedError

    def tables(self) -> list[str]:
        return self._tables().names()

    def schema(self, table: str) -> pa.Schema:
        return self._tables().table(table).schema

    def dates(self, table: str | None = None) -> list[dt.date]:
        """The dates on which the table, or any table, has rows."""
        tables = self._tables()
        names = tables.names() if table is None else [table]
        return sorted({date for name in names for date in tables.table(name).dates() if date})

    def select(
        self,
        table: str,
        date: Any = None,
        syms: Any = None,
        start: Any = None,
        end: Any = None,
        columns: Sequence[str] | None = None,
        zone: str | None = None,
    ) -> pa.Table:
        """Rows by date, symbol, time and arrival, with `start <= time < end`.

        `date` is one date or an inclusive pair. `columns` may also name `date` and `seq`. `zone` is for
        times given with no offset.
        """
        tables = self._tables()
        source = tables.table(table)
        span, where = selection(source, date, syms, start, end, zone)
        names = source.schema.names if columns is None else texts(columns, "columns")
        if not names:
            raise DataError("columns names no column; leave it out to get them all")
        dates = source.dates(span, where.ranges.get("time", ALL_TIME))
        found = [rows for day in dates if len(rows := source.read(day, names, where))]
        if len(found) == 1:
            return found[0]
        return pa.concat_tables(found) if found else source.schema_of(names).empty_table()

    def last(
        self, table: str, syms: Any = None, date: Any = None, end: Any = None, zone: str | None = None
    ) -> pa.Table:
        """For each symbol, the row with the greatest time before `end`, and of those the last to arrive."""
        tables = self._tables()
        source = tables.table(table)
        return source.edges(*selection(source, date, syms, None, end, zone))

    def files(self, table: str, date: Any = None) -> list[Path]:
        """The table's parts, oldest first: Arrow IPC files, or Parquet where compressed."""
        source = self._tables().table(table)
        return source.files(selection(source, date)[0])

    def describe(self, table: str | None = None) -> pa.Table:
        """A row for each table or, given a table, for each of its dates. Only stored rows count."""
        tables = self._tables()
        if table is not None:
            return describe_dates(tables.table(table))
        return describe_tables({name: tables.table(name) for name in tables.names()})


class Snapshot(Tables, Queries):
    """One moment of a database, for any number of queries and threads."""

    @classmethod
    def of(
        cls, schemas: Mapping[str, pa.Schema], live: Sequence[LiveRows], only: Collection[str] | None = None
    ) -> Snapshot:
        """Rows in memory alone."""
        return cls(Local(None, dict(schemas), list(live)), only=only)

    def _tables(self) -> Tables:
        return self


def selection(
    table: Table, date: Any, syms: Any = None, start: Any = None, end: Any = None, zone: str | None = None
) -> tuple[Span, Where]:
    span = date_span(date)
    if span != ALL_DATES and table.info.method != "partitioned":
        raise DataError(f"table {table.name!r} is {table.info.method}, so it has no dates; leave out date=")
    ranges = {}
    if start is not None or end is not None:
        if not is_timed(table.schema):
            raise DataError(f"table {table.name!r} has no timestamp column called time, for start= or end=")
        ranges["time"] = time_range(start, end, zone)
    return span, Where({} if syms is None else {table.key: texts(syms, "syms")}, ranges)
