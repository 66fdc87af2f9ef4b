"""Reads a part by memory map, touching only the rows asked for. The format is in `part_writer`."""

from __future__ import annotations

import bisect
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.views import numbers
from hdb.storage.disk import refuse_newer
from hdb.storage.mapping import map_file
from hdb.storage.piece import EVERYTHING, SEQ, Where, frozen, is_timed, places_of, project, with_plain_key
from hdb.storage.unordered import Unordered
from tick.errors import Corrupt
from tick.jit import kernel

VERSION = 1
MAGIC = b"TICKPART"
_FEW = 16  # up to this many runs are looked up and sliced one by one
Runs = tuple[np.ndarray, np.ndarray, np.ndarray]  # each run's key code, first row and end


def footer_start(content: Any) -> int:
    """An Arrow file ends with its footer, the footer's length (u32) and "ARROW1"."""
    return len(content) - 10 - int.from_bytes(content[-10:-6], "little")


class Part:
    def __init__(self, path: str) -> None:
        self.path = path
        self._content = map_file(path)
        try:
            header = self._read_header()
            self._batch = pa.ipc.RecordBatchFileReader(self._content).get_batch(0)
            self.attr, self.key, self._arrays = header["attr"], header["column"], header["arrays"]
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            raise Corrupt(f"the part {path} is damaged: {error}") from None
        self.rows = pa.Table.from_batches([self._batch])
        self.ordered = self.attr == "parted"

    def _read_header(self) -> dict[str, Any]:
        content = memoryview(self._content).cast("B")
        end = footer_start(content) - len(MAGIC)
        if content[end : end + len(MAGIC)] != MAGIC:
            raise ValueError("it has no index")
        size = int.from_bytes(content[end - 4 : end], "little")
        header = json.loads(str(content[end - 4 - size : end - 4], "ascii"))
        refuse_newer(self.path, header["version"], VERSION)
        return header

    def __len__(self) -> int:
        return len(self._batch)

    def _array(self, name: str) -> np.ndarray:
        dtype, count, offset = self._arrays[name]
        return np.frombuffer(self._content, dtype, count, offset)

    @property
    def offsets(self) -> np.ndarray:
        """Key `i` has the rows `offsets[i]:offsets[i + 1]`. Checked, since kernels trust it."""
        offsets = self._array("offsets")
        if offsets[0] or offsets[-1] != len(self) or (offsets[1:] < offsets[:-1]).any():
            raise Corrupt(f"the part {self.path} is damaged: its offsets are out of order")
        return offsets

    def counts(self) -> tuple[pa.Array, np.ndarray]:
        offsets = self.offsets
        keys = self._batch[self.key]
        return keys.take(offsets[:-1]) if "keys" in self._arrays else keys.dictionary, np.diff(offsets)

    def _codes(self, values: Sequence[Any]) -> np.ndarray:
        if "keys" in self._arrays:
            return np.flatnonzero(np.isin(self._array("keys"), values))
        labels = self._batch[self.key].dictionary
        if len(values) > _FEW:
            return np.flatnonzero(places_of(labels, values))
        _, edges, text = labels.buffers()
        edges, text = memoryview(edges).cast("i"), memoryview(text)

        def label(code: int) -> bytes:
            return text[edges[code] : edges[code + 1]].tobytes()

        codes = range(len(labels))
        wanted = sorted({value.encode() for value in values})
        places = [bisect.bisect_left(codes, value, key=label) for value in wanted]
        found = [
            code for code, value in zip(places, wanted, strict=True) if code in codes and label(code) == value
        ]
        return np.array(found, np.int64)

    def _runs(self, where: Where) -> tuple[Runs, Where]:
        """The runs of a parted file that hold the rows wanted, and the tests still to be made."""
        if self.key in where.values:
            codes, offsets = self._codes(where.values[self.key]), self._array("offsets")
        else:
            offsets = self.offsets
            codes = np.arange(len(offsets) - 1)
        starts, stops = offsets[codes], offsets[1:][codes]
        rest = where.without_values(self.key)
        if "time" in where.ranges and is_timed(self._batch.schema):
            _narrow(frozen(numbers(self._batch["time"]).view(np.int64)), starts, stops, *where.ranges["time"])
            rest = rest.without_range("time")
        return (codes, starts, stops), rest

    def read(self, columns: Sequence[str], where: Where = EVERYTHING) -> pa.Table:
        if self.ordered and (where.values or where.ranges or SEQ in columns):
            runs, where = self._runs(where)
            rows = _cut(project(self.rows, _joined(columns, where)), runs)
            if SEQ in columns:
                rows = rows.append_column(SEQ, pa.array(self._seq(runs)))
        else:
            rows = project(self.rows, _joined(columns, where))
            if SEQ in columns:
                rows = rows.append_column(SEQ, pa.array(np.arange(len(self))))
            rows, where = self._use_index(rows, where)
        return project(where.apply(rows), columns)

    def _use_index(self, rows: pa.Table, where: Where) -> tuple[pa.Table, Where]:
        key = self.key
        if self.attr == "sorted" and key in where.ranges:
            column, (least, most) = numbers(self._batch[key]), where.ranges[key]
            start, stop = (
                bisect.bisect_left(column, least, key=int),
                bisect.bisect_right(column, most, key=int),
            )
            return rows[start : max(start, stop)], where.without_range(key)
        if self.attr in ("grouped", "unique") and key in where.values:
            codes, offsets = self._codes(where.values[key]), self._array("offsets")
            found = np.sort(self._array("rows")[rows_of(offsets[codes], offsets[codes + 1])])
            return rows.take(found), where.without_values(key)
        return rows, where

    def _seq(self, runs: Runs) -> np.ndarray:
        codes, starts, stops = runs
        if "arrival" in self._arrays:
            return self._array("arrival")[rows_of(starts, stops)].astype(np.int64)
        firsts = self._array("offsets")[codes]
        return rows_of(starts - firsts, stops - firsts)

    def edges(self, key: str, where: Where, last: bool) -> pa.Table:
        if not (self.ordered and key == self.key):
            return Unordered(self.read(self.rows.column_names, where)).edges(key, EVERYTHING, last)
        (_, starts, stops), _ = self._runs(where)
        return with_plain_key(self.rows.take((stops - 1 if last else starts)[stops > starts]), key)

    def in_arrival_order(self) -> pa.Table:
        if "arrival" not in self._arrays:
            return self.rows
        offsets = self.offsets
        order = np.empty(len(self), np.int64)
        order[np.repeat(offsets[:-1], np.diff(offsets)) + self._array("arrival")] = np.arange(len(self))
        return self.rows.take(order)


def _joined(columns: Sequence[str], where: Where) -> Sequence[str]:
    return list(dict.fromkeys([*columns, *where.columns]))


def _cut(rows: pa.Table, runs: Runs) -> pa.Table:
    """The runs' rows: slices of the map if they are few, or else a copy."""
    _, starts, stops = runs
    if len(starts) > 1:
        apart = np.flatnonzero(starts[1:] != stops[:-1])
        starts, stops = starts[np.r_[0, apart + 1]], stops[np.r_[apart, -1]]
    if len(starts) == 1:
        return rows.slice(starts[0], max(0, stops[0] - starts[0]))
    if not 0 < len(starts) <= _FEW:
        return rows.take(rows_of(starts, stops))
    return pa.concat_tables(
        rows[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)
    )


@kernel
def rows_of(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    total = 0
    for run in range(len(starts)):
        total += max(0, stops[run] - starts[run])
    rows, place = np.empty(total, np.int64), np.uint64(0)
    for run in range(len(starts)):
        for row in range(starts[run], stops[run]):
            rows[place] = row
            place += np.uint64(1)
    return rows


@kernel
def _narrow(times: np.ndarray, starts: np.ndarray, stops: np.ndarray, least: int, most: int) -> None:
    for run in range(len(starts)):
        start = starts[run]
        run_times = times[start : stops[run]]
        starts[run] = start + count_below(run_times, least, False)
        stops[run] = max(starts[run], start + count_below(run_times, most, True))


@kernel(inline="always")
def count_below(times: np.ndarray, limit: int, or_equal: bool) -> int:
    low, high = 0, len(times)
    if high and times[high - 1] < limit:  # spares `last` a page fault for each step
        return high
    if high and times[0] > limit:
        return 0
    while low < high:
        middle = (low + high) // 2
        if times[middle] < limit or (or_equal and times[middle] == limit):
            low = middle + 1
        else:
            high = middle
    return low
