"""What each page shows. Every server is asked as the logged-in user, so it applies that user's rights."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import tick
from rtp.queries.client import Client
from tick.values.times import as_date
from tickplant.config import Project
from tickplant.console import live
from tickplant.console.grids import MAX_ROWS, grid
from tickplant.gateways.logins import Login
from tickplant.metrics.monitor import Monitor

# Each watch is a generator, with the seconds between its turns. None means no news; at its end it restarts.
WATCHES = {"status": 1.0, "live": 0.2, "runs": 0.5}
QUESTIONS = ("tables", "table", "sql", "output", "checks", "loads")
MAX_AT_ONCE = 8
_FOR_EVERYONE = ("name", "kind", "address", "source", "healthy", "date", "lag", "rate")
_RESULTS = "check_results"
_FAILED = "status IN ('failed', 'vanished', 'error')"


class Views:
    def __init__(self, project: Project, login: Login) -> None:
        self._project, self._user, self._key = project, login.user, login.key

    def _connect(self, server: str = "rdb") -> Client:
        if server not in ("rdb", "scheduler"):
            raise tick.DataError(f"no server {server!r:.40}")
        return Client(self._project.address(server), key=self._key)

    def status(self) -> Iterator[Any]:
        with contextlib.closing(Monitor(self._project, self._key)) as monitor:
            while True:
                statuses = monitor.sample()
                yield (
                    statuses if self._user.admin else [{n: s.get(n) for n in _FOR_EVERYONE} for s in statuses]
                )

    def live(self, table: str | None = None, sym: str | None = None, prefix: str = "") -> Iterator[Any]:
        return live.follow(self._project, self._key, table, sym, prefix)

    def runs(self) -> Iterator[Any]:
        if "scheduler" not in self._project.listeners:
            raise tick.Error("There are no jobs: tickplant.toml has no [jobs.USER] section.")
        with self._connect("scheduler") as scheduler:
            seen = None
            while True:
                jobs, runs = scheduler.call("jobs"), scheduler.call("runs")
                state = (jobs.to_pylist(), pc.max(runs["change"]).as_py())
                yield (
                    None if state == seen else {"jobs": grid(jobs), "runs": grid(runs.drop_columns("output"))}
                )
                seen = state

    def output(self, run: int) -> str:
        with self._connect("scheduler") as scheduler:
            return scheduler.call("logs", run)

    def tables(self) -> list[dict[str, Any]]:
        with self._connect() as rdb:
            stored = rdb.tables()
        found = [{"name": name, "server": "rdb", "streamed": name in self._project.tables} for name in stored]
        if "scheduler" in self._project.listeners:
            with contextlib.suppress(tick.Unreachable), self._connect("scheduler") as scheduler:
                served = [name for name in scheduler.tables() if name not in (_RESULTS, "job_runs")]
                found += [{"name": name, "server": "scheduler", "streamed": False} for name in served]
        return found

    def table(self, name: str, server: str = "rdb", date: str | None = None) -> dict[str, Any]:
        """`date` may also be "latest"."""
        with self._connect(server) as client:
            dates = client.dates(name)
            day = (dates[-1] if date == "latest" else as_date(date)) if date and dates else None
            quoted = name.replace('"', '""')
            text = f'SELECT * FROM "{quoted}" {"WHERE date = ?" if day else ""} LIMIT {MAX_ROWS + 1}'
            return {
                "dates": dates,
                "date": day,
                "grid": grid(client.stream("sql", text, [day] if day else None)),
            }

    def sql(self, text: str, server: str = "rdb") -> dict[str, Any]:
        with self._connect(server) as client:
            return grid(client.stream("sql", text))

    def checks(self, rule: str | None = None, key: str | None = None) -> dict[str, Any]:
        """Each rule on its latest date, one rule's keys on that date, and one key's history."""
        with self._connect("scheduler" if self._project.checks else "rdb") as server:
            if _RESULTS not in server.tables():
                raise tick.Error("There are no check results that you may read.")
            rules = server.sql(
                f"SELECT rule, date, count(*) AS keys, count(*) FILTER ({_FAILED}) AS failed FROM {_RESULTS} "
                "GROUP BY rule, date QUALIFY date = max(date) OVER (PARTITION BY rule) "
                "ORDER BY date DESC, failed DESC, rule"
            )
            dates = dict(zip(rules["rule"].to_pylist(), rules["date"].to_pylist(), strict=True))
            rule = rule if rule in dates else next(iter(dates), "")
            rows = f"value, low, high, status, note FROM {_RESULTS} WHERE rule = ?"
            keys = server.sql(
                f"SELECT key, {rows} AND date = ? ORDER BY {_FAILED} DESC, key LIMIT {MAX_ROWS + 1}",
                [rule, dates.get(rule)],
            )
            key = keys["key"][0].as_py() if key is None and len(keys) else key
            history = server.sql(
                f"SELECT date, {rows} AND key = ? ORDER BY date DESC LIMIT {MAX_ROWS}", [rule, key]
            )
        return {"rule": rule, "key": key, "rules": grid(rules), "keys": grid(keys), "history": grid(history)}

    def loads(self) -> dict[str, Any]:
        import hdb

        loads = hdb.Database(self._project.database_path).load_metrics()
        if (allowed := self._user.tables("read")) is not None:
            loads = loads.filter(pc.is_in(loads["dataset"], pa.array(sorted(allowed), pa.string())))
        return grid(loads.sort_by([("start_time", "descending")]))
