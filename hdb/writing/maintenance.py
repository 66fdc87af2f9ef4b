"""Changes to what is already stored. Each rewrites the parts concerned and swaps them in one commit."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.runtime.progress import track
from hdb.queries.arguments import Span
from hdb.queries.matching import matching
from hdb.storage.catalog import PartInfo, TableInfo
from hdb.storage.edit import Edit
from hdb.storage.piece import conform
from hdb.storage.schemas import check_schema
from hdb.writing.change import Change, changing, existing, naming, refuse_spilled
from hdb.writing.preparing import verify_attribute
from tick.errors import DataError, Error
from tick.values.schema import schema as make_schema
from tick.values.schema import suggest
from tick.values.tables import cast_exactly

_ATTEMPTS = 5
Transform = Callable[[pa.Table], pa.Table]


class Overtaken(Error):
    """Another writer changed the table while it was being rewritten."""


def _maintain(root: str, name: str, work: Callable[[Change, TableInfo], None]) -> None:
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            with changing(root) as change, naming(name):
                work(change, existing(change.draft, name))
            return
        except Overtaken:
            if not attempts_left:
                raise


def _is_compressed(part: PartInfo) -> bool:
    return part.path.endswith(".parquet")


def _rewritten(
    change: Change, table: TableInfo, old: Sequence[PartInfo], rows: pa.Table, compressed: bool
) -> PartInfo:
    origins = {part.origin for part in old}
    new = change.stage(table, old[0].date, rows, compressed)
    return new._replace(origin=origins.pop() if len(origins) == 1 else "mixed")


def _alter(change: Change, old: TableInfo, new: TableInfo, redo: Callable[[PartInfo], PartInfo]) -> None:
    """Give the table a new definition, and each of its parts a successor."""
    check_schema(new.name, new.schema)
    successors = {
        part.path: redo(part) for part in track(change.draft.parts(old.name), f"rewriting {old.name}")
    }

    def swap(edit: Edit) -> None:
        current, parts = edit.table(old.name), edit.parts(old.name)
        if current != old or any(part.path not in successors for part in parts):
            raise Overtaken(f"other writers keep changing table {old.name!r}; try again when they are done")
        if new.name != old.name:
            if edit.table(new.name):
                raise DataError(
                    f"table {old.name!r} cannot be renamed: there is a table {new.name!r} already"
                )
            edit.move_keys(old.name, new.name)
            edit.drop_table(old.name)
        edit.put_table(new)
        for date, group in itertools.groupby(parts, lambda part: part.date):
            edit.set_parts(
                new.name, date, [successors[part.path]._replace(spilled=part.spilled) for part in group]
            )

    change.edit(swap)


def _alter_column(
    change: Change, old: TableInfo, new: TableInfo, column: str | None, transform: Transform
) -> None:
    """Rewrite the parts that have `column`; with None, all of them."""
    if any(_is_partition(old, added) for added in set(new.schema.names) - set(old.schema.names)):
        raise DataError("in a partitioned table the name 'date' is the partition's; choose another")

    def redo(part: PartInfo) -> PartInfo:
        rows = change.open(part).in_arrival_order()
        if column and column not in rows.column_names:
            return part
        rows = transform(rows)
        if not rows.num_columns:
            rows = conform(rows, new.schema)
        verify_attribute(new, rows)
        return _rewritten(change, new, [part], rows, _is_compressed(part))

    _alter(change, old, new, redo)


def _is_partition(table: TableInfo, column: str) -> bool:
    return column == "date" and table.method == "partitioned" and not table.own_date


def _require_column(table: TableInfo, column: str) -> None:
    if column not in table.schema.names:
        raise DataError(f"there is no column {column!r}{suggest(column, table.schema.names)}")


def _place(table: TableInfo, column: str) -> int:
    _require_column(table, column)
    if table.captured and column in ("time", "sym"):
        raise DataError(f"column {column!r} orders a captured table, so it must stay as it is")
    return table.schema.get_field_index(column)


def add_column(root: str, name: str, column: str, kind: str, default: Any) -> None:
    def work(change: Change, table: TableInfo) -> None:
        field = make_schema(**{column: kind}).field(0)
        if column in table.schema.names:
            raise DataError(f"there is a column {column!r} already")
        value = cast_exactly([default], field.type, f"the default of column {column!r}")

        def fill(rows: pa.Table) -> pa.Table:
            return rows.append_column(field, value.take(np.zeros(len(rows), np.int8)))

        new = table._replace(schema=table.schema.append(field))
        _alter_column(change, table, new, column if default is None and column != "time" else None, fill)

    _maintain(root, name, work)


def rename_column(root: str, name: str, column: str, new_name: str) -> None:
    def work(change: Change, table: TableInfo) -> None:
        place = _place(table, column)
        if _is_partition(table, column):
            raise DataError("column 'date' is the partition, so it keeps its name")
        new = table._replace(
            schema=table.schema.set(place, table.schema.field(place).with_name(str(new_name))),
            attr_column=new_name if table.attr_column == column else table.attr_column,
            own_date=table.own_date and column != "date",
        )
        _alter_column(change, table, new, column, lambda rows: rows.rename_columns({column: new_name}))

    _maintain(root, name, work)


def drop_column(root: str, name: str, column: str) -> None:
    def work(change: Change, table: TableInfo) -> None:
        schema = table.schema.remove(_place(table, column))
        if column == table.attr_column:
            raise DataError(f"the table is {table.attr} by {column!r}, so that column must stay")
        new = table._replace(schema=schema, own_date=table.own_date and column != "date")
        _alter_column(change, table, new, column, lambda rows: rows.drop_columns(column))

    _maintain(root, name, work)


def cast_column(root: str, name: str, column: str, kind: str) -> None:
    def work(change: Change, table: TableInfo) -> None:
        place, field = _place(table, column), make_schema(**{column: kind}).field(0)
        if _is_partition(table, column):
            raise DataError("column 'date' is the partition, so it keeps its type")

        def cast(rows: pa.Table) -> pa.Table:
            values = cast_exactly(rows[column], field.type, f"column {column!r}")
            return rows.set_column(rows.schema.get_field_index(column), field, values)

        _alter_column(change, table, table._replace(schema=table.schema.set(place, field)), column, cast)

    _maintain(root, name, work)


def rename_table(root: str, name: str, new_name: str) -> None:
    def work(change: Change, table: TableInfo) -> None:
        if new_name == name:
            raise DataError("that is its name already")
        refuse_spilled(change.draft.parts(name))
        new = table._replace(name=new_name, captured=False)
        _alter(change, table, new, lambda part: change.link(part, new))

    _maintain(root, name, work)


def _swap_date(change: Change, table: TableInfo, old: list[PartInfo], new: list[PartInfo]) -> None:
    """Parts that arrive meanwhile stay, after the new ones."""

    def swap(edit: Edit) -> None:
        current, parts = edit.table(table.name), edit.parts_of_date(table.name, old[0].date)
        same_columns = current and set(table.schema) <= set(current.schema)
        if (
            not same_columns
            or parts[: len(old)] != old
            or (table.attr in ("sorted", "unique") and parts != old)
        ):
            raise Overtaken(f"other writers keep changing table {table.name!r}; try again when they are done")
        edit.set_parts(table.name, old[0].date, [*new, *parts[len(old) :]])

    change.edit(swap)


def _dates(change: Change, table: TableInfo, span: Span) -> list[list[PartInfo]]:
    if any(span) and table.method != "partitioned":
        raise DataError(f"it is {table.method}, so it has no dates; leave out date=")
    parts = change.draft.parts(table.name, *span)
    return [list(group) for _, group in itertools.groupby(parts, lambda part: part.date)]


def _whole(change: Change, table: TableInfo, part: PartInfo) -> pa.Table:
    rows = change.open(part).in_arrival_order()
    if part.date and not table.own_date and "date" in set(table.schema.names) - set(rows.column_names):
        rows = rows.append_column("date", pa.repeat(part.date, len(rows)))
    return conform(rows, table.schema)


def merge(root: str, name: str, span: Span, compressed: bool | None) -> None:
    """One part for each date. With `compressed` None, a date that is all Parquet stays so."""

    def work(change: Change, table: TableInfo) -> None:
        for old in track(_dates(change, table, span), f"rewriting {name}"):
            parquet = all(map(_is_compressed, old)) if compressed is None else compressed
            capturing = any(part.spilled for part in old)
            if not capturing and (len(old) > 1 or _is_compressed(old[0]) != parquet):
                rows = pa.concat_tables(_whole(change, table, part) for part in old)
                _swap_date(change, table, old, [_rewritten(change, table, old, rows, parquet)])

    _maintain(root, name, work)


def correct(root: str, name: str, span: Span, where: Any, values: Mapping[str, Any] | None) -> int:
    """Set `values` in the rows that match or, with None, delete them. Returns how many matched."""
    matched = 0

    def work(change: Change, table: TableInfo) -> None:
        nonlocal matched
        matched = 0
        if table.method == "partitioned" and not any(span):
            raise DataError("it is partitioned, so say which date= to change")
        for column in values or ():
            _require_column(table, column)
            if _is_partition(table, column):
                raise DataError(
                    "column 'date' is the partition; delete the rows, and save them on the other date"
                )
        for old in _dates(change, table, span):
            refuse_spilled(old)
            new, kept = [], []
            tables = [_whole(change, table, part) for part in old]
            masks = matching(table, old[0].date, tables, where)
            for part, rows in zip(old, tables, strict=True):
                mask, masks = masks[: len(rows)], masks[len(rows) :]
                count = pc.sum(mask, min_count=0).as_py()
                matched += count
                if count:
                    rows = (
                        rows.filter(pc.invert(mask)) if values is None else _with_values(rows, mask, values)
                    )
                    verify_attribute(table, rows)
                if len(rows):
                    new.append(
                        _rewritten(change, table, [part], rows, _is_compressed(part)) if count else part
                    )
                    if table.attr in ("sorted", "unique"):
                        kept.append(rows.select([table.attr_column]))
            if len(kept) > 1:
                verify_attribute(table, pa.concat_tables(kept))
            _swap_date(change, table, old, new)

    _maintain(root, name, work)
    return matched


def _with_values(rows: pa.Table, mask: pa.ChunkedArray, values: Mapping[str, Any]) -> pa.Table:
    for name, value in values.items():
        field = rows.schema.field(name)
        kind = pa.large_string() if pa.types.is_dictionary(field.type) else field.type
        changed = pc.if_else(mask, cast_exactly([value], kind, f"column {name!r}")[0], rows[name].cast(kind))
        rows = rows.set_column(
            rows.schema.get_field_index(name), field, cast_exactly(changed, field.type, name)
        )
    return rows
