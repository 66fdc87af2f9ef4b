"""Judges a measure's values, for all its keys at once."""

from __future__ import annotations

import datetime as dt

import numpy as np
import pyarrow as pa

from hdb.checks.calendar import TradingCalendar
from hdb.checks.results import ADDITIVE, Status, Verdicts, Window
from hdb.checks.rules import Band, Changes, Limits, Rule
from tick.errors import DataError

_ROUNDING = 1e-12
_SHORT_DAY_PACE = 0.5  # a half day is quiet as well as short


def judge(rule: Rule, window: Window, date: dt.date, calendar: TradingCalendar) -> Verdicts:
    test, values, metric = rule.test, window.today, rule.measure.metric
    baseline = _baseline(window)
    enough = np.full(len(values), True)
    if rule.lookback and not isinstance(test, Limits):
        least = 2 if isinstance(test, Band) and test.centre == "std" else 1
        enough = window.recorded.all(axis=0) & (np.isfinite(baseline).sum(axis=0) >= least)
    low, high = np.full(len(values), -np.inf), np.full(len(values), np.inf)
    if isinstance(test, Limits):
        low[:], high[:] = test.low, test.high
    elif isinstance(test, Band):
        low[enough], high[enough] = _band(test, baseline[:, enough])
    session = calendar.session(date)
    if metric in ADDITIVE and session and session.share < 1:
        factor = session.share * _SHORT_DAY_PACE
        low, high = np.where(low > 0, low * factor, low), np.where(high < 0, high * factor, high)

    if isinstance(test, Changes):
        passed = (window.values != values).any(axis=0)
    elif isinstance(test, Limits | Band):
        passed = within(values, low, high, isinstance(test, Limits) and test.strict)
    else:
        passed = _ask(rule, values, baseline, enough & ~np.isnan(values))
    statuses = np.where(enough, np.where(passed, Status.PASSED, Status.FAILED), Status.TOO_LITTLE_HISTORY)
    statuses[np.isnan(values)] = Status.FAILED
    statuses[~window.has_rows] = Status.VANISHED

    if not session:  # missing data is no fault on a day off, nor on a day that may be one
        missing = metric == "gap" or isinstance(test, Changes) or (metric in ADDITIVE) & (values <= low)
        excused = (statuses != Status.FAILED) | missing
        statuses[excused] = _without_session(date, calendar)
    seen = ~np.isnan(window.values)
    kept = window.has_rows | (bool(session) & (seen[-1] | (2 * seen.sum(axis=0) > len(seen))))
    if not kept.any():
        status = Status.VANISHED if session else _without_session(date, calendar)
        return Verdicts.error(rule.name, "no rows")._replace(statuses=np.array([status]))
    rows = values[kept], low[kept], high[kept], statuses[kept]
    return Verdicts(rule.name, str(rule.measure), window.keys.filter(pa.array(kept)), *rows)


def within(values: np.ndarray, low: np.ndarray, high: np.ndarray, strict: bool) -> np.ndarray:
    return (low < values) & (values < high) if strict else (low <= values) & (values <= high)


def _without_session(date: dt.date, calendar: TradingCalendar) -> Status:
    return Status.CLOSED if calendar.knows(date) else Status.CALENDAR_UNKNOWN


def _baseline(window: Window) -> np.ndarray:
    """Values that failed would bend the next days' bounds. Once they are most of them, they are the norm."""
    present = np.isfinite(window.values)
    lasting = 2 * (window.doubted & present).sum(axis=0) > present.sum(axis=0)
    since_change = np.logical_or.accumulate(window.doubted & present, axis=0)
    return np.where(present & np.where(lasting, since_change, ~window.doubted), window.values, np.nan)


def _band(test: Band, history: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counts = np.isfinite(history).sum(axis=0)
    if test.centre == "median":
        ordered, keys = np.sort(history, axis=0), np.arange(len(counts))
        centre = (ordered[(counts - 1) // 2, keys] + ordered[counts // 2, keys]) / 2
    elif test.centre == "ema":
        centre = history[0]
        for day in history[1:]:
            moved = centre + test.alpha * (day - centre)
            centre = np.where(np.isnan(centre), day, np.where(np.isnan(day), centre, moved))
    else:
        centre = np.nansum(history, axis=0) / counts
    scale = np.abs(centre)
    if test.centre == "std":
        scale = np.sqrt(np.nansum((history - centre) ** 2, axis=0) / (counts - 1))
    reach = test.width * scale + _ROUNDING * np.abs(centre)
    return centre - reach, centre + reach


def _ask(rule: Rule, values: np.ndarray, baseline: np.ndarray, asked: np.ndarray) -> np.ndarray:
    passed = np.zeros(len(values), bool)
    for key in np.flatnonzero(asked):
        history = baseline[: rule.lookback, key]
        try:
            passed[key] = rule.test(float(values[key]), history[~np.isnan(history)].tolist())  # type: ignore[operator]
        except Exception as error:
            raise DataError(f"its function raised {error!r}") from None
    return passed
