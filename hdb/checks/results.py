"""The table of results, which is also the memory that lookbacks read."""

from __future__ import annotations

import datetime as dt
import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.checks.calendar import TradingCalendar
from hdb.checks.measures import Measured
from hdb.checks.rules import Measure
from hdb.database import Database
from hdb.kernels.columns.keys import encode
from hdb.kernels.columns.source import floats
from hdb.kernels.columns.views import from_numbers
from hdb.queries.snapshot import Snapshot
from tick.values.schema import TYPES, schema
from tick.values.tables import whole
from tick.values.times import day_number

TABLE = "check_results"
SCHEMA = schema(
    date="date",
    rule="symbol",
    measure="symbol",
    key="symbol",
    value="float64",
    low="float64",
    high="float64",
    status="symbol",
    note="symbol",
)
ADDITIVE = ("count", "sum")  # these shrink on a short day
_SLACK_DAYS = 5
_KEYS_TOLD_APART = 100


class Status(enum.IntEnum):
    PASSED = 0
    CLOSED = 1
    TOO_LITTLE_HISTORY = 2
    CALENDAR_UNKNOWN = 3
    FAILED = 4
    VANISHED = 5
    ERROR = 6

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


FAILURES = [str(status) for status in Status if status >= Status.FAILED]
UNDECIDED = [str(Status.TOO_LITTLE_HISTORY), str(Status.CALENDAR_UNKNOWN)]
_STATUS_NAMES = pa.array(list(map(str, Status)))


class Verdicts(NamedTuple):
    """One rule's results, by key."""

    rule: str
    measure: str
    keys: pa.Array
    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    statuses: np.ndarray
    note: str = ""

    @classmethod
    def error(cls, rule: str, note: str) -> Verdicts:
        nothing = np.full(1, np.nan)
        return cls(rule, "", pa.array([""]), nothing, nothing, nothing, np.array([Status.ERROR]), note)


def as_table(date: dt.date, verdicts: Sequence[Verdicts]) -> pa.Table:
    if not verdicts:
        return SCHEMA.empty_table()
    rules, measures, keys, values, lows, highs, statuses, notes = zip(*verdicts, strict=True)
    sizes = list(map(len, keys))

    def repeated(texts: Sequence[str]) -> pa.Array:
        coded = pa.array(texts).dictionary_encode()
        return pa.DictionaryArray.from_arrays(np.repeat(coded.indices.to_numpy(), sizes), coded.dictionary)

    def joined(parts: Sequence[np.ndarray], kept: np.ufunc) -> pa.Array:
        return from_numbers(numbers := np.concatenate(parts), pa.float64(), kept(numbers))

    columns = [
        from_numbers(np.full(sum(sizes), day_number(date), np.int32), TYPES["date"]),
        repeated(rules),
        repeated(measures),
        pa.DictionaryArray.from_arrays(*encode(pa.chunked_array(keys))),
        pa.array(np.concatenate(values), from_pandas=True),
        joined(lows, np.isfinite),
        joined(highs, np.isfinite),
        pa.DictionaryArray.from_arrays(np.concatenate(statuses, dtype=np.int32), _STATUS_NAMES),
        repeated(notes),
    ]
    return pa.Table.from_arrays(columns, schema=SCHEMA)


def having(results: pa.Table, statuses: Sequence[str]) -> pa.Table:
    return results.filter(pc.is_in(results["status"], pa.array(statuses)))


def explain(result: dict) -> str:
    """A row of results as a line of text."""
    value, low, high = (None if result[n] is None else f"{result[n]:,.10g}" for n in ("value", "low", "high"))
    bounds = f"{low} to {high}" if low and high else f"lower {low}" if low else high and f"upper {high}"
    facts = [value and f"value {value}", bounds and f"bounds {bounds}", result["note"]]
    key = f" [{result['key']}]" * bool(result["key"])
    return f"{result['date']} {result['rule']}{key}: " + "; ".join(filter(None, [result["status"], *facts]))


def causes(results: pa.Table) -> dict[str, str]:
    """What someone should hear of: for each cause, a name that is the same every day, and a description."""
    found, failed = {}, having(results, FAILURES)
    for rule in failed["rule"].unique().to_pylist():
        rows = failed.filter(pc.equal(failed["rule"], rule))
        if len(rows) > _KEYS_TOLD_APART:
            found[rule] = f"{explain(rows[:1].to_pylist()[0])}; and {len(rows) - 1:,} more keys"
        else:
            found |= {f"{rule} {row['key']} {row['status']}": explain(row) for row in rows.to_pylist()}
    if len(having(results, [unknown := str(Status.CALENDAR_UNKNOWN)])):
        found[unknown] = f"{unknown}: missing data goes unnoticed until exchange_calendars is upgraded"
    return found


def summary(results: pa.Table) -> str:
    counts = {
        row["values"]: row["counts"]
        for row in pc.value_counts(results["status"].cast(pa.string())).to_pylist()
    }
    if not counts:
        return "nothing to check"
    dates = " to ".join(dict.fromkeys(map(str, pc.min_max(results["date"]).as_py().values())))
    return f"{dates}: " + ", ".join(f"{counts[name]:,} {name}" for name in map(str, Status) if name in counts)


def store(db: Database, date: dt.date, results: pa.Table) -> None:
    """Replaces what these rules, and any broken ones, said of the date before."""
    with db.transaction(lock=TABLE) as transaction:
        if TABLE in db.tables() and len(old := db.select(TABLE, date=date)):
            again = pc.is_in(old["rule"], results["rule"].unique().cast(pa.string()))
            kept = old.filter(pc.invert(pc.or_(again, pc.equal(old["status"], str(Status.ERROR)))))
            results = pa.concat_tables([kept.select(SCHEMA.names), results])
        transaction.save(TABLE, results, date=date, attr="parted", attr_column="measure")


class Window(NamedTuple):
    """A measure today and on earlier days. The matrices have a row for each day, the oldest first."""

    keys: pa.Array
    today: np.ndarray
    has_rows: np.ndarray
    values: np.ndarray
    recorded: np.ndarray
    doubted: np.ndarray


class _Stored(NamedTuple):
    keys: pa.Array
    values: np.ndarray
    doubted: np.ndarray


class History:
    """The results stored for trading days before `date`."""

    def __init__(self, snapshot: Snapshot, date: dt.date, calendar: TradingCalendar) -> None:
        self._snapshot, self._date, self._calendar = snapshot, date, calendar
        self._dates = (
            {day for day in snapshot.dates(TABLE) if day < date} if TABLE in snapshot.names() else ()
        )
        self._oldest = min(self._dates, default=date)
        self._days: dict[dt.date, dict[str, _Stored]] = {}

    def _stored(self, date: dt.date) -> dict[str, _Stored]:
        if date not in self._days:
            rows = self._snapshot.select(TABLE, date=date, columns=["measure", "key", "value", "status"])
            measures, statuses = encode(rows["measure"]), encode(rows["status"])
            failed = np.asarray(pc.is_in(statuses.labels, pa.array(FAILURES)))[statuses.codes]
            keys, values = whole(rows["key"]), floats(rows["value"])
            starts = np.flatnonzero(np.append(True, measures.codes[1:] != measures.codes[:-1])).tolist()
            names = measures.labels.take(measures.codes[starts]).to_pylist()
            self._days[date] = {
                name: _Stored(keys[start:stop], values[start:stop], failed[start:stop])
                for name, start, stop in zip(names, starts, [*starts[1:], len(rows)], strict=True)
            }
        return self._days[date]

    def _latest(self, measure: Measure, count: int) -> list[_Stored]:
        """Days that were never checked are passed over, but not so many that the rest are out of date."""
        found: list[_Stored] = []
        name, day, reach = str(measure), self._date, 2 * count + _SLACK_DAYS
        while len(found) < count and reach and day > self._oldest:
            day -= dt.timedelta(days=1)
            if self._calendar.is_open(day):
                reach -= 1
                session = self._calendar.session(day)
                unusual = measure.metric in ADDITIVE and session and session.share < 1
                if day in self._dates and not unusual and name in self._stored(day):
                    found.append(self._stored(day)[name])
        return found[::-1]

    def window(self, measure: Measure, today: Measured, days: int) -> Window:
        earlier = self._latest(measure, days)
        chunks = [today.keys.dictionary_encode(), *(day.keys for day in earlier)]
        codes, keys = encode(pa.chunked_array(chunks))
        own, *others = np.split(codes, np.cumsum([len(chunk) for chunk in chunks[:-1]]))
        used = np.zeros(len(keys), bool)
        used[codes] = True
        places, shape = used.cumsum() - 1, (days, int(used.sum()))
        window = Window(
            keys.filter(used),
            np.full(shape[1], np.nan),
            np.zeros(shape[1], bool),
            np.full(shape, np.nan),
            np.zeros(shape, bool),
            np.zeros(shape, bool),
        )
        window.today[places[own]], window.has_rows[places[own]] = today.values, True
        for row, day, day_codes in zip(range(days - len(earlier), days), earlier, others, strict=True):
            columns = places[day_codes]
            window.values[row, columns], window.recorded[row, columns] = day.values, True
            window.doubted[row, columns[day.doubted]] = True
        return window
