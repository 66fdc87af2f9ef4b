"""A service in a process of its own, and the handle that starts and stops it."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from tick.errors import DataError, Error, Halted, Timeout, revive
from tick.net.keys import Key, KeyPath
from tick.process.service import Listen, Service, serve_until_signalled
from tick.values.times import seconds

# Before anything is imported, so that the child finds what its parent found.
_BOOTSTRAP = (
    "import sys; from multiprocessing.connection import Connection; pipe = Connection(int(sys.argv[1]));"
    "sys.path[:] = pipe.recv(); from tick.process.service import run_child; run_child(pipe)"
)
_running: set[Process] = set()


def absolute(path: str | os.PathLike[str]) -> str:
    """Fixed now, so that a restart after a change of directory finds the same files."""
    return str(Path(path).expanduser().absolute())


class Process:
    """It ends with its parent. Code travels to it pickled, over a private pipe and never a port."""

    def __init__(self, port: int, host: str, key: Key | KeyPath | None, users: KeyPath | None) -> None:
        if type(port) is not int or not 0 <= port < 65_536:
            raise DataError(f"port={port!r} must be a number from 0 (any free port) to 65535")
        self._listen = Listen(host, port, Key.find(key), users and absolute(users))
        self._address = ""
        self._child: subprocess.Popen[bytes] | None = None
        self._pipe: Connection | None = None
        self._lock = threading.Lock()
        self._calls = 0

    def _service(self) -> Callable[[Listen], Service]:
        """What builds the service in the child."""
        raise NotImplementedError

    def _label(self) -> str:
        return type(self).__name__

    @property
    def address(self) -> str:
        if not (self._address or self._listen.port):
            raise Error(f"the {self._label()} has no address until it starts")
        return self._address or f"{self._listen.host}:{self._listen.port}"

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self, timeout: Any = 120) -> Self:
        """Returns once it serves, or raises with the cause."""
        if self.running:
            return self
        self._reap()
        import cloudpickle

        try:
            recipe = cloudpickle.dumps((self._service(), self._listen))
        except (TypeError, AttributeError, ValueError) as error:
            raise DataError(
                f"the {self._label()} was given something that cannot be pickled: {error}"
            ) from None
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-c", _BOOTSTRAP, str(theirs.fileno()), self._label()]
            # A session of its own: Ctrl-C in a notebook or a shell is for the parent alone.
            self._child = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, start_new_session=True
            )
        self._pipe, self._calls = Connection(ours.detach()), 0
        _running.add(self)
        try:
            self._pipe.send([os.path.abspath(entry) for entry in sys.path])
            self._pipe.send_bytes(recipe)
            self._address = self._answer(timeout, "its start")
        except BaseException:
            self.kill()
            raise
        self._listen = self._listen._replace(port=int(self._address.rpartition(":")[2]))
        return self

    def run(self, on_ready: Callable[[str], Any] | None = None) -> None:
        """Serves in this process instead, until SIGTERM or SIGINT. `on_ready` is given the address."""
        service = self._service()(self._listen)
        if on_ready:
            on_ready(service.address)
        serve_until_signalled(service)

    def _answer(self, timeout: Any, what: str) -> Any:
        deadline = time.monotonic() + seconds(timeout)
        try:
            while self._pipe and self._pipe.poll(min(max(0, deadline - time.monotonic()), 3_600)):
                call, outcome = self._pipe.recv()
                if call == self._calls:  # not the answer to a call that timed out
                    break
            else:
                raise Timeout(f"waited {seconds(timeout):g} s for the {self._label()} to finish {what}")
        except (EOFError, ConnectionError):
            raise self._ended() from None
        if "error" in outcome:
            raise revive(outcome)
        return outcome["result"]

    def _ended(self) -> Halted:
        code = self._child.wait() if self._child else None
        return Halted(
            f"the {self._label()} is not running" + ("" if code is None else f": it ended with code {code}")
        )

    def _call(self, method: str, *arguments: Any, timeout: Any = 30) -> Any:
        with self._lock:
            if not (self.running and self._pipe):
                raise self._ended()
            self._calls += 1
            with contextlib.suppress(ConnectionError):  # the answer says why
                self._pipe.send((method, arguments))
            return self._answer(timeout, method)

    def status(self, timeout: Any = 5) -> dict[str, Any]:
        """Always has `running`, `healthy`, `error` and `pid`, also when the process is dead or frozen."""
        try:
            found = self._call("status", timeout=timeout)
        except (Halted, Timeout) as error:
            found = {"healthy": False, "error": str(error)}
        return {"running": self.running, "pid": self.pid, "address": self._address, **found}

    def stop(self, timeout: Any = 60) -> None:
        """Lets it finish what it has taken; kills it after `timeout`, which loses nothing acknowledged."""
        if self._child and self.running:
            self._child.send_signal(signal.SIGCONT)
            self._child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(min(seconds(timeout), 1e9))
        self.kill()

    def kill(self) -> None:
        if self._child:
            self._child.kill()
        self._reap()

    def _reap(self) -> None:
        if self._child:
            self._child.wait()
        if self._pipe:
            self._pipe.close()
            self._pipe = None
        _running.discard(self)

    def restart(self, timeout: Any = 120) -> Self:
        """Resumes on the same address, with everything registered so far."""
        self.stop()
        return self.start(timeout)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


@atexit.register
def _stop_all() -> None:
    for process in sorted(_running, key=lambda process: process.pid or 0, reverse=True):  # consumers first
        process.stop(timeout=10)


os.register_at_fork(after_in_child=_running.clear)
