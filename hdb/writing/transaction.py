"""The Save API: any number of saves and removals, seen by all readers at once or not at all."""

from __future__ import annotations

import datetime as dt
import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import Any

import pyarrow as pa

from hdb.queries.arguments import date_span
from hdb.storage.catalog import PartInfo, TableInfo
from hdb.storage.edit import Edit
from hdb.storage.piece import conform, project
from hdb.storage.schemas import check_schema, widened
from hdb.writing import preparing
from hdb.writing.change import Change, existing, naming, refuse_spilled
from tick.errors import DataError
from tick.values.schema import check_name, suggest
from tick.values.tables import to_arrow

MAX_ROWS = {"flat": 10_000_000, "splayed": 100_000_000}


class Transaction:
    """Made by `Database.transaction`. After its commit, `added` counts the rows that each table gained."""

    def __init__(self, change: Change, mounted: Callable[[], Collection[str]]) -> None:
        self.added: Counter[str] = Counter()
        self._change, self._mounted = change, mounted
        self._keys: dict[tuple[str, str], set[dt.date | None]] = defaultdict(set)

    def save(
        self,
        name: str,
        data: Any,
        method: str = "partitioned",
        date: Any = None,
        mode: str = "replace",
        attr: str | None = None,
        attr_column: str | None = None,
        force: bool = False,
        key: str | None = None,
        **unknown: Any,
    ) -> None:
        """See `Database.save`. The rows are on disk when this returns, so a large load can come in chunks."""
        refuse_unknown(self.save, unknown)
        refuse_mounted(check_name(name, "table"), self._mounted())
        with naming(name):
            preparing.choice("method", method, preparing.METHODS)
            replace = preparing.choice("mode", mode, ("replace", "append")) == "replace"
            if not isinstance(force, bool):
                raise DataError(f"force is True or False, not {force!r}")
            if not isinstance(key, str | None):
                raise DataError(f"key is text, not {key!r}")
            rows = to_arrow(data)
            if not len(rows):
                raise DataError("there are no rows to save; to drop rows, use remove")
            _check_size(method, len(rows), force)
            preparing.check_attribute(attr, attr_column, rows.column_names)
            table, dated = self._prepare(
                TableInfo(name, rows.schema, method, attr, attr_column), rows, date, replace
            )
            for part_rows in dated.values():
                preparing.verify_attribute(table, part_rows)
            done = set() if replace or key is None else self._change.draft.key_dates(name, key)[0]
            parts = [self._change.stage(table, day, rows) for day, rows in dated.items() if day not in done]
        self._change.edit(lambda edit: self._add(edit, table, parts, replace, force, key))
        if key is not None:
            self._keys[name, key].update(dated)

    def _prepare(
        self, table: TableInfo, rows: pa.Table, date: Any, replace: bool
    ) -> tuple[TableInfo, dict[dt.date | None, pa.Table]]:
        """The table as these rows define it, and the rows of each date."""
        draft, partitioned = self._change.draft, table.method == "partitioned"
        known = draft.table(table.name)
        _check_method(known, table)
        if not partitioned and date is not None:
            raise DataError(
                f"a {table.method} table has no dates; leave out date=, or use method='partitioned'"
            )
        by_column = partitioned and not (known and known.own_date)
        if len(set(rows.column_names)) < rows.num_columns:
            check_schema(table.name, pa.schema((name, pa.int64()) for name in rows.column_names))
        rows = preparing.with_dates(rows) if by_column else rows
        if known and replace and not known.captured:
            dates = (
                set(rows["date"].unique().to_pylist()) if by_column and "date" in rows.column_names else set()
            )
            dates = dates or {date_span(date).first}
            if not draft.has_other_dates(table.name, dates):
                known = None  # nothing of the old table stays, so it binds nothing

        if known and not table.attr:
            table = table._replace(attr=known.attr, attr_column=known.attr_column)
        elif not table.attr and partitioned and preparing.can_be_parted(rows):
            table = table._replace(attr="parted", attr_column="sym")
        keys = {"sym", table.attr_column if table.attr != "sorted" else None}
        rows = preparing.typed(table.name, rows, known and known.schema, keys)
        dated: dict[dt.date | None, pa.Table] = (
            preparing.by_date(rows, date, by_column) if partitioned else {None: rows}
        )
        if known:
            # The partition says the date already, and other dates must not read it as null.
            names = [
                name
                for name in rows.column_names
                if name != "date" or not by_column or name in known.schema.names
            ]
            merged = _merged(known, table._replace(schema=project(rows, names).schema))
            names = [name for name in merged.schema.names if name in names]
            dated = {day: project(part, names) for day, part in dated.items()}
            rows = project(rows, names)
        return table._replace(schema=rows.schema), dated

    def _add(
        self, edit: Edit, table: TableInfo, parts: list[PartInfo], replace: bool, force: bool, key: str | None
    ) -> None:
        name, known = table.name, edit.table(table.name)
        with naming(name):
            _check_method(known, table)
            if replace:
                for part in parts:
                    refuse_spilled(edit.parts_of_date(name, part.date))
                    edit.drop_date(name, part.date)
            if known and (known.captured or not replace or edit.has_other_dates(name, ())):
                table = _merged(known, table)
            edit.put_table(table._replace(shared=bool(known and known.shared)))
            done = set() if key is None else edit.key_dates(name, key)[0]
            for part in parts:
                if part.date in done:
                    continue
                earlier = edit.parts_of_date(name, part.date)
                _check_size(table.method, sum(each.rows for each in [*earlier, part]), force)
                if earlier and table.attr in ("sorted", "unique"):
                    self._verify_together(table, [*earlier, part])
                edit.add_part(part)
                if edit is not self._change.draft:
                    self.added[name] += part.rows

    def _verify_together(self, table: TableInfo, parts: list[PartInfo]) -> None:
        schema = pa.schema([table.schema.field(table.attr_column)])
        tables = [conform(self._change.open(part).read(schema.names), schema) for part in parts]
        if table.attr == "sorted":  # each part is sorted already
            tables = [tables[-2].slice(len(tables[-2]) - 1), tables[-1].slice(0, 1)]
        preparing.verify_attribute(table, pa.concat_tables(tables))

    def create(self, name: str, schema: pa.Schema, method: str = "partitioned") -> None:
        """Make a table with no rows and no attribute, unless there is one of that name."""
        refuse_mounted(check_name(name, "table"), self._mounted())
        check_schema(name, schema)
        table = TableInfo(name, schema, preparing.choice("method", method, preparing.METHODS), None, None)
        self._change.edit(lambda edit: edit.put_table(edit.table(name) or table))

    def remove(self, name: str, date: Any = None, all_dates: bool = False, **unknown: Any) -> None:
        """See `Database.remove`."""
        refuse_unknown(self.remove, unknown)
        span = date_span(date)
        if not isinstance(all_dates, bool):
            raise DataError(f"all_dates is True or False, not {all_dates!r}")
        if all_dates and date is not None:
            raise DataError("give date= or all_dates=True, not both")
        if not self._change.draft.table(check_name(name, "table")):
            refuse_mounted(name, self._mounted())

        def drop(edit: Edit) -> None:
            table = existing(edit, name)
            if table.method != "partitioned" and date is not None:
                raise DataError(f"table {name!r} is {table.method}, so it has no dates; leave out date=")
            if table.method == "partitioned" and not any(span) and not all_dates:
                raise DataError(
                    f"table {name!r} is partitioned: give date=, or all_dates=True to drop every date"
                )
            parts = edit.parts(name, *span)
            refuse_spilled(parts)
            if date is None:
                edit.drop_table(name)
            elif not parts:
                raise DataError(f"table {name!r} has no rows on {date}")
            for day in {part.date for part in parts}:
                edit.drop_date(name, day)

        self._change.edit(drop)

    def finish(self) -> None:
        """Keys go in last, so that every chunk of a load is judged by what was there before it."""

        def record(edit: Edit) -> None:
            for (name, key), dates in self._keys.items():
                if edit.table(name):
                    edit.add_key(name, key, dates)

        self._change.edit(record)


def refuse_unknown(function: Callable[..., Any], unknown: dict[str, Any]) -> None:
    for name in unknown:
        known = list(inspect.signature(function).parameters)[:-1]
        raise DataError(f"{function.__name__} has no argument {name!r}{suggest(name, known)}")


def refuse_mounted(name: str, mounted: Collection[str]) -> None:
    if name.lower() in {other.lower() for other in mounted}:
        raise DataError(f"table {name!r} is mounted, and so read-only; choose another name")


def _check_size(method: str, rows: int, force: bool) -> None:
    if not force and rows > MAX_ROWS.get(method, rows):
        raise DataError(
            f"{rows:,} rows are over the {MAX_ROWS[method]:,} of a {method} table; "
            "use method='partitioned', or force=True"
        )


def _check_method(known: TableInfo | None, new: TableInfo) -> None:
    if known and known.method != new.method:
        raise DataError(
            f"it is {known.method}, not {new.method}; use method={known.method!r}, or remove it first"
        )


def _merged(known: TableInfo, new: TableInfo) -> TableInfo:
    """The table with new rows in it. They may bring more columns or fewer, but not both."""
    if (known.attr, known.attr_column) != (new.attr, new.attr_column):
        layout = f"{known.attr} by {known.attr_column!r}" if known.attr else "without an attribute"
        raise DataError(f"its other rows are {layout}; leave out attr= and attr_column=")
    more = [name for name in new.schema.names if name not in known.schema.names]
    fewer = [name for name in known.schema.names if name not in (*new.schema.names, "date")]
    if more and fewer:
        raise DataError(
            f"column {more[0]!r} is new while {fewer[0]!r} is missing, which clashes with its other rows; "
            "rename the column, or call add_column first"
        )
    if "seq" in more:
        raise DataError("column 'seq' would hide the one that queries give its other rows; drop or rename it")
    if known.attr == "parted" and "time" in {*more, *fewer}:
        raise DataError("column 'time' orders a parted table, so all of its rows have it or none")
    schema = widened(known.name, known.schema, new.schema)
    check_schema(known.name, schema)
    return known._replace(schema=schema)
