"""Answers clients' requests on worker threads, so that no query holds up ingest or another query.

A table goes out a chunk at a time, each when the client asks, so a slow client costs one chunk.
"""

from __future__ import annotations

import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from rtp.queries import values
from tick.errors import DataError, Error, describe
from tick.net import wire
from tick.net.keys import User
from tick.net.server import Server, Session
from tick.net.sockets import Router, allow_many_sockets, wait_readable
from tick.process.alarm import Alarm
from tick.process.service import Listen

SERVICE = "query server"
MAX_RUNNING = 128
MAX_OPEN_RESULTS = 16  # for each connection
_RESULT_IDLE_S = 300
Chunks = Iterator[tuple[bytes, bool]]
# The user, the method, its arguments by position and by name, and the deadline.
Answer = Callable[[User, str, list[Any], dict[str, Any], float], Any]


@dataclass(eq=False)
class Client(Session):
    number: int = 0
    results: dict[int, tuple[Chunks, float]] = field(default_factory=dict)


class QueryServer(Server[Client]):
    service = SERVICE

    def __init__(self, listen: Listen, answer: Answer) -> None:
        allow_many_sockets()
        keys = listen.keys()
        self._router = Router(listen.host, listen.port, keys)
        super().__init__(keys, self._router.send)
        self.address, self._answer = self._router.address, answer
        self._workers = ThreadPoolExecutor(MAX_RUNNING, "query")
        self._finished: queue.SimpleQueue[tuple[Client, bytes]] = queue.SimpleQueue()
        self._alarm = Alarm()
        self._numbers = itertools.count(time.time_ns())  # never the same after a restart
        self._thread = threading.Thread(target=self._serve, name="query server", daemon=True)
        self._stopping = False
        self.running = self.queries = 0

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._alarm.ring()
        self._thread.join()

    def open(self, peer: bytes, user: User, login: dict[str, Any]) -> tuple[Client, dict[str, Any]]:
        return Client(peer, user, number=next(self._numbers)), {}

    def on_control(self, session: Client, fields: dict[str, Any]) -> None:
        op = fields["op"]
        if op == "ping":
            self.send(session.peer, wire.pack("pong"))
        elif op == "session":
            self.reply(session, fields, session.number)
        elif op == "drop":
            session.results.pop(fields["result"], None)
        elif self.running >= MAX_RUNNING:
            self.reply_error(
                session, fields, Error(f"the server is at its limit of {MAX_RUNNING} running requests")
            )
        else:
            self._workers.submit(self._work, session, fields["id"], fields)
            self.running += 1

    def _work(self, session: Client, request_id: int, request: dict[str, Any]) -> None:
        try:
            outcome = (
                self._more(session, request["result"])
                if request["op"] == "more"
                else self._run(session, request)
            )
            reply = wire.pack("reply", id=request_id, result=outcome)
        except BaseException as error:  # a user's function may even call exit()
            reply = wire.pack("reply", id=request_id, **describe(error))
        self._finished.put((session, reply))
        self._alarm.ring()

    def _run(self, session: Client, request: dict[str, Any]) -> dict[str, Any]:
        if request.get("session", session.number) != session.number:
            raise Error("the connection broke during the call, which may or may not have run")
        self.queries += 1
        arguments, options = values.unpack(request["arguments"])
        result = self._answer(
            session.user, request["method"], arguments, options, time.monotonic() + request["timeout"]
        )
        if not values.is_table(result):
            return {"value": values.pack(result)}
        if len(session.results) >= MAX_OPEN_RESULTS:
            raise DataError(f"a connection may have at most {MAX_OPEN_RESULTS} unread results")
        session.results[number := next(self._numbers)] = (values.chunks(result), self.now)
        return self._more(session, number)

    def _more(self, session: Client, number: int) -> dict[str, Any]:
        if number not in session.results:
            raise Error("the rest of the result is gone: the connection broke, or it lay unread too long")
        chunks, _ = session.results.pop(number)
        data, is_last = next(chunks)
        if not is_last:
            session.results[number] = (chunks, self.now)
        return {"chunk": data, "result": None if is_last else number}

    def _serve(self) -> None:
        while not self._stopping:
            if self._alarm.descriptor in wait_readable([self._router.socket, self._alarm.descriptor], 0.5):
                self._alarm.clear()
            while not self._finished.empty():
                session, reply = self._finished.get()
                self.running -= 1
                if self.sessions.get(session.peer) is session:
                    self.send(session.peer, reply)
            for _ in range(64):
                if (received := self._router.receive()) is None:
                    break
                self.on_message(*received, time.monotonic())
            self.on_time(time.monotonic())
        self._router.close()

    def on_sweep(self, session: Client) -> None:
        for number, (_, used) in list(session.results.items()):
            if self.now - used > _RESULT_IDLE_S:
                session.results.pop(number, None)
