"""Puts rows in a part's order: by key, then time, then arrival.

It is a counting sort that reads its input where it lies, in any number of chunks, and keeps no
permutation: each column is scattered by key afresh. So it needs the memory of one column, where the
kernels' `CountingSort` would first join the chunks and recode the keys.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.columns.gather import gather
from hdb.kernels.columns.keys import encode, is_rising, sort_order
from hdb.kernels.columns.sorting import ascends, sort_runs
from hdb.kernels.columns.views import empty, from_numbers, numbers
from hdb.kernels.runtime import pool
from hdb.storage.piece import codes_of, frozen
from tick.errors import Corrupt, DataError
from tick.jit import kernel

_STRETCH_ROWS = 1 << 20


class Parting:
    """The order of one table. Key `labels[i]` takes the rows `offsets[i]:offsets[i + 1]`.

    `arrival` gives, for each ordered row, how many rows of its key arrived before it. It is None when
    times came in order, so that this is simply its place in the run.
    """

    def __init__(self, rows: pa.Table, key: str, time: str | None) -> None:
        for name in (key, time):
            if name and rows[name].null_count:
                raise DataError(
                    f"column {name!r} has nulls, so rows cannot be ordered by it; fill or drop them"
                )
        self.key, self._time, self._rows = key, time, rows
        keys = rows[key] if pa.types.is_dictionary(rows[key].type) else rows[key].dictionary_encode()
        self._spans = pool.spans(len(rows), pool.threads())
        self._lanes = [[chunk for chunk in keys[a:b].chunks if len(chunk)] for a, b in self._spans]
        self._count(keys.type.value_type)
        self.arrival: np.ndarray | None = None
        self._times = self._scatter(rows[time]) if time else None
        if self._times is not None:
            self._order_times(self._times)

    def _count(self, label_type: pa.DataType) -> None:
        dictionaries = {_identity(chunk): chunk.dictionary for lane in self._lanes for chunk in lane}

        def count(lane: list[pa.DictionaryArray]) -> dict[tuple[int, ...], np.ndarray]:
            counts = {name: np.zeros(len(labels), np.int64) for name, labels in dictionaries.items()}
            if not all(_count(codes_of(chunk), counts[_identity(chunk)]) for chunk in lane):
                raise Corrupt(f"column {self.key!r} has a code outside its dictionary")
            return counts

        counts = pool.run(count, self._lanes)
        used = {name: np.flatnonzero(sum(lane[name] for lane in counts)) for name in dictionaries}
        found = [dictionaries[name].take(codes) for name, codes in used.items()]
        merged = pa.concat_arrays([pa.nulls(0, label_type), *found])
        if merged.null_count:
            raise DataError(
                f"column {self.key!r} has nulls, so rows cannot be ordered by it; fill or drop them"
            )
        self.labels, ranks = _ranked(merged)

        self._ranks = {}
        lane_counts = np.zeros((len(counts), len(self.labels)), np.int64)
        for name, codes in used.items():
            own, ranks = ranks[: len(codes)], ranks[len(codes) :]
            self._ranks[name] = np.zeros(len(dictionaries[name]), np.uint32)
            self._ranks[name][codes] = own
            for total, lane in zip(lane_counts, counts, strict=True):
                np.add.at(total, own, lane[name][codes])
        self.offsets = np.zeros(len(self.labels) + 1, np.int64)
        np.cumsum(lane_counts.sum(axis=0), out=self.offsets[1:])
        self._starts = (self.offsets[:-1] + lane_counts.cumsum(axis=0) - lane_counts).astype(np.uint64)

    def _order_times(self, times: np.ndarray) -> None:
        if not ascends(times, self.offsets):
            self.arrival = arrival = empty(len(times), np.int32)
            pool.run(lambda keys: _count_runs(self.offsets, *keys, arrival), self._key_spans())
            sort_runs(times, arrival, self.offsets)

    def _key_spans(self) -> list[tuple[int, int]]:
        edges = np.searchsorted(self.offsets, [start for start, _ in self._spans] + [len(self._rows)])
        return list(zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True))

    def _scatter(self, column: pa.ChunkedArray | None) -> np.ndarray:
        """A fixed-width column's values, or with None the rows' numbers, in order."""
        kind = np.dtype(np.int32 if column is None else f"i{column.type.byte_width}")
        out = empty(len(self._rows), kind)

        def scatter(lane: int) -> None:
            cursors, row = self._starts[lane].copy(), self._spans[lane][0]
            for chunk in self._lanes[lane]:
                codes, ranks = codes_of(chunk), self._ranks[_identity(chunk)]
                for values in _stretches(column, row, len(chunk)):
                    _scatter(codes[: len(values)], ranks, frozen(_bits(values)), cursors, _bits(out))
                    codes = codes[len(values) :]
                row += len(chunk)

        pool.run(scatter, range(len(self._lanes)))
        if self.arrival is not None:
            pool.run(lambda keys: _reorder(out, self.offsets, *keys, self.arrival), self._key_spans())
        return out

    def time_range(self) -> tuple[int, int]:
        """The least and greatest time. Ask before taking the time column."""
        assert self._times is not None
        return int(self._times[self.offsets[:-1]].min()), int(self._times[self.offsets[1:] - 1].max())

    def source_rows(self) -> np.ndarray:
        return self._scatter(None)

    def column(self, name: str) -> pa.Array:
        kind = self._rows.schema.field(name).type
        if name == self._time and self._times is not None:
            times, self._times = self._times, None
            return from_numbers(times, kind)
        if name == self.key and pa.types.is_dictionary(kind):
            codes = empty(len(self._rows), np.int32)
            pool.run(lambda keys: _fill_runs(self.offsets, *keys, codes), self._key_spans())
            return pa.DictionaryArray.from_arrays(codes, self.labels, safe=False)
        return self.arrange(self._rows[name])

    def arrange(self, column: pa.ChunkedArray) -> pa.Array:
        """Any column that has a value for each row, in order."""
        kind = column.type
        if pa.types.is_dictionary(kind):
            labels = used_labels(column)
            return pa.DictionaryArray.from_arrays(self.arrange(recode(column, labels)), labels, safe=False)
        if kind == pa.large_string():
            texts = gather(column, self.source_rows())
            return texts if isinstance(texts, pa.Array) else pa.concat_arrays(texts.chunks)
        values = self._scatter_bits(column.fill_null(False)) if kind == pa.bool_() else self._scatter(column)
        validity = pa.py_buffer(self._scatter_bits(column.is_valid())) if column.null_count else None
        return pa.Array.from_buffers(kind, len(column), [validity, pa.py_buffer(values)], column.null_count)

    def _scatter_bits(self, flags: pa.ChunkedArray) -> np.ndarray:
        return np.packbits(self._scatter(flags.cast(pa.int8())).view(np.uint8), bitorder="little")

    def table(self, names: list[str]) -> pa.Table:
        return pa.table([self.column(name) for name in names], names=names)


def _ranked(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct values in order, and each value's place among them."""
    if is_rising(values):
        return values, np.arange(len(values), dtype=np.uint32)
    codes, labels = encode(values)
    order = sort_order(labels)
    ranks = np.empty(len(order), np.uint32)
    ranks[order] = np.arange(len(order))
    return labels.take(order), ranks[codes]


def used_labels(column: pa.ChunkedArray) -> pa.Array:
    """The symbols that occur in a column, sorted."""
    found = [chunk.dictionary.take(chunk.indices.unique()) for chunk in column.chunks]
    return pa.chunked_array(found, pa.string()).unique().drop_null().sort()


def recode(column: pa.ChunkedArray, labels: pa.Array) -> pa.ChunkedArray:
    """Each symbol's place in `labels`."""
    dictionaries = {_identity(chunk): chunk.dictionary for chunk in column.chunks}
    places = {name: pc.index_in(dictionary, labels) for name, dictionary in dictionaries.items()}
    return pa.chunked_array(
        [places[_identity(chunk)].take(chunk.indices) for chunk in column.chunks], pa.int32()
    )


def _identity(chunk: pa.DictionaryArray) -> tuple[int, ...]:
    labels = chunk.dictionary
    return len(labels), labels.offset, *(buffer.address for buffer in labels.buffers() if buffer)


def _stretches(column: pa.ChunkedArray | None, start: int, count: int) -> Iterator[np.ndarray]:
    if column is None:
        for first in range(start, start + count, _STRETCH_ROWS):
            yield np.arange(first, min(first + _STRETCH_ROWS, start + count), dtype=np.int32)
    else:
        yield from (numbers(chunk) for chunk in column.slice(start, count).chunks if len(chunk))


def _bits(values: np.ndarray) -> np.ndarray:
    """Kernels move bits, so that one compiled loop serves every type of a width."""
    return values.view(f"i{values.itemsize}")


@kernel
def _count(codes: np.ndarray, counts: np.ndarray) -> bool:
    for code in codes:
        if code >= len(counts):
            return False
        counts[code] += 1
    return True


@kernel
def _scatter(
    codes: np.ndarray, ranks: np.ndarray, values: np.ndarray, cursors: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(codes)):
        rank = ranks[codes[row]]
        place = cursors[rank]
        out[place] = values[row]
        cursors[rank] = place + np.uint64(1)


@kernel
def _fill_runs(offsets: np.ndarray, first: int, stop: int, out: np.ndarray) -> None:
    for key in range(first, stop):
        run = out[offsets[key] : offsets[key + 1]]
        for row in range(len(run)):
            run[row] = key


@kernel
def _count_runs(offsets: np.ndarray, first: int, stop: int, out: np.ndarray) -> None:
    for key in range(first, stop):
        run = out[offsets[key] : offsets[key + 1]]
        for row in range(len(run)):
            run[row] = row


@kernel
def _reorder(values: np.ndarray, offsets: np.ndarray, first: int, stop: int, arrival: np.ndarray) -> None:
    for key in range(first, stop):
        run, order = values[offsets[key] : offsets[key + 1]], arrival[offsets[key] : offsets[key + 1]]
        moved = False
        for row in range(len(run)):
            moved |= order[row] != row
        if moved:
            arrived = run.copy()
            for row in range(len(run)):
                run[row] = arrived[order[row]]
