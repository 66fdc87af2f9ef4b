"""Named users. tickplant.toml has their rights; the users file, which servers read, adds key hashes."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import json
from collections.abc import Iterator
from pathlib import Path

import tick
from tick.net.keys import KeyRing, User
from tick.values.schema import suggest
from tickplant.config.loading import load
from tickplant.config.project import Project
from tickplant.config.sections import Rights


def owner_key(project: Project) -> tick.Key:
    key = project.key()
    if key.server:
        raise tick.NotAuthorised("not authorised: this takes the owner's key; TICKPLANT_KEY names a user's")
    return key


def with_keys(project: Project) -> dict[str, User]:
    return {user.name: user for user in KeyRing(project.key(), project.users_file).users()}


@contextlib.contextmanager
def _editing(project: Project) -> Iterator[dict[str, User]]:
    """One editor at a time, or an added key could bring back one that was just revoked."""
    ring = KeyRing(owner_key(project), project.users_file)
    project.data.mkdir(parents=True, exist_ok=True)
    with open(project.data / "users.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before, users = ring.users(), with_keys(project)
        yield users
        rights = load(project.path).users
        after = [dataclasses.replace(users[name], **dict(rights[name])) for name in users if name in rights]
        if after != before:
            ring.save(after)


def apply(project: Project) -> None:
    """Gives running servers the rights in tickplant.toml. A user who is not there loses their key."""
    with _editing(project):
        pass


def add(project: Project, name: str, key_file: Path, rights: Rights | None = None) -> None:
    """Writes a new key for a user. `rights` are for one whom tickplant.toml does not have yet."""
    if rights and name in project.users:
        raise tick.DataError(f"{name} has rights in {project.path.name}: change them there")
    if not rights and name not in project.users:
        raise tick.DataError(f"{project.path.name} has no [users.{name}]; give --read, --publish or --admin")
    if key_file.exists():
        raise tick.DataError(f"{key_file} exists; a key is never overwritten")
    with _editing(project) as users:
        if name in users:
            raise tick.DataError(f"{name} has a key; revoke it first")
        if rights:
            _declare(project, name, rights)
        key = tick.Key.new(server=project.key().public)
        key.save(key_file)
        users[name] = User(name, key.verifier, key.public)


def _declare(project: Project, name: str, rights: Rights) -> None:
    lines = [f"{right} = {json.dumps(value)}\n" for right, value in rights if value]
    size = project.path.stat().st_size
    with project.path.open("a") as file:
        file.write(f"\n[users.{name if name.isidentifier() else json.dumps(name)}]\n{''.join(lines)}")
        file.flush()
        try:
            load(project.path)
        except tick.DataError:
            file.truncate(size)
            raise


def revoke(project: Project, name: str) -> None:
    with _editing(project) as users:
        if not users.pop(name, None):
            raise tick.DataError(f"no user {name!r} has a key{suggest(name, users)}")
