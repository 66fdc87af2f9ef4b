"""An upload's file or table as rows with the dataset's columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hdb.datasets.definition import Definition
from hdb.datasets.revisions import STAMPS, WITHDRAWN
from hdb.kernels.columns.views import decoded
from hdb.loading.guessing import guess
from hdb.loading.options import Options, as_schema, find_name
from hdb.loading.reading import Reader, Source
from tick.errors import DataError
from tick.values.schema import TYPES, suggest, type_name


@dataclasses.dataclass
class Intake:
    """`rows` has the user's columns; `date` and `asset` are the names of those two among them."""

    rows: pa.Table
    date: str
    asset: str
    dates: pa.ChunkedArray
    zone: str | None

    @property
    def values(self) -> list[str]:
        return [name for name in self.rows.column_names if name not in (self.date, self.asset)]


def take_in(
    sources: Sequence[Source],
    definition: Definition,
    stored: pa.Schema | None,
    schema: Any,
    given: Mapping[str, Any],
) -> Intake:
    """`stored` holds the user's columns of earlier uploads, which bind this one."""
    options = Options.of(
        {**definition.options, **{name: value for name, value in given.items() if value is not None}}
    )
    schema = definition.schema if schema is None else schema
    chosen = schema is not None
    if chosen or stored:
        schema = as_schema(schema) if chosen else stored
    else:
        schema, options = guess(sources[0], options, [definition.date, definition.asset], whole_numbers=False)
        if options.date and definition.date == "date" and not find_name("date", schema.names):
            schema = schema.append(pa.field("date", TYPES["date"]))
    date, asset = (_column(name, schema, options) for name in (definition.date, definition.asset))
    if date == asset:
        raise DataError(f"date= and asset= both name column {date!r}")
    if not chosen and not stored:
        schema = pa.schema(_lasting(field, date, asset) for field in schema)
    for name in schema.names:
        if name.lower() in (*STAMPS.names, WITHDRAWN) and (name, date) != ("asof_date", name):
            raise DataError(
                f"a dataset adds a column {name.lower()!r} itself; give yours another name with rename="
            )
    if stored and {field.name: field.type for field in schema} != {
        field.name: field.type for field in stored
    }:
        columns = ", ".join(f"{field.name} {type_name(field.type)}" for field in stored)
        raise DataError(f"the schema differs from that of earlier uploads, which is {columns}")
    readers = [Reader(source, stored or schema, options, [date, asset]) for source in sources]
    for reader in readers:
        if reader.unread and not chosen:
            raise DataError(
                f"{reader.name} has a column {reader.unread[0]!r} that the dataset lacks; "
                "to leave it out, give schema="
            )
    rows = pa.concat_tables(reader.table() for reader in readers)
    return Intake(
        rows, date, asset, _dates(rows.select([date]), options, readers[0].zone_of(date)), options.zone
    )


def _column(name: str, schema: pa.Schema, options: Options) -> str:
    """The user may name it as the file does, or as the schema does."""
    renamed = [options.rename[theirs] for theirs in find_name(name, options.rename)]
    for each in [name, *renamed]:
        if found := find_name(each, schema.names):
            return found[0]
    raise DataError(f"there is no column {name!r}{suggest(name, schema.names)}")


def _lasting(field: pa.Field, date: str, asset: str) -> pa.Field:
    if field.name == asset:
        return field.with_type(TYPES["symbol"])
    return (
        field.with_type(TYPES["date"]) if field.name == date and field.type != TYPES["timestamp"] else field
    )


def _dates(column: pa.Table, options: Options, own_zone: str | None) -> pa.ChunkedArray:
    values, name = column[0], column.column_names[0]
    if values.type == TYPES["timestamp"]:
        return pc.local_timestamp(values.cast(pa.timestamp("ns", options.zone or own_zone or "UTC"))).cast(
            TYPES["date"]
        )
    if values.type == TYPES["date"]:
        return values
    reading = Options(time_format=options.format_of(name), day_first=options.day_first)
    return Reader(pa.table({name: decoded(values)}), {name: "date"}, reading).table()[0]
