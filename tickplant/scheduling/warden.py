"""Stands between the scheduler and one job: starts it as its owner, keeps its output, and ends all of it.

It is run as a script and imports little, so that a job starts at once. Its orders are a line of JSON on
standard input. When that closes, because the scheduler says stop or has died, the job is ended.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from typing import Any, BinaryIO

MAX_LOG_BYTES = 4 << 20
_POLL_S, _GRACE_S = 0.1, 3
_SET_CHILD_SUBREAPER = 36


def _family() -> list[Any]:
    import psutil

    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found.append((process, process.memory_info(), process.status() == psutil.STATUS_ZOMBIE))
    return [(process, memory) for process, memory, dead in found if not dead]


def _used_bytes() -> int:
    """Mapped history is left out: the system takes those pages back as it needs them."""
    return sum(memory.rss - getattr(memory, "shared", 0) for _, memory in _family())


def _signal_all(number: int) -> bool:
    family = _family()
    for process, _ in family:
        with contextlib.suppress(OSError):
            os.kill(process.pid, number)
    return bool(family)


def _copy_output(source: int, log: BinaryIO, wait_s: float, also: tuple[int, ...] = ()) -> list[int]:
    """Gives those of `source` and `also` that have closed."""
    ready = select.select([source, *also], [], [], wait_s)[0]
    if source in ready and (data := os.read(source, 1 << 20)):
        ready.remove(source)
        log.write(data)
        if log.tell() > MAX_LOG_BYTES:
            log.seek(-MAX_LOG_BYTES // 4, os.SEEK_END)
            latest = log.read()
            log.truncate(0)
            log.write(b"[earlier output dropped]\n" + latest)
    return ready


def supervise(orders: dict[str, Any], log: BinaryIO) -> dict[str, Any]:
    if sys.platform == "linux":  # orphans then stay in the family, however they were detached
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    output, writer = os.pipe()
    try:
        job = subprocess.Popen(stdin=subprocess.DEVNULL, stdout=writer, stderr=writer, **orders["popen"])
    except OSError as error:
        return {"status": "refused", "note": f"cannot start it as the folder's owner: {error}"}
    for descriptor in orders["popen"]["pass_fds"]:
        os.close(descriptor)
    ended, alarm = os.pipe()
    os.set_blocking(alarm, False)
    signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    outcome: dict[str, Any] = {}
    check_due = time.monotonic() + _POLL_S
    try:
        while job.poll() is None and not outcome:
            ready = _copy_output(output, log, _POLL_S, (sys.stdin.fileno(), ended))
            if ended in ready:
                os.read(ended, 4_096)
            if sys.stdin.fileno() in ready:
                outcome = {"status": "interrupted"}
                _signal_all(signal.SIGTERM)
                deadline = time.monotonic() + _GRACE_S
                while job.poll() is None and time.monotonic() < deadline:
                    _copy_output(output, log, 0.01)
            elif time.monotonic() >= check_due:
                check_due = time.monotonic() + _POLL_S
                if (used := _used_bytes()) > orders["memory_bytes"]:
                    note = f"it used {used >> 20:,} MiB, over its limit of {orders['memory_bytes'] >> 20:,}"
                    outcome = {"status": "out of memory", "note": note}
    finally:
        while _signal_all(signal.SIGKILL):
            time.sleep(0.005)
    os.close(writer)
    while select.select([output], [], [], 0)[0] and not _copy_output(output, log, 0):
        pass
    return {"status": "failed" if job.wait() else "succeeded", "exit_code": job.returncode, **outcome}


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    if line := sys.stdin.buffer.readline():
        given = json.loads(line)
        with open(given["log"], "a+b", buffering=0) as file:
            result = supervise(given, file)
        with contextlib.suppress(OSError):
            os.write(sys.stdout.fileno(), json.dumps(result).encode())
