"""The client's half of every conversation: logging in, again after any break, and requests. No I/O."""

from __future__ import annotations

from typing import Any, Protocol

from tick.errors import Error, revive
from tick.net import wire
from tick.net.keys import Key

PING_AFTER_S = 1.0
FIRST_PATIENCE_S, LAST_PATIENCE_S = 3.0, 30.0


class Transport(Protocol):
    def send(self, message: bytes, /) -> None:
        """Sends without blocking, or drops if there is no connection."""

    def on_welcome(self, welcome: dict[str, Any], /) -> None: ...

    def reconnect(self) -> None:
        """Starts a new connection, which opens with an empty message."""


class Link:
    service = "tickerplant"

    def __init__(self, transport: Transport, key: Key) -> None:
        self.transport, self._key = transport, key
        self.ready = False
        self.is_lost = False  # not ready, and not just for the moment that a new login takes
        self.welcome: dict[str, Any] = {}
        self.error: Error | None = None
        self.replies: dict[int, dict[str, Any]] = {}
        self._requests: dict[int, bytes] = {}
        self._request_count = 0
        self._proof: dict[str, Any] = {}
        self.now = 0.0
        self._heard: float | None = None
        self._first_ping: float | None = None
        self._patience = FIRST_PATIENCE_S

    @property
    def is_in_doubt(self) -> bool:
        """Whether the server has let a ping go unanswered."""
        return not self.ready or (
            self._first_ping is not None and self.now - self._first_ping > PING_AFTER_S / 2
        )

    def hello(self) -> dict[str, Any]:
        return {"role": "control"}

    def on_welcome(self) -> None:
        pass

    def on_control(self, fields: dict[str, Any]) -> None:
        pass

    def on_delivery(self, message: bytes) -> None:
        pass

    def ping(self) -> None:
        self.transport.send(wire.pack("ping"))

    def log_in(self) -> None:
        """Also the way to learn of new tables."""
        self.ready = False
        self.transport.send(wire.pack("login", **self._proof, **self.hello()))

    def request(self, op: str, **arguments: Any) -> int:
        """The id under which the answer will be in `replies`. It is sent again after a break."""
        self._request_count += 1
        self._requests[self._request_count] = message = wire.pack(op, id=self._request_count, **arguments)
        if self.ready:
            self.transport.send(message)
        return self._request_count

    def abandon(self, request: int) -> None:
        self._requests.pop(request, None)

    def on_message(self, message: bytes, now: float) -> None:
        if self.error:
            return
        self.now = now
        if message and message[0] == wire.DELIVERY:
            self._note_life()
            self.on_delivery(message)
            return
        fields = wire.unpack(message, len(message))
        if fields["op"] == "probe":  # says only that the server can send, not that it hears us
            return
        self._note_life()
        if fields["op"] == "challenge":
            self._on_challenge(fields)
        elif fields["op"] == "welcome":
            self.welcome, self.ready, self.is_lost = fields, True, False
            self.transport.on_welcome(fields)
            for request in self._requests.values():
                self.transport.send(request)
            self.on_welcome()
        elif fields["op"] == "error":
            self.fail(revive(fields))
        elif fields["op"] == "reply":
            if self._requests.pop(fields["id"], None):
                self.replies[fields["id"]] = fields
        else:
            self.on_control(fields)

    def _note_life(self) -> None:
        self._heard, self._first_ping = self.now, None

    def _on_challenge(self, challenge: dict[str, Any]) -> None:
        if challenge["format"] != wire.WIRE_FORMAT:
            self.fail(Error(f"the server speaks wire format {challenge['format']}, not {wire.WIRE_FORMAT}"))
        elif challenge["service"] != self.service:
            self.fail(Error(f"that address is a {challenge['service']}, not a {self.service}"))
        else:
            self._proof = self._key.prove(challenge["nonce"])
            self.log_in()

    def fail(self, error: Error) -> None:
        self.error, self.ready, self.is_lost = self.error or error, False, True

    def on_time(self, now: float) -> None:
        """Call it after taking every waiting message, so that our own stall is not blamed on the server."""
        self.now = now
        if self._heard is None:
            self._heard = now
        if self.error or now - self._heard < PING_AFTER_S:
            return
        self._heard = now
        if self._first_ping is None:
            self._first_ping = now
        if now - self._first_ping >= self._patience:
            # More each time, or a large message on a slow link would never get through.
            self._patience = min(self._patience * 1.5, LAST_PATIENCE_S)
            self.ready, self._first_ping = False, None
            self.transport.reconnect()
        elif self.ready:
            self.ping()
        else:
            self.transport.send(b"")
        self.is_lost = not self.ready

    def say_goodbye(self) -> None:
        if self.ready:
            self.transport.send(wire.pack("bye"))
        self.ready, self.is_lost = False, True
