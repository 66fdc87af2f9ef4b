"""One date's rows of one table in memory, in order of arrival."""

from __future__ import annotations

import datetime as dt

import numpy as np
import pyarrow as pa

import hdb
from rtp.intraday.buffers import Bits, Growing, Text
from rtp.intraday.codes import Codes, at
from tick.jit import kernel
from tick.values import cells
from tick.values.batch import Batch
from tick.values.cells import Cells
from tick.values.schema import TYPES

_BACKFILL_ROWS = 1 << 20


class _Column:
    def __init__(self, kind: str) -> None:
        self.kind, self.rows = kind, 0
        self.valid: Bits | None = None
        self.codes = Codes() if kind == "symbol" else None
        self.store: Text | Bits | Growing
        if kind in ("string", "bool"):
            self.store = Text(np.int64) if kind == "string" else Bits()
        else:
            self.store = Growing(np.int32 if kind == "symbol" else f"i{cells.DTYPES[kind].itemsize}")

    @property
    def size_bytes(self) -> int:
        return sum(part.size_bytes for part in (self.store, self.valid, self.codes) if part is not None)

    def append(self, column: Cells) -> None:
        store, rows = self.store, column.rows
        if isinstance(store, Text):
            store.append(np.frombuffer(column.values, np.uint32), np.frombuffer(column.text or b"", np.uint8))
        elif isinstance(store, Bits):
            store.append(np.frombuffer(column.values, np.uint8))
        elif self.codes:
            self.codes.encode(column, store.extend(rows))
        else:
            room = store.extend(rows)
            room[:] = np.frombuffer(column.values, room.dtype)
        if column.valid and self.valid is None:
            self.valid = Bits()
            self.valid.append(np.ones(self.rows, np.uint8))
        if self.valid:
            self.valid.append(
                np.frombuffer(column.valid, np.uint8) if column.valid else np.ones(rows, np.uint8)
            )
        self.rows += rows

    def to_arrow(self) -> pa.Array:
        buffers = self.store.buffers() if isinstance(self.store, Text) else [self.store.buffer()]
        buffers.insert(0, self.valid and self.valid.buffer())
        if self.codes:
            return pa.DictionaryArray.from_buffers(
                TYPES["symbol"], self.rows, buffers, self.codes.dictionary()
            )
        return pa.Array.from_buffers(TYPES[self.kind], self.rows, buffers)


@kernel(_nrt=False)
def _note_latest(
    times: np.ndarray, codes: np.ndarray, start: int, rows: np.ndarray, latest: np.ndarray
) -> None:
    for row in range(start, len(times)):
        code = at(codes[at(row)])
        if times[at(row)] >= latest[code]:
            latest[code], rows[code] = times[at(row)], row


class Intraday:
    """Not for two threads at once; but what `live` gave stays true while more is appended."""

    def __init__(self, date: dt.date, name: str) -> None:
        self.date, self.name = date, name
        self.rows = self.size_bytes = 0
        self._columns: dict[str, _Column] = {}
        self._latest_rows, self._latest_times = Growing(np.int64), Growing(np.int64)
        self._live: hdb.LiveRows | None = None

    def append(self, batch: Batch) -> None:
        for name, kind in batch.kinds.items():
            if name not in self._columns:
                self._columns[name] = _Column(kind)
                for start in range(0, self.rows, _BACKFILL_ROWS):
                    self._columns[name].append(cells.nulls(kind, min(_BACKFILL_ROWS, self.rows - start)))
        for name, column in self._columns.items():
            column.append(batch.cells(name) if name in batch else cells.nulls(column.kind, len(batch)))
        times, symbols = self._columns["time"].store, self._columns["sym"]
        assert isinstance(times, Growing) and isinstance(symbols.store, Growing) and symbols.codes
        if new_symbols := symbols.codes.count - self._latest_rows.count:
            self._latest_rows.extend(new_symbols)[:] = -1
            self._latest_times.extend(new_symbols)[:] = np.iinfo(np.int64).min
        _note_latest(
            times.values, symbols.store.values, self.rows, self._latest_rows.values, self._latest_times.values
        )
        self.rows += len(batch)
        self.size_bytes = sum([column.size_bytes for column in self._columns.values()])
        self._live = None

    def live(self) -> hdb.LiveRows:
        if self._live is None:
            columns = [column.to_arrow() for column in self._columns.values()]
            rows = pa.Table.from_arrays(columns, names=list(self._columns))
            self._live = hdb.LiveRows(self.date, self.name, rows, self._latest_rows.values.copy())
        return self._live


def compile_kernels() -> None:
    kinds = {"time": "timestamp", "sym": "symbol"}
    Intraday(dt.date.min, "").append(Batch.of(kinds, [Cells(bytes(8), 8)] * 2))
