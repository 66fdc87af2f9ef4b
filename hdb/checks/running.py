"""Runs rules on stored days, and on a live feed."""

from __future__ import annotations

import datetime as dt
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hdb.checks.calendar import TradingCalendar
from hdb.checks.judging import judge, within
from hdb.checks.measures import Day, rows_meeting
from hdb.checks.results import History, Status, Verdicts, Window, as_table, store
from hdb.checks.rules import BadRule, Limits, Measure, Rule, read_rules
from hdb.database import Database
from hdb.kernels.columns.views import numbers
from hdb.kernels.runtime.progress import track
from hdb.queries.arguments import date_span
from hdb.queries.snapshot import Snapshot
from tick.errors import DataError, Error
from tick.values.times import DAY, SECOND, date_of

_MAX_DAYS = 36_600


def check_days(db: Database, rules: Any, date: Any, calendar: str, closures: Iterable[Any]) -> pa.Table:
    if not isinstance(db, Database):
        raise DataError("check needs an hdb.Database to keep its results in; mount what it should read")
    daily = [rule for rule in read_rules(rules) if not is_live(rule)]
    if not daily:
        raise DataError("there are no checks of stored days to run; in a file, each starts with [[checks]]")
    days, own, found = TradingCalendar(calendar, closures), Database(db.path), []
    for day in track(_dates(db, daily, date), "checking"):
        with db.snapshot() as data, own.snapshot() as earlier:
            found.append(as_table(day, _judge_day(data, daily, day, days, History(earlier, day, days))))
        store(own, day, found[-1])
    return pa.concat_tables(found)


def is_live(rule: Rule | BadRule) -> bool:
    return isinstance(rule, Rule) and rule.measure.metric == "stale"


def _dates(db: Database, rules: Sequence[Rule | BadRule], date: Any) -> list[dt.date]:
    if date is None:
        tables = {rule.measure.table for rule in rules if isinstance(rule, Rule)} & set(db.tables())
        return [max((day for table in tables for day in db.dates(table)), default=dt.date.today())]
    first, last = date_span(date)
    if not (first and last and (last - first).days < _MAX_DAYS):
        raise DataError(f"give both a first and a last date, at most {_MAX_DAYS:,} days apart")
    return [first + dt.timedelta(days) for days in range((last - first).days + 1)]


def _judge_day(
    data: Snapshot,
    rules: Sequence[Rule | BadRule],
    date: dt.date,
    calendar: TradingCalendar,
    history: History,
) -> list[Verdicts]:
    good = [rule for rule in rules if isinstance(rule, Rule)]

    @functools.lru_cache(1)  # one table's rows at a time
    def day(table: str) -> Day:
        measures = [rule.measure for rule in good if rule.measure.table == table]
        return Day(data, measures, date, calendar.session(date))

    @functools.lru_cache(1)
    def window(measure: Measure, days: int) -> Window:
        return history.window(measure, day(measure.table).measure(measure), days)

    judged = {}
    for rule in sorted(good, key=lambda rule: (rule.measure, rule.lookback)):
        try:
            judged[rule.name] = judge(rule, window(rule.measure, rule.lookback or 1), date, calendar)
        except Error as error:
            judged[rule.name] = Verdicts.error(rule.name, f"{rule.origin}: {error}")
    return [judged[rule.name] if isinstance(rule, Rule) else Verdicts.error(*rule) for rule in rules]


def check_live(client: Any, rules: Sequence[Rule], now_ns: int, calendar: TradingCalendar) -> pa.Table:
    """Seconds of trading since each feed's last tick, asked of an RDB. No rows while the market is closed."""
    today = date_of(now_ns // DAY)
    for date in (today + dt.timedelta(days) for days in (0, 1, -1)):
        if (session := calendar.session(date)) and session.open <= now_ns < session.close:
            break
    else:
        return as_table(today, [])
    found = []
    for rule in rules:
        assert isinstance(rule.test, Limits)
        try:
            last = client.last(rule.measure.table, date="today")
            last = last.filter(rows_meeting(last, rule.measure.where)) if rule.measure.where else last
        except DataError as error:
            found.append(Verdicts.error(rule.name, f"{rule.origin}: {error}"))
            continue
        keys, times = last["sym"].cast(pa.string()).combine_chunks(), numbers(last["time"])
        if not (rule.measure.by and len(last)):
            keys, times = pa.array([""]), times.max(initial=session.open, keepdims=True)
        times = times.clip(session.open, now_ns)
        ages = (now_ns - times - (np.clip(now_ns, *session.pause) - times.clip(*session.pause))) / SECOND
        low, high = np.full(len(ages), rule.test.low), np.full(len(ages), rule.test.high)
        statuses = np.where(within(ages, low, high, rule.test.strict), Status.PASSED, Status.FAILED)
        found.append(Verdicts(rule.name, str(rule.measure), keys, ages, low, high, statuses))
    return as_table(date, found)
