"""What a database holds, from its catalog alone."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from hdb.queries.table import Table
from hdb.storage.catalog import PartInfo
from tick.values.schema import schema, type_name

_SIZES = {"rows": "int64", "parts": "int64", "size_bytes": "int64"}
_TABLES = schema(
    table="string",
    method="string",
    attr="string",
    attr_column="string",
    first_date="date",
    last_date="date",
    dates="int64",
    **_SIZES,
    shared="bool",
    columns="string",
)
_DATES = schema(date="date", **_SIZES, compressed="bool", min_time="timestamp", max_time="timestamp")


def _sizes(parts: Sequence[PartInfo]) -> dict[str, int]:
    return {
        "rows": sum(part.rows for part in parts),
        "parts": len(parts),
        "size_bytes": sum(part.size_bytes for part in parts),
    }


def describe_tables(tables: Mapping[str, Table]) -> pa.Table:
    def describe(name: str, table: Table) -> dict[str, Any]:
        dates = [date for date in table.dates() if date]
        return {
            **table.info._asdict(),
            **_sizes(table.parts()),
            "table": name,
            "first_date": min(dates, default=None),
            "last_date": max(dates, default=None),
            "dates": len(dates),
            "shared": bool(table.info.shared),
            "columns": ", ".join(f"{field.name} {type_name(field.type)}" for field in table.schema),
        }

    return pa.Table.from_pylist(list(itertools.starmap(describe, tables.items())), _TABLES)


def describe_dates(table: Table) -> pa.Table:
    rows = []
    for date, group in itertools.groupby(table.parts(), lambda part: part.date):
        parts = list(group)
        times = [time for part in parts for time in (part.min_time, part.max_time) if time is not None]
        compressed = all(part.path.endswith(".parquet") for part in parts)
        extremes = {"min_time": min(times, default=None), "max_time": max(times, default=None)}
        rows.append({"date": date, **_sizes(parts), "compressed": compressed, **extremes})
    return pa.Table.from_pylist(rows, _DATES)
