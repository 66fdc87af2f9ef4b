"""Starts what is queued, ends what is overdue, and records how each run went. It never waits."""

from __future__ import annotations

import collections
import contextlib
import datetime as dt
import functools
import os
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

import xxhash

from hdb.storage.disk import opened, try_lock
from tick.errors import DataError, Error
from tick.values.times import DAY, SECOND, as_datetime, date_of, day_number, nanoseconds, time_zone
from tickplant.scheduling.entries import CHECKS, Entry
from tickplant.scheduling.history import History, Run, entry_of
from tickplant.scheduling.planner import Planner
from tickplant.scheduling.setup import Setup
from tickplant.scheduling.worker import Worker

_OUTPUT_BYTES = 2_048
_LONGEST_RESTART_S = 60
_RETRIED = ("failed", "timed out", "out of memory")


class AlreadyRunning(Error):
    """Another scheduler has the directory."""


class Engine:
    """Call `scan` to read the folders and `step` to act. Whoever watches the plant sets its dates."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self._config, self._clock = setup, setup.config, setup.clock
        self._locks = setup.directory / "locks"
        setup.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._locks.mkdir(mode=0o700, exist_ok=True)
        self._claim = os.open(self._locks / "scheduler", os.O_RDWR | os.O_CREAT, 0o600)
        if not try_lock(self._claim):
            os.close(self._claim)
            raise AlreadyRunning(f"another scheduler is using {setup.directory}")
        self.history, self.outbox = History(setup.directory), setup.outbox()
        self.planners = {
            user: Planner(folder, setup.config, self.history, functools.partial(self._report, user))
            for user, folder in setup.folders().items()
        }
        self.workers: dict[int, Worker] = {}
        self.written: dt.date | None = None
        self.plant_date: dt.date | None = None
        self._pruned = 0
        for run in self.history.unfinished():
            if run["status"] == "running":
                self._record(run, {"status": "interrupted", "note": "the scheduler died while it ran"})

    def _written(self, now: int) -> dt.date | None:
        """With no plant, a day ends at midnight."""
        if self.setup.tickerplant:
            return self.written
        return as_datetime(now).astimezone(time_zone(self._config.zone)).date() - dt.timedelta(days=1)

    def scan(self) -> None:
        now = self._clock()
        written = self._written(now)
        for planner in self.planners.values():
            planner.scan(now, written + dt.timedelta(days=1) if written else self.plant_date)
        if now - self._pruned > DAY:
            self.history.prune(now - self._config.keep_days * DAY)
            self._pruned = now

    def step(self, only: Collection[int] | None = None) -> None:
        """With `only`, no slot is claimed and no other run is started."""
        now = self._clock()
        self._tend(now)
        for planner in self.planners.values() if only is None else ():
            planner.claim(now, self._written(now))
        unfinished = self.history.unfinished()
        for run in unfinished:
            if run["status"] == "queued" and run["not_before"] <= now and (only is None or run["id"] in only):
                self._consider(run, unfinished, now)

    def next_slot(self) -> int | None:
        now, plans = self._clock(), [plan for p in self.planners.values() for plan in p.plans.values()]
        return min((plan.next for plan in plans if plan.next and plan.next > now), default=None)

    def close(self) -> None:
        for worker in self.workers.values():
            worker.stop("interrupted", "the scheduler was stopped")
        while self.workers:
            self._tend(self._clock())
            time.sleep(0.01)
        os.close(self._claim)

    def _tend(self, now: int) -> None:
        for number, worker in list(self.workers.items()):
            if outcome := worker.outcome():
                self._record(worker.run, outcome, worker.findings)
                del self.workers[number]
            elif worker.run["kind"] != "continuous":
                if now >= worker.deadline_ns:
                    worker.stop("timed out", f"it ran past its limit of {worker.entry.timeout}")
            elif now >= worker.deadline_ns:
                worker.stop("succeeded", "it reached its stop time")
            elif self._version(worker.run, worker.entry) not in (None, worker.version):
                worker.stop("interrupted", "its script or its line was edited")

    def _current(self, run: Run, entry: Entry) -> Entry | None:
        """A continuous query follows its line, and ends with it."""
        planner = self.planners[run["user"]]
        if run["kind"] != "continuous" or not planner.contents.whole:
            return entry
        plan = planner.plans.get(entry.identity)
        return plan.entry if plan and plan.entry.stop else None

    def _version(self, run: Run, entry: Entry) -> tuple[Entry | None, str | None] | None:
        """What a continuous query is restarted for. None while that cannot be told."""
        planner = self.planners[run["user"]]
        if not planner.contents.whole or planner.folder.is_being_written(entry.job):
            return None
        return self._current(run, entry), planner.contents.scripts.get(entry.job)

    def _consider(self, run: Run, unfinished: list[Run], now: int) -> None:
        running = collections.Counter(worker.run["user"] for worker in self.workers.values())
        if len(self.workers) >= self._config.workers or running[run["user"]] >= self._config.workers_per_user:
            return
        if any((w.run["user"], w.run["job"]) == (run["user"], run["job"]) for w in self.workers.values()):
            return
        if run["user"] not in self.planners:
            return self.history.update(run["id"], status="refused", ended=now, note="its folder is gone")
        entry = self._current(run, entry_of(run))
        if not entry or (run["kind"] == "continuous" and now >= _stop_time(run, entry)):
            status = "interrupted" if run["attempts"] else "missed"
            return self.history.update(run["id"], status=status, ended=now)
        if run["kind"] == "scheduled" and entry.after == "jobs" and self._awaits_jobs(run, unfinished):
            return
        name = xxhash.xxh3_64_hexdigest(f"{run['user']}/{run['job']}".encode())
        with opened(str(self._locks / name), os.O_RDWR | os.O_CREAT) as lock:
            if try_lock(lock):  # or else a dead scheduler's run is still being ended
                self._start(run, entry, lock, now)

    def _awaits_jobs(self, run: Run, unfinished: list[Run]) -> bool:
        """Whether another job of the folder has yet to do its work for that date."""
        plans = self.planners[run["user"]].plans.values()
        coming = [p.date_of(p.next) for p in plans if p.next and p.entry.after != "jobs" and not p.entry.stop]
        return any(day_number(date) <= run["date"] for date in coming) or any(
            (other["user"], other["kind"]) == (run["user"], "scheduled")
            and other["date"] <= run["date"]
            and entry_of(other).after != "jobs"
            for other in unfinished
        )

    def _start(self, run: Run, entry: Entry, lock: int, now: int) -> None:
        # On disk before the process exists: after a crash, a slot that may have begun never runs again.
        self.history.update(
            run["id"], status="running", started=now, ended=None, attempts=run["attempts"] + 1
        )
        folder, log = self.planners[run["user"]].folder, self.history.log_file(run["id"])
        try:
            worker = Worker(self.setup, folder, run, entry, log, lock)
        except (DataError, OSError) as error:
            return self._record(run, {"status": "refused", "note": str(error)})
        continuous = run["kind"] == "continuous"
        worker.deadline_ns = _stop_time(run, entry) if continuous else now + nanoseconds(entry.timeout)
        worker.version = self._version(run, entry)
        self.workers[run["id"]] = worker

    def _record(self, run: Run, outcome: dict[str, Any], findings: dict[str, str] | None = None) -> None:
        """Alerts first: a crash in between may tell of a run twice, but never not at all."""
        now, entry, status, output = self._clock(), entry_of(run), outcome["status"], self._output(run)
        attempts, delay_ns = run["attempts"] + 1, None  # `run` is the row from before this attempt
        if run["kind"] == "continuous" and status != "succeeded" and now < _stop_time(run, entry):
            delay_s = 0 if status == "interrupted" else min(1 << min(attempts - 1, 9), _LONGEST_RESTART_S)
            delay_ns = delay_s * SECOND
        elif status in _RETRIED and attempts <= entry.retries:
            delay_ns = nanoseconds(entry.retry_delay)
        name, date = f"{run['user']}/{run['job']}", date_of(run["date"])
        if findings is not None:
            self._report(run["user"], "findings", findings, f"{run['user']}'s quality checks, {date}")
        if status == "succeeded" or (findings and run["job"] == CHECKS):
            self._report(run["user"], f"job {run['job']}", {}, "")
        elif delay_ns is None or (run["kind"] == "continuous" and status != "interrupted"):
            code = outcome.get("exit_code")
            facts = [f"Run {run['id']} for {date}: {status}", outcome["note"], code and f"exit code {code}"]
            text = "; ".join(filter(None, facts)) + f"\n\n{output}"
            self._report(run["user"], f"job {run['job']}", {status: text}, f"{name}: {status}")
        again = {} if delay_ns is None else {"status": "queued", "not_before": now + delay_ns}
        note = outcome["note"] or ("" if delay_ns is None else f"attempt {attempts}: {status}")
        values = outcome | {"note": note or run["note"], "ended": now, "output": output} | again
        self.history.update(run["id"], **values)

    def _output(self, run: Run) -> str:
        with contextlib.suppress(FileNotFoundError), open(self.history.log_file(run["id"]), "rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
            return log.read().decode(errors="replace")
        return ""

    def _report(self, user: str, scope: str, causes: dict[str, str], subject: str) -> None:
        """To the folder's own recipients. The stack's hear in their place, but not another user's details."""
        settings = self.setup.jobs.get(user)
        own = settings if settings and (settings.email or settings.webhook_env) else None
        if causes and settings and not own and _is_anothers(settings.folder):
            causes = dict.fromkeys(causes, "See `tickplant jobs list` and `tickplant jobs history`.")
        self.outbox.report(f"{user} {scope}", causes, subject, own)


def _is_anothers(folder: os.PathLike[str]) -> bool:
    return os.path.exists(folder) and os.stat(folder).st_uid != os.geteuid()


def _stop_time(run: Run, entry: Entry) -> int:
    return entry.stop_after(as_datetime(run["slot"]).astimezone(time_zone(entry.zone)))


@contextlib.contextmanager
def driving(setup: Setup | None, runs: Collection[int]) -> Iterator[Callable[[], None]]:
    """Gives a step to call while waiting for these runs, which carries them out if no scheduler does."""
    engine = None

    def step() -> None:
        nonlocal engine
        with contextlib.suppress(AlreadyRunning):
            engine = engine or (setup and Engine(setup))
        if engine:
            engine.step(only=runs)
        time.sleep(0.05)

    try:
        yield step
    finally:
        if engine:
            engine.close()
            for run in engine.history.unfinished():
                if run["id"] in runs:
                    engine.history.update(run["id"], status="interrupted", note="it was cancelled")
