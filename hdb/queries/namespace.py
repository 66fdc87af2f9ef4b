"""The tables of one snapshot, by name."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Self

from hdb.queries.arguments import ALL_DATES, Span, date_span, texts, time_range
from hdb.queries.sources import Local, Source
from hdb.queries.table import Table
from hdb.storage.piece import Where, is_timed
from tick.errors import DataError
from tick.values.position import Position
from tick.values.schema import suggest


class Tables:
    """Finds tables by name. Holds their parts against clean-up until it is closed or dropped."""

    def __init__(
        self, own: Local, mounts: Sequence[Source] = (), only: Collection[str] | None = None
    ) -> None:
        self._own, self._sources = own, [own, *mounts]
        self._only = None if only is None else frozenset(texts(only, "only"))

    @property
    def position(self) -> Position | None:
        """The log position that the stored parts cover."""
        return self._own.pin.catalog.position if self._own.pin else None

    def names(self) -> list[str]:
        names = {name for source in self._sources for name in source.names()}
        return sorted(names if self._only is None else names & self._only)

    def table(self, name: str) -> Table:
        allowed = isinstance(name, str) and (self._only is None or name in self._only)
        found = [(table, source) for source in self._sources if allowed and (table := source.table(name))]
        if not found:
            raise DataError(f"there is no table {name!r}{suggest(name, self.names())}")
        if len(found) > 1:
            raise DataError(
                f"both {found[0][1].label} and {found[1][1].label} have a table {name!r}; "
                "choose with hdb.Mount(source, tables=[...]), or tell them apart with prefix="
            )
        return found[0][0]

    def close(self) -> None:
        for source in self._sources:
            source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def selection(
    table: Table, date: Any, syms: Any = None, start: Any = None, end: Any = None, zone: str | None = None
) -> tuple[Span, Where]:
    span = date_span(date)
    if span != ALL_DATES and table.info.method != "partitioned":
        raise DataError(f"table {table.name!r} is {table.info.method}, so it has no dates; leave out date=")
    ranges = {}
    if start is not None or end is not None:
        if not is_timed(table.schema):
            raise DataError(f"table {table.name!r} has no timestamp column called time, for start= or end=")
        ranges["time"] = time_range(start, end, zone)
    return span, Where({} if syms is None else {table.key: texts(syms, "syms")}, ranges)
