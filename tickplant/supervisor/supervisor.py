"""Starts processes in order, restarts each one that ends, and stops them in the reverse order."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tick
from tick.process.handle import Process
from tickplant.config import Project, users
from tickplant.supervisor import records
from tickplant.supervisor.processes import build

FIRST_DELAY_S, LONGEST_DELAY_S = 0.1, 30.0
STEADY_AFTER_S = 60
_WATCH_S = 0.25
# Processes of one stage start together; the rest need the RDB or the chain.
_STAGES = {"plant": 0, "chain": 1, "rdb": 1}
_LAST_STAGE = 2
_log = logging.getLogger("tickplant")


def next_delay_s(last_delay_s: float, lived_s: float) -> float:
    if lived_s >= STEADY_AFTER_S:
        return FIRST_DELAY_S
    return min(LONGEST_DELAY_S, max(FIRST_DELAY_S, 2 * last_delay_s))


class Child:
    """One process, and the thread that keeps it running."""

    def __init__(self, project: Project, name: str) -> None:
        self.project, self.name = project, name
        self.process: Process = build(project, name)
        self._restarts = 0
        self._recorded: dict[str, Any] = {}
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._keep, name=name, daemon=True)

    def start(self) -> None:
        try:
            self.process.start()
        except tick.Error as error:
            raise tick.Error(f"{self.name} did not start: {error}") from None
        self._record()
        _log.info("%s is serving on %s", self.name, self.process.address)
        self._thread.start()

    def _record(self, error: str | None = None) -> None:
        process = self.process
        pid = process.pid if process.running else None
        record: dict[str, Any] = {"pid": pid, "restarts": self._restarts, "error": error}
        if record != self._recorded:
            self._recorded = record
            records.write(self.project, self.name, **record)

    def _keep(self) -> None:
        delay_s, began = 0.0, time.monotonic()
        while not self._leaving.wait(_WATCH_S):
            if self.process.running:
                self._record()
                continue
            cause = self.process.status()["error"]
            while not self.process.running:
                delay_s = next_delay_s(delay_s, time.monotonic() - began)
                _log.error("%s: %s; restarting in %g s", self.name, cause, delay_s)
                self._record(cause)
                if self._leaving.wait(delay_s):
                    return
                self._restarts += 1
                try:
                    self.process.start()
                except (tick.Error, OSError) as error:
                    cause = str(error)
                began = time.monotonic()
            self._record()
            _log.info("%s is serving again", self.name)

    def leave(self) -> None:
        self._leaving.set()

    def stop(self) -> None:
        if self._thread.ident:
            self._thread.join()
        self.process.stop()
        if self._recorded:
            records.remove(self.project, self.name)


@contextlib.contextmanager
def running(
    project: Project, names: Sequence[str] = (), cancelled: Callable[[], bool] = lambda: False
) -> Iterator[None]:
    """Those processes, or all, are serving inside the block. If one cannot start, none is left."""
    children = [Child(project, name) for name in dict.fromkeys(names or project.listeners)]
    stages = [
        [child for child in children if _STAGES.get(child.name, _LAST_STAGE) == stage]
        for stage in range(_LAST_STAGE + 1)
    ]
    with records.supervising(project):
        users.apply(project)
        try:
            for stage in stages:
                if not cancelled():
                    _together(Child.start, stage)
            records.write(project, records.SUPERVISOR, os.getpid(), ready=not cancelled())
            yield
        finally:
            for child in children:
                child.leave()
            for stage in reversed(stages):
                _together(Child.stop, stage)


def _together(action: Callable[[Child], None], children: list[Child]) -> None:
    with ThreadPoolExecutor(len(children) or 1) as pool:
        list(pool.map(action, children))


def stop_signal() -> Callable[[], bool]:
    """From now on SIGTERM, SIGINT and SIGHUP only make the returned function give True."""
    heard: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: heard.append(number))
    return lambda: bool(heard)


def supervise(project: Project, names: Sequence[str] = ()) -> None:
    """Until a signal."""
    told_to_stop = stop_signal()
    with running(project, names, told_to_stop):
        if not told_to_stop():
            _log.info("ready")
        while not told_to_stop():
            time.sleep(_WATCH_S)
        _log.info("stopping")
    _log.info("stopped")


def run_alone(project: Project, name: str) -> None:
    """Serves one process in this one, for another supervisor to watch."""
    process = build(project, name)
    users.apply(project)

    def on_ready(address: str) -> None:
        records.write(project, name, os.getpid())
        _log.info("%s is serving on %s", name, address)

    process.run(on_ready)
    records.remove(project, name)
