"""The kernels by table name.

Each takes its kernel's options, the `date`, `syms`, `start` and `end` of `select`, and an `executor`.
"""

from __future__ import annotations

import datetime as dt
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hdb import kernels
from hdb.analytics.joins import Join
from hdb.analytics.reach import Reach
from hdb.analytics.scatter import for_each_date
from hdb.analytics.summaries import combined_bars
from hdb.kernels.columns.source import key_names
from hdb.kernels.runtime.loops import clamped
from hdb.queries.arguments import ALL_DATES, Span, texts
from hdb.queries.namespace import Tables, selection
from hdb.queries.table import ALL_TIME, Table
from hdb.storage.piece import EVERYTHING, Where, is_timed
from tick.errors import DataError
from tick.values.schema import TYPES, suggest
from tick.values.tables import is_column
from tick.values.times import nanoseconds

_RUN_ROWS = 1 << 19  # small dates share a kernel call, up to this many rows
_SELECTING = ("date", "syms", "start", "end", "executor")
Kernel = Callable[..., pa.Table]
Dates = Sequence[dt.date | None]
Task = Callable[[Table, Dates, Where], pa.Table]


class _Call:
    """One kernel over a table's dates. `options` has the kernel's defaults filled in."""

    def __init__(self, tables: Tables, table: str, kernel: Callable[..., Any], given: dict[str, Any]) -> None:
        self.tables, self.name, self.table = tables, table, tables.table(table)
        parameters = inspect.signature(kernel).parameters.values()
        self.options = {each.name: each.default for each in parameters if each.default is not each.empty}
        for name in given.keys() - self.options.keys() - set(_SELECTING):
            known = [*_SELECTING, *self.options]
            raise DataError(f"{kernel.__name__} has no argument {name!r}{suggest(name, known)}")
        self.options |= {name: value for name, value in given.items() if name not in _SELECTING}
        date, syms, start, end, self._executor = map(given.get, _SELECTING)
        self.span, self.where = selection(self.table, date, syms, start, end, given.get("zone"))
        self._label = kernel.__name__

    def dates(self, where: Where) -> list[dt.date | None]:
        return self.table.dates(self.span, where.ranges.get("time", ALL_TIME))

    def each(self, task: Task, sized_by: Sequence[Table] = ()) -> list[pa.Table]:
        """`task` for each date or, if the tables `sized_by` are small there, for several together.

        With no dates it runs for no rows, so that the answer has its columns.
        """
        tables, name, where = self.tables, self.name, self.where
        if not (dates := self.dates(where)):
            return [task(Table(self.table.info, None), [None], where)]
        if self._executor is None:
            runs = _runs(dates, sized_by)
            return for_each_date(lambda run: task(self.table, run, where), runs, None, self._label)
        return for_each_date(
            lambda date: task(tables.table(name), [date], where), dates, self._executor, self._label
        )

    def columns(self, table: Table, *options: str) -> list[str]:
        """The table's columns among the keys and those that the options name. The kernel reports the rest."""
        names = [*key_names(self.options["by"]), *(self.options[option] for option in options)]
        return [name for name in table.schema.names if name in names] or table.schema.names

    def join(
        self,
        right: str,
        kernel: Kernel,
        reach: Reach,
        columns: Any,
        needed: Sequence[str] | None,
    ) -> pa.Table:
        tables, source, on, by = (
            self.tables,
            self.tables.table(right),
            self.options["on"],
            key_names(self.options["by"]),
        )
        right_columns = source.schema.names
        if needed is not None:
            right_columns = source.schema_of(list(dict.fromkeys([on, *by, *needed]))).names
        left_columns = (
            self.table.schema.names
            if columns is None
            else texts([on, *by, *texts(columns, "columns")], "columns")
        )
        join = Join(kernel, reach, on, by, right_columns, {})
        sized_by = [] if join.stays_in_date(source) else [self.table, source]
        shared = {
            key: values
            for key, values in self.where.values.items()
            if key in by and key in source.schema.names
        }
        right_where = Where(shared, {}) if shared else EVERYTHING
        local = None if self._executor else source

        def task(table: Table, dates: Dates, where: Where) -> pa.Table:
            rows = table.read_dates(dates, left_columns, where)
            return join.of_dates(rows, Span(dates[0], dates[-1]), local or tables.table(right), right_where)

        return pa.concat_tables(self.each(task, sized_by), promote_options="permissive")


def _runs(dates: Dates, tables: Sequence[Table]) -> Sequence[Dates]:
    def is_small(span: Span) -> bool:
        counts = [table.row_count(span) for table in tables]
        return bool(counts) and None not in counts and sum(filter(None, counts)) <= _RUN_ROWS

    runs = [[dates[0]]]
    for date in dates[1:]:
        if is_small(Span(runs[-1][0], date)):
            runs[-1].append(date)
        else:
            runs.append([date])
    return runs


class Analytics:
    def _tables(self) -> Tables:
        raise NotImplementedError

    def map_dates(
        self,
        function: Callable[[Any, dt.date], Any],
        table: str | None = None,
        date: Any = None,
        executor: Any = None,
    ) -> dict[dt.date, Any]:
        """`function(snapshot, date)` for each date that the table, or any table, has rows on."""
        tables = self._tables()
        sources = [tables.table(name) for name in (tables.names() if table is None else [table])]
        partitioned = [
            source for source in sources if table is not None or source.info.method == "partitioned"
        ]
        dates = sorted(
            {day for source in partitioned for day in source.dates(selection(source, date)[0]) if day}
        )
        return dict(
            zip(
                dates,
                for_each_date(functools.partial(function, tables), dates, executor, "dates"),
                strict=True,
            )
        )

    def asof_join(
        self, left: str, right: str, columns: Any = None, right_columns: Any = None, **options: Any
    ) -> pa.Table:
        """As `hdb.asof_join`. The selection is of the left table; a match may be from any date."""
        call = _Call(self._tables(), left, kernels.asof_join, options)
        direction = call.options["direction"]
        reach = Reach(0, 0, direction != "forward", direction != "backward", _tolerance(call))
        needed = None if right_columns is None else texts(right_columns, "right_columns")
        return call.join(right, functools.partial(kernels.asof_join, **call.options), reach, columns, needed)

    def window_join(
        self,
        left: str,
        right: str,
        window: Any,
        aggs: Mapping[str, Sequence[str]],
        columns: Any = None,
        **options: Any,
    ) -> pa.Table:
        """As `hdb.window_join`. A window may reach into other dates."""
        call = _Call(self._tables(), left, kernels.window_join, options)
        kernel: Kernel = functools.partial(kernels.window_join, window=window, aggs=aggs, **call.options)
        kernel(call.table.schema.empty_table(), call.tables.table(right).schema.empty_table())  # checks both
        reach = Reach(nanoseconds(window[0]), nanoseconds(window[1]), bool(call.options["prevailing"]))
        return call.join(right, kernel, reach, columns, [name for spec in aggs.values() for name in spec[1:]])

    def markouts(
        self, trades: str, quotes: str, horizons: Any, columns: Any = None, **options: Any
    ) -> pa.Table:
        """As `hdb.markouts`. The data ends with the last date asked for, or reached by a horizon."""
        call = _Call(self._tables(), trades, kernels.markouts, options)
        offsets = list(map(nanoseconds, horizons if is_column(horizons) else [horizons])) or [0]
        source = call.tables.table(quotes)
        if call.options["until"] is None and call.options["on"] == "time" and is_timed(source.schema):
            span = call.span if source.info.method == "partitioned" else ALL_DATES
            latest = clamped(call.table.time_range(call.span)[1] + max(offsets))
            if span.last and (reached := source.dates(span._replace(last=None), (ALL_TIME[0], latest))):
                span = span._replace(last=max(span.last, reached[-1] or span.last))
            call.options["until"] = source.time_range(span._replace(first=None))[1]
        kernel: Kernel = functools.partial(kernels.markouts, horizons=horizons, **call.options)
        reach = Reach(min(offsets), max(offsets), True, False, _tolerance(call))
        return call.join(quotes, kernel, reach, columns, [call.options["bid"], call.options["ask"]])

    def bars(self, table: str, every: Any, **options: Any) -> pa.Table:
        """As `hdb.bars`. `fill` fills within each date, and not the night between two."""
        call = _Call(self._tables(), table, kernels.bars, options)
        names, on = call.columns(call.table, "on", "price", "size"), call.options["on"]
        kernel: Kernel = functools.partial(kernels.bars, every=every, **call.options)

        def between(start: int, end: int) -> pa.Table:
            where = call.where.intersection(Where({}, {on: (start, end - 1)}))
            return kernel(call.table.read_dates(call.dates(where), names, where), fill=False)

        days = call.each(
            lambda table, dates, where: kernel(table.read_for_kernel(dates, names, where)),
            [] if call.options["fill"] else [call.table],
        )
        return combined_bars(days, key_names(call.options["by"]), on, between)

    def quote_stats(self, table: str, **options: Any) -> pa.Table:
        """As `hdb.quote_stats`, for each date, which is the first column."""
        call = _Call(self._tables(), table, kernels.quote_stats, options)
        names = call.columns(call.table, "on", "bid", "ask")
        kernel: Kernel = functools.partial(kernels.quote_stats, **call.options)

        by = key_names(call.options["by"])
        dated = call.table.info.method == "partitioned" and "date" not in by

        def task(table: Table, dates: Dates, where: Where) -> pa.Table:
            if len(dates) > 1:
                return kernel(
                    table.read_dates(dates, texts(["date", *names], "columns"), where), by=["date", *by]
                )
            [date], stats = dates, kernel(table.read_for_kernel(dates, names, where))
            if not dated or "date" in stats.column_names:
                return stats
            stats = stats.add_column(0, "date", pa.repeat(pa.scalar(date, TYPES["date"]), len(stats)))
            return stats if date else stats.slice(0, 0)

        # With no key, even a date with no selected rows has its row, so it needs a call of its own.
        together = by and dated and not call.table.info.own_date
        return pa.concat_tables(call.each(task, [call.table] if together else []))

    def contains(self, table: str, column: str, needle: str, columns: Any = None, **options: Any) -> pa.Table:
        """The rows whose `column` holds `needle`."""
        return self._search(table, column, needle, columns, options, with_positions=False)

    def find(self, table: str, column: str, needle: str, columns: Any = None, **options: Any) -> pa.Table:
        """As `contains`, with each row's `positions` of the matches."""
        return self._search(table, column, needle, columns, options, with_positions=True)

    def _search(
        self,
        table: str,
        column: str,
        needle: str,
        columns: Any,
        options: dict[str, Any],
        with_positions: bool,
    ) -> pa.Table:
        call = _Call(self._tables(), table, kernels.find if with_positions else kernels.contains, options)
        names = call.table.schema.names if columns is None else texts(columns, "columns")
        options = call.options

        def task(table: Table, dates: Dates, where: Where) -> pa.Table:
            rows = table.read_dates(dates, texts([*names, column], "columns"), where)
            rows = rows.take(np.flatnonzero(kernels.contains(rows[column], needle, **options)))
            found = rows.select(names)
            if with_positions:
                return found.append_column("positions", kernels.find(rows[column], needle, **options))
            return found

        return pa.concat_tables(call.each(task, [call.table]))


def _tolerance(call: _Call) -> int | None:
    return None if call.options["tolerance"] is None else nanoseconds(call.options["tolerance"])
