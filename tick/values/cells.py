"""One column of a batch, in the bytes that a record holds, and its NumPy and Arrow forms."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tick.errors import DataError
from tick.values.schema import TYPES

MAX_SYMBOL_BYTES = 256
_FEW_WINDOWS_BYTES = 1 << 20
Bytes = bytes | memoryview

# How each type is stored. A string's value is its length; a symbol's width varies.
DTYPES: dict[str, np.dtype[Any]] = {
    "timestamp": np.dtype("M8[ns]"),
    "duration": np.dtype("m8[ns]"),
    "date": np.dtype("i4"),
    "symbol": np.dtype("S8"),
    "string": np.dtype("u4"),
    **{name: np.dtype(name) for name in ("bool", "int8", "int16", "int32", "int64", "float32", "float64")},
}


class Cells(NamedTuple):
    values: Bytes  # `width` bytes a row; symbols are UTF-8, padded with zeros to a multiple of 8
    width: int
    valid: Bytes | None = None  # a byte a row, 0 for null
    text: Bytes | None = None  # a string column's UTF-8, end to end

    @property
    def rows(self) -> int:
        return len(self.values) // self.width

    def matrix(self) -> np.ndarray:
        return np.frombuffer(self.values, np.uint8).reshape(-1, self.width)

    def text_offsets(self) -> np.ndarray:
        offsets = np.zeros(self.rows + 1, np.int64)
        np.cumsum(np.frombuffer(self.values, np.uint32), out=offsets[1:])
        return offsets

    def cut(self, start: int, stop: int, text_offsets: np.ndarray | None = None) -> Cells:
        values, width, valid, text = self
        if text is not None:
            offsets = self.text_offsets() if text_offsets is None else text_offsets
            text = text[offsets[start] : offsets[stop]]
        return Cells(values[start * width : stop * width], width, valid and valid[start:stop], text)

    def take(self, rows: np.ndarray) -> Cells:
        if self.text is not None:
            return from_arrow(to_arrow(self, "string").take(rows), "string")
        valid = self.valid and np.frombuffer(self.valid, np.uint8)[rows].tobytes()
        return Cells(np.frombuffer(self.values, f"V{self.width}")[rows].tobytes(), self.width, valid)


def nulls(kind: str, rows: int) -> Cells:
    width = DTYPES[kind].itemsize
    return Cells(bytes(rows * width), width, bytes(rows), b"" if kind == "string" else None)


def concat(pieces: Sequence[Cells]) -> Cells:
    if len(pieces) == 1:
        return pieces[0]
    values, widths, valids, texts = zip(*pieces, strict=True)
    width = max(widths)
    if min(widths) < width:
        values = tuple(_widened(piece.matrix(), width) for piece in pieces)
    valid = b"".join([piece.valid or b"\1" * piece.rows for piece in pieces]) if any(valids) else None
    return Cells(b"".join(values), width, valid, None if texts[0] is None else b"".join(texts))


def _widened(matrix: np.ndarray, width: int) -> bytes:
    wide = np.zeros((len(matrix), width), np.uint8)
    wide[:, : matrix.shape[1]] = matrix
    return wide.tobytes()


def symbol_width(size_bytes: int) -> int:
    if size_bytes > MAX_SYMBOL_BYTES:
        raise DataError(f"a symbol of {size_bytes} bytes is over the limit of {MAX_SYMBOL_BYTES}")
    return (size_bytes + 7) & ~7 or 8


def from_ascii(array: np.ndarray) -> Cells | None:
    """Symbols from a NumPy unicode array, or None if they need a closer look."""
    points = np.ascontiguousarray(array).view(np.uint32)
    length = array.itemsize // 4
    if length > MAX_SYMBOL_BYTES or points.max(initial=0) > 127:
        return None
    if np.count_nonzero(points) != np.strings.str_len(array).sum():  # a zero inside a symbol
        return None
    width = symbol_width(length)
    return Cells(_widened(points.reshape(-1, length), width), width)


def from_arrow(array: pa.Array, kind: str) -> Cells:
    """A copy of an array that has the type `kind`. Symbols may also be plain text."""
    if isinstance(array, pa.DictionaryArray):
        return _from_dictionary(array)
    valid = _unpacked(array.buffers()[0], array) if array.null_count else None
    if kind in ("symbol", "string"):
        return _from_text(array.fill_null("") if valid else array, kind, valid)
    if kind == "bool":
        return Cells(_unpacked(array.buffers()[1], array), 1, valid)
    return from_fixed(array, DTYPES[kind].itemsize, valid)


def from_fixed(array: pa.Array, width: int, valid: bytes | None = None) -> Cells:
    return Cells(
        array.buffers()[1].slice(array.offset * width, len(array) * width).to_pybytes(), width, valid
    )


def _unpacked(bits: pa.Buffer, array: pa.Array) -> bytes:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(bits, np.uint8)[first:]
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].tobytes()


def _from_dictionary(array: pa.DictionaryArray) -> Cells:
    if array.null_count or len(array.dictionary) > len(array):
        return from_arrow(array.dictionary_decode(), "symbol")
    return from_arrow(array.dictionary, "symbol").take(array.indices.to_numpy())


def _from_text(array: pa.Array, kind: str, valid: bytes | None) -> Cells:
    array.validate()
    _, offset_buffer, data = array.buffers()
    offset_type = np.int32 if isinstance(array, pa.StringArray) else np.int64
    offsets: Any = np.frombuffer(offset_buffer, offset_type)[array.offset : array.offset + len(array) + 1]
    lengths = offsets[1:] - offsets[:-1]
    text = bytes(memoryview(data or b"")[offsets[0] : offsets[-1]])
    if not text.isascii() or (len(lengths) and lengths[lengths.argmin()] < 0):
        array.validate(full=True)
    if kind == "string":
        return Cells(lengths.astype(np.uint32).tobytes(), 4, valid, text)
    if 0 in text:
        raise DataError("a symbol holds a zero byte")
    width = symbol_width(int(lengths[lengths.argmax()]))
    # Each symbol and what follows it in one read, then a mask over what follows.
    windows = np.ndarray(len(text) + 1, f"V{width}", text + bytes(width), strides=(1,))
    starts = offsets[:-1] - offsets[0]
    # `take` is quicker, but first copies every window, of which there is one for each byte.
    words = (windows.take(starts) if windows.nbytes <= _FEW_WINDOWS_BYTES else windows[starts]).view(
        np.uint64
    )
    words &= _masks(width).take(lengths).view(np.uint64)
    return Cells(words.tobytes(), width, valid)


@functools.cache
def _masks(width: int) -> np.ndarray:
    return (np.tri(width + 1, width, -1, np.uint8) * 255).view(f"V{width}").ravel()


def bitmap(flags: Any) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.frombuffer(flags, np.uint8), bitorder="little"))


def symbol_text(symbols: Cells) -> pa.Array:
    """Padded symbols as an Arrow string array."""
    matrix = symbols.matrix()
    filled = matrix != 0
    offsets = np.zeros(len(matrix) + 1, np.int32)
    np.cumsum(filled.sum(axis=1), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(matrix[filled])]
    return pa.Array.from_buffers(pa.string(), len(matrix), buffers)


def to_arrow(cells: Cells, kind: str) -> pa.Array:
    rows, values = cells.rows, pa.py_buffer(cells.values)
    validity = bitmap(cells.valid) if cells.valid else None
    if kind == "symbol":
        coded = pa.Array.from_buffers(pa.binary(cells.width), rows, [validity, values]).dictionary_encode()
        distinct = memoryview(coded.dictionary.buffers()[1] or b"")[: len(coded.dictionary) * cells.width]
        return pa.DictionaryArray.from_arrays(coded.indices, symbol_text(Cells(distinct, cells.width)))
    if kind == "string":
        buffers = [validity, pa.py_buffer(cells.text_offsets()), pa.py_buffer(cells.text)]
    else:
        buffers = [validity, bitmap(cells.values) if kind == "bool" else values]
    return pa.Array.from_buffers(TYPES[kind], rows, buffers)


def to_numpy(cells: Cells, kind: str) -> np.ndarray:
    """Null floats are NaN, times NaT, text None; null integers and booleans are masked."""
    has_nulls = cells.valid is not None and 0 in bytes(cells.valid)
    if kind == "symbol" and not has_nulls:
        if bytes(cells.values).isascii():
            return np.frombuffer(cells.values, np.uint8).astype(np.uint32).view(f"U{cells.width}")
        return np.strings.decode(np.frombuffer(cells.values, f"S{cells.width}"))
    if kind in ("symbol", "string"):
        return np.array(to_arrow(cells, kind).to_pylist(), object)
    values = np.frombuffer(cells.values, DTYPES[kind])
    if kind == "date":
        values = values.astype("M8[D]")
    if not has_nulls:
        return values
    valid = np.frombuffer(cells.valid or b"", np.bool_)
    if values.dtype.kind in "ib":
        return np.ma.MaskedArray(values, ~valid)
    return np.where(valid, values, np.array("nan" if values.dtype.kind == "f" else "NaT", values.dtype))
