"""Where a snapshot's tables come from: its own database, and mounted ones."""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from hdb.queries.arguments import ALL_DATES, Span, texts
from hdb.queries.table import ALL_TIME, LiveRows, Table
from hdb.storage.catalog import Pin, TableInfo, Versions
from hdb.storage.piece import EVERYTHING, SEQ, Where, conform, is_timed
from hdb.storage.schemas import as_captured
from tick.errors import DataError
from tick.values.schema import check_name, suggest


class Source(Protocol):
    @property
    def label(self) -> str: ...

    def names(self) -> Collection[str]: ...

    def table(self, name: str) -> Table | None: ...

    def close(self) -> None: ...


class Local(NamedTuple):
    """A pinned catalog, if there is a database, and the rows beyond it, if there is a stream."""

    pin: Pin | None
    schemas: Mapping[str, pa.Schema] = {}
    live: Sequence[LiveRows] | None = None

    @property
    def label(self) -> str:
        return self.pin.catalog.root if self.pin else "memory"

    def names(self) -> Collection[str]:
        stored = self.pin.catalog.names() if self.pin else ()
        return {*stored, *self.schemas, *(rows.table for rows in self.live or ())}

    def table(self, name: str) -> Table | None:
        catalog = self.pin.catalog if self.pin else None
        info = catalog.table(name) if catalog else None
        live = [rows for rows in self.live or () if rows.table == name]
        for schema in [self.schemas[name]] if name in self.schemas else [rows.rows.schema for rows in live]:
            info = as_captured(name, info, schema)
        return Table(info, catalog, self.live is not None, live) if info else None

    def close(self) -> None:
        if self.pin:
            self.pin.close()


class Fixed(NamedTuple):
    """One table, ready made."""

    only: Table
    label: str = "memory"

    def names(self) -> Collection[str]:
        return [self.only.name]

    def table(self, name: str) -> Table | None:
        return self.only if name == self.only.name else None

    def close(self) -> None:
        """It holds no file."""


class Remote(NamedTuple):
    """The tables behind a client from `rtp.connect`. Each request sees the server's newest rows."""

    client: Any

    @property
    def label(self) -> str:
        return str(getattr(self.client, "address", "a client"))

    def names(self) -> Collection[str]:
        return self.client.tables()

    def table(self, name: str) -> Table | None:
        return RemoteTable(self.client, name) if name in self.names() else None

    def close(self) -> None:
        """The client belongs to whoever mounted it."""


class RemoteTable(Table):
    def __init__(self, client: Any, name: str) -> None:
        schema = client.schema(name)
        dated = "date" in schema.names
        self._dates = [dt.date.fromisoformat(str(date)) for date in client.dates(name)]
        flat = not self._dates and len(client.select(name, columns=schema.names[:1])) > 0
        method = "flat" if flat else "partitioned"
        super().__init__(TableInfo(name, schema, method, None, None, own_date=dated), None)
        self.client = client

    def dates(self, span: Span = ALL_DATES, times: tuple[int, int] = ALL_TIME) -> list[dt.date | None]:
        return [None] if self.info.method == "flat" else [date for date in self._dates if span.holds(date)]

    def row_count(self, span: Span = ALL_DATES) -> int | None:
        return None

    def time_range(self, span: Span) -> tuple[int, int]:
        ends = self.edges(span, EVERYTHING)["time"] if is_timed(self.schema) else None
        return (ALL_TIME[0], pc.max(ends).value) if ends else ALL_TIME[::-1]

    def _options(self, where: Where) -> dict[str, Any]:
        least, most = where.ranges.get("time", ALL_TIME) if is_timed(self.schema) else ALL_TIME
        syms = where.values.get("sym")
        return {
            "syms": syms if syms is None or all(isinstance(sym, str) for sym in syms) else None,
            "start": None if least == ALL_TIME[0] else least,
            "end": None if most == ALL_TIME[1] else most + 1,
        }

    def read(self, date: dt.date | None, columns: Sequence[str], where: Where) -> pa.Table:
        names = list(dict.fromkeys("seq" if name == SEQ else name for name in [*columns, *where.columns]))
        rows = self.client.select(self.name, date=date, columns=names, **self._options(where))
        return conform(
            where.apply(rows.append_column(SEQ, rows["seq"]) if SEQ in columns else rows),
            self.schema_of(columns),
        )

    def scan(self, date: dt.date | None, columns: Sequence[str], where: Where) -> Any:
        return iter([self.read(date, columns, where)])

    def edges(self, span: Span, where: Where, last: bool = True, key: str | None = None) -> pa.Table:
        options = self._options(where)
        if last and options.pop("start") is None and key in (None, "sym"):
            return self.client.last(self.name, date=None if span == ALL_DATES else list(span), **options)
        dates = [date for date in self.dates(span) if date]
        live = [LiveRows(date, self.name, self.read(date, self.schema.names, where)) for date in dates]
        return Table(self.info, None, live=live).edges(span, where, last, key)


class Mount(NamedTuple):
    """Another database, read-only: a path, a `Database`, or a client from `rtp.connect`.

    `tables` chooses some of its tables, and `prefix` goes before their names.
    """

    source: Any
    tables: Sequence[str] | None = None
    prefix: str = ""


class Mounted(NamedTuple):
    source: Source
    tables: Sequence[str] | None
    prefix: str

    @property
    def label(self) -> str:
        return self.source.label

    def names(self) -> Collection[str]:
        return [self.prefix + name for name in (self.source.names() if self.tables is None else self.tables)]

    def table(self, name: str) -> Table | None:
        bare = name.removeprefix(self.prefix)
        if name.startswith(self.prefix) and (self.tables is None or bare in self.tables):
            return self.source.table(bare)
        return None

    def close(self) -> None:
        self.source.close()


class Mounter:
    """A checked mount, which gives each snapshot its newest tables."""

    def __init__(self, mount: Any) -> None:
        source, tables, self._prefix = Mount(*mount) if isinstance(mount, tuple) else Mount(mount)
        if self._prefix:
            check_name(self._prefix, "prefix")
        source = getattr(source, "path", source)
        if isinstance(source, str | os.PathLike):
            self._target: Any = Versions(absolute(source))
        elif all(hasattr(source, method) for method in ("tables", "schema", "dates", "select", "last")):
            self._target = source
        else:
            raise DataError(f"a mount is a path, a client from rtp.connect or an hdb.Mount, not {source!r}")
        self._tables = None if tables is None else texts(tables, "a mount's tables")
        mounted = self.open().source
        known = mounted.names()
        for name in self._tables or ():
            if name not in known:
                raise DataError(f"{mounted.label} shares no table {name!r}{suggest(name, known)}")

    def open(self) -> Mounted:
        target = self._target
        source = Local(target.pin()) if isinstance(target, Versions) else Remote(target)
        return Mounted(source, self._tables, self._prefix)


def absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))
