"""The gateway: one thread owns the socket, and each client has a worker that talks to the plant."""

from __future__ import annotations

import queue
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from tick.errors import DataError, Error
from tick.net import wire
from tick.net.keys import User
from tick.net.link import Link
from tick.net.server import MALFORMED, Server, Session
from tick.net.sockets import Router, allow_many_sockets, wait_readable
from tick.process.alarm import Alarm
from tick.process.service import Listen
from tickplant.gateways.logins import Gate, Login
from tickplant.gateways.translator import Translator

MAX_WAITING_BYTES = 64 << 20
MAX_WAITING_MESSAGES = 10_000


class GatewayLink(Link):
    service = "gateway"


@dataclass(eq=False, kw_only=True)
class Client(Session):
    login: Login
    requests: queue.SimpleQueue[tuple[dict[str, Any], int] | None] = field(default_factory=queue.SimpleQueue)
    worker: threading.Thread | None = None
    received_bytes: int = 0  # one thread writes each of these two
    taken_bytes: int = 0


class GatewayService(Server[Client]):
    service = GatewayLink.service

    def __init__(self, listen: Listen, tickerplant: str) -> None:
        allow_many_sockets()
        self._gate, self._tickerplant = Gate(listen.key, listen.users), tickerplant
        self._router = Router(listen.host, listen.port, self._gate)
        super().__init__(self._gate, self._router.send)
        self._answers: queue.SimpleQueue[tuple[Client, bytes | Error]] = queue.SimpleQueue()
        self._alarm = Alarm()
        self._message_bytes = 0
        self.address, self.stopping = self._router.address, False

    def open(self, peer: bytes, user: User, login: dict[str, Any]) -> tuple[Client, dict[str, Any]]:
        return Client(peer, user, login=self._gate.last), {"user": user.name}

    def _on_session_message(self, session: Client, fields: dict[str, Any]) -> None:
        if fields["op"] != "login":  # a second answer to one challenge
            super()._on_session_message(session, fields)

    def on_control(self, session: Client, fields: dict[str, Any]) -> None:
        if fields["op"] == "ping":
            self.send(session.peer, wire.pack("pong"))
        elif fields["op"] == "status":
            self.reply(session, fields, self.status() if session.user.admin else {"healthy": True})
        else:
            self._hand_over(session, fields)

    def _hand_over(self, session: Client, request: dict[str, Any]) -> None:
        session.received_bytes += self._message_bytes
        if (
            session.received_bytes - session.taken_bytes > MAX_WAITING_BYTES
            or session.requests.qsize() >= MAX_WAITING_MESSAGES
        ):
            raise DataError(
                f"over {MAX_WAITING_MESSAGES} messages or {MAX_WAITING_BYTES >> 20} MiB are unacknowledged"
            )
        session.requests.put((request, self._message_bytes))
        if not session.worker:
            session.worker = threading.Thread(target=self._work, args=(session,), daemon=True)
            session.worker.start()

    def on_close(self, session: Client) -> None:
        session.requests.put(None)

    def _work(self, session: Client) -> None:
        def answer(outcome: bytes | Error) -> None:
            self._answers.put((session, outcome))
            self._alarm.ring()

        try:
            with Translator(self._tickerplant, session.login, answer) as translator:
                while item := session.requests.get():
                    session.taken_bytes += item[1]
                    translator.take(item[0], more_waiting=not session.requests.empty())
        except Error as error:
            answer(error)
        except MALFORMED as error:
            answer(DataError(f"a malformed message: {error!r:.100}"))

    def serve(self) -> None:
        while not self.stopping:
            if self._alarm.descriptor in wait_readable([self._router.socket, self._alarm.descriptor], 0.25):
                self._alarm.clear()
            while not self._answers.empty():
                session, outcome = self._answers.get()
                if self.sessions.get(session.peer) is not session:
                    continue
                if isinstance(outcome, Error):
                    self.refuse(session.peer, outcome)
                else:
                    self.send(session.peer, outcome)
            for _ in range(64):
                if (received := self._router.receive()) is None:
                    break
                self._message_bytes = len(received[1])
                self.on_message(*received, time.monotonic())
            self.on_time(time.monotonic())
        self._router.close()  # feeds send again what is unacknowledged

    def status(self) -> dict[str, Any]:
        counts = {"clients": len(self.sessions), "refusals": self.refusals}
        return {"role": "gateway", "healthy": True, "error": None, **counts}
