"""The plant's dealings with subscribers. Each has a position and at most one fetch, and no queue."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tick.errors import DataError, PositionLost
from tick.log.selection import DELIVERY_BYTES, Selection
from tick.log.tail import LARGE_RECORD_BYTES
from tick.net import wire
from tick.net.keys import User
from tick.net.server import Session
from tick.plant.sequencer import Sequencer
from tick.record.tables import Tables
from tick.values.position import Position

_ALL_DELIVERIES_BYTES = 48 << 20  # what stopped subscribers can leave in the socket's queues


@dataclass(eq=False, kw_only=True)
class Subscribing(Session):
    selection: Selection
    position: int
    name: str
    reads_files: bool = False


def delivery_limit(subscribers: int) -> int:
    return min(DELIVERY_BYTES, max(64 << 10, _ALL_DELIVERIES_BYTES // max(1, subscribers)))


class Outflow:
    def __init__(self, sequencer: Sequencer, send: wire.Send) -> None:
        self._log, self._ledger, self._send = sequencer.log, sequencer.ledger, send
        self.subscribers: set[Subscribing] = set()
        self.parked: dict[Subscribing, None] = {}  # waiting at the head
        self.behind: dict[Subscribing, None] = {}  # waiting their turn

    def open(self, peer: bytes, user: User, login: dict[str, Any]) -> tuple[Subscribing, dict[str, Any]]:
        want, only = login["want"], user.tables("read")
        for table in want.get("tables") or ():
            user.require("read", table)
        if want.get("raw") and only is not None:
            user.require("read", "*")
        tables = self._ledger.tables.describe(only)
        position = self._start(login["start"])
        selection = Selection(want, Tables.revive(tables))
        session = Subscribing(
            peer, user, selection=selection, position=position, name=str(login.get("name"))[:200]
        )
        self.subscribers.add(session)
        return session, {"want": want, "start": position, "tables": tables}

    def _start(self, start: str) -> int:
        ledger, log = self._ledger, self._log
        named = {"now": log.head, "day": ledger.days[ledger.date], "log": log.segments[0]}
        if start in named:
            return named[start]
        position = Position.parse(start)
        ledger.check(position, log.head)
        if position.index < log.segments[0]:
            raise PositionLost(f"position {position} has been deleted; the log starts at {log.segments[0]}")
        return position.index

    def close(self, session: Subscribing) -> None:
        self.subscribers.discard(session)
        self.parked.pop(session, None)
        self.behind.pop(session, None)

    def on_fetch(self, session: Subscribing, message: bytes) -> None:
        _, waits, session.reads_files, position = wire.FETCH_MESSAGE.unpack(message)
        if not 0 <= position <= self._log.head:
            raise DataError(f"position {position} is beyond the log")
        session.position = position
        self.parked.pop(session, None)
        if position < self._log.head:
            self.behind[session] = None
            return
        self.behind.pop(session, None)
        if waits:
            self.parked[session] = None
        else:
            self._send(session.peer, self._delivery(position, position, (), self._log.end()[1:]))

    def _delivery(self, start: int, end: int, records: Any, place: Any) -> bytes:
        return wire.delivery(self._ledger.tables.version, start, end, self._log.head, records, place)

    def wake(self) -> None:
        """Serves everyone who waited at the head, if it has moved. Each distinct filter is applied once."""
        log, cuts = self._log, {}
        for session in [session for session in self.parked if session.position < log.head]:
            del self.parked[session]
            key = (session.position, session.reads_files, session.selection.key)
            if key not in cuts:
                cuts[key] = self._live(session)
            if cuts[key] is None:
                self.behind[session] = None
            else:
                self._send(session.peer, cuts[key])

    def _live(self, session: Subscribing) -> bytes | None:
        log, position = self._log, session.position
        record, end = log.last_record(position), log.end()
        if record is None:
            return None
        if session.reads_files and len(record) >= LARGE_RECORD_BYTES:
            return self._delivery(position, position, (), (end.segment, end.offset - len(record)))
        log.learn(end)
        whole = session.selection.takes_whole(record)
        records = [record] if whole else session.selection.cut(record, position).records
        return self._delivery(position, log.head, records, end[1:])

    def serve(self, session: Subscribing) -> None:
        """One bounded read for a subscriber that is behind."""
        del self.behind[session]
        position, limit = session.position, delivery_limit(len(self.subscribers))
        cut, after = session.selection.read(self._log, position, limit)
        place = after[1:] if after.position == cut.end else (-1, -1)
        self._send(session.peer, self._delivery(position, cut.end, cut.records, place))

    def describe(self, session: Subscribing) -> dict[str, Any]:
        return {"name": session.name, "user": session.user.name, "lag": self._log.head - session.position}
