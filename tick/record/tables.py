"""The tables of one log, and the changes that they may undergo."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from tick.errors import DataError
from tick.record import layout
from tick.values.schema import check_name, schema, suggest, type_name


@dataclass(frozen=True, eq=False)
class Table:
    id: int
    name: str
    kinds: dict[str, str]
    required: int  # the columns that it began with; later ones may be left out
    plans: dict[bytes, Any] = field(default_factory=dict, repr=False)  # the decoder's cache

    @cached_property
    def schema(self) -> pa.Schema:
        return schema(**self.kinds)

    @cached_property
    def forms(self) -> list[int]:
        return [layout.form_of(kind) for kind in self.kinds.values()]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.kinds)}

    def where(self, column: str) -> str:
        return f"table {self.name!r}, column {column!r}"


class Tables:
    """Immutable. `version` rises with each change."""

    def __init__(self, version: int = 0, tables: Iterable[Table] = ()) -> None:
        self.version = version
        self.by_id = {table.id: table for table in tables}
        self.by_name = {table.name: table for table in self.by_id.values()}

    def __iter__(self) -> Iterator[Table]:
        return iter(self.by_id.values())

    def __getitem__(self, name: str) -> Table:
        if not isinstance(name, str) or name not in self.by_name:
            raise DataError(f"no table {name!r}{suggest(name, self.by_name)}")
        return self.by_name[name]

    def only(self, names: Collection[str] | None) -> Tables:
        return self if names is None else Tables(self.version, [t for t in self if t.name in names])

    def schemas(self) -> dict[str, pa.Schema]:
        return {table.name: table.schema for table in self}

    def describe(self, only: Collection[str] | None = None) -> dict[str, Any]:
        described = [[table.id, table.name, table.kinds, table.required] for table in self.only(only)]
        return {"version": self.version, "tables": described}

    @classmethod
    def revive(cls, described: Mapping[str, Any]) -> Tables:
        return cls(described["version"], [Table(*fields) for fields in described["tables"]])

    def evolved(self, wanted: Mapping[str, Mapping[str, str]]) -> Tables:
        """These tables with the new tables and columns of `wanted`; itself if there are none."""
        tables = dict(self.by_name)
        for name, kinds in wanted.items():
            old = tables.get(name)
            merged = _merged_columns(old, kinds) if old else dict(kinds)
            if old is None or merged != old.kinds:
                _check_table(name, merged)
                tables[name] = (
                    Table(old.id, name, merged, old.required) if old else _new(name, merged, tables)
                )
        return self if tables == self.by_name else Tables(self.version + 1, tables.values())


def kinds_of(schemas: Mapping[str, pa.Schema]) -> dict[str, dict[str, str]]:
    """Users' schemas in the form that crosses a socket."""
    if not isinstance(schemas, Mapping) or not all(isinstance(s, pa.Schema) for s in schemas.values()):
        raise DataError("tables must be a dict of each table's name and its tick.schema(...)")
    return {name: {one.name: type_name(one.type) for one in fields} for name, fields in schemas.items()}


def _new(name: str, kinds: dict[str, str], tables: Mapping[str, Table]) -> Table:
    if len(tables) >= layout.MAX_TABLES:
        raise DataError(f"table {name!r} is over the limit of {layout.MAX_TABLES} tables")
    _check_distinct([*tables, name], "table")
    return Table(len(tables), name, kinds, len(kinds))


def _check_table(name: str, kinds: Mapping[str, str]) -> None:
    check_name(name, "table")
    if len(kinds) > layout.MAX_COLUMNS:
        raise DataError(f"table {name!r} is over the limit of {layout.MAX_COLUMNS} columns")
    for column in kinds:
        check_name(column, f"table {name!r}: column")
    _check_distinct(kinds, f"table {name!r}: column")
    schema(**kinds)
    if list(kinds.items())[:2] != [("time", "timestamp"), ("sym", "symbol")]:
        raise DataError(f"table {name!r} must start with time='timestamp', sym='symbol'")


def _check_distinct(names: Iterable[str], what: str) -> None:
    """SQL and some file systems ignore case."""
    seen: dict[str, str] = {}
    for name in names:
        if seen.setdefault(name.lower(), name) != name:
            raise DataError(f"{what} names {seen[name.lower()]!r} and {name!r} differ only in case")


def _merged_columns(old: Table, kinds: Mapping[str, str]) -> dict[str, str]:
    for number, (column, kind) in enumerate(old.kinds.items()):
        if column not in kinds and number < old.required:
            raise DataError(f"{old.where(column)} is in the log and cannot be dropped")
        if kinds.get(column, kind) != kind:
            raise DataError(f"{old.where(column)} is {kind} in the log and cannot become {kinds[column]}")
    merged = {**old.kinds, **kinds}
    # A row given as a tuple goes by order, so another order would swap values silently.
    for given, logged in zip(kinds, [column for column in merged if column in kinds], strict=True):
        if given != logged:
            raise DataError(f"{old.where(given)} cannot come before {logged!r}: new columns go at the end")
    return merged
