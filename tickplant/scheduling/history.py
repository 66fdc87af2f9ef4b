"""Every run, from the moment that its slot is claimed, and how far each schedule has got."""

from __future__ import annotations

import datetime as dt
import functools
import sqlite3
from pathlib import Path
from typing import Any

import pyarrow as pa

from tick.values.schema import schema
from tick.values.times import day_number
from tickplant.alerts.records import Records
from tickplant.scheduling.entries import Entry

Run = sqlite3.Row
SCHEMA = schema(
    id="int64",
    change="int64",
    user="string",
    job="string",
    kind="string",
    slot="timestamp",
    date="date",
    status="string",
    attempts="int64",
    started="timestamp",
    ended="timestamp",
    exit_code="int64",
    note="string",
    output="string",
)
_TABLES = f"""
CREATE TABLE IF NOT EXISTS runs
    (id INTEGER PRIMARY KEY AUTOINCREMENT, {", ".join(SCHEMA.names[1:])}, entry, not_before DEFAULT 0);
CREATE UNIQUE INDEX IF NOT EXISTS one_row_a_slot ON runs (user, job, slot)
    WHERE kind IN ('scheduled', 'continuous');
CREATE INDEX IF NOT EXISTS by_change ON runs (change);
CREATE INDEX IF NOT EXISTS by_job ON runs (user, job);
CREATE INDEX IF NOT EXISTS by_status ON runs (status);
CREATE TABLE IF NOT EXISTS marks (user, kind, name, value, PRIMARY KEY (user, kind, name))
"""
_NEXT_CHANGE = "(SELECT coalesce(max(change), 0) + 1 FROM runs)"
UNFINISHED = ("queued", "running")
_parse_entry = functools.lru_cache(1_024)(Entry.model_validate_json)


def entry_of(run: Run) -> Entry:
    return _parse_entry(run["entry"])


class History(Records):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory / "history.sqlite", _TABLES)
        self._logs = directory / "logs"
        self._logs.mkdir(mode=0o700, exist_ok=True)

    def log_file(self, run: int) -> Path:
        return self._logs / f"{run}.log"

    def add(
        self,
        user: str,
        entry: Entry,
        kind: str,
        slot: int,
        date: dt.date,
        status: str = "queued",
        note: str = "",
    ) -> int | None:
        """None if that slot has its row already."""
        added = self.ask(
            "INSERT OR IGNORE INTO runs (change, attempts, user, job, kind, slot, date, status, note, entry) "
            f"VALUES ({_NEXT_CHANGE}, 0, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
            *(user, entry.job, kind, slot, day_number(date), status, note, entry.model_dump_json()),
        )
        return added[0]["id"] if added else None

    def update(self, run: int, **values: Any) -> None:
        settings = ", ".join(f"{name} = ?" for name in values)
        self.ask(f"UPDATE runs SET change = {_NEXT_CHANGE}, {settings} WHERE id = ?", *values.values(), run)

    def resume(self, user: str, entry: Entry, slot: int) -> None:
        """A continuous query's row takes the edited line, and is queued again if losing its line ended it."""
        for run in self.ask(
            "SELECT * FROM runs WHERE user = ? AND job = ? AND slot = ? AND kind = 'continuous'",
            *(user, entry.job, slot),
        ):
            status = "queued" if run["status"] == "interrupted" else run["status"]
            self.update(run["id"], status=status, entry=entry.model_dump_json())

    def unfinished(self) -> list[Run]:
        """Those asked for by hand come last, so that a backfill holds up no schedule."""
        return self.ask("SELECT * FROM runs WHERE status IN (?, ?) ORDER BY kind = 'manual', id", *UNFINISHED)

    def table(self, user: str | None, job: str | None = None, after: int = 0, limit: int = -1) -> pa.Table:
        """The newest first. `after` keeps the rows that changed since that value of `change`."""
        rows = self.ask(
            "SELECT * FROM runs WHERE change > ? AND user = coalesce(?, user) AND job = coalesce(?, job) "
            "ORDER BY id DESC LIMIT ?",
            *(after, user, job, limit),
        )
        return pa.table({name: [row[name] for row in rows] for name in SCHEMA.names}, SCHEMA)

    def marks(self, user: str, kind: str) -> dict[str, Any]:
        rows = self.ask("SELECT name, value FROM marks WHERE user = ? AND kind = ?", user, kind)
        return {row["name"]: row["value"] for row in rows}

    def mark(self, user: str, kind: str, name: str, value: Any) -> None:
        """None removes the mark."""
        if value is None:
            self.ask("DELETE FROM marks WHERE user = ? AND kind = ? AND name = ?", user, kind, name)
        else:
            self.ask("REPLACE INTO marks VALUES (?, ?, ?, ?)", user, kind, name, value)

    def prune(self, before_ns: int) -> None:
        """The latest change stays, so that `change` never goes back."""
        for run in self.ask(
            "DELETE FROM runs WHERE coalesce(ended, slot) < ? AND status NOT IN (?, ?) "
            "AND change < (SELECT max(change) FROM runs) RETURNING id",
            *(before_ns, *UNFINISHED),
        ):
            self.log_file(run["id"]).unlink(missing_ok=True)
