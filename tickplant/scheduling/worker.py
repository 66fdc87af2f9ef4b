"""One attempt at a run, as the scheduler sees it."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pyarrow as pa

import tickplant
from rtp.queries import values
from tick.net.keys import home
from tick.values.schema import check_name
from tick.values.times import date_of
from tickplant.scheduling import warden
from tickplant.scheduling.context import FORMAT, MAX_SERVED_BYTES, MAX_SERVED_TABLES, VARIABLE
from tickplant.scheduling.entries import CHECKS, DATASET, Entry
from tickplant.scheduling.folder import OPERATOR, Account, Folder
from tickplant.scheduling.history import Run
from tickplant.scheduling.setup import Setup

# Everything else stays behind: the scheduler's environment holds its passwords.
_INHERITED = ("PATH", "LANG", "LC_ALL", "TZ", "PYTHONPATH", "TICKPLANT_THREADS")
_INHERITED_BY_OWN_USER = ("TMPDIR", "NUMBA_CACHE_DIR")


class Worker:
    """`lock` stays open until the last of the job's processes has gone, even if the scheduler dies."""

    def __init__(self, setup: Setup, folder: Folder, run: Run, entry: Entry, log: Path, lock: int) -> None:
        self.run, self.entry = run, entry
        self.deadline_ns = 0
        self.version: object = None
        self.tables: dict[str, pa.Table] = {}
        self.findings: dict[str, str] | None = None
        self._verdict: dict[str, str] = {}
        account = folder.account()
        command = _command(setup, folder, entry.job)
        ours, theirs = socket.socketpair()
        with ours, theirs:
            popen = {
                "args": command,
                "cwd": str(folder.path),
                "env": _environment(
                    setup, folder, account, _facts(setup, folder, run, entry, theirs.fileno())
                ),
                "pass_fds": [theirs.fileno()],
                "umask": 0o077,
            }
            if account.uid != os.geteuid():
                popen |= {"user": account.uid, "group": account.gid, "extra_groups": account.groups}
            self._warden = subprocess.Popen(
                [sys.executable, "-P", warden.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                pass_fds=[theirs.fileno(), lock],
                start_new_session=True,
            )
            channel = Connection(ours.detach())
        orders = {"popen": popen, "log": str(log), "memory_bytes": int(entry.memory)}
        assert self._warden.stdin
        with contextlib.suppress(BrokenPipeError):
            self._warden.stdin.write(json.dumps(orders).encode() + b"\n")
        self._listener = threading.Thread(target=self._listen, args=(channel,), daemon=True)
        self._listener.start()

    def _listen(self, channel: Connection) -> None:
        """The job is another user's code, so what it sends is data, and bounded."""
        with channel:
            try:
                while True:
                    kind, name, content = values.unpack(channel.recv_bytes(2 * MAX_SERVED_BYTES))
                    if kind == "findings":
                        self.findings = {str(cause): str(line) for cause, line in content.items()}
                    else:
                        tables = {**self.tables, check_name(name, "table"): pa.table(content)}
                        size_bytes = sum(table.nbytes for table in tables.values())
                        if len(tables) > MAX_SERVED_TABLES or size_bytes > MAX_SERVED_BYTES:
                            raise ValueError("its tables are over the limits")
                        self.tables = tables
                    channel.send_bytes(b"")
            except (EOFError, ConnectionError):
                pass
            except Exception as error:
                self.stop("failed", f"it sent the scheduler something unusable: {error}")

    def stop(self, status: str, note: str = "") -> None:
        self._verdict = self._verdict or {"status": status, "note": note}
        assert self._warden.stdin
        self._warden.stdin.close()

    def outcome(self) -> dict[str, Any] | None:
        """None until every process of the job has ended."""
        return None if self._warden.poll() is None else self._outcome

    @functools.cached_property
    def _outcome(self) -> dict[str, Any]:
        assert self._warden.stdin and self._warden.stdout
        self._warden.stdin.close()
        with self._warden.stdout:
            told = self._warden.stdout.read()
        if not told:
            with contextlib.suppress(OSError):
                os.killpg(self._warden.pid, signal.SIGKILL)
            return {"status": "interrupted", "exit_code": None, "note": "its warden process was killed"}
        outcome = {"exit_code": None, "note": "", **json.loads(told)}
        return outcome | self._verdict if outcome["status"] in ("interrupted", "failed") else outcome


def _command(setup: Setup, folder: Folder, job: str) -> list[str]:
    python = [str(setup.config.python or sys.executable), "-u"]
    tasks = [*python, "-P", "-m", "tickplant.scheduling.tasks"]
    if job.startswith(DATASET):
        return [*tasks, "refresh", job.removeprefix(DATASET)]
    path = str(folder.file(job))
    return [*tasks, "check", path] if job == CHECKS else [*python, path]


def _facts(setup: Setup, folder: Folder, run: Run, entry: Entry, channel: int) -> dict[str, Any]:
    session = entry.trading_calendar(setup.config).session(date := date_of(run["date"]))
    database = folder.settings.database or folder.path / "db"
    return {
        "format": FORMAT,
        "user": folder.user,
        "date": date.isoformat(),
        "slot": run["slot"],
        "zone": entry.zone,
        "session": session and session[:2],
        "calendar": entry.calendar,
        "closures": [str(day) for day in setup.config.closures_of(entry.calendar)],
        "database": str(database),
        "mounts": list(map(str, folder.settings.mounts)),
        "public": [str(path) for path in [setup.database, *setup.mounts] if path and path != database],
        "rdb": None if folder.user == OPERATOR or database == setup.database else setup.rdb,
        "channel": channel,
    }


def _environment(setup: Setup, folder: Folder, account: Account, facts: dict[str, Any]) -> dict[str, str]:
    own_user = account.uid == os.geteuid()
    names = _INHERITED + _INHERITED_BY_OWN_USER * own_user
    environment = {name: os.environ[name] for name in names if name in os.environ}
    if not setup.config.python:  # so that a job finds the very Tickplant that runs it
        paths = [str(Path(tickplant.__file__).parent.parent), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    key = folder.settings.key or folder.path / "user.key"
    if folder.settings.key or os.path.lexists(key):
        environment["TICKPLANT_KEY"] = str(key)
    elif own_user:
        environment["TICKPLANT_KEY"] = str(
            setup.key or os.environ.get("TICKPLANT_KEY") or home() / "owner.key"
        )
    else:
        facts["rdb"] = None
    return environment | {"HOME": account.home, VARIABLE: json.dumps(facts)}
