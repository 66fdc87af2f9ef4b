"""Puts records in order: checks, stamps and logs each once. No sockets; the clock and files are given."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tick.errors import DataError
from tick.log import segments
from tick.log.files import EPOCH, LOG_ID, TABLES_VERSION, Files
from tick.log.ledger import Ledger, Source
from tick.log.recovery import recover
from tick.plant.calendar import Calendar
from tick.record import accept, layout
from tick.record.tables import Tables
from tick.values.cells import Bytes
from tick.values.position import Position


class Sequencer:
    """Any method may raise OSError, having logged nothing, or Halted."""

    def __init__(
        self,
        files: Files,
        tables: Mapping[str, Mapping[str, str]],
        calendar: Calendar,
        clock: Callable[[], int],
        segment_bytes: int = segments.SEGMENT_BYTES,
    ) -> None:
        self.clock, self._calendar, self._segment_bytes = clock, calendar, segment_bytes
        self._scratch = accept.new_scratch()
        today = calendar.date_at(clock())
        files.counters[EPOCH] = 0  # readers of the files must ask the plant if their position still holds
        self.log, self.ledger = recover(files, lambda: Ledger(secrets.token_hex(7), today, days={today: 0}))
        self.ledger.tables.evolved(tables)  # refuse before anything is written
        self.log.sync()
        self.record(layout.STATE, op="epoch")
        self.log.sync()
        files.counters[EPOCH], files.counters[LOG_ID] = self.ledger.epoch, int(self.ledger.log, 16)
        self._use_tables()
        self.alter(tables)
        self._roll_due = calendar.end_of(self.ledger.date)
        self.roll_if_due()
        self.record(layout.CLOCK)

    def _use_tables(self) -> None:
        self._rules = accept.rules_for(self.ledger.tables)
        self.log.files.counters[TABLES_VERSION] = self.ledger.tables.version

    def alter(self, wanted: Mapping[str, Mapping[str, str]]) -> None:
        tables = self.ledger.tables.evolved(wanted)
        if tables is not self.ledger.tables:
            self.record(layout.STATE, op="tables", tables=tables.describe())
            self._use_tables()
            self.log.sync()  # a table's number must never be given out twice

    def record(self, kind: int, **note: Any) -> None:
        """Logs an event of the plant's own."""
        ledger = self.ledger
        record = layout.event(kind, self.log.head, ledger.date, max(self.clock(), ledger.time), note or None)
        self.log.append(record, 1)
        ledger.apply(layout.header(record), note)

    def roll_if_due(self) -> None:
        now = self.clock()
        if now >= self._roll_due:
            date = self._calendar.date_at(now)
            self.record(layout.DAY, op="roll", date=self.ledger.date, next=date, ends=self._roll_due)
            self._roll_due = self._calendar.end_of(date)
            self.begin_segment()
            self.record(layout.CLOCK)

    def begin_segment(self) -> None:
        ledger = self.ledger
        self.log.begin_segment(
            layout.event(layout.STATE, self.log.head, ledger.date, ledger.time, ledger.checkpoint())
        )

    def append(self, message: Bytes, source: Source, allowed: np.ndarray, date: int | None = None) -> int:
        """Logs a publisher's next record and gives its count of positions. DataError if it is unsound."""
        log, ledger = self.log, self.ledger
        stamp = self.clock()
        if stamp >= self._roll_due:
            self.roll_if_due()
        if log.size >= self._segment_bytes:
            self.begin_segment()
        if stamp <= ledger.time:
            stamp = ledger.time + 1
        record = message if type(message) is memoryview else bytearray(message)
        buffer = np.frombuffer(record, np.uint8)
        span = accept.accept(
            buffer,
            self._rules,
            allowed,
            self._scratch,
            log.head,
            ledger.date if date is None else date,
            stamp,
        )
        if span < 0:
            raise accept.explain(span, ledger.tables)
        log.append(record, span)
        source.time = ledger.time = stamp + span - 1
        source.sequence += 1
        return span

    def check_commit(self, source: Source, note: Any, date: int) -> None:
        """A processor's output must start where its last ended, and rest on input that is in the log."""
        covered, since = note["mark"]
        if source.mark is None or note["from"] != source.mark[0] or not 0 <= since <= covered >= note["from"]:
            raise DataError(
                f"processor {source.name!r} has covered {source.mark}, not input up to {note['from']}"
            )
        self.ledger.check(Position(self.ledger.log, note["epoch"], covered), self.log.head)
        if date not in self.ledger.days:
            raise DataError(f"processor {source.name!r} gave a date that the log does not have")

    def note_writes(self, source_id: int, tables: set[str]) -> None:
        """Remembers what a processor emits to, refusing a table that leads back to its own input."""
        source = self.ledger.sources[source_id]
        others = [other for other in self.ledger.processors().values() if other is not source]
        check_no_cycle(source.name, source.reads, tables | set(source.writes), others)
        self.record(
            layout.STATE, op="source", source=source_id, fields={"writes": sorted({*source.writes, *tables})}
        )

    def delete_old(self, keep_days: int) -> None:
        ledger = self.ledger
        kept = min(start for date, start in ledger.days.items() if date >= ledger.date - keep_days)
        replays = [source.mark[1] for source in ledger.processors().values() if source.mark]
        self.log.delete_before(min([kept, *ledger.holds.values(), *replays]))


def check_no_cycle(name: str, reads: list[str], writes: set[str], others: list[Source]) -> None:
    reached = set(writes)
    while (
        grown := {t for other in others if reached.intersection(other.reads) for t in other.writes} - reached
    ):
        reached |= grown
    if cycle := sorted(reached.intersection(reads)):
        raise DataError(f"processor {name!r} would form a cycle: its output reaches its input {cycle[0]!r}")


def compile_kernels() -> None:
    accept.accept(
        np.zeros(8, np.uint8),
        accept.rules_for(Tables()),
        np.zeros(0, np.bool_),
        accept.new_scratch(),
        0,
        0,
        0,
    )
