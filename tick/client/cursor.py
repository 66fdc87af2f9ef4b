"""A subscriber as a state machine: a position, and at most one fetch from it. No I/O."""

from __future__ import annotations

from collections import deque
from typing import Any

from tick.errors import PositionLost
from tick.net import wire
from tick.net.keys import Key
from tick.net.link import Link, Transport
from tick.record.tables import Tables
from tick.values.position import Position


class Cursor(Link):
    """`deliveries` holds `(start, end, records)`, with no gap or overlap; `position` is after them."""

    def __init__(self, transport: Transport, key: Key, want: dict[str, Any], start: str, name: str) -> None:
        super().__init__(transport, key)
        self.want, self._start, self._name = want, start, name
        self.log, self.epoch, self._placed = "", 0, False
        self.position = self.head = 0
        self.tables = Tables()
        self.deliveries: deque[tuple[int, int, memoryview]] = deque()
        self.place: tuple[int, int] | None = None  # where `position` is in the files, when newly learned
        self.reads_files = False
        self.fetching = False

    def at(self, index: int) -> Position:
        return Position(self.log, self.epoch, index)

    def require_same_log(self, position: Position) -> None:
        if self.welcome["log"] != position.log:
            raise PositionLost(
                f"position {position} belongs to another log; this is log {self.welcome['log']}"
            )

    def restart(self, start: str, want: dict[str, Any] | None = None) -> None:
        """Subscribes afresh, on a new connection so that no old delivery can arrive."""
        self._start, self.want, self._placed = start, want or self.want, False
        self.error, self.ready, self.fetching = None, False, False
        self.deliveries.clear()
        self.transport.reconnect()

    def hello(self) -> dict[str, Any]:
        start = str(self.at(self.position)) if self._placed else self._start
        return {"role": "subscribe", "name": self._name, "want": self.want, "start": start}

    def on_welcome(self) -> None:
        welcome = self.welcome
        if not self._placed:
            self.position, self._placed = welcome["start"], True
        self.log, self.epoch, self.head = welcome["log"], welcome["epoch"], welcome["head"]
        self.tables = Tables.revive(welcome["tables"])
        self.place, self.fetching = (-1, -1), False

    def fetch(self, wait: bool = True) -> None:
        if self.ready and not (self.fetching and wait):
            self.fetching = True
            self.transport.send(wire.FETCH_MESSAGE.pack(wire.FETCH, wait, self.reads_files, self.position))

    def ping(self) -> None:
        if self.fetching:  # the fetch or its answer may have been lost
            self.fetch(wait=False)
        else:
            self.transport.send(wire.pack("ping", position=self.position))

    def on_delivery(self, message: bytes) -> None:
        _, version, start, end, head, segment, offset = wire.DELIVERY_HEADER.unpack_from(message)
        if not self.ready or start != self.position:
            return
        if version != self.tables.version:
            self.log_in()
            return
        self.position, self.head, self.place, self.fetching = end, head, (segment, offset), False
        if end > start:
            self.deliveries.append((start, end, memoryview(message)[wire.DELIVERY_HEADER.size :]))
