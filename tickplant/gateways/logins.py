"""Logins that a front process passes on, so that the plant and the RDB stay the judges of every right.

Checking a proof uncovers the user's login token, with which the front process then logs in as that user.
Clients that cannot answer a challenge (kdb+, a browser, Prometheus) hold a password instead: the token,
masked so that it opens one kind of door and no other.
"""

from __future__ import annotations

import base64
import hashlib
import hmac
import secrets
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tick.errors import NotAuthorised
from tick.net.keys import Key, KeyRing, User, _xor, key_id

_ID_BYTES, _TOKEN_BYTES, _TIME_BYTES = 8, 32, 8


@dataclass(frozen=True)
class Borrowed(Key):
    """Logs in as a user, over connections that the owner's key encrypts."""

    token: bytes = field(default=b"", repr=False)

    @property
    def _token(self) -> bytes:
        return self.token


class Login(NamedTuple):
    user: User
    key: Key
    made_ns: int = 0


def _mask(verifier: str, purpose: str, salt: bytes) -> bytes:
    """Keyed unlike a proof's mask, so that no challenge can draw a password out of a client."""
    return hmac.digest(f"{purpose}:{verifier}".encode(), salt, "sha256")


def password(key: Key, purpose: str, dated: bool = False) -> str:
    """Always the same for a key and purpose, unless `dated`: then it is unique, and says when it was made."""
    salt = time.time_ns().to_bytes(_TIME_BYTES) + secrets.token_bytes(6) if dated else b""
    masked = _xor(key._token, _mask(key.verifier, purpose, salt))
    return base64.urlsafe_b64encode(bytes.fromhex(key_id(key.verifier)) + masked + salt).decode().rstrip("=")


class Gate(KeyRing):
    """A key ring that can log in elsewhere as those whom it admits."""

    last: Login  # the one that `admit` let in most recently

    def _lend(self, user: User, token: bytes, made_ns: int = 0) -> Login:
        return Login(user, Borrowed(self.owner_key.secret, self.owner_key.server, token), made_ns)

    def admit(self, login: dict[str, Any], nonce: bytes) -> User:
        user = super().admit(login, nonce)
        self.last = self._lend(
            user, _xor(login["proof"], hmac.digest(bytes.fromhex(user.verifier), nonce, "sha256"))
        )
        return user

    def check(self, text: str, purpose: str) -> Login:
        """Whose password this is."""
        try:
            given = base64.urlsafe_b64decode(text + "==")
        except ValueError:
            given = b""
        masked, salt = given[_ID_BYTES : _ID_BYTES + _TOKEN_BYTES], given[_ID_BYTES + _TOKEN_BYTES :]
        if user := self.current().get(given[:_ID_BYTES].hex()):
            token = _xor(masked, _mask(user.verifier, purpose, salt))
            if hmac.compare_digest(hashlib.sha256(token).hexdigest(), user.verifier):
                return self._lend(user, token, int.from_bytes(salt[:_TIME_BYTES]))
        raise NotAuthorised("not authorised: the password is unknown here, or its key has been revoked")

    def refresh(self, user: User) -> User:
        """The user with their rights as of now."""
        if found := self.current().get(key_id(user.verifier)):
            return found
        raise NotAuthorised("not authorised: the key has been revoked")
