"""A publisher as a state machine: it keeps each record until the plant has synced it. No I/O."""

from __future__ import annotations

import secrets
import time
from collections import deque
from typing import Any

from tick.net import wire
from tick.net.keys import Key
from tick.net.link import Link, Transport
from tick.record import decode, layout
from tick.record.draft import Draft
from tick.record.tables import Tables
from tick.values.batch import Batch
from tick.values.position import Position

IN_FLIGHT_BYTES = 32 << 20
FULL_BYTES = 64 << 20
_BYTES_PER_RECORD = 64  # what Python spends on keeping one
_RESEND_AFTER_S = 0.2
_ASK_AFTER_S = 1.0


class Outbox(Link):
    def __init__(self, transport: Transport, key: Key, identity: dict[str, Any] | None = None) -> None:
        super().__init__(transport, key)
        identity = identity or {}
        # Under a name, the later start wins: even against the delayed login of a process that has died.
        instance = time.time_ns() if identity.get("name") else secrets.randbits(61) + 1
        self.identity = {"instance": instance, **identity}
        self.log, self.source = "", 0
        self.tables = Tables()
        self.sequence = self.acknowledged = 0
        self.position = Position("", 0, 0)  # at or after every acknowledged row
        self.kept_bytes = self._sent_bytes = 0
        self._sent: deque[bytes] = deque()
        self.unsent: deque[bytes] = deque()
        self._resend_at: float | None = None
        self._ask_at: float | None = None
        self._flushing = 0

    @property
    def is_full(self) -> bool:
        return self.kept_bytes >= FULL_BYTES

    def hello(self) -> dict[str, Any]:
        known = {"log": self.log} if self.log else {}
        return {"role": "publish", "acknowledged": self.acknowledged, **self.identity, **known}

    def on_welcome(self) -> None:
        welcome = self.welcome
        if not self.log:
            self.log, self.source = welcome["log"], welcome["source"]
            self.sequence = self.acknowledged = welcome["sequence"]
            self.position = Position(self.log, welcome["epoch"], welcome["head"])
        self.use_tables(welcome["tables"])
        self._resend()

    def use_tables(self, described: dict[str, Any]) -> None:
        if described != self.tables.describe():
            self.tables = Tables.revive(described)

    def add_draft(self, kind: int, draft: Draft, note: Any = None, date: int = 0) -> None:
        """Empties a draft into the next record."""
        record = layout.unsealed(kind, self.source, self.sequence + 1, draft.sections(), note, date)
        draft.clear()
        self.add(record)

    def add(self, record: bytes) -> None:
        """Takes a record that has the next sequence number."""
        if self.ready and not self.unsent and self._sent_bytes < IN_FLIGHT_BYTES:
            self.transport.send(record)
            self._sent.append(record)
            self._sent_bytes += len(record)
        else:
            self.unsent.append(record)
        self.sequence += 1
        self.kept_bytes += len(record) + _BYTES_PER_RECORD

    def flush(self) -> None:
        """Asks for a sync as soon as everything so far has been sent."""
        self._flushing = self.sequence
        self._send_more()

    def _send_more(self) -> None:
        while self.ready and self.unsent and self._sent_bytes < IN_FLIGHT_BYTES:
            self._sent.append(self.unsent.popleft())
            self._sent_bytes += len(self._sent[-1])
            self.transport.send(self._sent[-1])
        if self.ready and self.acknowledged < self._flushing <= self.acknowledged + len(self._sent):
            self._flushing = 0
            self.ping()

    def _resend(self) -> None:
        if self._sent:
            self._flushing = max(self._flushing, self.acknowledged + len(self._sent))
        self.unsent.extendleft(reversed(self._sent))
        self._sent.clear()
        self._sent_bytes, self._resend_at = 0, None
        self._send_more()

    def ping(self) -> None:
        self.transport.send(wire.pack("sync", sent=self.acknowledged + len(self._sent)))

    def on_control(self, fields: dict[str, Any]) -> None:
        if fields["op"] == "again" and self._resend_at is None:
            self._resend_at = self.now + _RESEND_AFTER_S
        elif fields["op"] == "ack" and fields["sequence"] > self.acknowledged:
            for _ in range(fields["sequence"] - self.acknowledged):
                if self._sent:
                    self._sent_bytes -= len(self._sent[0])
                self.kept_bytes -= len((self._sent or self.unsent).popleft()) + _BYTES_PER_RECORD
            self.acknowledged, self._ask_at = fields["sequence"], None
            self.position = Position(self.log, self.welcome["epoch"], fields["position"])
            self._send_more()

    def on_time(self, now: float) -> None:
        super().on_time(now)
        if self._resend_at is not None and now >= self._resend_at:
            self._resend()
        if not (self.ready and self._sent):
            self._ask_at = None
        elif self._ask_at is None:
            self._ask_at = now + _ASK_AFTER_S
        elif now >= self._ask_at:  # other traffic keeps the link's own ping from firing
            self._ask_at = None
            self.ping()

    def unacknowledged(self, tables: Tables) -> list[tuple[str, Batch]]:
        """Every row that is still kept, in the order published."""
        return [
            (section.table.name, _as_published(section.cut(start, stop)))
            for record in (*self._sent, *self.unsent)
            for section, start, stop, _ in decode.runs(decode.sections(memoryview(record), tables))
        ]


def _as_published(batch: Batch) -> Batch:
    """Without the time column if the plant was to stamp it, so that it can be published again."""
    if bytes(batch.cells("time").values) != layout.STAMP_ME.to_bytes(8, "little", signed=True) * len(batch):
        return batch
    return Batch(
        {name: kind for name, kind in batch.kinds.items() if name != "time"}, len(batch), batch.cells
    )
