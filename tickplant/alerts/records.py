"""A small SQLite file that threads and processes share, and that survives a kill."""

from __future__ import annotations

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tick.errors import Corrupt, Error

FORMAT = 1


class Records:
    def __init__(self, path: Path, tables: str) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():  # closing any descriptor of the file would drop this process's locks on it
            path.touch(0o600)
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        self._connection.row_factory = sqlite3.Row
        try:
            version = self.ask("PRAGMA user_version")[0][0]
            if version > FORMAT:
                raise Error(f"{path} has format version {version}; this Tickplant reads {FORMAT}")
            self._connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            if not version:
                making = f"BEGIN IMMEDIATE; {tables}; PRAGMA user_version = {FORMAT}; COMMIT"
                self._connection.executescript(f"PRAGMA journal_mode = WAL; {making}")
        except sqlite3.DatabaseError as error:
            raise Corrupt(f"cannot open {path}: {error}") from None

    def ask(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock:
            return self._connection.execute(statement, values).fetchall()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield
