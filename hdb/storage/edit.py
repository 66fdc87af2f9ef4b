"""The next version of the catalog, while it is being made."""

from __future__ import annotations

import datetime as dt
import json
import sqlite3
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from hdb.storage.catalog import LAYOUT, OWN, Catalog, PartInfo, TableInfo, check_header, date_text
from tick.errors import DataError
from tick.values.position import Position
from tick.values.schema import type_name

T = TypeVar("T")
_TRACK_PATHS = """
    PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE changes (path, added);
    CREATE TEMP TRIGGER on_add AFTER INSERT ON parts BEGIN INSERT INTO changes VALUES (new.path, 1); END;
    CREATE TEMP TRIGGER on_drop AFTER DELETE ON parts BEGIN INSERT INTO changes VALUES (old.path, -1); END;
"""


class Edit(Catalog):
    """A copy of the catalog in memory. Nobody sees a change to it until it is committed."""

    def __init__(self, root: str) -> None:
        super().__init__(root, sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False))

    @classmethod
    def empty(cls, root: str, generation: int = 0) -> Edit:
        edit = cls(root)
        edit._connection.executescript(LAYOUT)
        edit.run("INSERT INTO state VALUES (?, NULL)", [generation])
        return edit

    @classmethod
    def of_newest(cls, root: str) -> Edit:
        edit = cls(root)
        with open(f"{root}/{OWN}", "rb") as file:
            content = file.read()
        check_header(content, file.name)
        edit._connection.deserialize(content)
        edit._connection.executescript(_TRACK_PATHS)
        edit.run("UPDATE state SET generation = generation + 1")
        return edit

    def keep(self, key: Hashable, compute: Callable[[], T]) -> T:
        return compute()

    def changed_paths(self) -> dict[str, bool]:
        """The parts added (True) and dropped since `of_newest`."""
        return dict(self.run("SELECT path, sum(added) > 0 FROM changes GROUP BY path HAVING sum(added)"))

    def content(self) -> bytes:
        return self._connection.serialize()

    def set_position(self, position: Position | None) -> None:
        self.run("UPDATE state SET position = ?", [position and str(position)])

    def put_table(self, table: TableInfo) -> None:
        # SQL and some file systems ignore case
        for (other,) in self.run("SELECT name FROM tables WHERE name = ? COLLATE NOCASE", [table.name]):
            if other != table.name:
                raise DataError(f"table {table.name!r} differs from the table {other!r} only by case")
        columns = json.dumps({field.name: type_name(field.type) for field in table.schema})
        self.run("REPLACE INTO tables VALUES (?,?,?,?,?,?,?,?)", [table.name, columns, *table[2:]])

    def drop_table(self, name: str) -> None:
        for kind in ("tables", "parts", "keys"):
            self.run(f"DELETE FROM {kind} WHERE name = ?", [name])

    def parts_of_date(self, table: str, date: dt.date | None) -> list[PartInfo]:
        return self.parts(table, date, date)

    def drop_date(self, table: str, date: dt.date | None) -> None:
        for kind in ("parts", "keys"):
            self.run(f"DELETE FROM {kind} WHERE name = ? AND date = ?", [table, date_text(date)])

    def add_part(self, part: PartInfo) -> None:
        place = [part.table, date_text(part.date)]
        [(ordinal,)] = self.run("SELECT coalesce(max(ordinal), 0) FROM parts WHERE name=? AND date=?", place)
        self.run("INSERT INTO parts VALUES (?,?,?,?,?,?,?,?,?,?,?)", [*place, ordinal + 1, *part[2:]])

    def set_parts(self, table: str, date: dt.date | None, parts: Iterable[PartInfo]) -> None:
        """Make these, in this order, the date's parts. Its keys stay."""
        self.run("DELETE FROM parts WHERE name = ? AND date = ?", [table, date_text(date)])
        for part in parts:
            self.add_part(part)

    def reveal_spilled(self, last: dt.date) -> None:
        self.run("UPDATE parts SET spilled = 0 WHERE spilled AND date <= ?", [date_text(last)])

    def add_key(self, table: str, key: str, dates: set[dt.date | None]) -> None:
        for date in dates:
            self.run("REPLACE INTO keys VALUES (?,?,?,?)", [table, key, date_text(date), len(dates)])

    def move_keys(self, table: str, new_name: str) -> None:
        self.run("UPDATE keys SET name = ? WHERE name = ?", [new_name, table])

    def shared_view(self) -> Edit:
        """A catalog built afresh, so that not even its free pages speak of private tables."""
        view = Edit.empty(self.root, self.generation)
        view.set_position(self.position)
        for kind in ("tables", "parts"):
            rows = self.run(f"SELECT * FROM {kind} WHERE name IN (SELECT name FROM tables WHERE shared)")
            if rows:
                view._connection.executemany(
                    f"INSERT INTO {kind} VALUES ({','.join('?' * len(rows[0]))})", rows
                )
        return view
