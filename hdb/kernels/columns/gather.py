"""Rows picked by number, in parallel."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.views import NO_BYTES, chunks_of, empty, number_type, numbers, plain
from hdb.kernels.runtime.loops import Bytes, Int32s, Int64s, OutBytes, at, loop, step
from hdb.kernels.runtime.machine import (
    count_ones,
    load8,
    load16,
    load32,
    load64,
    peek8,
    peek16,
    peek32,
    peek64,
    prefetch,
    store8,
    store16,
    store32,
    store64,
)
from hdb.kernels.runtime.pool import over
from tick.values.tables import Column, whole

_AHEAD = 64


@step
def load(data: Bytes, index: int, width: int) -> int:
    """Element `index` of an array of signed integers `width` bytes wide."""
    if width == 8:
        return load64(data, index * 8)
    if width == 4:
        return load32(data, index * 4)
    return load16(data, index * 2) if width == 2 else load8(data, index)


@step
def peek(address: int, width: int) -> int:
    if width == 8:
        return peek64(address)
    return peek32(address) if width == 4 else peek16(address) if width == 2 else peek8(address)


@step
def store(data: OutBytes, index: int, width: int, value: int) -> None:
    if width == 8:
        store64(data, index * 8, value)
    elif width == 4:
        store32(data, index * 4, value)
    elif width == 2:
        store16(data, index * 2, value)
    else:
        store8(data, index, value)


@loop
def _take(values: Bytes, width: int, rows: Int32s, missing: int, out: OutBytes) -> None:
    count, last = len(values) // width, len(rows) - 1
    for i in range(len(rows)):
        prefetch(values, rows[at(min(i + _AHEAD, last))] * width)
        row = np.int64(rows[i])
        store(out, i, width, load(values, row, width) if at(row) < at(count) else missing)


@loop
def _take_from_chunks(starts: Int64s, addresses: Int64s, width: int, rows: Int32s, out: OutBytes) -> None:
    chunk = 0
    for i in range(len(rows)):
        row, value = np.int64(rows[i]), 0
        if 0 <= row < starts[len(addresses)]:
            if not starts[chunk] <= row < starts[chunk + 1]:
                chunk, size = 0, len(addresses)
                while size > 1:
                    chunk += size >> 1 if starts[chunk + (size >> 1)] <= row else 0
                    size -= size >> 1
            value = peek(addresses[chunk] + (row - starts[chunk]) * width, width)
        store(out, i, width, value)


@loop
def _take_validity(bitmap: Bytes, offset: int, count: int, rows: Int32s, out: OutBytes) -> int:
    """Write a bit for each row and return how many are set. An empty `bitmap` has no nulls."""
    valid = 0
    for byte in range(len(out)):
        first, bits = byte * 8, 0
        if len(bitmap) == 0 and first + 8 <= len(rows):
            for bit in range(8):
                bits |= (at(np.int64(rows[at(first + bit)])) < at(count)) << bit
        else:
            for bit in range(min(8, len(rows) - first)):
                row = rows[first + bit]
                if 0 <= row < count:
                    source = row + offset
                    bits |= (len(bitmap) == 0 or (bitmap[source >> 3] >> (source & 7)) & 1) << bit
        out[byte] = bits
        valid += count_ones(bits)
    return valid


def take(values: np.ndarray, rows: np.ndarray, missing: int = 0, out: np.ndarray | None = None) -> np.ndarray:
    """`values[rows]`, with the bits of `missing` for a row out of range, such as -1."""
    taken = empty(len(rows), values.dtype) if out is None else out
    source, width = values.view(np.uint8), values.itemsize
    over(len(rows), lambda a, b: _take(source, width, rows[a:b], missing, taken[a:b].view(np.uint8)))
    return taken


def take_numbers(column: Column, rows: np.ndarray) -> np.ndarray:
    """`take(numbers(column), rows)`, without joining the column's chunks."""
    chunks = [numbers(chunk) for chunk in chunks_of(column)]
    if len(chunks) < 2:
        return take(chunks[0] if chunks else numbers(column), rows)
    starts, addresses = np.cumsum([0, *map(len, chunks)]), np.array([chunk.ctypes.data for chunk in chunks])
    out = empty(len(rows), chunks[0].dtype)
    over(
        len(rows),
        lambda a, b: _take_from_chunks(starts, addresses, out.itemsize, rows[a:b], out[a:b].view("u1")),
    )
    return out


def _arrow_take(source: pa.Array, indices: pa.Array) -> pa.ChunkedArray:
    return pa.chunked_array(over(len(indices), lambda start, stop: source.take(indices[start:stop])))


class Selection:
    """Rows (int32; -1 gives null) to pick from any number of columns of `count` rows."""

    def __init__(self, rows: np.ndarray, count: int) -> None:
        self.rows, self.count = rows, count
        self._matched = self._validity(NO_BYTES, 0)

    def _validity(self, bitmap: np.ndarray, offset: int) -> tuple[pa.Buffer | None, int]:
        out = empty((len(self.rows) + 7) // 8, np.uint8)

        def fill(start: int, stop: int) -> int:
            return _take_validity(
                bitmap, offset, self.count, self.rows[start * 8 : stop * 8], out[start:stop]
            )

        nulls = len(self.rows) - sum(over(len(out), fill))
        return pa.py_buffer(out) if nulls else None, nulls

    def of(self, column: Column) -> Column:
        kind, length = column.type, len(self.rows)
        if number_type(kind) is None:
            bitmap, nulls = self._matched
            indices = pa.Array.from_buffers(pa.int32(), length, [bitmap, pa.py_buffer(self.rows)], nulls)
            source = whole(plain(column))
            try:
                return _arrow_take(source, indices)
            except pa.ArrowInvalid:
                if source.type != pa.string():
                    raise
                return _arrow_take(source.cast(pa.large_string()), indices)  # repeated rows passed 2 GiB
        is_dictionary = pa.types.is_dictionary(kind)
        bitmap, nulls = self._matched
        if is_dictionary or column.null_count:
            column = whole(plain(column))
        if column.null_count:
            bitmap, nulls = self._validity(np.frombuffer(column.buffers()[0], np.uint8), column.offset)
        buffers = [bitmap, pa.py_buffer(take_numbers(column, self.rows))]
        if is_dictionary:
            return pa.DictionaryArray.from_buffers(column.type, length, buffers, column.dictionary, nulls)
        return pa.Array.from_buffers(kind, length, buffers, nulls)


def gather(column: Column, rows: np.ndarray) -> Column:
    """The given rows (int32) of a column of any type; -1 gives null."""
    return Selection(rows, len(column)).of(column)
