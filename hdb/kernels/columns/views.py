"""Arrow columns as NumPy arrays and back, without a copy wherever the layout allows."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.runtime.pool import SPAN_ROWS, over, run
from tick.values.tables import Column, whole

NO_BYTES = np.empty(0, np.uint8)


def empty(rows: int, dtype: Any) -> np.ndarray:
    """Uninitialised. Arrow's pool reuses pages, where NumPy has the system zero them for each large array."""
    if rows < SPAN_ROWS:
        return np.empty(rows, dtype)
    return np.frombuffer(pa.allocate_buffer(rows * np.dtype(dtype).itemsize), dtype)


def filled(rows: int, value: int, dtype: Any) -> np.ndarray:
    out = empty(rows, dtype)
    over(rows, lambda start, stop: out[start:stop].fill(value))
    return out


def converted(values: np.ndarray, dtype: Any) -> np.ndarray:
    """`astype`, in parallel; no copy if the type is right already."""
    if values.dtype == dtype:
        return values
    out = empty(len(values), dtype)
    over(len(values), lambda start, stop: np.copyto(out[start:stop], values[start:stop], "unsafe"))
    return out


def chunks_of(column: Column) -> list[pa.Array]:
    """Those that have rows."""
    if isinstance(column, pa.ChunkedArray) and column.num_chunks != 1:
        return [chunk for chunk in column.chunks if len(chunk)]
    return [whole(column)] if len(column) else []


_PLAIN_TYPES = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


def plain(column: Column) -> Column:
    """Without Arrow's view layouts, which few of its own functions take."""
    kind = column.type
    if isinstance(kind, pa.DictionaryType) and kind.value_type.id in _PLAIN_TYPES:
        return _cast(column, pa.dictionary(kind.index_type, _PLAIN_TYPES[kind.value_type.id], kind.ordered))
    if kind.id not in _PLAIN_TYPES:
        return column
    if isinstance(column, pa.Array) or len(column) < SPAN_ROWS:
        return _cast(column, _PLAIN_TYPES[kind.id])
    parts = over(len(column), lambda start, stop: _cast(column[start:stop], _PLAIN_TYPES[kind.id]).chunks)
    return pa.chunked_array(itertools.chain(*parts))


def _cast(column: Column, kind: pa.DataType) -> Column:
    return pc.call_function("cast", [column], pc.CastOptions(kind))


def decoded(column: Column) -> Column:
    """A dictionary column as its values."""
    column = plain(column)
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


# By id, since hashing an Arrow type formats it as text.
_NUMBER_TYPES = {
    **{
        pa.from_numpy_dtype(name).id: np.dtype(name)
        for name in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
    },
    **{kind.id: np.dtype("i4") for kind in (pa.date32(), pa.time32("s"))},
    **{
        kind.id: np.dtype("i8")
        for kind in (pa.date64(), pa.time64("ns"), pa.timestamp("ns"), pa.duration("ns"))
    },
}


def number_type(arrow_type: pa.DataType) -> np.dtype | None:
    """How values (for a dictionary: indices) lie in memory, if as numbers."""
    return _NUMBER_TYPES.get(
        (arrow_type.index_type if isinstance(arrow_type, pa.DictionaryType) else arrow_type).id
    )


def numbers(column: Column) -> np.ndarray:
    """The values of a fixed-width column, arbitrary under a null. Only several chunks are copied."""
    dtype = number_type(column.type)
    if isinstance(column, pa.ChunkedArray):
        if column.num_chunks != 1:
            return concatenated([numbers(chunk) for chunk in column.chunks], dtype)
        column = column.chunk(0)
    if dtype is None or not len(column):
        return np.empty(0, dtype)
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def concatenated(parts: list[np.ndarray], dtype: Any) -> np.ndarray:
    if len(parts) == 1:
        return np.ascontiguousarray(parts[0])
    starts = [0, *itertools.accumulate(map(len, parts))]
    out = empty(starts[-1], dtype)
    if len(out) < SPAN_ROWS:
        return np.concatenate([out[:0], *parts], out=out)
    run(lambda part: np.copyto(out[starts[part] : starts[part + 1]], parts[part]), range(len(parts)))
    return out


def text_buffers(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets (one more than the rows) and the bytes of a string or large_string array."""
    _, offsets, data = array.buffers()
    dtype = np.dtype(np.int32 if array.type == pa.string() else np.int64)
    if not len(array):
        return np.zeros(1, dtype), NO_BYTES
    return (
        np.frombuffer(offsets, dtype, len(array) + 1, array.offset * dtype.itemsize),
        np.frombuffer(data, np.uint8) if data else NO_BYTES,
    )


def valid_mask(column: Column) -> np.ndarray:
    return np.asarray(column.is_valid())


def from_numbers(values: np.ndarray, arrow_type: pa.DataType, valid: np.ndarray | None = None) -> pa.Array:
    """An Arrow array over `values`, null where the mask `valid` is false."""
    nulls = 0 if valid is None else len(values) - np.count_nonzero(valid)
    bitmap = pa.py_buffer(np.packbits(valid, bitorder="little")) if valid is not None and nulls else None
    return pa.Array.from_buffers(arrow_type, len(values), [bitmap, pa.py_buffer(values)], nulls)
