"""Joins one date of a table to another table's whole history.

The date's rows are joined to the same date of the right table, where its part lies. Only the few that
another date could change, such as a symbol's trades before its first quote, are then joined again, to the
right rows around them.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.analytics.reach import Reach, Walk
from hdb.kernels import Parted
from hdb.kernels.columns.gather import gather
from hdb.kernels.columns.keys import encode
from hdb.kernels.columns.views import numbers
from hdb.kernels.runtime.loops import EARLIEST, LATEST, clamped
from hdb.queries.arguments import ALL_DATES, Span
from hdb.queries.table import Table
from hdb.storage.part import count_below, rows_of
from hdb.storage.piece import Where, frozen, is_timed, project
from tick.jit import kernel
from tick.values.tables import is_text, whole

_DAY = dt.timedelta(days=1)


class Join(NamedTuple):
    kernel: Callable[[Any, Any], pa.Table]
    reach: Reach
    on: str
    by: list[str]
    right_columns: list[str]
    # Keys that have no row up to a date, so that history is searched for each only once.
    absent: dict[str, dt.date]

    def of_dates(self, left: pa.Table, span: Span, right: Table, where: Where) -> pa.Table:
        """`where` is the test of symbols that the left rows passed, if the right ones must pass it too."""
        if not len(left):
            return self.kernel(left, right.schema_of(self.right_columns).empty_table())
        if right.info.method != "partitioned":
            return self.kernel(left, right.read(None, self.right_columns, where))
        indexed = self.is_indexed(left.schema, right.schema)
        if span.first is None or span.last is None:
            if indexed:
                return self.kernel(left, pa.concat_tables(self._around(left, right, ALL_DATES)))
            return self.kernel(left, right.read_dates(right.dates(), self.right_columns, where))
        if self.stays_in_date(right):
            return self.kernel(left, right.read(span.first, self.right_columns, where))
        earlier, later = Span(None, span.first - _DAY), Span(span.last + _DAY, None)
        if not indexed:
            walk = Walk(left, self.on, self.by, self.reach)
            before, after = (walk.rows(right, side, self.right_columns, where) for side in (earlier, later))
            rows = right.read_dates(right.dates(span), self.right_columns, where)
            return self.kernel(left, pa.concat_tables([*before, rows, *after]))

        def with_other_dates(left: pa.Table, own: pa.Table) -> pa.Table:
            rows = [*self._around(left, right, earlier), own, *self._around(left, right, later)]
            return self.kernel(left, pa.concat_tables(rows))

        if not span.is_one_date or right.parted != self.by[0] or left["time"].null_count:
            return with_other_dates(left, right.read_dates(right.dates(span), self.right_columns, where))
        own = right.read_parted(span.first, self.right_columns, where)
        joined = self.kernel(left, own)
        if not (right.dates(earlier) or right.dates(later)):
            return joined
        runs = _Runs(own, self.by[0], left)
        again = runs.unsettled(self.reach, right.time_range(earlier)[1], right.time_range(later)[0])
        if not len(again):
            return joined
        redone = with_other_dates(left.take(again), own.table.take(runs.rows_near(again, self.reach)))
        return _patched(joined, again, redone, left.num_columns)

    def stays_in_date(self, right: Table) -> bool:
        """A time of day, as kdb+ tables often have, says nothing of which of two dates' rows came first."""
        if "date" in self.by and not right.info.own_date:
            return True
        return self.on in right.schema.names and pa.types.is_duration(right.schema.field(self.on).type)

    def is_indexed(self, *schemas: pa.Schema) -> bool:
        """Whether a part can find a key's rows around a time without reading the rest."""
        return (self.on, len(self.by)) == ("time", 1) and all(
            is_timed(schema) and self.by[0] in schema.names and is_text(schema.field(self.by[0]).type)
            for schema in schemas
        )

    def _around(self, left: pa.Table, right: Table, span: Span) -> list[pa.Table]:
        """The rows of the dates in `span` that the left rows can reach."""
        key, reach, columns = self.by[0], self.reach, self.right_columns
        found = [right.schema_of(columns).empty_table()]
        first, last = (time.value for time in pc.min_max(left["time"]).values())
        if first is None or not right.dates(span):
            return found
        earliest, least, most, latest = reach.bounds(first, last)
        keys = {key: left[key].cast(pa.large_string()).unique().drop_null().to_pylist()}
        if reach.before:
            found += self._last_before(right, span, keys[key], (earliest, clamped(least - 1)))
        within = Where(keys, {"time": (least, most)})
        found += [right.read(date, columns, within) for date in right.dates(span, (least, most))]
        if reach.after:
            times = clamped(most + 1), latest
            found.append(project(right.edges(span, Where(keys, {"time": times}), False, key), columns))
        return found

    def _last_before(
        self, right: Table, span: Span, keys: list[str], times: tuple[int, int]
    ) -> list[pa.Table]:
        key, searches = self.by[0], [(span, keys)]
        until = span.last if span.first is None else None
        if until and (known := list(self.absent.keys() & keys)):
            since = min(self.absent[name] for name in known) + _DAY
            searches = [(span, list(set(keys).difference(known))), (Span(since, until), known)]
        found = [
            project(right.edges(dates, Where({key: names}, {"time": times}), True, key), self.right_columns)
            for dates, names in searches
            if names
        ]
        saw_every_row = times[0] == EARLIEST and right.time_range(span)[1] <= times[1]
        if until and saw_every_row and sum(map(len, found)) < len(keys):
            missing = set(keys).difference(*(rows[key].to_pylist() for rows in found))
            self.absent.update(dict.fromkeys(missing, until))
        return found


class _Runs:
    """For each left row, the run of the right table that holds its symbol."""

    def __init__(self, right: Parted, key: str, left: pa.Table) -> None:
        keys = encode(left[key])
        places = pc.index_in(keys.labels.cast(pa.string()), whole(right.table[key]).dictionary)
        nowhere = len(right.offsets) - 1
        codes = np.append(numbers(places.fill_null(nowhere)), nowhere)  # the last is for null symbols
        offsets = np.append(right.offsets, right.offsets[-1])
        self._starts, self._stops = offsets[codes], offsets[codes + 1]
        self._codes, self._times = frozen(keys.codes), frozen(numbers(left["time"]))
        self._right_times = frozen(numbers(right.table["time"]))

    def unsettled(self, reach: Reach, earlier_ends: int, later_begins: int) -> np.ndarray:
        """The left rows that reach a time of another date, or past this date's rows towards one."""
        heads, tails = np.full(len(self._starts), earlier_ends), np.full(len(self._starts), later_begins)
        runs = self._right_times, self._starts, self._stops
        if reach.before and earlier_ends > EARLIEST:
            _first_times(*runs, earlier_ends, heads)
        if reach.after and later_begins < LATEST:
            _last_times(*runs, later_begins, tails)
        return _outside(self._codes, self._times, _shifted(heads, -reach.start), _shifted(tails, -reach.end))

    def rows_near(self, rows: np.ndarray, reach: Reach) -> np.ndarray:
        """The right rows that these left rows reach, and one more on either side."""
        codes, times = self._codes[rows], self._times[rows]
        starts, stops = self._starts[codes], self._stops[codes]
        _narrow_each(
            self._right_times, starts, stops, _shifted(times, reach.start), _shifted(times, reach.end)
        )
        order = np.argsort(starts, kind="stable")
        starts, stops = starts[order], np.maximum.accumulate(stops[order])
        return rows_of(np.maximum(starts, np.r_[0, stops[:-1]]), stops)


def _shifted(times: np.ndarray, by: int) -> np.ndarray:
    """Saturates, where NumPy would wrap."""
    by = max(-LATEST, min(by, LATEST))
    return np.clip(times, clamped(EARLIEST - by), clamped(LATEST - by)) + by


def _patched(joined: pa.Table, rows: np.ndarray, redone: pa.Table, unchanged: int) -> pa.Table:
    sources = np.arange(len(joined), dtype=np.int32)
    sources[rows] = np.arange(len(joined), len(joined) + len(rows))
    for place in range(unchanged, joined.num_columns):
        old, new = joined.column(place), redone.column(place)
        column = gather(pa.chunked_array([*old.chunks, *new.cast(old.type).chunks]), sources)
        joined = joined.set_column(place, joined.field(place), column)
    return joined


@kernel
def _first_times(
    times: np.ndarray, starts: np.ndarray, stops: np.ndarray, least: int, out: np.ndarray
) -> None:
    for run in range(len(starts)):
        row = starts[run] + count_below(times[starts[run] : stops[run]], least, False)
        out[run] = times[row] if row < stops[run] else LATEST


@kernel
def _last_times(times: np.ndarray, starts: np.ndarray, stops: np.ndarray, most: int, out: np.ndarray) -> None:
    for run in range(len(starts)):
        row = starts[run] + count_below(times[starts[run] : stops[run]], most, True)
        out[run] = times[row - 1] if row > starts[run] else EARLIEST


@kernel
def _outside(codes: np.ndarray, times: np.ndarray, heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
    rows, count = np.empty(len(codes), np.int64), 0
    for row in range(len(codes)):
        code = codes[row] if 0 <= codes[row] < len(heads) else len(heads) - 1
        if times[row] <= heads[code] or times[row] >= tails[code]:
            rows[count] = row
            count += 1
    return rows[:count]


@kernel
def _narrow_each(
    times: np.ndarray, starts: np.ndarray, stops: np.ndarray, least: np.ndarray, most: np.ndarray
) -> None:
    for row in range(len(starts)):
        start, run = starts[row], times[starts[row] : stops[row]]
        starts[row] = start + max(0, count_below(run, least[row], False) - 1)
        stops[row] = start + min(len(run), count_below(run, most[row], True) + 1)
