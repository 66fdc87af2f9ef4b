"""Rows in memory, in the order that they arrived."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.keys import encode, is_rising, sort_order
from hdb.kernels.columns.views import numbers
from hdb.storage.piece import (
    EVERYTHING,
    SEQ,
    Where,
    codes_of,
    frozen,
    is_timed,
    places_of,
    project,
    with_plain_key,
)
from tick.jit import kernel


class Unordered:
    """`parted` names the table's parted column. `last[code]`, if known, is each symbol's latest row."""

    ordered = False

    def __init__(self, rows: pa.Table, parted: str | None = None, last: np.ndarray | None = None) -> None:
        self._rows, self._parted, self._last = rows, parted, last

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, columns: Sequence[str], where: Where = EVERYTHING) -> pa.Table:
        names = [*columns, *where.columns, *([self._parted] if self._parted else [])]
        rows = project(self._rows, list(dict.fromkeys(names)))
        if SEQ in columns and self._parted:
            if self._parted in where.values:
                rows = Where({self._parted: where.values[self._parted]}, {}).apply(rows)
            keys = encode(rows[self._parted])
            rows = rows.append_column(SEQ, pa.array(_count_up(frozen(keys.codes), len(keys.labels))))
        elif SEQ in columns:
            rows = rows.append_column(SEQ, pa.array(np.arange(len(rows))))
        return project(where.apply(rows), columns)

    def counts(self) -> tuple[pa.Array, np.ndarray]:
        keys = encode(self._rows[self._parted])
        return keys.labels, np.bincount(keys.codes, minlength=len(keys.labels))

    def edges(self, key: str, where: Where, last: bool) -> pa.Table:
        if self._last is None or where.ranges or not last or not len(self):
            rows = where.apply(self._rows)
            found = [batch.take(_edge_rows(batch, key, last)[0]) for batch in rows.to_batches()]
            return with_plain_key(pa.Table.from_batches(found, rows.schema), key)
        places = self._last
        if key in where.values:
            codes = np.flatnonzero(places_of(self._rows[key].chunks[-1].dictionary, where.values[key]))
            places = places[codes[codes < len(places)]]
        return with_plain_key(_take(self._rows, places[places >= 0]), key)

    def in_arrival_order(self) -> pa.Table:
        return self._rows


def _take(rows: pa.Table, places: np.ndarray) -> pa.Table:
    """A few rows, in any order. Arrow's own `take` would first join the chunks."""
    found, start = [], 0
    for batch in rows.to_batches():
        inside = places[(places >= start) & (places < start + len(batch))] - start
        if len(inside):
            found.append(batch.take(inside))
        start += len(batch)
    return pa.Table.from_batches(found, rows.schema)


def one_per_key(candidates: Sequence[pa.Table], key: str, last: bool) -> pa.Table:
    """Of what `edges` gave, oldest first and with one schema, each key's last (or first) row, by key."""
    rows = pa.concat_tables(candidates).combine_chunks()
    if not len(rows) or (len(candidates) == 1 and is_rising(rows[key].chunk(0))):
        return rows
    [batch] = rows.to_batches()
    places, labels = _edge_rows(batch, key, last)
    return pa.Table.from_batches([batch.take(places[sort_order(labels)])])


def _edge_rows(batch: pa.RecordBatch, key: str, last: bool) -> tuple[np.ndarray, pa.Array]:
    keys = batch[key].dictionary_encode()
    if is_timed(batch.schema):
        times = batch["time"].view(pa.int64())
        times = numbers(times.fill_null(-(2**63) if last else 2**63 - 1) if times.null_count else times)
    else:
        times = np.zeros(len(batch), np.int64)
    places = _scan_edges(codes_of(keys), frozen(times), len(keys.dictionary), last)
    found = places >= 0
    return (places, keys.dictionary) if found.all() else (places[found], keys.dictionary.filter(found))


@kernel
def _scan_edges(codes: np.ndarray, times: np.ndarray, key_count: int, last: bool) -> np.ndarray:
    places, best = np.empty(key_count, np.int64), np.empty(key_count, np.int64)
    for code in range(key_count):
        places[code] = -1
    for row in range(len(codes)):
        code = codes[row]
        if code < key_count and (places[code] < 0 or (times[row] >= best[code]) == last):
            places[code], best[code] = row, times[row]
    return places


@kernel
def _count_up(codes: np.ndarray, key_count: int) -> np.ndarray:
    seen, counts = np.zeros(key_count + 1, np.int64), np.empty(len(codes), np.int64)
    for row in range(len(codes)):
        code = codes[row] if 0 <= codes[row] < key_count else key_count
        counts[row] = seen[code]
        seen[code] += 1
    return counts
