"""Substring search in text and symbol columns."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.columns.gather import gather, take
from hdb.kernels.columns.keys import encode
from hdb.kernels.columns.views import chunks_of, empty, plain, text_buffers, valid_mask
from hdb.kernels.runtime.pool import SPAN_ROWS, run, spans
from hdb.kernels.runtime.progress import showing
from hdb.kernels.text.marking import prepare, rarest_bytes
from hdb.kernels.text.rows import flag_rows, list_matches, new_marks
from tick.errors import DataError
from tick.values.schema import type_name
from tick.values.tables import Column, is_text, to_column, whole

_PIECE_BYTES = 16 << 20
_SAMPLE_BYTES = 2_048
_POSITIONS = pa.large_list(pa.int64())


def contains(column: Any, needle: str, ignore_case: bool = False) -> np.ndarray:
    """A mask of the rows that hold `needle`. A null holds nothing."""
    column, search = _text_column(column), _Search(needle, ignore_case)
    with showing("text search"):
        if pa.types.is_dictionary(column.type):
            codes, labels = encode(column)
            return take(contains(labels, needle, ignore_case), codes)
        if not needle:
            return valid_mask(column).copy()
        found = np.zeros(len(column), bool)
        run(lambda piece: search.flag(piece[1], found[piece[0] : piece[0] + len(piece[1])]), _pieces(column))
        return found


def find(text: Any, needle: str, ignore_case: bool = False) -> np.ndarray | pa.LargeListArray:
    """The character positions of the matches that don't overlap.

    For one text they are a NumPy array; for a column, an Arrow list for each row, null for a null.
    """
    column, search = _text_column(text), _Search(needle, ignore_case)
    if not needle:
        raise DataError("the needle to find is empty")
    with showing("text search"):
        if pa.types.is_dictionary(column.type):
            codes, labels = encode(column)
            return whole(gather(find(labels, needle, ignore_case), codes))
        found = whole(
            pa.chunked_array(run(lambda piece: search.locate(piece[1]), _pieces(column)), _POSITIONS)
        )
        return found.values.to_numpy() if isinstance(text, str) else found


def _text_column(values: Any) -> Column:
    column = to_column([values] if isinstance(values, str) else values, "the column to search")
    if pa.types.is_null(column.type):
        return column.cast(pa.string())
    if not is_text(column.type):
        raise DataError(f"the column to search is {type_name(column.type)}, not text")
    return column


def _pieces(column: Column) -> list[tuple[int, pa.Array]]:
    """Slices of the column, each with the number of its first row."""
    pieces, first = [], 0
    for chunk in chunks_of(column):
        cuts = [start for start, _ in spans(len(chunk))]
        if chunk.type != pa.string_view() and chunk.get_total_buffer_size() > 16 * SPAN_ROWS:
            offsets = text_buffers(chunk)[0]
            size = min(int(offsets[-1]) - int(offsets[0]), chunk.get_total_buffer_size())
            even = np.linspace(
                offsets[0], offsets[-1], max(size // _PIECE_BYTES, 8), False, dtype=offsets.dtype
            )
            cuts = sorted({0, *offsets[:-1].searchsorted(even).tolist()})
        pieces += [
            (first + a, chunk[a:b]) for a, b in zip(cuts, [*cuts[1:], len(chunk)], strict=True) if a < b
        ]
        first += len(chunk)
    return pieces


def _folded(text: pa.Array) -> pa.Array:
    """One character for each, so positions hold. Upper case first unites such pairs as the two sigmas."""
    return pc.utf8_lower(pc.utf8_upper(text.cast(pa.large_string())))


class _Search:
    def __init__(self, needle: str, ignore_case: bool) -> None:
        if not isinstance(needle, str):
            raise DataError(f"the needle is {needle!r}, not text")
        self._folds_text = ignore_case and not needle.isascii()
        if not needle.isascii():
            column = to_column([needle], "the needle")
            needle = (_folded(column) if ignore_case else column)[0].as_py()
        self._needle = prepare(needle.encode(), ignore_case)

    def _arguments(self, piece: pa.Array) -> tuple[Any, ...]:
        offsets, data = text_buffers(plain(piece))
        if not 0 <= offsets[0] <= offsets[-1] <= len(data):
            raise DataError("the column to search is damaged: its offsets point outside its data")
        if self._folds_text:
            offsets, data = text_buffers(_folded(piece))
        marks = new_marks(len(self._needle.text))
        rarest = rarest_bytes(self._needle, data[offsets[0] :][:_SAMPLE_BYTES])
        return data[: offsets[-1]], offsets.view(np.uint8), offsets.itemsize, *self._needle, rarest, marks

    def flag(self, piece: pa.Array, found: np.ndarray) -> None:
        arguments = self._arguments(piece)
        flag_rows(*arguments, arguments[-1].view(np.uint8), found.view(np.uint8))
        if piece.null_count:
            found &= valid_mask(piece)

    def locate(self, piece: pa.Array) -> pa.LargeListArray:
        if piece.null_count:  # bytes may lie under a null
            return whole(gather(self.locate(plain(piece).drop_null()), _ranks_of_valid(piece)))
        arguments, offsets = self._arguments(piece), np.zeros(len(piece) + 1, np.int64)
        data, begin = arguments[0], arguments[1].view(f"i{arguments[2]}")[0]
        positions = empty((len(data) - int(begin)) // len(self._needle.text), np.int64)
        count = list_matches(*arguments, offsets[1:], positions)
        return pa.LargeListArray.from_arrays(np.cumsum(offsets, out=offsets), positions[:count].copy())


def _ranks_of_valid(array: pa.Array) -> np.ndarray:
    valid = valid_mask(array)
    return np.where(valid, np.cumsum(valid, dtype=np.int32) - 1, np.int32(-1))
