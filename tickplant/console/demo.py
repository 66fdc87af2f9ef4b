"""A project with something on every page of the console, and a simulated market to feed it."""

from __future__ import annotations

import contextlib
import datetime as dt
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import hdb
import tick
from hdb.checks.calendar import TradingCalendar
from tickplant.config import Project, load, template, users
from tickplant.market import Market
from tickplant.scheduling.setup import Setup
from tickplant.supervisor import supervisor
from tickplant.supervisor.processes import build

_SYMBOLS = """AAPL MSFT NVDA AMZN GOOG META TSLA JPM XOM IBM V UNH WMT PG HD KO PEP BAC CSCO ORCL
AMD NFLX DIS CAT"""
_PAST_DAYS, _QUOTES_A_DAY = 20, 40_000
_STEP_S, _QUOTES_A_STEP = 0.02, 400
_MORE_CONFIG = """
[gateway]

[users.quant]
read = ["*"]

[jobs.quant]
folder = "jobs"

[[checks]]
table = "trade"
metric = "count"
by = "sym"
lookback = 5
check = "within 50% of median"

[[checks]]
table = "trade"
metric = "count"
lookback = 5
check = "within 25% of median"
"""
_JOBS = {
    "schedule.txt": "volumes.py|* * * * *|Print the busiest symbols\n",
    "volumes.py": """\
import tickplant

query = "SELECT sym, sum(size) AS volume FROM trade GROUP BY sym ORDER BY volume DESC LIMIT 5"
for row in tickplant.job().db.sql(query).to_pylist():
    print(row["sym"], row["volume"])
""",
    "latest.py": """\
import time

import tickplant

job = tickplant.job()
while True:
    job.serve("ranges", job.db.last("aggregate"))
    time.sleep(2)
""",
}


def _market(seed: int = 0, start: int | None = None, rate: float = 1) -> Market:
    market = Market(len(_SYMBOLS.split()), seed, start, rate)
    market.symbols = np.array(_SYMBOLS.split())
    return market


def _write_project(folder: Path, port: int) -> Project:
    config, *_ = template.write(folder, port)
    config.write_text(config.read_text().replace("# [console]", "[console]") + _MORE_CONFIG)
    (folder / "jobs").mkdir()
    for name, text in _JOBS.items():
        (folder / "jobs" / name).write_text(text)
    project = load(config)
    users.add(project, "quant", folder / "jobs" / "user.key")
    return project


def _write_history(project: Project) -> None:
    """Some weeks of trades, loaded from files, summarised and checked. Two days lack some of their rows."""
    db, calendar = hdb.Database(project.database_path, create=True), TradingCalendar("XNYS")
    today = dt.datetime.now(dt.UTC).date()
    recent = (today - dt.timedelta(days) for days in range(2 * _PAST_DAYS, 0, -1))
    sessions = [(day, session) for day in recent if (session := calendar.session(day))][-_PAST_DAYS:]
    shares = np.random.default_rng(0).uniform(0.92, 1.08, len(sessions))
    shares[[-8, -1]] = 0.4, 0.52
    for (day, session), share in zip(sessions, shares, strict=True):
        market = _market(day.toordinal(), session.open, rate=_QUOTES_A_DAY / 10_000)
        trades = pa.table(market.step(int(_QUOTES_A_DAY * share * session.share))["trade"])
        csv.write_csv(trades, file := project.root / f"trades-{day}.csv")
        db.load(file, "trade", project.schemas["trade"], time_format="ns")
    db.save("daily_volume", db.sql("SELECT date, sym, sum(size)::bigint AS volume FROM trade GROUP BY ALL"))
    results = hdb.Database(Setup.of(project).results, create=True, mounts=[db.path])
    hdb.check(results, project.path, date=(sessions[0][0], sessions[-1][0]))


@contextlib.contextmanager
def running(folder: Path, port: int, cancelled: Callable[[], bool] = lambda: False) -> Iterator[Project]:
    project = _write_project(folder, port)
    build(project, "console")  # so that a missing extra is said at once
    _write_history(project)
    with supervisor.running(project, cancelled=cancelled):
        yield project


def feed(project: Project, cancelled: Callable[[], bool]) -> None:
    market, due = _market(), time.monotonic()
    with tick.Publisher(project.address("plant"), "simulator") as publisher:
        while not cancelled():
            step = market.step(_QUOTES_A_STEP)
            for table in ("quote", "trade"):
                publisher.publish(table, step[table])
            due = max(due + _STEP_S, time.monotonic())
            time.sleep(max(0, due - time.monotonic()))
