"""The listener's process: a thread for each kdb+ client, which logs in to the plant as that user."""

from __future__ import annotations

import contextlib
import dataclasses
import hmac
import logging
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from aiokdb import MessageType, Nulls

import tick
from tick.net.server import MALFORMED
from tick.process.service import Listen
from tick.values.schema import suggest
from tickplant.gateways.kdb.decoding import HEADER_BYTES, Chars, decode, message_size
from tickplant.gateways.kdb.encoding import encode
from tickplant.gateways.kdb.subscription import Subscription
from tickplant.gateways.kdb.updates import publishable
from tickplant.gateways.logins import Gate, Login
from tickplant.gateways.tcp import Port

_MAX_LOGIN_BYTES = 1_024
_CAPABILITY = 3  # timestamps and guids, in messages under 2 GB
_NAP_S, _SUBSCRIBED_NAP_S, _DRAIN_S = 0.25, 0.05, 5
_FAULT_LASTS_S = 3_600
_SYNC, _RESPONSE = int(MessageType.SYNC), int(MessageType.RESPONSE)
# The texts that stock subscribers send. They are recognised, never evaluated.
_SUB_TEXT = re.compile(r"\.u\.sub\[`(\w*);(?:enlist)?((?:`[\w.:/]*)+)\];?")
_RDB_TEXT = "(.u.sub[`;`];`.u`i`L)"
_log = logging.getLogger("tick")


class Drops:
    """Async calls that were refused. Their feed may never ask, so the operator must be told."""

    def __init__(self) -> None:
        self.count, self._last, self._fault_ends_s = 0, "", float("-inf")

    def note(self, cause: str, now_s: float) -> None:
        self.count += 1
        self._last, self._fault_ends_s = cause, now_s + _FAULT_LASTS_S

    def fault(self, now_s: float) -> str | None:
        if now_s >= self._fault_ends_s:
            return None
        return f"async calls dropped: {self.count:,}; the last, from {self._last}"


class KdbService:
    def __init__(
        self,
        listen: Listen,
        certificate: str | None,
        tickerplant: str,
        passwords: dict[str, str],
        zone: str,
        on_status: Callable[[dict[str, Any]], Any] | None,
    ) -> None:
        self._gate, self._passwords = Gate(listen.key, listen.users), passwords
        self.tickerplant, self.zone = tickerplant, zone
        self._port = Port(listen, certificate)
        self.address, self.stopping = self._port.address, False
        self.updates = self.refusals = 0
        self._last_refusal: str | None = None
        self._log_due = 0.0
        self._drops, self._on_status = Drops(), on_status

    def serve(self) -> None:
        threading.Thread(target=self._tell_status, daemon=True).start()
        self._port.serve(self._talk, lambda: self.stopping)

    def _tell_status(self) -> None:
        told = None
        while self._on_status:
            if (status := self.status()) != told:
                self._on_status(told := status)
            time.sleep(_NAP_S)

    def _talk(self, peer: socket.socket) -> None:
        who = "a login"
        try:
            if login := self._log_in(peer):
                who = login.user.name
                with contextlib.closing(Client(self, peer, login)) as client:
                    client.run()
        except tick.Error as error:
            self.note_refusal(who, error)
            if isinstance(error, tick.Unacknowledged):
                self.note_drop(who, error)

    def _log_in(self, peer: socket.socket) -> Login | None:
        """The greeting is `name:password`, a capability byte and a zero. A refusal is a closed socket."""
        greeting = bytearray()
        while (byte := peer.recv(1)) != b"\0":
            greeting += byte
            if not byte or len(greeting) > _MAX_LOGIN_BYTES:
                return None
        capability = greeting.pop() if greeting and greeting[-1] < 32 else 0
        name, _, password = greeting.decode(errors="replace").partition(":")
        if name in self._passwords and hmac.compare_digest(self._passwords[name].encode(), password.encode()):
            login = Login(dataclasses.replace(self._gate.owner, name=name), self._gate.owner_key)
        elif self._passwords or (login := self._gate.check(password, "kdb")).user.name != name:
            raise tick.NotAuthorised("not authorised: wrong name or password")
        peer.sendall(bytes([min(capability, _CAPABILITY)]))
        return login

    def refresh(self, login: Login) -> Login:
        return login if self._passwords else login._replace(user=self._gate.refresh(login.user))

    def note_refusal(self, who: str, error: tick.Error) -> None:
        self.refusals += 1
        self._last_refusal = f"{who}: {error}"
        if time.monotonic() >= self._log_due:
            self._log_due = time.monotonic() + 1
            _log.error("refusal %d, of %s", self.refusals, self._last_refusal)

    def note_drop(self, who: str, error: tick.Error) -> None:
        self._drops.note(f"{who}: {error}", time.monotonic())

    def status(self) -> dict[str, Any]:
        fault = self._drops.fault(time.monotonic())
        return {
            "role": "kdb",
            "healthy": not fault,
            "error": fault,
            "clients": len(self._port.threads),
            "records": self.updates,
            "refusals": self.refusals,
            "last_refusal": self._last_refusal,
            "dropped": self._drops.count,
        }


class Client:
    """One thread reads and writes, as TLS needs. A slow client holds up only itself."""

    def __init__(self, service: KdbService, peer: socket.socket, login: Login) -> None:
        self._service, self._peer, self._login = service, peer, login
        self._subscription = Subscription(service.tickerplant, login, self._send)
        self._publisher: tick.Publisher | None = None
        self._columns: dict[str, list[str]] = {}
        self._received = bytearray()
        self._untold, self._first_untold = 0, ""  # refused async calls, which could get no answer

    def run(self) -> None:
        service, refresh_due, drained_by = self._service, 0.0, float("inf")
        while (now := time.monotonic()) < drained_by:
            if now >= refresh_due:
                self._login, refresh_due = service.refresh(self._login), now + 1
            if service.stopping:
                drained_by = min(drained_by, now + _DRAIN_S)
            data = self._receive(0 if self._subscription.subscriber else _NAP_S)
            if data == b"" or (data is None and service.stopping):
                return
            if data:
                self._received += data
                self._take_messages()
            if self._subscription.subscriber:
                self._subscription.forward(0 if data else _SUBSCRIBED_NAP_S)

    def _receive(self, timeout_s: float) -> bytes | None:
        self._peer.settimeout(timeout_s)
        try:
            return self._peer.recv(1 << 18)
        except (TimeoutError, BlockingIOError, ssl.SSLWantReadError):
            return None

    def _send(self, value: Any, message_type: int = MessageType.ASYNC) -> None:
        self._peer.settimeout(None)
        self._peer.sendall(encode(value, message_type))

    def _take_messages(self) -> None:
        """All are decoded before any is published: rows that come in quick succession share a record."""
        received, calls = self._received, []
        try:
            while len(received) >= HEADER_BYTES and len(received) >= (size := message_size(received[:8])):
                calls.append((received[1], _decoded(bytes(received[:size]))))
                del received[:size]
        except tick.DataError as error:  # a size that ends the connection
            if received[1] == MessageType.ASYNC:
                self._service.note_drop(self._login.user.name, error)
            raise
        finally:
            for message_type, call in calls:
                if message_type == _SYNC:
                    self._answer(call)
                elif message_type != _RESPONSE:
                    self._take_async(call)

    def _take_async(self, call: Any) -> None:
        try:
            self._carry_out(call)
        except (tick.DataError, tick.NotAuthorised) as error:
            self._service.note_refusal(self._login.user.name, error)
            self._service.note_drop(self._login.user.name, error)
            self._first_untold = self._first_untold if self._untold else str(error)
            self._untold += 1

    def _answer(self, call: Any) -> None:
        """An answer that is no error says that every earlier update is synced to the log."""
        try:
            if self._untold:
                count, self._untold = self._untold, 0
                cause = f"{count} earlier async calls were refused, so this one is too"
                raise tick.DataError(f"{cause}; the first: {self._first_untold}")
            result = self._carry_out(call)
            if self._publisher:
                self._publisher.flush()
        except tick.Error as error:
            self._send(error, _RESPONSE)
            if isinstance(error, tick.Unacknowledged):
                raise
            self._service.note_refusal(self._login.user.name, error)
        else:
            self._send(result, _RESPONSE)

    def _carry_out(self, call: Any) -> Any:
        if isinstance(call, tick.DataError):
            raise call
        try:
            return self._call(call)
        except tick.Error:
            raise
        except (*MALFORMED, pa.ArrowException) as error:
            raise tick.DataError(f"a malformed call: {error!r:.100}") from None

    def _call(self, call: Any) -> Any:
        if isinstance(call, pa.StringArray):
            call = call.to_pylist()
        if type(call) is list and len(call) == 3 and isinstance(call[0], str):
            function, table, argument = call
            if function in (".u.upd", "upd") and isinstance(table, str):
                return self._update(str(table), argument)
            if function == ".u.sub" and isinstance(table, str | None):
                return self._subscription.add(table, _symbols(argument))
        text = call.replace(" ", "") if type(call) is Chars else None
        if call is None or text in ("", "::") or (type(call) is list and call in ([], [""], [None])):
            return None
        if text == _RDB_TEXT:  # no log to replay: the day so far comes as updates
            return [self._subscription.add(None, None, as_rdb=True), [Nulls.j, ""]]
        if text and (found := _SUB_TEXT.fullmatch(text)):
            return self._subscription.add(found[1] or None, [s for s in found[2].split("`") if s] or None)
        raise tick.DataError(
            "the listener evaluates no q; it takes (`.u.upd;table;data) and (`.u.sub;table;syms)"
        )

    def _update(self, table: str, data: Any) -> None:
        self._login.user.require("publish", table)
        publisher = self._publisher or self._connect()
        if not self._published_as_before(publisher, table, data):
            with contextlib.suppress(tick.DataError):
                publisher.publish(table, ())  # a mistake makes it ask for tables that are new or altered
            self._columns = {name: schema.names for name, schema in publisher.schemas.items()}
            if table not in self._columns:
                raise tick.DataError(f"no table {table!r:.60}{suggest(table, self._columns)}")
            publisher.publish(table, publishable(table, self._columns[table], data, self._service.zone))
        self._service.updates += 1

    def _published_as_before(self, publisher: tick.Publisher, table: str, data: Any) -> bool:
        try:
            publisher.publish(table, publishable(table, self._columns[table], data, self._service.zone))
        except (tick.DataError, KeyError):
            return False
        return True

    def _connect(self) -> tick.Publisher:
        """While the plant is away, the feed waits: nothing is dropped."""
        while not self._publisher:
            try:
                self._publisher = tick.Publisher(self._service.tickerplant, key=self._login.key, timeout=None)
            except tick.Unreachable:
                if self._service.stopping:
                    raise
                time.sleep(_NAP_S)
        return self._publisher

    def close(self) -> None:
        self._subscription.close()
        if self._publisher:
            self._publisher.close()


def _decoded(message: bytes) -> Any:
    try:
        return decode(message)
    except tick.DataError as error:
        return error


def _symbols(value: Any) -> list[str] | None:
    names = (
        value.to_pylist() if isinstance(value, pa.StringArray) else value if type(value) is list else [value]
    )
    if not all(isinstance(name, str | None) for name in names):
        raise tick.DataError(".u.sub takes a symbol, a list of symbols, or ` for all")
    return None if names == [None] else [str(name) for name in names if name]
