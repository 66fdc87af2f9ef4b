"""The catalog: which parts make up each table, and the log position that they cover.

It is an SQLite file that never changes. A commit writes a new one and renames it into place, so
readers take no write lock, need no right to write, and never wait. A reader pins the version that it
opened with a shared `flock`, and no part that a pinned version names is deleted.
"""

from __future__ import annotations

import datetime as dt
import fcntl
import json
import os
import sqlite3
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from hdb.storage.disk import refuse_newer
from tick.errors import Corrupt, DataError, Error, NotAuthorised
from tick.values.position import Position
from tick.values.schema import TYPES

VERSION = 1
OWN, SHARED = "catalog.sqlite", "shared.sqlite"  # the second lists only the tables that others may read
RETIRED = ".retired"
LAYOUT = f"""
    PRAGMA user_version = {VERSION};
    CREATE TABLE state (generation, position);
    CREATE TABLE tables (
        name PRIMARY KEY, columns, method, attr, attr_column, captured, own_date, shared
    ) WITHOUT ROWID;
    CREATE TABLE parts (
        name, date, ordinal, path, rows, size_bytes, checksum, min_time, max_time, origin, spilled,
        PRIMARY KEY (name, date, ordinal)
    ) WITHOUT ROWID;
    CREATE TABLE keys (name, key, date, date_count, PRIMARY KEY (name, key, date)) WITHOUT ROWID;
"""
_REMEMBERED = 64
_URI_ESCAPES = str.maketrans({"%": "%25", "?": "%3f", "#": "%23"})
T = TypeVar("T")


class TableInfo(NamedTuple):
    name: str
    schema: pa.Schema
    method: str = "partitioned"
    attr: str | None = "parted"
    attr_column: str | None = "sym"
    captured: bool = False  # an RDB writes it
    own_date: bool = False  # its column called date is the feed's data, and not the partition
    shared: bool = False


class PartInfo(NamedTuple):
    table: str
    date: dt.date | None  # None in a flat or splayed table
    path: str  # within the database
    rows: int
    size_bytes: int
    checksum: str
    min_time: int | None
    max_time: int | None
    origin: str = "saved"  # or "captured" from the log, or "mixed" once the two are merged
    spilled: bool = False


def date_text(date: dt.date | None) -> str:
    return date.isoformat() if date else ""


def text_date(text: str) -> dt.date | None:
    return dt.date.fromisoformat(text) if text else None


class Catalog:
    """One version of the catalog. Safe to share between threads."""

    def __init__(self, root: str, connection: sqlite3.Connection) -> None:
        self.root = root
        self._connection = connection
        self._lock = threading.Lock()
        self.kept: dict[Hashable, Any] = {}
        self._remembered: dict[Hashable, Any] = {}

    @classmethod
    def open(cls, root: str, path: str) -> Catalog:
        uri = f"file://{path.translate(_URI_ESCAPES)}?immutable=1&mode=ro"
        return cls(root, sqlite3.connect(uri, uri=True, check_same_thread=False))

    def __del__(self) -> None:
        self._connection.close()

    def run(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            with self._lock:
                return self._connection.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise Corrupt(f"the catalog of {self.root} is damaged: {error}") from None

    def keep(self, key: Hashable, compute: Callable[[], T]) -> T:
        """A fact that holds for as long as this version does. There are a few for each table."""
        if (fact := self.kept.get(key)) is None and (fact := compute()) is not None:
            return self.kept.setdefault(key, fact)
        return fact  # type: ignore[return-value]

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """As `keep`, for the answer to a query. Only recent ones stay."""
        try:
            return self._remembered[key]
        except KeyError:
            if len(self._remembered) >= _REMEMBERED:
                self._remembered.clear()
            return self._remembered.setdefault(key, compute())

    @property
    def generation(self) -> int:
        return self.run("SELECT generation FROM state")[0][0]

    @property
    def position(self) -> Position | None:
        text = self.keep("position", lambda: self.run("SELECT position FROM state"))[0][0]
        return Position.parse(text) if text else None

    def names(self) -> list[str]:
        return self.keep("names", lambda: [name for (name,) in self.run("SELECT name FROM tables")])

    def table(self, name: str) -> TableInfo | None:
        def read() -> TableInfo | None:
            for _, columns, *rest in self.run("SELECT * FROM tables WHERE name=?", [name]):
                schema = pa.schema([(column, TYPES[kind]) for column, kind in json.loads(columns).items()])
                return TableInfo._make((name, schema, *rest))
            return None

        return self.keep(("table", name), read)

    def parts(self, table: str, first: dt.date | None = None, last: dt.date | None = None) -> list[PartInfo]:
        """A table's parts, spilled ones too, by date and then in the order that they arrived."""
        rows = self.run(
            "SELECT * FROM parts WHERE name=? AND date BETWEEN ? AND ? ORDER BY date, ordinal",
            [table, date_text(first), date_text(last or dt.date.max)],
        )
        return [PartInfo(table, text_date(row[1]), *row[3:]) for row in rows]

    def has_other_dates(self, table: str, dates: Collection[dt.date | None]) -> bool:
        """Whether the table has rows on a date that is not among these."""
        found = self.run("SELECT DISTINCT date FROM parts WHERE name=? LIMIT ?", [table, len(dates) + 1])
        return any(text_date(date) not in dates for (date,) in found)

    def paths(self) -> set[str]:
        return {path for (path,) in self.run("SELECT path FROM parts")}

    def paths_among(self, paths: Collection[str]) -> set[str]:
        """Those that this version names."""
        found = self.run(
            "SELECT path FROM parts WHERE path IN (SELECT value FROM json_each(?))", [json.dumps([*paths])]
        )
        return {path for (path,) in found}

    def keys(self, table: str) -> list[str]:
        return [key for (key,) in self.run("SELECT DISTINCT key FROM keys WHERE name=?", [table])]

    def key_dates(self, table: str, key: str) -> tuple[set[dt.date | None], bool]:
        """The dates that hold rows saved under `key`, and whether all that it once had are still there."""
        rows = self.run("SELECT date, date_count FROM keys WHERE name=? AND key=?", [table, key])
        return {text_date(date) for date, _ in rows}, bool(rows) and len(rows) >= max(n for _, n in rows)


class Pin:
    """A hold on one version of the catalog, and so on its parts, until closed or dropped."""

    _descriptor = -1
    catalog: Catalog

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        fcntl.flock(self._descriptor, fcntl.LOCK_SH)
        self.status = os.fstat(self._descriptor)

    def load(self, root: str) -> bool:
        """Open the pinned version, unless a commit has just taken its name."""
        check_header(os.pread(self._descriptor, 64, 0), self.path)
        self.catalog = Catalog.open(root, self.path)
        return os.path.samestat(self.status, os.stat(self.path))

    def close(self, close: Callable[[int], None] = os.close) -> None:
        descriptor = self.__dict__.pop("_descriptor", -1)
        if descriptor >= 0:
            close(descriptor)

    __del__ = close

    def __reduce__(self) -> tuple[Any, ...]:
        return _pin_again, (self.catalog.root, self.catalog.generation)


def check_header(header: bytes, path: str) -> None:
    version = int.from_bytes(header[60:64], "big")
    if not header.startswith(b"SQLite format 3\0") or not version:
        raise Corrupt(f"{path} is damaged, or is not a Tickplant catalog")
    refuse_newer(path, version, VERSION)


class Versions:
    """Pins a database's newest catalog, opening each version once."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._latest: tuple[os.stat_result, Catalog] | None = None

    def pin(self) -> Pin:
        while True:
            pin = self._pin_readable()
            if not pin.status.st_nlink:  # cleaned away between the open and the lock
                continue
            latest = self._latest
            if latest and os.path.samestat(latest[0], pin.status):
                pin.catalog = latest[1]
                return pin
            if pin.load(self.root):
                self._latest = pin.status, pin.catalog
                return pin

    def _pin_readable(self) -> Pin:
        try:
            return Pin(f"{self.root}/{OWN}")
        except (FileNotFoundError, NotADirectoryError):
            raise DataError(f"there is no database at {self.root}; create=True makes one") from None
        except PermissionError:
            try:
                return Pin(f"{self.root}/{SHARED}")
            except (FileNotFoundError, PermissionError):
                raise NotAuthorised(f"the owner of {self.root} has shared none of its tables") from None


def retired_path(root: str, name: str, generation: int) -> str:
    return f"{root}/{RETIRED}/{generation}.{name}"


def _pin_again(root: str, generation: int) -> Pin:
    """In another process, the version that the sender still pins."""
    pin = Versions(root).pin()
    if pin.catalog.generation != generation:
        try:
            pin = Pin(retired_path(root, os.path.basename(pin.path), generation))
        except FileNotFoundError:
            raise Error(f"the snapshot of {root} that this task reads has been closed") from None
        pin.load(root)
    return pin
