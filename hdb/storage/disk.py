"""Durable files and locks. Everything is created private."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import xxhash

from tick.errors import Error

PRIVATE, SHARED = 0o600, 0o644
PASSABLE = 0o711  # others can reach a shared file inside, but cannot list what else is there
_PIECE_BYTES = 1 << 20
_SYNC_BYTES = 32 << 20


def sync(descriptor: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # macOS's fsync stops at the drive's cache
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def sync_directory(path: str) -> None:
    with opened(path, os.O_RDONLY) as descriptor:
        sync(descriptor)


def make_directory(path: str) -> None:
    """Make a directory in an existing one, whatever the umask. The caller syncs the parent."""
    if not os.path.isdir(path):
        os.makedirs(path, exist_ok=True)
        os.chmod(path, PASSABLE)


@contextmanager
def opened(path: str, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, PRIVATE)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Wait for a lock that excludes threads and processes alike, and ends with its holder."""
    with opened(path, os.O_RDWR | os.O_CREAT) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child forked meanwhile shares the descriptor


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class NewFile:
    """A file written from front to back, with a checksum, and synced when its `with` ends.

    A large file is synced in the background as it grows, so the disk works while the caller does.
    """

    closed = False  # Arrow's writers ask

    def __init__(self, path: str) -> None:
        self.size_bytes = 0
        self._hash = xxhash.xxh3_64()
        self._synced_bytes = 0
        self._syncer = ThreadPoolExecutor(1, "hdb-sync")
        self._syncing: Future[None] | None = None
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE)

    @property
    def checksum(self) -> str:
        return self._hash.hexdigest()

    def write(self, data: Any) -> None:
        rest = memoryview(data)
        rest = rest.cast("B") if rest.nbytes else memoryview(b"")
        while rest:
            written = os.write(self._descriptor, rest[:_PIECE_BYTES])
            self._hash.update(rest[:written])
            self.size_bytes += written
            rest = rest[written:]
            due = self.size_bytes - self._synced_bytes >= _SYNC_BYTES
            if due and (not self._syncing or self._syncing.done()):
                self._await_sync()
                self._synced_bytes = self.size_bytes
                self._syncing = self._syncer.submit(sync, self._descriptor)

    def _await_sync(self) -> None:
        if self._syncing:
            self._syncing.result()  # a failed sync is reported only once

    def __enter__(self) -> NewFile:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if not failure:
                self._await_sync()
                sync(self._descriptor)
        finally:
            self._syncer.shutdown()
            os.close(self._descriptor)


def checksum(path: str) -> str:
    digest = xxhash.xxh3_64()
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(_PIECE_BYTES):
            digest.update(piece)
    return digest.hexdigest()


def refuse_newer(path: str, version: int, known: int) -> None:
    if version > known:
        raise Error(f"{path} has format version {version}; this Tickplant reads {known}, so upgrade it")
