"""The file layer under a log. The fault simulation puts another in its place."""

from __future__ import annotations

import fcntl
import mmap
import os
import threading
from pathlib import Path
from typing import Any, Protocol

from tick.errors import Error

# Counters in a mapped file, for readers on this host. SYNCED also tells recovery what had reached the disk.
COUNTERS_FILE, COUNTERS_BYTES = "head", 48
HEAD, SYNCED, SYNCED_BYTES, EPOCH, TABLES_VERSION, LOG_ID = range(6)
_ALL_SYNCED = 2**63 - 1  # what must be assumed of a log that has lost its counters


def segment_name(segment: int) -> str:
    """A segment is named for the position of its first record."""
    return f"{segment:019d}.log"


def segments_in(directory: Path) -> list[int]:
    return sorted(int(path.stem) for path in directory.glob("*.log") if path.stem.isdecimal())


def sync_descriptor(descriptor: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync stops at the drive's cache
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(descriptor)


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash the file is whole or as it was. Only its owner can read it."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            sync_descriptor(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    sync_directory(path.parent)


class Files(Protocol):
    counters: Any

    def describe(self, segment: int) -> str: ...
    def segments(self) -> list[int]: ...
    def size(self, segment: int) -> int: ...
    def read(self, segment: int, offset: int, size: int) -> bytes: ...
    def create(self, segment: int, data: bytes) -> None: ...
    def activate(self, segment: int) -> None: ...
    def write(self, data: Any, offset: int) -> int: ...
    def truncate(self, size: int) -> None: ...
    def sync(self) -> None: ...
    def set_aside(self, segment: int, offset: int, data: bytes) -> None: ...
    def remove(self, segment: int) -> None: ...


class Reader:
    """Reads a log directory, even while a plant writes it."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory).absolute()

    def describe(self, segment: int) -> str:
        return str(self.directory / segment_name(segment))

    def segments(self) -> list[int]:
        return segments_in(self.directory)

    def synced(self) -> int:
        """The position up to which the log is known to have been on disk."""
        path = self.directory / COUNTERS_FILE
        counters = path.read_bytes() if path.exists() else b""
        return memoryview(counters).cast("q")[SYNCED] if len(counters) == COUNTERS_BYTES else _ALL_SYNCED

    def size(self, segment: int) -> int:
        return os.path.getsize(self.describe(segment))

    def read(self, segment: int, offset: int, size: int) -> bytes:
        with open(self.describe(segment), "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)


class Directory(Reader):
    """A log directory, locked for one writer. `write`, `truncate` and `sync` act on the active segment."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        super().__init__(directory)
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        sync_directory(self.directory.parent)
        self._lock = os.open(self.directory / COUNTERS_FILE, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise Error(
                f"the log directory {self.directory} is in use by another tickerplant; stop that first"
            ) from None
        if os.fstat(self._lock).st_size < COUNTERS_BYTES:
            os.pwrite(self._lock, bytes(8) + _ALL_SYNCED.to_bytes(8, "little") + bytes(32), 0)
        self.counters = memoryview(mmap.mmap(self._lock, COUNTERS_BYTES)).cast("q")
        self._active = (-1, -1)
        self._syncing = threading.Lock()
        self._sync_failure: OSError | None = None

    def read(self, segment: int, offset: int, size: int) -> bytes:
        active, descriptor = self._active
        return (
            os.pread(descriptor, size, offset) if segment == active else super().read(segment, offset, size)
        )

    def create(self, segment: int, data: bytes) -> None:
        write_atomically(Path(self.describe(segment)), data)

    def activate(self, segment: int) -> None:
        descriptor = os.open(self.describe(segment), os.O_RDWR)
        with self._syncing:
            if self._active[1] >= 0:
                os.close(self._active[1])
            self._active = (segment, descriptor)

    def write(self, data: Any, offset: int) -> int:
        return os.pwrite(self._active[1], data, offset)

    def truncate(self, size: int) -> None:
        os.ftruncate(self._active[1], size)

    def sync(self) -> None:
        """Safe from another thread. One failure fails all later calls, as a retry can succeed falsely."""
        with self._syncing:
            if self._sync_failure:
                raise self._sync_failure
            try:
                sync_descriptor(self._active[1])
            except OSError as error:
                self._sync_failure = error
                raise

    def set_aside(self, segment: int, offset: int, data: bytes) -> None:
        write_atomically(Path(f"{self.describe(segment)}.torn-at-{offset}"), data)

    def remove(self, segment: int) -> None:
        os.unlink(self.describe(segment))

    def close(self) -> None:
        mapping = self.counters.obj
        self.counters.release()
        mapping.close()  # type: ignore[attr-defined]
        for descriptor in (self._active[1], self._lock):
            if descriptor >= 0:
                os.close(descriptor)
