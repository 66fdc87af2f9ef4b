"""Keys, and the users that they stand for.

A key never crosses a socket. A login proves it as SCRAM does: the server keeps only a hash, and what
an impostor on the port overhears is good for one nonce.
"""

from __future__ import annotations

import hashlib
import hmac
import json
import logging
import os
import secrets
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from zmq import curve_public
from zmq.utils import z85

from tick.errors import DataError, NotAuthorised
from tick.log.files import sync_descriptor, write_atomically

KEY_FORMAT = 1
EVERY_TABLE = "*"
KeyPath = str | os.PathLike[str]


def home() -> Path:
    return Path(os.environ.get("TICKPLANT_HOME") or Path.home() / ".config" / "tickplant")


def _xor(left: bytes, right: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(left, right, strict=False))


@dataclass(frozen=True)
class Key:
    secret: bytes = field(repr=False)
    server: str = ""  # the owner's public key, for CURVE; empty in the owner's own key

    @classmethod
    def new(cls, server: str = "") -> Key:
        return cls(secrets.token_bytes(32), server)

    @classmethod
    def find(cls, key: Key | KeyPath | None = None) -> Key:
        """The key given, else the file that TICKPLANT_KEY names, else the owner's, made on first use."""
        if isinstance(key, Key):
            return key
        if path := key or os.environ.get("TICKPLANT_KEY"):
            return cls._load(Path(path))
        path = home() / "owner.key"
        if not path.exists():
            cls.new().save(path, exist_ok=True)
        return cls._load(path)

    @classmethod
    def _load(cls, path: Path) -> Key:
        try:
            saved = json.loads(path.read_text())
            if saved["format"] != KEY_FORMAT:
                raise ValueError
            return cls(bytes.fromhex(saved["secret"]), saved["server"])
        except OSError as error:  # the path is left out: it may be a secret given in the wrong place
            raise DataError(f"cannot read the key file: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{path} is not a Tickplant key file of format {KEY_FORMAT}") from None

    def save(self, path: KeyPath, exist_ok: bool = False) -> None:
        """Never replaces a key, even when two processes race."""
        try:
            Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=Path(path).parent) as file:
                json.dump({"format": KEY_FORMAT, "secret": self.secret.hex(), "server": self.server}, file)
                file.flush()
                sync_descriptor(file.fileno())
                os.link(file.name, path)
        except OSError as error:
            if not (exist_ok and os.path.exists(path)):
                raise DataError(f"cannot write the key file {path}: {error.strerror}") from None

    @property
    def curve_secret(self) -> bytes:
        return z85.encode(hmac.digest(self.secret, b"curve", "sha256"))

    @property
    def public(self) -> str:
        return curve_public(self.curve_secret).decode()

    @property
    def _token(self) -> bytes:
        return hmac.digest(self.secret, b"login", "sha256")

    @property
    def verifier(self) -> str:
        return hashlib.sha256(self._token).hexdigest()

    def prove(self, nonce: bytes) -> dict[str, Any]:
        mask = hmac.digest(bytes.fromhex(self.verifier), nonce, "sha256")
        return {"key": key_id(self.verifier), "nonce": nonce, "proof": _xor(self._token, mask)}


def key_id(verifier: str) -> str:
    return hashlib.sha256(bytes.fromhex(verifier)).hexdigest()[:16]


@dataclass(frozen=True)
class User:
    """`read` and `publish` list tables, or "*". An administrator may do everything."""

    name: str
    verifier: str = field(repr=False)
    public: str = field(repr=False)
    read: list[str] = field(default_factory=list)
    publish: list[str] = field(default_factory=list)
    admin: bool = False

    def tables(self, right: str) -> set[str] | None:
        """The tables that the user may "read" or "publish"; None for all."""
        names = getattr(self, right)
        return None if self.admin or EVERY_TABLE in names else set(names)

    def require(self, right: str, table: str) -> None:
        allowed = self.tables(right)
        if allowed is not None and table not in allowed:
            raise NotAuthorised(f"not authorised: user {self.name!r} may not {right} table {table!r}")

    def require_admin(self, action: str) -> None:
        if not self.admin:
            raise NotAuthorised(f"not authorised: user {self.name!r} may not {action}")


class KeyRing:
    """Who may connect: the owner, and the users in a file that may change while servers run."""

    def __init__(self, owner: Key, users_file: KeyPath | None = None) -> None:
        self.owner_key = owner
        self.owner = User("owner", owner.verifier, owner.public, admin=True)
        self._path = Path(users_file).absolute() if users_file else None
        self._seen: object = None
        self._by_id = {key_id(owner.verifier): self.owner}

    def users(self) -> list[User]:
        if self._path is None or not self._path.exists():
            return []
        try:
            saved = json.loads(self._path.read_text())
            if saved["format"] != KEY_FORMAT:
                raise ValueError(f"format {saved['format']} is not {KEY_FORMAT}")
            return [User(**fields) for fields in saved["users"]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"cannot read the users in {self._path}: {error}") from None

    def save(self, users: list[User]) -> None:
        if self._path is None:
            raise DataError("there is no users file")
        saved = {"format": KEY_FORMAT, "users": [asdict(user) for user in users]}
        write_atomically(self._path, json.dumps(saved, indent=1).encode())

    def current(self) -> dict[str, User]:
        """Every user by key id, as of now. If the file cannot be read, only the owner gets in."""
        stat = self._path.stat() if self._path and self._path.exists() else None
        seen = stat and (stat.st_ino, stat.st_mtime_ns, stat.st_size)
        if seen != self._seen:
            try:
                users = self.users()
            except DataError as error:
                logging.getLogger("tick").error("%s", error)
                users = []
            self._by_id = {key_id(user.verifier): user for user in [*users, self.owner]}
            self._seen = seen
        return self._by_id

    def admit(self, login: dict[str, Any], nonce: bytes) -> User:
        user, proof = self.current().get(str(login.get("key"))), login.get("proof")
        if user and isinstance(proof, bytes):
            token = _xor(proof, hmac.digest(bytes.fromhex(user.verifier), nonce, "sha256"))
            if hmac.compare_digest(hashlib.sha256(token).hexdigest(), user.verifier):
                return user
        raise NotAuthorised("not authorised: the key is unknown here, or has been revoked")
