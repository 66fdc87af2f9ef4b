"""The scheduler's process: the engine's loop, its watchers, and a query server for history and tables."""

from __future__ import annotations

import datetime as dt
import functools
import inspect
import logging
import threading
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import pyarrow as pa

import hdb
from hdb.checks import results
from hdb.queries.sources import Local, Mounter, Source
from hdb.queries.table import Table
from hdb.storage.catalog import TableInfo
from rtp.queries.code import Code
from rtp.queries.service import QueryService
from tick.errors import DataError
from tick.net.keys import User
from tick.process.service import Listen
from tick.values.schema import suggest
from tick.values.times import DAY, SECOND, date_of
from tickplant.scheduling.context import readable
from tickplant.scheduling.engine import Engine
from tickplant.scheduling.jobs import CALLS, MAX_ROWS, Jobs
from tickplant.scheduling.setup import Setup
from tickplant.scheduling.watch import Watch

RUNS_TABLE = "job_runs"
_STEP_S, _SCAN_S, _WATCH_S = 0.05, 0.5, 5


class _InMemory(NamedTuple):
    tables: dict[str, Callable[[], pa.Table]]
    label: str = "the scheduler"

    def names(self) -> Collection[str]:
        return self.tables

    def table(self, name: str) -> Table | None:
        if name not in self.tables:
            return None
        rows = self.tables[name]()
        live = hdb.LiveRows(None, name, rows)  # type: ignore[arg-type]
        return Table(TableInfo(name, rows.schema, "flat", None, None), None, live=[live])

    def close(self) -> None:
        """It holds nothing open."""


class SchedulerService(QueryService):
    role = "scheduler"

    def __init__(self, listen: Listen, setup: Setup) -> None:
        self._setup, self._engine = setup, Engine(setup)
        self._jobs = Jobs(setup, self._engine.history)
        self._watch = Watch(setup, listen.key, self._engine.outbox)
        self._asking = threading.local()
        self._troubles: dict[str, str] = {}
        self._note_written()
        self._engine.scan()
        super().__init__(listen, Code().dump())

    def _note_written(self) -> None:
        self._engine.written, self._engine.plant_date = self._watch.written(), self._watch.plant_date

    def work(self) -> None:
        watch, engine = self._watch, self._engine
        chores = dict.fromkeys([watch.processes, watch.kdb_drops, watch.feeds, watch.loads], _WATCH_S)
        for chore in (chores | dict.fromkeys([self._note_written, engine.outbox.deliver], _SCAN_S)).items():
            threading.Thread(target=self._repeat, args=chore, daemon=True).start()
        scan_due = time.monotonic() + _SCAN_S
        while not self.stopping:
            self._attempt(engine.step)
            if time.monotonic() >= scan_due:
                self._attempt(engine.scan)
                scan_due = time.monotonic() + _SCAN_S
            slot = engine.next_slot()
            time.sleep(min(_STEP_S, max(0, slot - self._setup.clock()) / SECOND) if slot else _STEP_S)
        engine.close()

    def _repeat(self, chore: Callable[[], None], interval_s: float) -> None:
        while not self.stopping:
            self._attempt(chore)
            time.sleep(interval_s)

    def _attempt(self, chore: Callable[[], None]) -> None:
        """A full disk, say, turns the status red until it passes, and ends no running job."""
        try:
            chore()
            self._troubles.pop(chore.__name__, None)
        except Exception as error:
            trouble = f"{chore.__name__}: {error!r}"
            if self._troubles.get(chore.__name__) != trouble:
                logging.getLogger("tick").exception("%s", trouble)
            self._troubles[chore.__name__] = trouble

    def answer(
        self, user: User, method: str, arguments: list[Any], options: dict[str, Any], deadline: float
    ) -> Any:
        if method == "wait":
            raise DataError("the scheduler has no position to wait for")
        if method != "call":
            self._asking.user = user
            return super().answer(user, method, arguments, options, deadline)
        name, *arguments = arguments
        if name not in CALLS:
            raise DataError(f"the scheduler has no function {name!r}{suggest(name, CALLS)}")
        function = getattr(self._jobs, name)
        try:
            given = inspect.signature(function).bind(*arguments, **options).arguments
        except TypeError as error:
            raise DataError(f"{name}: {error}") from None
        if given.get("user") not in (None, user.name):
            user.require_admin("see another user's jobs")
        return function(**given if user.admin else given | {"user": user.name})

    def snapshot(self, only: set[str] | None, deadline: float) -> hdb.Snapshot:
        """A served table is for its owner and its line's `readers`, whatever else a user may read."""
        user: User = self._asking.user
        tables: dict[str, Callable[[], pa.Table]] = {}
        for worker in list(self._engine.workers.values()):
            owner = worker.run["user"]
            if user.admin or user.name in (owner, *worker.entry.readers) or "*" in worker.entry.readers:
                for name, rows in worker.tables.items():
                    if self._owner_of(f"{owner}_{name}") == owner:
                        tables[f"{owner}_{name}"] = functools.partial(pa.table, rows)
        runs = functools.partial(self._jobs.runs, limit=MAX_ROWS, user=None if user.admin else user.name)
        tables.pop(results.TABLE, None)
        sources: list[Source] = [_InMemory(tables | {RUNS_TABLE: functools.cache(runs)})]
        if only is None or results.TABLE in only:
            sources += [Mounter(path).open() for path in readable([self._setup.results])]
        return hdb.Snapshot(Local(None), sources)

    def _owner_of(self, table: str) -> str:
        """So that user `a` cannot pass off `b_x` as the `x` of user `a_b`."""
        return max((user for user in self._engine.planners if table.startswith(f"{user}_")), key=len)

    def today(self) -> dt.date:
        return date_of(self._setup.clock() // DAY)

    def describe(self) -> dict[str, Any]:
        engine, alerts = self._engine, self._engine.outbox.status()
        return {
            "error": next(iter(list(self._troubles.values())), None) or alerts["alert_error"],
            "jobs": sum(len(planner.plans) for planner in engine.planners.values()),
            "workers": len(engine.workers),
            "queued": sum(run["status"] == "queued" for run in engine.history.unfinished()),
            "problems": [line for planner in engine.planners.values() for line in planner.contents.problems],
            "written": engine.written and engine.written.isoformat(),
            "alerts_waiting": alerts["alerts_waiting"],
        }
