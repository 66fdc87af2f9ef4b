"""One table within a snapshot: its stored parts, and then its live rows."""

from __future__ import annotations

import datetime as dt
import functools
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels import Parted
from hdb.kernels.columns.keys import encode
from hdb.kernels.columns.views import filled, from_numbers, numbers
from hdb.queries.arguments import ALL_DATES, Span
from hdb.queries.part_index import ALL_TIME, PartIndex, places_in
from hdb.storage.catalog import Catalog, PartInfo, TableInfo
from hdb.storage.opening import open_part
from hdb.storage.part import Part
from hdb.storage.parting import Parting
from hdb.storage.piece import SEQ, Piece, Where, conform, is_timed, project, time_range
from hdb.storage.unordered import Unordered, one_per_key
from tick.errors import DataError
from tick.values.schema import TYPES, suggest
from tick.values.tables import is_text, whole
from tick.values.times import day_number

# Enough for a join of two tables on two dates. More would keep a long scan's pages in memory.
_OPEN_PARTS = 4


class LiveRows(NamedTuple):
    """Rows not yet written, in arrival order. `last[code]` is that symbol's latest row, or -1."""

    date: dt.date
    table: str
    rows: pa.Table
    last: np.ndarray | None = None


class Table:
    def __init__(
        self, info: TableInfo, catalog: Catalog | None, spilled: bool = False, live: Sequence[LiveRows] = ()
    ) -> None:
        self.info, self.name, self.schema = info, info.name, info.schema
        self.parted = info.attr_column if info.attr == "parted" else None
        self._catalog, self._spilled, self._live = catalog, spilled, live

    @property
    def key(self) -> str:
        """The column that `syms=` and `last` go by."""
        for name in ("sym", self.info.attr_column):
            if name and name in self.schema.names and is_text(self.schema.field(name).type):
                return name
        raise DataError(
            f"table {self.name!r} has no symbols: no text column called sym, nor an attribute on one"
        )

    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        """Besides its own columns, every table has `seq` and a partitioned one has `date`."""
        names = self.schema.names
        if columns == names:
            return self.schema
        added = {"seq": pa.int64(), SEQ: pa.int64()}
        if self.info.method == "partitioned":
            added["date"] = TYPES["date"]
        for name in columns:
            if name not in names and name not in added:
                raise DataError(f"table {self.name!r} has no column {name!r}{suggest(name, names)}")
        return pa.schema(
            [self.schema.field(name) if name in names else (name, added[name]) for name in columns]
        )

    def _index(self, span: Span) -> PartIndex:
        """A question about one date reads only that date from the catalog, unless all are known already."""
        if not (catalog := self._catalog):
            return PartIndex([])

        def read(span: Span) -> PartIndex:
            return PartIndex([p for p in catalog.parts(self.name, *span) if self._spilled or not p.spilled])

        key = "parts", self.name, self._spilled
        if span.is_one_date and key not in catalog.kept:
            return catalog.remember((*key, span), lambda: read(span))
        return catalog.keep(key, lambda: read(ALL_DATES))

    def parts(self, span: Span = ALL_DATES, times: tuple[int, int] = ALL_TIME) -> list[PartInfo]:
        return self._index(span).parts(span, times)

    def files(self, span: Span) -> list[Path]:
        if not self._catalog:
            raise DataError(f"table {self.name!r} is not in files on this machine")
        return [Path(self._catalog.root, part.path) for part in self.parts(span)]

    def open(self, part: PartInfo) -> Piece:
        assert self._catalog
        recent: deque[tuple[str, Piece]] = self._catalog.keep("open", lambda: deque(maxlen=_OPEN_PARTS))
        for path, piece in tuple(recent):
            if path == part.path:
                return piece
        piece = open_part(f"{self._catalog.root}/{part.path}")
        recent.append((part.path, piece))
        return piece

    def dates(self, span: Span = ALL_DATES, times: tuple[int, int] = ALL_TIME) -> list[dt.date | None]:
        """The dates that may have rows within `times`. A table that is not partitioned has the date None."""
        if times == ALL_TIME and not span.is_one_date and self.info.method == "partitioned":
            return self._every_date[places_in(self._every_date, span)]
        return self._dates_with_rows(span, times)

    def _dates_with_rows(self, span: Span, times: tuple[int, int]) -> list[Any]:
        dates = {part.date for part in self.parts(span, times)}
        dates.update(live.date for live in self._live if len(live.rows) and span.holds(live.date))
        return sorted(dates)  # type: ignore[type-var]

    @functools.cached_property
    def _every_date(self) -> list[Any]:
        return self._dates_with_rows(ALL_DATES, ALL_TIME)

    def row_count(self, span: Span = ALL_DATES) -> int | None:
        live = sum(len(live.rows) for live in self._live if span.holds(live.date))
        return self._index(span).row_count(span) + live

    def time_range(self, span: Span) -> tuple[int, int]:
        """The least and greatest time on these dates; with no rows, the two the wrong way round."""
        least, most = self._index(span).time_range(span)
        if any(span.holds(live.date) for live in self._live):
            times = [t for date, pair in self._live_ranges if span.holds(date) for t in pair if t is not None]
            least, most = min([least, *times]), max([most, *times])
        return least, most

    @functools.cached_property
    def _live_ranges(self) -> list[tuple[dt.date, tuple[int | None, int | None]]]:
        return [(live.date, time_range(live.rows)) for live in self._live]

    def pieces(self, date: dt.date | None, times: tuple[int, int] = ALL_TIME) -> list[Piece]:
        """The date's rows, in the order that they arrived."""
        span = Span(date, date)
        return [*map(self.open, self.parts(span, times)), *self._live_pieces(span)]

    def _live_pieces(self, span: Span) -> list[Piece]:
        wanted = (live for live in self._live if span.holds(live.date) and len(live.rows))
        return [Unordered(live.rows, self.parted, live.last) for live in wanted]

    def scan(self, date: dt.date | None, columns: Sequence[str], where: Where) -> Iterator[pa.Table]:
        """The date's rows a piece at a time, in no promised order."""
        schema = self.schema_of(columns)
        return (rows for _, rows in self._scan(date, schema, where))

    def _scan(
        self, date: dt.date | None, schema: pa.Schema, where: Where
    ) -> Iterator[tuple[Piece, pa.Table]]:
        names = schema.names
        counted = [name for name in names if name == SEQ or (name == "seq" and name not in self.schema.names)]
        wanted = names
        if counted:
            wanted = [name for name in names if name not in counted and name != self.parted]
            wanted += [self.parted, SEQ] if self.parted else [SEQ]
        pieces = self.pieces(date, ALL_TIME if counted else where.ranges.get("time", ALL_TIME))
        earlier = _EarlierRows(self.parted) if counted else None
        for piece in pieces:
            rows = piece.read(wanted, where)
            if earlier:
                seq = earlier.added_to(rows, piece)
                rows = rows.drop_columns(SEQ)
                for name in counted:
                    rows = rows.append_column(name, seq)
            yield piece, self._completed(rows, schema, date)

    def _completed(self, rows: pa.Table, schema: pa.Schema, date: dt.date | None) -> pa.Table:
        if date and "date" in schema.names and "date" not in rows.schema.names and not self.info.own_date:
            days = filled(len(rows), day_number(date), np.int32)
            rows = rows.append_column("date", from_numbers(days, TYPES["date"]))
        return conform(rows, schema)

    def read(self, date: dt.date | None, columns: Sequence[str], where: Where) -> pa.Table:
        """The date's rows: by symbol, time and arrival if the table is parted, and otherwise as saved."""
        time = "time" if is_timed(self.schema) else None
        needed = list(dict.fromkeys([*columns, *filter(None, [self.parted, self.parted and time])]))
        schema = self.schema_of(needed)
        found = [(piece, rows) for piece, rows in self._scan(date, schema, where) if len(rows)]
        if not found:
            return self.schema_of(columns).empty_table()
        if len(found) == 1 and found[0][0].ordered:
            return project(found[0][1], columns)
        rows = pa.concat_tables(rows for _, rows in found)
        if not self.parted:
            return rows
        return Parting(rows, self.parted, time if time and not rows[time].null_count else None).table(
            list(columns)
        )

    def read_parted(self, date: dt.date | None, columns: Sequence[str], where: Where) -> Parted:
        """As `read`, with each symbol's offsets, for a table that is parted by symbols among `columns`."""
        assert self.parted
        rows, pieces = self.read(date, columns, where), self.pieces(date)
        if len(pieces) == 1 and isinstance(pieces[0], Part) and len(rows) == len(pieces[0]):
            return Parted(rows, pieces[0].offsets)
        rows = rows.combine_chunks()
        symbols = whole(rows[self.parted])
        codes = np.arange(len(symbols.dictionary) + 1, dtype=np.int32)
        return Parted(rows, numbers(symbols).searchsorted(codes))

    def read_for_kernel(
        self, dates: Sequence[dt.date | None], columns: Sequence[str], where: Where
    ) -> Parted | pa.Table:
        if (
            len(dates) == 1
            and self.parted == "sym"
            and "sym" in columns
            and self.schema.field("sym").type == TYPES["symbol"]
            and is_timed(self.schema)
        ):
            return self.read_parted(dates[0], columns, where)
        return self.read_dates(dates, columns, where)

    def read_dates(self, dates: Sequence[dt.date | None], columns: Sequence[str], where: Where) -> pa.Table:
        found = [rows for date in dates if len(rows := self.read(date, columns, where))]
        if len(found) == 1:
            return found[0]
        return pa.concat_tables(found) if found else self.schema_of(columns).empty_table()

    def edges(self, span: Span, where: Where, last: bool = True, key: str | None = None) -> pa.Table:
        """Each symbol's last (or first) row: by time, and then by arrival."""
        key = key or self.key
        plain = self.schema.set(self.schema.get_field_index(key), pa.field(key, pa.string()))
        live = [
            self._completed(Unordered(live.rows, None, live.last).edges(key, where, last), plain, live.date)
            for live in self._live
            if span.holds(live.date)
        ]
        if self._catalog and not where.columns:

            def search() -> list[pa.Table]:
                found = self._stored_edges(span, where, last, key, plain, [])
                return [one_per_key(found, key, last)] if found else []

            question = "edges", self.name, tuple(plain.names), span, last, key, self._spilled
            stored = self._catalog.remember(question, search)
        else:
            stored = self._stored_edges(span, where, last, key, plain, live)
        return with_symbols(
            one_per_key([*stored, *live] or [plain.empty_table()], key, last), key, self.schema
        )

    def _stored_edges(
        self, span: Span, where: Where, last: bool, key: str, schema: pa.Schema, live: list[pa.Table]
    ) -> list[pa.Table]:
        """Walk the parts from the latest, asking each only for the symbols that it could still win."""
        found: dict[int, pa.Table] = {}
        seen = pa.concat_tables(live) if live else None
        for place, part, reach in self._index(span).from_edge(span, where.ranges.get("time", ALL_TIME), last):
            wanted = where
            if seen is not None and is_timed(schema) and (key in where.values or key == self.parted):
                unsettled = self._unsettled(seen, part, reach, where, last, key)
                if not unsettled:
                    if key in where.values:
                        break
                    continue
                wanted = Where({key: unsettled}, where.ranges)
            rows = self._completed(self.open(part).edges(key, wanted, last), schema, part.date)
            if len(rows):
                found[place] = rows
                seen = rows if seen is None else pa.concat_tables([seen, rows]).combine_chunks()
        return [found[place] for place in sorted(found)]

    def _unsettled(
        self, seen: pa.Table, part: PartInfo, reach: int, where: Where, last: bool, key: str
    ) -> list[str]:
        """The symbols for which no row seen so far lies beyond all of the part's."""
        if seen["time"].null_count:
            seen = seen.filter(seen["time"].is_valid())
        times = numbers(seen["time"])
        beyond = times > reach if last else times < reach
        settled = seen[key] if beyond.all() else seen[key].filter(beyond)
        if key in where.values:
            return list(set(where.values[key]).difference(settled.to_pylist()))
        keys = self.open(part).counts()[0]
        return keys.filter(pc.invert(pc.is_in(keys, settled))).to_pylist()


def with_symbols(rows: pa.Table, key: str, schema: pa.Schema) -> pa.Table:
    """Undo `with_plain_key`, for rows whose keys all differ."""
    field, labels = schema.field(key), rows[key].combine_chunks()
    if pa.types.is_dictionary(field.type):
        labels = pa.DictionaryArray.from_arrays(np.arange(len(rows), dtype=np.int32), labels, safe=False)
    return rows.set_column(schema.get_field_index(key), field, labels.cast(field.type))


class _EarlierRows:
    """Turns each piece's own count of a symbol's rows into a count from the start of the date."""

    def __init__(self, parted: str | None) -> None:
        self._parted = parted
        self._previous: Piece | None = None
        self._rows = 0
        self._counts: pa.Table | None = None

    def added_to(self, rows: pa.Table, piece: Piece) -> pa.ChunkedArray:
        previous, self._previous = self._previous, piece
        if previous is None:
            return rows[SEQ]
        if not self._parted:
            self._rows += len(previous)
            return pc.add(rows[SEQ], self._rows)
        counts = pa.table(list(previous.counts()), names=["key", "count"])
        if self._counts is not None:
            both = pa.concat_tables([self._counts, counts]).group_by("key", use_threads=False)
            counts = (
                both.aggregate([("count", "sum")])
                .select(["key", "count_sum"])
                .rename_columns(counts.column_names)
            )
        self._counts = counts
        keys = encode(rows[self._parted])
        before = counts["count"].take(pc.index_in(keys.labels, counts["key"])).fill_null(0)
        return pc.add(rows[SEQ], pa.array(numbers(before)[keys.codes]))
