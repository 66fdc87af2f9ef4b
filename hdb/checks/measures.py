"""Measures one table's day. Each scan is made once, however many rules need it."""

from __future__ import annotations

import contextlib
import datetime as dt
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.checks import scans
from hdb.checks.calendar import Session
from hdb.checks.medians import medians
from hdb.checks.rules import Measure
from hdb.kernels.columns.gather import gather
from hdb.kernels.columns.keys import combine, encode
from hdb.kernels.columns.ordering import order_by
from hdb.kernels.columns.source import Source, floats
from hdb.kernels.columns.views import numbers, valid_mask
from hdb.kernels.runtime.pool import run
from hdb.queries.matching import matching
from hdb.queries.snapshot import Snapshot
from hdb.storage.catalog import TableInfo
from hdb.storage.piece import is_timed
from tick.errors import DataError
from tick.values.tables import Column, whole
from tick.values.times import SECOND

T = TypeVar("T")
_ZERO_WITHOUT_ROWS = ("count", "sum", "duplicates", "crossed", "gap")


class Measured(NamedTuple):
    """A value for each key that has rows. It is NaN if their values are all missing."""

    keys: pa.Array
    values: np.ndarray


class _Remembering:
    def __init__(self) -> None:
        self._known: dict[Any, Any] = {}

    def once(self, question: Any, answer: Callable[[], T]) -> T:
        if question not in self._known:
            self._known[question] = answer()
        return self._known[question]


class _Groups(_Remembering):
    """Group `i` is the rows `edges[i]:edges[i + 1]` of each column, in order of time."""

    def __init__(self, keys: pa.Array, edges: np.ndarray, read: Callable[[str], Column]) -> None:
        super().__init__()
        self.keys, self.edges, self.sizes, self._read = keys, edges, np.diff(edges), read

    def column(self, name: str) -> Column:
        return self.once(name, lambda: self._read(name))

    def tally(self, name: str) -> scans.Tally:
        return self.once(("tally", name), lambda: scans.tally(self.column(name), self.edges))

    def count(self, rows: np.ndarray) -> np.ndarray:
        """How many of these ascending rows each group has."""
        return np.diff(rows.searchsorted(self.edges))

    def rows_where(self, test: Callable[[slice], np.ndarray]) -> np.ndarray:
        found = run(lambda p: p[0] + np.flatnonzero(test(slice(*p))), scans.pieces(0, self.edges[-1]))
        return np.concatenate([np.empty(0, np.int64), *found])


class Day(_Remembering):
    """A table with no dates is measured whole."""

    def __init__(
        self, snapshot: Snapshot, measures: Sequence[Measure], date: dt.date, session: Session | None
    ) -> None:
        super().__init__()
        self._table, self._date, self._session = snapshot.table(measures[0].table), date, session
        self._timed = is_timed(self._table.schema)
        self._order = [name for name in (self._table.parted, self._timed and "time") if name]
        wanted = {*self._order, self._table.schema.names[0]}
        for measure in measures:
            with contextlib.suppress(DataError):  # `measure` reports it
                wanted.update(self._columns_read(measure))
        day = date if self._table.info.method == "partitioned" else None
        self._rows = snapshot.select(self._table.name, date=day, columns=sorted(wanted))
        self._source = Source(self._rows, self._table.name)

    def _columns_of(self, measure: Measure) -> Sequence[str]:
        whole_rows = measure.metric == "duplicates" and not measure.columns
        return self._table.schema.names if whole_rows else measure.columns

    def _mentioned(self, where: str) -> list[str]:
        words = set(re.findall(r"\w+", where.lower()))
        dated = ["date"] * (self._table.info.method == "partitioned")
        return [name for name in dict.fromkeys([*self._table.schema.names, *dated]) if name.lower() in words]

    def _columns_read(self, measure: Measure) -> list[str]:
        names = [*self._columns_of(measure), *measure.by, *self._mentioned(measure.where)]
        return self._table.schema_of(names).names

    def measure(self, measure: Measure) -> Measured:
        return self.once(measure, lambda: self._measure(measure))

    def _measure(self, measure: Measure) -> Measured:
        self._columns_read(measure)
        metric, columns, total = measure.metric, self._columns_of(measure), not measure.by
        if metric not in ("count", "nulls", "duplicates", "gap"):
            for name in columns:
                self._source.number_column(name)
        if not len(self._rows):
            counted = int(total and metric == "count")
            return Measured(pa.array([""] * counted, pa.string()), np.zeros(counted))
        # A total is added up from the table's own runs, so it shares their scans.
        by, parted = measure.by, self._table.parted
        if total and parted and (metric != "duplicates" or parted in columns):
            by = (parted,)
        groups = self._groups(by, measure.where)
        with np.errstate(invalid="ignore", divide="ignore"):
            values = self._values(groups, metric, columns, total).astype(np.float64)
        keys, sizes = (pa.array([""]), groups.edges[-1:]) if total else (groups.keys, groups.sizes)
        if metric in _ZERO_WITHOUT_ROWS or sizes.all():
            return Measured(keys, values)
        return Measured(keys.filter(sizes > 0), values[sizes > 0])

    def _values(self, groups: _Groups, metric: str, columns: Sequence[str], total: bool) -> np.ndarray:
        def fold(values: np.ndarray, how: np.ufunc = np.add) -> np.ndarray:
            return how.reduce(values, keepdims=True) if total else values

        if metric == "gap":
            return self._gaps(groups, total) / SECOND
        if metric == "duplicates":
            return fold(groups.once((metric, *columns), lambda: self._duplicates(groups, columns)))
        if metric == "crossed":
            return fold(groups.once((metric, *columns), lambda: _crossed(groups, *columns)))
        if metric == "median":
            return medians(groups.column(columns[0]), groups.edges[[0, -1]] if total else groups.edges)
        sizes = fold(groups.sizes)
        if metric in ("count", "nulls"):
            present = fold(_present(groups, columns[0])) if columns else sizes
            return present if metric == "count" else (sizes - present) / sizes
        tally = groups.tally(columns[0])
        present = fold(tally.present)
        if metric == "last":
            values = self._last(groups, columns[0], total)
        elif metric in ("min", "max"):
            values = fold(tally.min, np.minimum) if metric == "min" else fold(tally.max, np.maximum)
        else:
            values = fold(tally.sum) / (present if metric == "mean" else 1)
        return np.where((present > 0) | (sizes == 0), values, np.nan)

    def _last(self, groups: _Groups, name: str, total: bool) -> np.ndarray:
        rows = groups.tally(name).last_row.astype(np.int32)
        if total:
            rows = np.append(np.int32(-1), rows[rows >= 0])
            times = numbers(groups.column("time"))[rows[1:]] if self._timed else rows[1:]
            rows = rows[len(times) - int(times[::-1].argmax()) if len(times) else 0 :][:1]
        return floats(gather(groups.column(name), rows))

    def _gaps(self, groups: _Groups, total: bool) -> np.ndarray:
        if not self._timed or groups.column("time").null_count:
            raise DataError("gap needs a timestamp column called time, with no nulls")
        times = numbers(groups.column("time"))
        session = self._session or Session(int(numbers(self._rows["time"]).min()), int(times.max(initial=0)))
        session = session._replace(close=max(session.open, session.close))
        if total:
            times = scans.outline(times, session)
        return scans.longest_gaps(times, np.array([0, len(times)]) if total else groups.edges, session)

    def _duplicates(self, groups: _Groups, columns: Sequence[str]) -> np.ndarray:
        """Rows equal to an earlier one of their group. With `time` among the columns, only ties can be."""
        if self._timed and "time" in columns and not groups.column("time").null_count:
            times = numbers(groups.column("time"))
            later = times[1:]
            tied = groups.rows_where(lambda piece: later[piece] == times[piece][: len(later[piece])])
            rows = np.union1d(tied, tied + 1)
        else:
            rows = np.arange(groups.edges[-1])
        counts = groups.count(rows)
        compared = [np.repeat(np.arange(len(counts), dtype=np.int32), counts)]
        for name in columns:
            column = gather(groups.column(name), rows.astype(np.int32))
            compared.append(encode(column).codes if pa.types.is_dictionary(column.type) else column)
        names = list(map(str, range(len(compared))))
        distinct = pa.table(compared, names=names).group_by(names).aggregate([])
        return counts - np.bincount(numbers(distinct[names[0]]), minlength=len(counts))

    def _groups(self, by: tuple[str, ...], where: str) -> _Groups:
        if where:
            dated, names = re.sub(r"\$date\b", f"DATE '{self._date}'", where), self._mentioned(where)
            return self.once((by, where), lambda: _filtered(self._groups(by, ""), dated, names))
        return self.once((by, where), lambda: self._grouped(by))

    def _grouped(self, by: tuple[str, ...]) -> _Groups:
        keys = [(codes, len(labels)) for codes, labels in map(self._source.keys, by)]
        codes, count = combine(keys, null_is_a_value=True) if by else (np.zeros(len(self._rows), np.int32), 1)
        moved = None
        if by == (self._table.parted,):
            edges = np.zeros(count + 2, np.int64)
            edges = edges[: 1 + scans.find_runs(codes, edges[1:])]
        else:
            times = self._source.integers("time", self._rows["time"]) if self._timed else None
            ordering = order_by(codes, count, np.zeros(len(codes), np.int64) if times is None else times)
            edges, moved = ordering.edges.astype(np.int64), ordering.rows
        firsts = edges[:-1].astype(np.int32) if moved is None else moved[edges[:-1]]
        labels = [gather(self._rows[name], firsts).cast(pa.string()).fill_null("(null)") for name in by]
        names = pc.binary_join_element_wise(*labels, ", ") if by else pa.array([""])
        return _Groups(
            whole(names),
            edges,
            lambda name: self._rows[name] if moved is None else gather(self._rows[name], moved),
        )


def rows_meeting(rows: pa.Table, where: str) -> Column:
    return matching(TableInfo("checked", rows.schema, "flat", None, None), None, [rows], where)


def _filtered(groups: _Groups, where: str, names: Sequence[str]) -> _Groups:
    """A group with no matching row stays, so that a count of bad rows can be zero."""
    columns = {name: groups.column(name) for name in names} or {"_": pa.nulls(groups.edges[-1], pa.int8())}
    mask = rows_meeting(pa.table(columns), where)
    sizes = np.add.reduceat(np.asarray(mask), groups.edges[:-1], dtype=np.int64)
    return _Groups(groups.keys, np.append(0, sizes.cumsum()), lambda name: groups.column(name).filter(mask))


def _present(groups: _Groups, name: str) -> np.ndarray:
    column = groups.column(name)
    if pa.types.is_floating(column.type):
        return groups.tally(name).present
    if not column.null_count:
        return groups.sizes
    return groups.sizes - groups.count(groups.rows_where(lambda piece: ~valid_mask(column[piece])))


def _crossed(groups: _Groups, bid: str, ask: str) -> np.ndarray:
    def test(piece: slice) -> np.ndarray:
        bids, asks = (scans.values_of(groups.column(name)[piece]) for name in (bid, ask))
        return (bids > asks) & (asks != 0)  # feeds send zero for an empty side

    return groups.count(groups.rows_where(test))
