"""What this machine knows of its processes: a small file for each, under `data/run/`."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from tick.errors import Error
from tickplant.config import Project

SUPERVISOR = ".supervisor"  # no process's name starts with a dot
_KDB_STATUS = ".kdb-status"
RECORD_FORMAT = 1


def _path(project: Project, name: str) -> Path:
    return project.data / "run" / socket.gethostname() / f"{name}.json"


def write(project: Project, name: str, pid: int | None, **fields: Any) -> None:
    """A full disk stops no process, so a failure here is left unsaid."""
    path = _path(project, name)
    with contextlib.suppress(OSError, psutil.Error):
        started = pid and psutil.Process(pid).create_time()
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps({"format": RECORD_FORMAT, "pid": pid, "started": started, **fields}))
        partial.replace(path)


def read(project: Project, name: str) -> dict[str, Any]:
    try:
        record = json.loads(_path(project, name).read_text())
    except (OSError, ValueError):
        return {}
    if record["format"] != RECORD_FORMAT:
        raise Error(
            f"{_path(project, name)} has format {record['format']}; this Tickplant reads {RECORD_FORMAT}"
        )
    return record


def remove(project: Project, name: str) -> None:
    with contextlib.suppress(OSError):
        _path(project, name).unlink()


def write_kdb_status(project: Project, status: dict[str, Any]) -> None:
    """From the listener's own process, which has no port on which to give it."""
    write(project, _KDB_STATUS, os.getpid(), status=status)


def kdb_status(project: Project) -> dict[str, Any]:
    """Empty unless the listener is running on this machine."""
    record = read(project, _KDB_STATUS)
    return record["status"] if process_of(record) else {}


def process_of(record: dict[str, Any]) -> psutil.Process | None:
    """None if it has ended, even when another now has its id."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(record["pid"]) if record.get("pid") else None
        # The start time is counted from boot, which moves when the clock is set.
        if process and abs(process.create_time() - record["started"]) < 2:
            return process if process.status() != psutil.STATUS_ZOMBIE else None
    return None


@contextlib.contextmanager
def supervising(project: Project) -> Iterator[None]:
    path = _path(project, SUPERVISOR).with_suffix(".lock")
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with open(path, "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pid = read(project, SUPERVISOR).get("pid")
            raise Error(
                f"this project is already up, under process {pid}; `tickplant down` stops it"
            ) from None
        write(project, SUPERVISOR, os.getpid(), ready=False)
        try:
            yield
        finally:
            remove(project, SUPERVISOR)
