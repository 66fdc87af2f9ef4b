"""The queries, all answered from one moment of the database."""

from __future__ import annotations

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from hdb.analytics.calls import Analytics
from hdb.queries.arguments import texts
from hdb.queries.describing import describe_dates, describe_tables
from hdb.queries.namespace import Tables, selection
from hdb.queries.sources import Local
from hdb.queries.table import ALL_TIME, LiveRows
from hdb.sql.limits import SqlLimits
from tick.errors import DataError


class Queries(Analytics):
    """What a `Database` and a `Snapshot` both answer. A database takes a new snapshot for each call."""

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
        return source.read_dates(source.dates(span, where.ranges.get("time", ALL_TIME)), names, where)

    def last(
        self, table: str, syms: Any = None, date: Any = None, end: Any = None, zone: str | None = None
    ) -> pa.Table:
        """For each symbol, the row with the greatest time before `end`, and of those the last to arrive."""
        tables = self._tables()
        source = tables.table(table)
        return source.edges(*selection(source, date, syms, None, end, zone))

    def sql(self, text: str, params: Any = None) -> pa.Table:
        """One SELECT in DuckDB's dialect. `params` is a list for `?`, or a dict for `$name`."""
        return self.sql_stream(text, params).read_all()

    def sql_stream(
        self, text: str, params: Any = None, limits: SqlLimits | None = None
    ) -> pa.RecordBatchReader:
        """As `sql`, a batch at a time. Give `limits` for a query that someone else wrote."""
        from hdb.sql.session import stream  # DuckDB is slow to import

        return stream(self._tables(), text, params, limits)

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
