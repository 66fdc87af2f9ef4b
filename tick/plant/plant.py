"""The tickerplant as a state machine: messages, time and finished syncs in; messages out."""

from __future__ import annotations

import logging
import math
import struct
from collections import deque
from typing import Any

from tick.errors import DataError, Error, Halted
from tick.log.segments import Place
from tick.net import wire
from tick.net.keys import KeyRing, User
from tick.net.server import MALFORMED, Server, Session
from tick.net.shortcut import TICKET_BYTES
from tick.plant.closing import Closing
from tick.plant.intake import Intake, Publishing
from tick.plant.outflow import Outflow, Subscribing
from tick.plant.sequencer import Sequencer
from tick.record import layout
from tick.values.position import Position
from tick.values.times import SECOND, date_of

# Unless somebody is waiting, or much has been written. Each sync delays the next few rows.
SYNC_EVERY_S = 0.2
_SYNC_EVERY_BYTES = 2 << 20
_FASTEST_CLOCK_NS = 10_000_000


class Plant(Server[Session]):
    service = "tickerplant"

    def __init__(
        self,
        sequencer: Sequencer,
        keys: KeyRing,
        send: wire.Send,
        now: float,
        close_timeout_s: float = 30,
        keep_days: int | None = None,
        direct: dict[str, Any] | None = None,
    ) -> None:
        """`direct` has the port, directory and shortcut, for clients on this host."""
        super().__init__(keys, send)
        self._tickets: dict[bytes, bytes] = {}
        self.sequencer, self.log, self.ledger = sequencer, sequencer.log, sequencer.ledger
        self._closing = Closing(sequencer, close_timeout_s, now)
        self.intake, self.outflow = Intake(sequencer, self._closing, send), Outflow(sequencer, send)
        self._keep_days, self._direct = keep_days, direct or {}
        self._processors: dict[str, Publishing] = {}
        self._awaiting_sync: deque[tuple[int, bytes, bytes]] = deque()  # position, peer, reply
        self._urgent = 0  # a position that somebody is waiting for
        self._sync_due = self._tidy_due = now
        self._last_clock_ns, self._clocked_records = sequencer.clock(), 0
        self.syncs, self.sync_seconds = 0, 0.0

    def open(self, peer: bytes, user: User, login: dict[str, Any]) -> tuple[Session, dict[str, Any]]:
        session: Session
        self.sequencer.roll_if_due()
        if login["role"] == "publish":
            holders = (
                s.source for s in self.sessions.values() if isinstance(s, Publishing) and s.source.name
            )
            if any(held.name == login.get("name") and held.instance > login["instance"] for held in holders):
                raise DataError(f"a process that started later has the name {login['name']!r}")
            session, welcome = self.intake.open(peer, user, login)
            for other in list(self.sessions.values()):
                if isinstance(other, Publishing) and other.source is session.source:
                    self.close(other.peer)
            self._tickets[session.ticket] = peer
            welcome |= {"ticket": session.ticket, "shortcut": self._direct.get("shortcut")}
            if session.source.is_processor:
                self._processors[session.source.name] = session
                welcome["days"] = list(self.ledger.days.items())
        elif login["role"] == "subscribe":
            session, welcome = self.outflow.open(peer, user, login)
            if user is self.keys.owner:
                welcome["directory"] = self._direct.get("directory")
        else:
            session, welcome = Session(peer, user), {}
        ledger = self.ledger
        return session, {
            "port": self._direct.get("port"),
            "log": ledger.log,
            "epoch": ledger.epoch,
            "head": self.log.head,
            "date": ledger.date,
            **welcome,
        }

    def on_goodbye(self, session: Session) -> None:
        if isinstance(session, Publishing) and not session.source.name:
            self.ledger.sources.pop(session.source_id, None)

    def on_close(self, session: Session) -> None:
        if isinstance(session, Subscribing):
            self.outflow.close(session)
        elif isinstance(session, Publishing):
            self._processors.pop(session.source.name, None)
            del self._tickets[session.ticket]

    def on_datagram(self, datagram: bytes, now: float) -> None:
        if peer := self._tickets.get(datagram[:TICKET_BYTES]):
            self.on_message(peer, datagram[TICKET_BYTES:], now)

    def on_message(self, peer: bytes, message: bytes, now: float) -> None:
        session = self.sessions.get(peer)
        kind = message[0] if message else 0
        try:
            if kind == wire.RECORD and type(session) is Publishing:
                session.heard = now
                self.intake.on_record(session, message, now)
            elif kind == wire.FETCH and type(session) is Subscribing:
                session.heard = now
                self.outflow.on_fetch(session, message)
            else:
                super().on_message(peer, message, now)
        except Halted:
            raise
        except Error as error:
            self.refuse(peer, error)
        except (struct.error, *MALFORMED):
            self.refuse(peer, DataError("a record or fetch is malformed"))
        if self.outflow.parked:
            self.outflow.wake()

    def refuse(self, peer: bytes, error: Error) -> None:
        """A publisher first hears of all that was logged, so that it knows exactly which rows were not."""
        if isinstance(session := self.sessions.get(peer), Publishing):
            self.intake.on_sync_request(session, 0)
            self.log.sync()
            self.release()
        super().refuse(peer, error)

    def on_control(self, session: Session, fields: dict[str, Any]) -> None:
        op = fields["op"]
        if op == "sync" and isinstance(session, Publishing):
            self.intake.on_sync_request(session, fields["sent"])
            self._urgent = self.log.head
            self.release()
        elif op in ("ping", "at"):
            if isinstance(session, Subscribing) and "position" in fields and not self._is_fetching(session):
                session.position = min(int(fields["position"]), self.log.head)
            if op == "ping":
                self.send(session.peer, wire.pack("pong"))
        elif op == "tables":
            if isinstance(session, Publishing):
                self.reply(session, fields, self.intake.open_tables(session))
            else:
                self.reply(session, fields, self.ledger.tables.describe(session.user.tables("read")))
        elif op == "status":
            self.reply(session, fields, self.status(session.user))
        else:
            self._on_durable_request(session, fields)

    def _is_fetching(self, session: Subscribing) -> bool:
        return session in self.outflow.parked or session in self.outflow.behind

    def _on_durable_request(self, session: Session, request: dict[str, Any]) -> None:
        """These answer with the log's head, once that is synced."""
        try:
            self._carry_out(session.user, request)
        except Halted:
            raise
        except (Error, OSError) as error:
            self.reply_error(session, request, error)
            return
        reply = wire.pack("reply", id=request["id"], result=str(self.ledger.position(self.log.head)))
        self._awaiting_sync.append((self.log.head, session.peer, reply))
        self._urgent = self.log.head
        self.release()

    def _carry_out(self, user: User, request: dict[str, Any]) -> None:
        sequencer, ledger, op = self.sequencer, self.ledger, request["op"]
        self._keep_time()
        if "position" in request:
            position = Position.parse(request["position"])
            ledger.check(position, self.log.head)
        if op == "head":
            return
        user.require_admin(f"ask for {op!r:.40}")
        if op == "end_of_day":
            sequencer.record(layout.DAY, op="write", date=ledger.date, by_hand=True)
        elif op == "alter":
            sequencer.alter(request["tables"])
        elif op == "hold":
            name = str(request["name"])[:4_096]
            if ledger.holds.get(name) != Position.parse(request["position"]).index:
                sequencer.record(layout.STATE, op="hold", name=name, position=position.index)
        elif op == "forget":
            name = request["name"]
            if name not in ledger.holds and not any(
                s.name == name for s in ledger.sources.values() if s.name
            ):
                raise DataError(f"no writer, processor or publisher is called {name!r}")
            if any(isinstance(s, Publishing) and s.source.name == name for s in self.sessions.values()):
                raise DataError(f"{name!r} is still connected; stop it first")
            sequencer.record(layout.STATE, op="forget", name=name)
        else:
            raise DataError(f"unknown request {op!r:.40}")

    def _clock_step_ns(self) -> int:
        asked = [session.clock_ns for session in self._processors.values() if session.clock_ns > 0]
        return max(_FASTEST_CLOCK_NS, math.gcd(SECOND, *asked))

    def clock_due_s(self) -> float:
        """How long the loop may sleep before time has to be kept."""
        if self.ledger.closing:
            return _FASTEST_CLOCK_NS / SECOND
        step = self._clock_step_ns()
        return (step - self.sequencer.clock() % step) / SECOND

    def _keep_time(self) -> None:
        sequencer = self.sequencer
        sequencer.roll_if_due()
        if self._processors or self.intake.records != self._clocked_records:
            step, time_ns = self._clock_step_ns(), sequencer.clock()
            if time_ns // step > self._last_clock_ns // step:
                sequencer.record(layout.CLOCK)
                self._last_clock_ns, self._clocked_records = time_ns, self.intake.records
        if self.ledger.closing or self.ledger.reopened:
            self._closing.advance(self._processors, self.now)

    def on_time(self, now: float) -> None:
        super().on_time(now)
        try:
            self._keep_time()
            if self._keep_days is not None and now >= self._tidy_due:
                self._tidy_due = now + 1
                self.sequencer.delete_old(self._keep_days)
        except OSError as error:
            if not self.intake.write_error:
                logging.getLogger("tick").error("cannot write the log: %s", error)
            self.intake.write_error = str(error)
        self.release()
        self.outflow.wake()

    def serve_one_behind(self) -> None:
        """One read between rounds of ingest, so that neither starves the other."""
        session = next(iter(self.outflow.behind))
        try:
            self.outflow.serve(session)
        except (Error, OSError) as error:
            self.refuse(
                session.peer, error if isinstance(error, Error) else Error(f"cannot read the log: {error}")
            )

    def wants_sync(self, now: float) -> bool:
        log = self.log
        if log.synced == log.head:
            return False
        return (
            now >= self._sync_due
            or self._urgent > log.synced
            or log.size - log.synced_size >= _SYNC_EVERY_BYTES
        )

    def on_synced(self, end: Place, now: float, took_s: float = 0) -> None:
        """`end` is where the log ended when the sync began."""
        self.log.mark_synced(end)
        self._sync_due = now + SYNC_EVERY_S
        self.syncs += 1
        self.sync_seconds += took_s
        self.release()

    def release(self) -> None:
        self.intake.acknowledge()
        while self._awaiting_sync and self._awaiting_sync[0][0] <= self.log.synced:
            self.send(*self._awaiting_sync.popleft()[1:])

    def status(self, user: User | None = None) -> dict[str, Any]:
        ledger, log, intake = self.ledger, self.log, self.intake
        summary = {
            "role": "tickerplant",
            "healthy": not intake.write_error,
            "error": intake.write_error or None,
            "date": date_of(ledger.date).isoformat(),
            "position": str(ledger.position(log.head)),
        }
        if user and not user.admin:
            return summary
        sessions = list(self.sessions.values())
        return summary | {
            "unsynced": log.head - log.synced,
            "rows": intake.rows,
            "records": intake.records,
            "duplicates": intake.duplicates,
            "refusals": self.refusals,
            "syncs": self.syncs,
            "sync_seconds": self.sync_seconds,
            "closed": ledger.closed and {**ledger.closed, "date": date_of(ledger.closed["date"]).isoformat()},
            "holds": dict(ledger.holds),
            "processors": {
                name: {"running": name in self._processors, "reads": source.reads, "writes": source.writes}
                for name, source in ledger.processors().items()
            },
            "publishers": [intake.describe(s) for s in sessions if isinstance(s, Publishing)],
            "subscribers": [self.outflow.describe(s) for s in sessions if isinstance(s, Subscribing)],
        }
