"""The server's half of every conversation: logins, requests and liveness. No I/O."""

from __future__ import annotations

import logging
import secrets
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tick.errors import DataError, Error, Halted, NotAuthorised, describe
from tick.net import wire
from tick.net.keys import KeyRing, User, key_id

PROBE_AFTER_S = 2.0
FORGET_AFTER_S = 600.0
# What a message of the wrong shape raises in the code that takes it apart.
MALFORMED = (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError, RecursionError)


@dataclass(eq=False)
class Session:
    peer: bytes
    user: User
    heard: float = 0.0


S = TypeVar("S", bound=Session)


class Server(Generic[S]):
    service: str

    def __init__(self, keys: KeyRing, send: wire.Send) -> None:
        self.keys, self.send = keys, send
        self.sessions: dict[bytes, S] = {}
        self.now = 0.0
        self.refusals = 0
        self._nonces: dict[bytes, bytes] = {}
        self._sweep_due = 0.0

    def open(self, peer: bytes, user: User, login: dict[str, Any]) -> tuple[S, dict[str, Any]]:
        """A session and its welcome."""
        raise NotImplementedError

    def on_control(self, session: S, fields: dict[str, Any]) -> None:
        raise NotImplementedError

    def on_goodbye(self, session: S) -> None:
        """The client will not be back. `on_close` follows."""

    def on_close(self, session: S) -> None:
        pass

    def on_sweep(self, session: S) -> None:
        """Called about once a second."""

    def on_message(self, peer: bytes, message: bytes, now: float) -> None:
        self.now = now
        session = self.sessions.get(peer)
        try:
            if session and message:
                session.heard = now
                self._on_session_message(session, wire.unpack(message))
            else:
                self._on_stranger(peer, message)
        except Halted:
            raise
        except Error as error:
            self.refuse(peer, error)
        except OSError as error:  # a full disk: the client logs in again
            logging.getLogger("tick").error("cannot take a login or request: %s", error)
            self.close(peer)
        except MALFORMED as error:
            self.refuse(peer, DataError(f"a malformed message: {error!r:.100}"))

    def _on_session_message(self, session: S, fields: dict[str, Any]) -> None:
        if fields["op"] == "login":
            self._welcome(session.peer, session.user, fields)
        elif fields["op"] == "bye":
            self.on_goodbye(session)
            self.close(session.peer)
        else:
            self.on_control(session, fields)

    def _on_stranger(self, peer: bytes, message: bytes) -> None:
        self.close(peer)
        if message and peer in self._nonces:
            login = wire.unpack(message) if message[0] & 0x80 else {}
            if login.get("op") == "login" and login.get("nonce") == self._nonces[peer]:
                self._welcome(peer, self.keys.admit(login, self._nonces.pop(peer)), login)
            return  # anything else was meant for a session that has ended
        if len(self._nonces) >= 4 * wire.MAX_CONNECTIONS:
            del self._nonces[next(iter(self._nonces))]
        nonce = self._nonces.setdefault(peer, secrets.token_bytes(16))
        self.send(peer, wire.pack("challenge", nonce=nonce, service=self.service, format=wire.WIRE_FORMAT))

    def _welcome(self, peer: bytes, user: User, login: dict[str, Any]) -> None:
        self.close(peer)
        if len(self.sessions) >= wire.MAX_CONNECTIONS:
            raise Error(f"the {self.service} is at its limit of {wire.MAX_CONNECTIONS} connections")
        session, welcome = self.open(peer, user, login)
        session.heard = self.now
        self.sessions[peer] = session
        self.send(peer, wire.pack("welcome", **welcome))

    def reply(self, session: S, request: dict[str, Any], result: Any) -> None:
        self.send(session.peer, wire.pack("reply", id=request["id"], result=result))

    def reply_error(self, session: S, request: dict[str, Any], error: BaseException) -> None:
        """Unlike a refusal, this leaves the session open."""
        self.send(session.peer, wire.pack("reply", id=request["id"], **describe(error)))

    def refuse(self, peer: bytes, error: Error) -> None:
        self.refusals += 1
        self.close(peer)
        self.send(peer, wire.pack("error", **describe(error)))

    def close(self, peer: bytes) -> None:
        if session := self.sessions.pop(peer, None):
            self.on_close(session)

    def on_time(self, now: float) -> None:
        self.now = now
        if now < self._sweep_due:
            return
        self._sweep_due = now + 1
        users = self.keys.current()
        for peer, session in list(self.sessions.items()):
            user, silence = users.get(key_id(session.user.verifier)), now - session.heard
            self.on_sweep(session)
            if user is None:
                self.refuse(peer, NotAuthorised("not authorised: the key has been revoked"))
            elif user != session.user:  # new rights take a new login
                self._on_stranger(peer, b"")
            elif silence > FORGET_AFTER_S or (
                silence > PROBE_AFTER_S and not self.send(peer, wire.pack("probe"))
            ):
                self.close(peer)
