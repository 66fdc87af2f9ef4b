"""The rows of other dates that a join can reach, when its keys or its clock have no index in the parts."""

from __future__ import annotations

import datetime as dt
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.columns.keys import combine
from hdb.kernels.columns.source import Source, time_scale
from hdb.kernels.columns.views import from_numbers, numbers, valid_mask
from hdb.kernels.joins.pairing import Pairing
from hdb.kernels.runtime.loops import EARLIEST, LATEST, clamped
from hdb.queries.arguments import Span
from hdb.queries.table import ALL_TIME, Table
from hdb.storage.piece import EVERYTHING, Where, is_timed
from tick.values.schema import TYPES
from tick.values.tables import is_text


class Reach(NamedTuple):
    """A left row needs the right rows from `start` to `end` after it, and maybe one on either side."""

    start: int = 0
    end: int = 0
    before: bool = False
    after: bool = False
    tolerance: int | None = None

    def bounds(self, first: int, last: int) -> tuple[int, int, int, int]:
        """For left rows from `first` to `last`: their window, and around it how far a neighbour may lie."""
        least, most = first + self.start, last + self.end
        slack = 2**64 if self.tolerance is None else self.tolerance
        earliest, latest = least - slack * self.before, most + slack * self.after
        return clamped(earliest), clamped(least), clamped(most), clamped(latest)


class Walk:
    """Reads dates one by one, away from the left rows' own, until no other can change a match."""

    def __init__(self, left: pa.Table, on: str, by: list[str], reach: Reach) -> None:
        self._on, self._by = on, by
        source = Source(left, "left")
        times = numbers(_clock(source, on).drop_null())
        examples = _row_of_each_key(source, by)
        self._keys = left.select(by or [on]).take(examples if len(times) else examples[:0])
        self._bounds = reach.bounds(int(times.min(initial=LATEST)), int(times.max(initial=EARLIEST)))

    def rows(self, right: Table, span: Span, columns: list[str], where: Where) -> list[pa.Table]:
        """Those of the dates in `span`, which is open at one end, in order of date."""
        earliest, least, most, latest = self._bounds
        backward, indexed = span.first is None, self._on == "time" and is_timed(right.schema)
        if indexed:
            where = where.intersection(Where({}, {"time": (earliest, latest)}))
        before, after = np.full(len(self._keys), earliest), np.full(len(self._keys), latest)
        found, (low, high) = [], ALL_TIME
        for date in right.dates(span, where.ranges.get("time", ALL_TIME))[:: -1 if backward else 1]:
            if indexed:
                low, high = right.time_range(Span(None, date) if backward else Span(date, None))
            unsettled = self._keys.filter((before <= high) & (low <= after))
            if not len(unsettled):
                break
            if not len(unsettled := _listed(unsettled, self._by, right, date)):
                continue
            rows = right.read(date, columns, where.intersection(_only(unsettled, self._by, right)))
            source = Source(rows, "right")
            clock = _clock(source, self._on)
            times, valid = numbers(clock), valid_mask(clock)
            kept = valid & (least <= times) & (times <= most)
            for nearest, forward, nearer in ((before, False, np.maximum), (after, True, np.minimum)):
                if (latest > most) if forward else (earliest < least):
                    matches = self._pairing(most + 1 if forward else least - 1, source, clock).match(
                        0, forward
                    )
                    hits = matches >= 0
                    kept[matches[hits]] = True
                    nearest[hits] = nearer(nearest[hits], times[matches[hits]])
            found.append(rows.filter(kept))
            if valid.any():  # any other clock is taken to rise with the dates
                low, high = (low, int(times[valid].min())) if backward else (int(times[valid].max()), high)
        return found[:: -1 if backward else 1]

    def _pairing(self, time: int, right: Source, clock: pa.Array) -> Pairing:
        """Of each left key, at one time, with the right rows."""
        times = np.full(len(self._keys), time)
        left = pa.table([*(self._keys[name] for name in self._by), times], [*self._by, self._on])
        rows = pa.table([*map(right.column, self._by), clock], left.column_names)
        return Pairing(Source(left, "left"), Source(rows, "right"), self._on, self._by)


def _clock(source: Source, on: str) -> pa.Array:
    """As nanoseconds."""
    column = source.time_column(on)
    _, unit = time_scale(column.type) or ("", 1)
    valid = valid_mask(column) if column.null_count else None
    return from_numbers(source.integers(on, column, unit), pa.int64(), valid)


def _row_of_each_key(source: Source, by: list[str]) -> np.ndarray:
    if not by:
        return np.zeros(1, np.int64)
    codes, count = combine([(codes, len(labels)) for codes, labels in map(source.keys, by)], False)
    rows = np.full(count + 1, -1)
    rows[codes] = np.arange(len(codes))
    return rows[:count][rows[:count] >= 0]


def _listed(keys: pa.Table, by: list[str], right: Table, date: dt.date | None) -> pa.Table:
    """Less those with a symbol that the date lacks, such as a venue that never quotes. It reads no row."""
    names = [
        f.name
        for f in right.schema
        if f.name in by and is_text(keys[f.name].type) and f.type == TYPES["symbol"]
    ]
    pieces = list(right.scan(date, names, EVERYTHING)) if names else []
    for name in names:
        labels = [chunk.dictionary for piece in pieces for chunk in piece[name].chunks]
        keys = keys.filter(pc.is_in(keys[name].cast(pa.string()), pa.chunked_array(labels, pa.string())))
    return keys


def _only(keys: pa.Table, by: list[str], right: Table) -> Where:
    """The test of the right table's parted symbols that these keys allow."""
    name = right.parted
    if name not in by or not (is_text(keys[name].type) and is_text(right.schema.field(name).type)):
        return Where({}, {})
    return Where({name: keys[name].cast(pa.large_string()).unique().to_pylist()}, {})
