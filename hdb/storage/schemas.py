"""How a table's columns grow from date to date."""

from __future__ import annotations

import pyarrow as pa

from hdb.storage.catalog import TableInfo
from tick.errors import DataError
from tick.values.schema import TYPES, check_name, type_name

MAX_COLUMNS = 10_000


def check_schema(table: str, schema: pa.Schema) -> None:
    check_name(table, "table")
    if not 0 < len(schema) <= MAX_COLUMNS:
        raise DataError(f"table {table!r} has {len(schema):,} columns; it needs from 1 to {MAX_COLUMNS:,}")
    seen: dict[str, str] = {}
    for field in schema:
        check_name(field.name, f"table {table!r}: column")
        if type_name(field.type) not in TYPES:
            raise DataError(
                f"table {table!r}: column {field.name!r} is {field.type}, which cannot be stored; "
                f"cast it to one of {', '.join(TYPES)}"
            )
        if field.name.lower() in seen:
            raise DataError(
                f"table {table!r}: columns {seen[field.name.lower()]!r} and {field.name!r} have one name "
                "in SQL, which ignores case; rename one"
            )
        seen[field.name.lower()] = field.name


def widened(table: str, known: pa.Schema, other: pa.Schema) -> pa.Schema:
    """The known columns, and then those that only `other` has."""
    if known.equals(other):
        return known
    for field in other:
        if field.name not in known.names:
            known = known.append(pa.field(field.name, field.type))
        elif (stored := known.field(field.name).type) != field.type:
            raise DataError(
                f"table {table!r}: column {field.name!r} is stored as {type_name(stored)}, not "
                f"{type_name(field.type)}; cast the new rows, or change the stored ones with cast_column"
            )
    return known


def as_captured(name: str, known: TableInfo | None, schema: pa.Schema) -> TableInfo:
    """The table once a stream with this schema feeds it."""
    streamed = TableInfo(name, schema, captured=True, own_date="date" in schema.names)
    if known is None:
        return streamed
    if (known.method, known.attr, known.attr_column) != ("partitioned", "parted", "sym"):
        raise DataError(
            f"table {name!r} is saved, and not partitioned and parted by sym, so ticks cannot join it"
        )
    own_date = known.own_date or streamed.own_date
    return known._replace(schema=widened(name, known.schema, schema), captured=True, own_date=own_date)
