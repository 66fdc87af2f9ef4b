"""Looks in on the rest of the stack: its end of day, its processes, its feeds and its loads."""

from __future__ import annotations

import collections
import contextlib
import datetime as dt
from typing import Any

import hdb
import rtp
import tick
from hdb.checks import results
from hdb.checks.calendar import TradingCalendar
from hdb.checks.rules import Rule, read_rules
from hdb.checks.running import check_live, is_live
from tick.values.times import DAY, instant
from tickplant.alerts.outbox import Outbox
from tickplant.scheduling.context import readable
from tickplant.scheduling.setup import Setup

_TIMEOUT_S = 2
_POLLS_OF_GRACE = 3  # long enough for the supervisor to restart a process


class Watch:
    def __init__(self, setup: Setup, key: tick.Key, outbox: Outbox) -> None:
        self._setup, self._key, self._outbox = setup, key, outbox
        self._calendar = TradingCalendar(setup.config.calendar, setup.config.closures)
        self._calendar.session(dt.date.today())  # slow the first time, so not as a job is due
        self._bad_polls: collections.Counter[str] = collections.Counter()
        self._plant: tick.Control | None = None
        self._written: dt.date | None = None
        self.plant_date: dt.date | None = None

    def written(self) -> dt.date | None:
        """The latest date that is closed and in the database."""
        if self._setup.tickerplant:
            with contextlib.suppress(tick.Error):  # `processes` tells of it
                self._plant = self._plant or tick.Control(self._setup.tickerplant, key=self._key)
                self._follow(self._plant.status(_TIMEOUT_S))
        return self._written

    def _follow(self, status: dict[str, Any]) -> None:
        self.plant_date = dt.date.fromisoformat(status["date"])
        date = dt.date.fromisoformat(status["closed"]["date"]) if status["closed"] else None
        if date != self._written and self._setup.rdb:
            with rtp.connect(self._setup.rdb, key=self._key) as client:
                client.wait(status["position"], _TIMEOUT_S)
        self._written = date

    def processes(self) -> None:
        plant = {"plant": self._setup.tickerplant} if self._setup.tickerplant else {}
        for name, address in (plant | self._setup.watched).items():
            try:
                with (tick.Control if name in plant else rtp.connect)(address, key=self._key) as client:
                    status = client.status(_TIMEOUT_S)
            except tick.Error as error:
                status = {"healthy": False, "error": str(error)}
            self._bad_polls[name] = 0 if status["healthy"] else self._bad_polls[name] + 1
            if status["healthy"]:
                self._outbox.report(f"process {name}", {}, "")
            elif status.get("halted") or self._bad_polls[name] >= _POLLS_OF_GRACE:
                state = "has halted" if status.get("halted") else "is not well"
                self._outbox.report(f"process {name}", {state: str(status["error"])}, f"{name} {state}")

    def kdb_drops(self) -> None:
        fault = self._setup.kdb_status().get("error")
        self._outbox.report("kdb drops", {"dropped": fault} if fault else {}, "kdb has dropped updates")

    def feeds(self) -> None:
        rules = read_rules(self._setup.checks) if self._setup.checks else []
        live = [rule for rule in rules if isinstance(rule, Rule) and is_live(rule)]
        if live and self._setup.rdb:
            with (
                contextlib.suppress(tick.Unreachable, tick.Timeout, tick.Halted),
                rtp.connect(self._setup.rdb, key=self._key, timeout=_TIMEOUT_S) as client,
            ):
                found = check_live(client, live, self._setup.clock(), self._calendar)
                self._outbox.report("feeds", results.causes(found), "a feed is stale")

    def loads(self) -> None:
        """Each failure stays a cause for a day, and for as long as it is its table's latest load."""
        for path in readable(filter(None, [self._setup.database])):
            loads = hdb.Database(path).load_metrics().to_pylist()
            latest = {load["dataset"]: load for load in loads}
            causes = {
                f"{load['dataset']} {load['error']}": f"{load['dataset']}: {load['error']}"
                for load in loads
                if load["status"] == "failed"
                and (
                    latest[load["dataset"]] is load or self._setup.clock() - instant(load["start_time"]) < DAY
                )
            }
            self._outbox.report("loads", causes, "a load failed")
