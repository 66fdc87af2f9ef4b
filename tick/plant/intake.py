"""The plant's dealings with publishers: each record is logged once, and acknowledged once it is synced."""

from __future__ import annotations

import logging
import secrets
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from tick.errors import DataError, NotAuthorised, PositionLost
from tick.log.ledger import Source
from tick.net import shortcut, wire
from tick.net.keys import User
from tick.net.server import Session
from tick.plant.closing import Closing
from tick.plant.sequencer import Sequencer, check_no_cycle
from tick.record import decode, layout
from tick.values.schema import check_name

_MOST_EARLY_RECORDS = 256
_unpack_header = layout.HEADER.unpack_from


@dataclass(eq=False)
class Publishing(Session):
    source_id: int = 0
    source: Source = field(default_factory=Source)
    allowed: np.ndarray = field(default_factory=lambda: np.zeros(layout.MAX_TABLES, np.bool_))
    clock_ns: int = 0  # how often a processor's timers need a clock record
    ticket: bytes = field(default_factory=lambda: secrets.token_bytes(shortcut.TICKET_BYTES))
    early: dict[int, bytes] = field(default_factory=dict)  # by sequence: took the shortcut past another


def source_id_of(name: str) -> int:
    """Odd, where an unnamed publisher's id is even."""
    return xxhash.xxh64_intdigest(name.encode()) >> 1 | 1


class Intake:
    def __init__(self, sequencer: Sequencer, closing: Closing, send: wire.Send) -> None:
        self._sequencer, self._closing, self._send = sequencer, closing, send
        self._log, self._ledger = sequencer.log, sequencer.ledger
        self._unacknowledged: deque[tuple[int, bytes, int]] = deque()  # position, peer, sequence
        self.rows = self.records = self.duplicates = 0
        self.write_error = ""
        self._asked_again: tuple[Publishing, int] | None = None

    def open(self, peer: bytes, user: User, login: dict[str, Any]) -> tuple[Publishing, dict[str, Any]]:
        ledger, instance, acknowledged = self._ledger, int(login["instance"]), int(login["acknowledged"])
        if login.get("log", ledger.log) != ledger.log:
            raise PositionLost(f"the tickerplant has another log now: {ledger.log}, not {login['log']}")
        if not (0 < instance < 1 << 62 and 0 <= acknowledged < 1 << 62):
            raise DataError("a publisher's instance or sequence is out of range")
        source_id = self._attach(user, login) if login.get("name") is not None else instance << 1
        source = ledger.sources.setdefault(source_id, Source(acknowledged, ledger.time))
        if source.sequence < acknowledged:
            raise PositionLost("the log has lost records that it acknowledged to this publisher")
        session = Publishing(
            peer, user, source_id=source_id, source=source, clock_ns=int(login.get("clock_ns", 0))
        )
        tables = self.open_tables(session)
        return session, {
            "source": source_id,
            "sequence": source.sequence,
            "mark": source.mark,
            "tables": tables,
        }

    def open_tables(self, session: Publishing) -> dict[str, Any]:
        """Lets a publisher write the tables that its user may, and describes them."""
        only = session.user.tables("publish")
        session.allowed[[table.id for table in self._ledger.tables if only is None or table.name in only]] = (
            True
        )
        return self._ledger.tables.describe(only)

    def _attach(self, user: User, login: dict[str, Any]) -> int:
        """The newest process to start under a name is the only one that may use it."""
        ledger, name, is_processor = self._ledger, login["name"], "reads" in login
        check_name(name.replace("-", "_").replace(".", "_"), "processor" if is_processor else "publisher")
        source_id = source_id_of(name)
        source = ledger.sources.get(source_id)
        if source and source.instance == login["instance"]:
            return source_id
        if "log" in login:
            raise DataError(f"another process has taken over the name {name!r}")
        if user.tables("publish") == set() or (source and source.user != user.name and not user.admin):
            raise NotAuthorised(f"not authorised: user {user.name!r} may not publish as {name!r}")
        if source and source.is_processor != is_processor:
            raise DataError(
                f"the name {name!r} belongs to a {'processor' if source.is_processor else 'feed'}"
            )
        fields = {
            "name": name,
            "user": user.name,
            "instance": login["instance"],
            "is_processor": is_processor,
        }
        if is_processor:
            for table in login["reads"]:
                user.require("read", table)
            fields["reads"] = [ledger.tables[table].name for table in login["reads"]]
            others = [other for other in ledger.processors().values() if other is not source]
            check_no_cycle(name, fields["reads"], set(source.writes if source else ()), others)
            fields["mark"] = source.mark if source else [ledger.days[ledger.date]] * 2
        self._sequencer.record(layout.STATE, op="source", source=source_id, fields=fields)
        self._log.sync()  # the welcome tells the publisher what it need not send again
        return source_id

    def on_record(self, session: Publishing, message: bytes, now: float) -> None:
        """Raises if the publisher is to be refused."""
        self._take(session, message, now)
        while session.early and (following := session.early.pop(session.source.sequence + 1, None)):
            self._take(session, following, now)

    def _take(self, session: Publishing, message: bytes, now: float) -> None:
        _, _, kind, _, _, _, date, _, source_id, sequence, note_size = _unpack_header(message)
        source = session.source
        if source_id != session.source_id or kind != (layout.DERIVED if source.is_processor else layout.ROWS):
            raise DataError("a record is not from this publisher")
        if sequence != source.sequence + 1:
            self._on_out_of_turn(session, sequence, message)
            return
        try:
            if note_size or source.is_processor:
                span = self._append_marked(session, message, date, now)
            else:
                span = self._sequencer.append(message, source, session.allowed)
        except OSError as error:
            if isinstance(error, NotAuthorised):
                raise
            if not self.write_error:
                logging.getLogger("tick").error("cannot write the log, so publishers wait: %s", error)
            self.write_error = str(error)
            self._send(session.peer, wire.pack("again"))
            return
        self.write_error = ""
        self._ledger.sources[source_id] = source  # even if it was idle for so long that it was forgotten
        self.rows += span
        self.records += 1
        self._unacknowledged.append((self._log.head, session.peer, sequence))

    def _on_out_of_turn(self, session: Publishing, sequence: int, message: bytes) -> None:
        if sequence <= session.source.sequence:
            self.duplicates += 1
            self._unacknowledged.append((self._log.head, session.peer, sequence))
        elif len(message) <= shortcut.MAX_RECORD_BYTES and len(session.early) < _MOST_EARLY_RECORDS:
            session.early[sequence] = message
        elif self._asked_again != (session, session.source.sequence):
            self._asked_again = (session, session.source.sequence)
            self._send(session.peer, wire.pack("again"))

    def _append_marked(self, session: Publishing, message: bytes, date: int, now: float) -> int:
        source, note = session.source, layout.note(message)
        mark = note["mark"]
        sound = (
            type(mark) is list and 2 <= len(mark) <= 2 + layout.MAX_TABLES and set(map(type, mark)) == {int}
        )
        if not (sound and source.name):
            raise DataError("a record's note is malformed")
        if source.is_processor:
            self._sequencer.check_commit(source, note, date)
            tables = {
                section.table.name for section in decode.sections(memoryview(message), self._ledger.tables)
            }
            if not tables.issubset(source.writes):
                for table in tables:
                    session.user.require("publish", table)
                self._sequencer.note_writes(session.source_id, tables)
            if tables and date < self._ledger.date:
                self._closing.note_output(date, now)
        span = self._sequencer.append(message, source, session.allowed, date if source.is_processor else None)
        source.mark = mark
        return span

    def on_sync_request(self, session: Publishing, sent: int) -> None:
        if sent > session.source.sequence:
            self._send(session.peer, wire.pack("again"))
        self._unacknowledged.append((self._log.head, session.peer, session.source.sequence))

    def acknowledge(self) -> None:
        latest = {}
        while self._unacknowledged and self._unacknowledged[0][0] <= self._log.synced:
            position, peer, sequence = self._unacknowledged.popleft()
            latest[peer] = (position, sequence)
        for peer, (position, sequence) in latest.items():
            self._send(peer, wire.pack("ack", sequence=sequence, position=position))

    def describe(self, session: Publishing) -> dict[str, Any]:
        source = session.source
        return {"name": source.name, "user": session.user.name, "records": source.sequence}
