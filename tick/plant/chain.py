"""The chained tickerplant as a state machine.

It fetches the log once an interval and keeps the newest stretch in memory. Fetches within that window
are answered here. Everything else, logins included, is relayed on a connection of the client's own, so
the plant stays the one judge of keys, rights and positions.
"""

from __future__ import annotations

import bisect
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from tick.client.cursor import Cursor
from tick.errors import DataError, Error, PositionLost, describe
from tick.log.selection import Selection
from tick.net import wire
from tick.net.server import FORGET_AFTER_S, PROBE_AFTER_S
from tick.record import layout
from tick.record.tables import Tables

WINDOW_BYTES = 24 << 20
_WINDOW_STRETCHES = 4_096
FEED = {"kinds": layout.ROWS, "raw": True}
_BYE = wire.pack("bye")


class Upstream(Protocol):
    socket: Any

    def receive(self) -> bytes | None: ...
    def send(self, message: bytes, /) -> None: ...
    def close(self, linger_ms: int = 0) -> None: ...


class Stretch(NamedTuple):
    start: int
    end: int
    data: memoryview


@dataclass(eq=False)
class Relay:
    upstream: Upstream
    heard: float
    welcome: dict[str, Any] | None = None
    selection: Selection | None = None
    position: int = 0
    parked: bool = False
    served_here: bool = False


class Chain:
    def __init__(
        self, feed: Cursor, send: wire.Send, connect: Callable[[bytes], Upstream], interval_s: float
    ) -> None:
        self.feed, self._send, self._connect, self._interval_s = feed, send, connect, interval_s
        self.relays: dict[bytes, Relay] = {}
        self._window: list[Stretch] = []
        self._window_bytes = 0
        self._cuts: dict[Any, bytes] = {}
        self.fetch_due = self._sweep_due = 0.0
        self.deliveries = 0

    def on_client(self, peer: bytes, message: bytes, now: float) -> None:
        relay = self.relays.get(peer)
        if relay is None:
            if len(self.relays) >= wire.MAX_CONNECTIONS:
                limit = Error(f"the chain is at its limit of {wire.MAX_CONNECTIONS} connections")
                self._send(peer, wire.pack("error", **describe(limit)))
            else:  # the new connection draws a challenge by itself
                self.relays[peer] = Relay(self._connect(peer), now)
            return
        relay.heard = now
        try:
            if self._answers_here(peer, relay, message):
                return
        except (struct.error, DataError, KeyError):
            pass  # the plant will say what is wrong with it
        relay.upstream.send(message)
        if message == _BYE:
            self._close(peer, linger_ms=200)

    def _answers_here(self, peer: bytes, relay: Relay, message: bytes) -> bool:
        if not message or message[0] == wire.RECORD or relay.welcome is None:
            return False
        if message[0] == wire.FETCH:
            _, waits, _, relay.position = wire.FETCH_MESSAGE.unpack(message)
            return self._serve(peer, relay, waits)
        fields = wire.unpack(message)
        if fields["op"] == "status":
            self._send(peer, wire.pack("reply", id=fields["id"], result=self.status()))
        return bool(fields["op"] == "status")

    def _serve(self, peer: bytes, relay: Relay, waits: bool) -> bool:
        """Answers or parks a fetch, unless only the plant can answer it."""
        feed, position, welcome = self.feed, relay.position, relay.welcome
        relay.parked = relay.served_here = False
        if not (relay.selection and welcome and (welcome["log"], welcome["epoch"]) == (feed.log, feed.epoch)):
            return False
        version = welcome["tables"]["version"]
        if version < feed.tables.version or position < (
            self._window[0].start if self._window else feed.position
        ):
            return False
        relay.served_here = True
        head = self._window[-1].end if self._window else position
        if position >= head:
            relay.parked = waits
            if not waits:
                self._send(peer, wire.delivery(version, position, position, position))
            return True
        key = (position, version, relay.selection.key)
        if key not in self._cuts:
            if len(self._cuts) >= 2:
                del self._cuts[next(iter(self._cuts))]
            stretch = self._window[bisect.bisect_left(self._window, (position + 1,)) - 1]
            records = relay.selection.cut(stretch.data, position).records
            self._cuts[key] = wire.delivery(version, position, stretch.end, head, records)
        self.deliveries += 1
        self._send(peer, self._cuts[key])
        return True

    def on_plant(self, peer: bytes, message: bytes) -> None:
        """A message on one client's own connection."""
        relay = self.relays[peer]
        if message[0] != wire.DELIVERY:
            fields = wire.unpack(message, len(message))
            if fields["op"] in ("challenge", "error", "welcome"):
                relay.welcome, relay.selection, relay.parked = None, None, False
            if fields["op"] == "welcome":
                relay.welcome = fields
                relayed: dict[str, Any] = fields | {"port": None}  # or the client would take the direct ways
                message = wire.pack(**relayed)
                if "want" in fields:
                    relay.selection = Selection(fields["want"], Tables.revive(fields["tables"]))
        if not self._send(peer, message):
            self._close(peer)

    def _close(self, peer: bytes, linger_ms: int = 0) -> None:
        self.relays.pop(peer).upstream.close(linger_ms)

    def on_time(self, now: float) -> None:
        """Call it after the feed has taken its messages."""
        feed = self.feed
        if isinstance(feed.error, PositionLost):
            self._window, self._window_bytes = [], 0
            self._cuts.clear()
            feed.restart("now")
        if feed.deliveries:
            self._extend_window()
            # Flat out while behind; otherwise the wait is what gathers an interval's rows into one delivery.
            self.fetch_due = now if feed.position < feed.head else now + self._interval_s
        if now >= self.fetch_due:
            feed.fetch()
        if now >= self._sweep_due:
            self._sweep_due = now + 1
            self._sweep(now)

    def _extend_window(self) -> None:
        while self.feed.deliveries:
            self._window.append(Stretch(*self.feed.deliveries.popleft()))
            self._window_bytes += len(self._window[-1].data)
        while len(self._window) > 1 and (
            self._window_bytes > WINDOW_BYTES or len(self._window) > _WINDOW_STRETCHES
        ):
            self._window_bytes -= len(self._window.pop(0).data)
        parked = [(peer, relay) for peer, relay in self.relays.items() if relay.parked]
        parked.sort(
            key=lambda pair: hash(pair[1].selection and pair[1].selection.key)
        )  # equal filters share a cut
        for peer, relay in parked:
            if not self._serve(peer, relay, waits=True):
                relay.upstream.send(wire.FETCH_MESSAGE.pack(wire.FETCH, True, False, relay.position))

    def _sweep(self, now: float) -> None:
        for peer, relay in list(self.relays.items()):
            silence = now - relay.heard
            if silence > FORGET_AFTER_S or (
                silence > PROBE_AFTER_S and not self._send(peer, wire.pack("probe"))
            ):
                self._close(peer)
            elif relay.selection and relay.served_here:  # so that the plant can report its lag
                relay.upstream.send(wire.pack("at", position=relay.position))

    def status(self) -> dict[str, Any]:
        feed = self.feed
        return {
            "role": "chain",
            "healthy": not feed.is_lost,
            "error": str(feed.error or "not connected to the tickerplant") if feed.is_lost else None,
            "position": str(feed.at(feed.position)),
            "lag": feed.head - feed.position,
            "deliveries": self.deliveries,
            "connections": len(self.relays),
            "window_bytes": self._window_bytes,
        }
