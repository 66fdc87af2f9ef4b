"""Stored dates as a stream again."""

from __future__ import annotations

import datetime as dt
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

import hdb
from hdb.kernels.columns.gather import gather
from hdb.kernels.columns.ordering import order_by
from hdb.kernels.columns.views import numbers
from tick.errors import DataError
from tick.values.batch import Batch
from tick.values.schema import TYPES
from tick.values.times import as_date

BATCH_ROWS = 1 << 16
_BLOCK_ROWS = 1 << 20
_KEYS = [("time", TYPES["timestamp"]), ("sym", TYPES["symbol"])]


def streamed_tables(db: hdb.Snapshot) -> dict[str, pa.Schema]:
    """The tables that have a time and a symbol, with those two first."""
    found = {}
    for name in db.tables():
        columns = {field.name: field.type for field in db.schema(name)}
        if columns.items() >= dict(_KEYS).items():
            found[name] = pa.schema(dict(_KEYS) | columns)
    return found


def date_range(date: Any) -> tuple[dt.date, dt.date]:
    first, last = date if isinstance(date, tuple | list) and len(date) == 2 else (date, date)
    return as_date(first or dt.date.min), as_date(last or dt.date.max)


def chosen_dates(db: hdb.Snapshot, tables: Sequence[str], date: Any) -> list[dt.date]:
    first, last = date_range(date)
    stored = set(db.tables())
    dates = sorted(
        {day for name in tables if name in stored for day in db.dates(name) if first <= day <= last}
    )
    if not dates:
        raise DataError(
            f"no rows of {', '.join(tables) or 'any streamed table'} are stored"
            + (f" for {date}" if date else "")
        )
    return dates


def in_time_order(
    db: hdb.Snapshot, tables: Sequence[str], date: dt.date, step_ns: int = 0
) -> Iterator[tuple[str, Batch]]:
    """One date's rows by time; ties go by the order of `tables`, then symbol, then arrival.

    No batch crosses a multiple of `step_ns`.
    """
    schemas = streamed_tables(db)
    rows = {
        name: db.select(name, date=date, columns=schemas[name].names) for name in tables if name in schemas
    }
    edges = np.cumsum([0, *map(len, rows.values())])
    times = np.concatenate([np.empty(0, np.int64), *(numbers(table["time"]) for table in rows.values())])
    ordering = order_by(np.zeros(len(times), np.int32), 1, times)
    order = np.arange(len(times), dtype=np.int32) if ordering.rows is None else ordering.rows
    for start in range(0, len(times), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        yield from _block(rows, edges, order[block], ordering.times[block], step_ns)


def _block(
    rows: dict[str, pa.Table], edges: np.ndarray, order: np.ndarray, times: np.ndarray, step_ns: int
) -> Iterator[tuple[str, Batch]]:
    owners = np.zeros(len(order), np.int16)
    for edge in edges[1:-1]:
        owners += order >= edge
    batches = []
    for owner, table in enumerate(rows.values()):
        own = order[owners == owner] - np.int32(edges[owner]) if len(rows) > 1 else order
        batches.append(
            Batch.from_table(pa.table([gather(column, own) for column in table.columns], table.column_names))
        )
    is_cut = np.diff(owners) != 0
    if step_ns:
        is_cut |= np.diff(times // step_ns) != 0
    is_cut[BATCH_ROWS - 1 :: BATCH_ROWS] = True
    starts, names, taken = np.append(0, np.flatnonzero(is_cut) + 1), list(rows), [0] * len(rows)
    spans = itertools.pairwise([*starts.tolist(), len(order)])
    for owner, (start, stop) in zip(owners[starts].tolist(), spans, strict=True):
        yield names[owner], batches[owner][taken[owner] : taken[owner] + stop - start]
        taken[owner] += stop - start
