"""Which rows meet a user's condition."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hdb.queries.snapshot import Snapshot
from hdb.queries.sources import Fixed, Local
from hdb.queries.table import LiveRows, Table
from hdb.storage.catalog import TableInfo
from hdb.storage.piece import EVERYTHING
from tick.errors import DataError
from tick.values.tables import cast_exactly


def matching(table: TableInfo, date: Any, parts: list[pa.Table], where: Any) -> pa.ChunkedArray:
    """A flag for each row of a date's parts. `date` and `seq` are as queries give them."""
    view = Table(table, None, live=[LiveRows(date, table.name, rows) for rows in parts])
    if isinstance(where, str):
        query = f'SELECT coalesce(({where}\n), false) FROM "{table.name}"'
        flags = Snapshot(Local(None), [Fixed(view)]).sql(query)
        if flags.schema.types != [pa.bool_()] or len(flags) != view.row_count():
            raise DataError(f"where={where!r} is not a condition that each row meets or does not")
        return flags.column(0)
    if not isinstance(where, Mapping) or not where:
        raise DataError(f"where is an SQL condition or a dict of columns and their values, not {where!r}")
    rows = pa.concat_tables(view.scan(date, list(where), EVERYTHING))
    mask = pa.chunked_array([pa.repeat(True, len(rows))])
    for column, wanted in where.items():
        kind = pa.string() if pa.types.is_dictionary(rows[column].type) else rows[column].type
        choices = list(wanted) if isinstance(wanted, list | tuple | set) else [wanted]
        mask = pc.and_(mask, pc.is_in(rows[column], cast_exactly(choices, kind, f"column {column!r}")))
    return mask
