"""Ticks from the log, written together with the position that they reach."""

from __future__ import annotations

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Mapping

import pyarrow as pa

from hdb.storage.catalog import PartInfo
from hdb.storage.edit import Edit
from hdb.storage.piece import conform
from hdb.storage.schemas import as_captured, check_schema, widened
from hdb.writing.change import Change, changing, existing
from tick.errors import DataError, PositionLost
from tick.values.position import Position

_BUFFER_BYTES = 512 << 20


def capture(
    root: str,
    rows: Mapping[tuple[dt.date, str], pa.Table],
    schemas: Mapping[str, pa.Schema],
    start: Position | None,
    end: Position,
    through: dt.date | None,
) -> None:
    if start and (start.log != end.log or end < start):
        raise PositionLost(f"a capture cannot run from {start} to {end}")
    with changing(root) as change:
        change.edit(lambda edit: _register(edit, schemas, start))
        parts = [_stage(change, date, name, table) for (date, name), table in rows.items() if len(table)]

        def add(edit: Edit) -> None:
            for part in parts:
                edit.add_part(part._replace(spilled=True))
            if through:
                edit.reveal_spilled(through)
            edit.set_position(end)

        change.edit(add)


def recapture(
    root: str,
    date: dt.date,
    chunks: Iterable[tuple[str, pa.Table]],
    schemas: Mapping[str, pa.Schema],
    at: Position | None,
) -> dict[str, int]:
    parts: list[PartInfo] = []
    buffered: dict[str, list[pa.Table]] = defaultdict(list)
    size_bytes = 0

    def write_buffered() -> None:
        while buffered:
            name, tables = buffered.popitem()
            parts.append(_stage(change, date, name, pa.concat_tables(tables, promote_options="default")))

    def swap(edit: Edit) -> None:
        for name in schemas:
            old = edit.parts_of_date(name, date)
            if any(part.origin == "mixed" for part in old):
                raise DataError(
                    f"table {name!r} on {date} has captured and loaded rows merged in one part; "
                    "remove the date, replay it, and load the files again"
                )
            spilled = any(part.spilled for part in old)
            new = [part._replace(spilled=spilled) for part in parts if part.table == name]
            edit.set_parts(name, date, [*new, *(part for part in old if part.origin == "saved")])

    with changing(root) as change:
        change.edit(lambda edit: _register(edit, schemas, at))
        for name, rows in chunks:
            if name not in schemas:
                raise DataError(f"table {name!r} has rows but no schema")
            if len(rows):
                buffered[name].append(rows)
                size_bytes += rows.nbytes
            if size_bytes >= _BUFFER_BYTES:
                write_buffered()
                size_bytes = 0
        write_buffered()
        change.edit(swap)
    return {name: sum(part.rows for part in parts if part.table == name) for name in schemas}


def _register(edit: Edit, schemas: Mapping[str, pa.Schema], start: Position | None) -> None:
    position = edit.position
    if position and start and position.log != start.log:
        raise PositionLost(f"the database {edit.root} belongs to the log {position.log}, not to {start.log}")
    if position != start:
        raise PositionLost(
            f"the database {edit.root} has captured up to {position or 'nothing'}, not {start or 'nothing'}; "
            "it belongs to another log, or another process writes it"
        )
    for name, schema in schemas.items():
        check_schema(name, schema)
        edit.put_table(as_captured(name, edit.table(name), schema))


def _stage(change: Change, date: dt.date, name: str, rows: pa.Table) -> PartInfo:
    table = existing(change.draft, name)
    if extra := widened(name, table.schema, rows.schema).names[len(table.schema) :]:
        raise DataError(f"table {name!r}: column {extra[0]!r} has rows but is not in the schema")
    schema = pa.schema(field for field in table.schema if field.name in (*rows.column_names, "time", "sym"))
    return change.stage(table, date, conform(rows, schema))._replace(origin="captured")
