"""The RDB as a state machine: the rows beyond the catalog's position, in runs that are each one write."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass, field

import pyarrow as pa

import hdb
from rtp.intraday.table import Intraday
from tick.client.cursor import Cursor
from tick.record import decode, layout
from tick.values.position import Position
from tick.values.times import date_of

WANT = {"kinds": layout.ROWS | layout.DERIVED | layout.DAY}
# Of the budget. One run is written while the next fills, and the write needs room of its own.
_SPILL_SHARE, _FULL_SHARE = 0.35, 0.7
_CATCH_UP_SHARE = 0.55  # queries wait while a restart catches up, and a write would halve its speed


@dataclass(eq=False)
class Run:
    start: Position | None  # where the catalog must be for this run to follow it
    tables: dict[tuple[dt.date, str], Intraday] = field(default_factory=dict)
    size_bytes: int = 0
    end: Position | None = None  # once it is complete
    closes: dt.date | None = None  # None for a spill
    awaited: range = range(0)  # positions after the roll that stand for this close
    schemas: dict[str, pa.Schema] = field(default_factory=dict)

    def write(self, db: hdb.Database) -> None:
        """The caller has seen to it that `end` is synced."""
        assert self.end
        rows = {key: table.live().rows for key, table in self.tables.items()}
        db.capture(rows, self.schemas, self.start, self.end, self.closes)


class Memory:
    def __init__(self, cursor: Cursor, captured: Position | None, budget_bytes: int, spills: bool) -> None:
        self._cursor, self._budget_bytes, self._spills = cursor, budget_bytes, spills
        self.runs = [Run(captured)]
        self.applied, self._head_at_start = cursor.position, cursor.head
        self.date: int = cursor.welcome["date"]
        self.rows = 0
        self._unclosed: dict[int, list[int]] = {}  # a rolled date: the positions that stand for its close

    @property
    def size_bytes(self) -> int:
        return sum(run.size_bytes for run in self.runs)

    @property
    def is_full(self) -> bool:
        return self.size_bytes >= self._budget_bytes * (_FULL_SHARE if self._spills else 1)

    def apply(self, end: int, records: memoryview) -> None:
        for record in layout.split(records):
            header = layout.header(record)
            if header.kind == layout.DAY:
                self._on_day(header, layout.note(record))
                continue
            run, date = self.runs[-1], date_of(header.date)
            for section in decode.sections(record, self._cursor.tables, header):
                key = (date, section.table.name)
                table = run.tables.get(key) or run.tables.setdefault(key, Intraday(*key))
                run.size_bytes -= table.size_bytes
                table.append(section)
                run.size_bytes += table.size_bytes
                self.rows += section.rows
                for rolled, span in self._unclosed.items():
                    if header.date > rolled:
                        span[1] = min(span[1], int(section.ends()[0]))
        self.applied = end
        share = _CATCH_UP_SHARE if end < self._head_at_start and len(self.runs) == 1 else _SPILL_SHARE
        if self._spills and self.runs[-1].size_bytes >= self._budget_bytes * share:
            self._complete(end, None)

    def _on_day(self, header: layout.Header, note: dict[str, int | str]) -> None:
        date = int(note["date"])
        if note["op"] == "roll":
            self.date = max(self.date, int(note["next"]))
            self._unclosed[date] = [header.end, 1 << 62]
        elif note["op"] in ("close", "write"):
            if note["op"] == "close" and date in self._unclosed:
                self.runs[-1].awaited = range(*self._unclosed.pop(date))
            self._complete(header.end, date_of(date))

    def _complete(self, end: int, closes: dt.date | None) -> None:
        run = self.runs[-1]
        run.end, run.closes, run.schemas = self._cursor.at(end), closes, self._cursor.tables.schemas()
        self.runs.append(Run(run.end))

    def has_reached(self, index: int) -> bool:
        """Whether all up to a position is applied, and each end of day before it is written."""
        if self.applied < index or any(
            roll <= index < first_row for roll, first_row in self._unclosed.values()
        ):
            return False
        return not any(
            index in run.awaited or (run.closes and run.end and run.end.index <= index) for run in self.runs
        )

    def drop_written(self, captured: Position | None) -> bool:
        """Lets go of what the catalog covers. False if no run starts there, as after another's spill."""
        starts = [run.start for run in self.runs]
        if captured in starts:
            del self.runs[: starts.index(captured)]
        return captured in starts

    def beyond(self, captured: Position | None) -> list[hdb.LiveRows] | None:
        """The rows that follow a catalog position; None if memory is not cut there."""
        starts = [run.start for run in self.runs]
        if captured not in starts:
            return None
        return [table.live() for run in self.runs[starts.index(captured) :] for table in run.tables.values()]
