"""Whether a local file is still open for writing."""

from __future__ import annotations

import fcntl
import os
import signal
from pathlib import Path

_NETWORKED = ("nfs", "nfs4", "cifs", "smb3")


def has_writer(descriptor: int) -> bool:
    """Linux refuses a read lease while any process has the file open for writing.

    False where that cannot be told: on another system, on a network mount, or for another user's file.
    """
    if not hasattr(fcntl, "F_SETLEASE"):
        return False
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease sends SIGIO, which kills
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError) and not _is_networked(descriptor)
    return False


def is_being_written(path: str | Path, follow_links: bool = True) -> bool:
    flags = os.O_RDONLY | os.O_NONBLOCK | (0 if follow_links else os.O_NOFOLLOW)
    try:
        with open(os.open(path, flags), "rb") as file:
            return has_writer(file.fileno())
    except OSError:
        return False


def _is_networked(descriptor: int) -> bool:
    """Such a mount also refuses a lease that its server has not granted, with no writer."""
    device = os.fstat(descriptor).st_dev
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        kinds = {line.split()[2]: line.partition(" - ")[2].split()[0] for line in mounts}
    return kinds.get(f"{os.major(device)}:{os.minor(device)}") in _NETWORKED
