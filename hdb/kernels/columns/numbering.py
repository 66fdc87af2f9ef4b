"""Numbering the distinct values of text or integer arrays, in order of first appearance.

Each value becomes one word. An integer is its own word, and so is text of up to 7 bytes, with its length in
the top byte. Longer text is hashed to a negative word, and then compared in full where it first appeared.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.gather import peek
from hdb.kernels.columns.views import empty, filled, from_numbers, number_type
from hdb.kernels.runtime.loops import Int32s, Int64s, OutBytes, OutInt32s, OutInt64s, at, loop, step
from hdb.kernels.runtime.machine import peek8, peek32, peek64, prefetch
from tick.errors import DataError

NULL = -1
ALL_ROWS = np.empty(0, np.int32)
_BLOCK = 256
_MIXER = 0x2545F4914F6CDD1D
_TOP_BIT = -(2**63)
_DAMAGED = -1
_VIEW_BYTES, _INLINE_BYTES = 16, 12
TEXT_WIDTHS = {pa.string().id: 4, pa.large_string().id: 8, pa.string_view().id: _VIEW_BYTES}
# An array's layout is these numbers, then the address and size of each buffer of text, if it is text.
_ROWS, _OFFSET, _VALIDITY, _CELLS, _WIDTH, _TEXT = range(6)


def _layout(array: pa.Array) -> np.ndarray:
    validity, cells, *text = array.buffers()
    text_width = TEXT_WIDTHS.get(array.type.id)
    layout = [len(array), array.offset, validity.address if array.null_count else 0]
    layout += cells.address if cells else 0, text_width or array.type.byte_width
    for buffer in (text or [None]) if text_width else ():
        layout += (buffer.address, buffer.size) if buffer else (0, 0)
    return np.array(layout)


@step
def _text(layout: Int64s, cell: int, width: int) -> tuple[int, int, int]:
    """A value's address and length, and how many bytes may be read there. A damaged one has length -1."""
    if width == _VIEW_BYTES:
        length = peek32(cell)
        if length <= _INLINE_BYTES:
            return cell + 4, length, _INLINE_BYTES
        buffer, begin = _TEXT + 2 * peek32(cell + 8), peek32(cell + 12)
        if not _TEXT <= buffer < len(layout):
            return 0, _DAMAGED, 0
    else:
        buffer, begin = _TEXT, peek64(cell) if width == 8 else peek32(cell)
        length = (peek64(cell + 8) if width == 8 else peek32(cell + 4)) - begin
    room = layout[at(buffer + 1)] - begin
    return layout[at(buffer)] + begin, length if begin >= 0 and length <= room else _DAMAGED, room


@step
def _text_word(address: int, length: int, room: int) -> int:
    if length < 8 <= room:
        return peek64(address) & ((1 << 8 * length) - 1) | length << 56
    word, byte = length, 0
    if length < 8:
        word <<= 56
        while byte < length:
            word, byte = word | (peek8(address + byte) & 0xFF) << 8 * byte, byte + 1
        return word
    while byte < length:
        word, byte = (word ^ (word >> 29) ^ peek64(address + min(byte, length - 8))) * _MIXER, byte + 8
    return word | _TOP_BIT


@step
def _same_text(address: int, length: int, other: int, other_length: int) -> bool:
    byte, same = 0, length == other_length
    while same and byte < length:
        within = min(byte, length - 8)
        same, byte = peek64(address + within) == peek64(other + within), byte + 8
    return same


@step
def _slot(word: int, table: Int64s) -> int:
    """Where the search for a word starts. The table holds pairs of word and code."""
    mixed = word * _MIXER
    return ((mixed ^ (mixed >> 32)) * _MIXER >> 31) & (len(table) - 2)


@loop
def _number(
    layout: Int64s,
    picks: Int32s,
    done: int,
    count: int,
    table: OutInt64s,
    values: OutInt64s,
    block: OutInt64s,
    codes: OutInt32s,
) -> tuple[int, int]:
    """Go on until all `codes` are done or `values` may fill; return the counts of both.

    `values` holds a pair for each code: the address and length of text, or an integer and 0.
    """
    rows, offset, validity = layout[_ROWS], layout[_OFFSET], layout[_VALIDITY]
    cells, width, is_text = layout[_CELLS], layout[_WIDTH], len(layout) > _TEXT
    while done < len(codes):
        size = min(_BLOCK, len(codes) - done)
        if 2 * (count + size) > len(values):
            break
        # A block's slots are all asked for before any is needed, since a large table is far from the cache.
        for i in range(size):
            row = np.int64(picks[at(done + i)]) if len(picks) else done + i
            place = row + offset
            if at(row) >= at(rows) or (validity and not peek8(validity + (place >> 3)) >> (place & 7) & 1):
                block[at(4 * i)] = NULL
                continue
            if is_text:
                value, length, room = _text(layout, cells + place * width, width)
                if length < 0:
                    return _DAMAGED, count
                word = _text_word(value, length, room)
            else:
                word = value = peek(cells + place * width, width)
                length = 0
            slot = _slot(word, table)
            prefetch(table, slot)
            block[at(4 * i)], block[at(4 * i + 1)] = slot, word
            block[at(4 * i + 2)], block[at(4 * i + 3)] = value, length
        for i in range(size):
            slot, word, length, code = block[at(4 * i)], block[at(4 * i + 1)], block[at(4 * i + 3)], NULL
            while slot != NULL:
                code = table[at(slot + 1)]
                if code == NULL:
                    code, count = count, count + 1
                    table[at(slot)], table[at(slot + 1)] = word, code
                    values[at(2 * code)], values[at(2 * code + 1)] = block[at(4 * i + 2)], length
                    break
                if table[at(slot)] == word and (
                    length < 8 or _same_text(block[4 * i + 2], length, values[2 * code], values[2 * code + 1])
                ):
                    break
                slot = (slot + 2) & (len(table) - 2)
            codes[at(done + i)] = code
        done += size
    return done, count


@loop
def _move(old: Int64s, table: OutInt64s) -> None:
    for entry in range(0, len(old), 2):
        if old[entry + 1] != NULL:
            slot = _slot(old[entry], table)
            while table[slot + 1] != NULL:
                slot = (slot + 2) & (len(table) - 2)
            table[slot], table[slot + 1] = old[entry], old[entry + 1]


@loop
def _copy_text(values: Int64s, out: OutBytes) -> None:
    place = 0
    for entry in range(0, len(values), 2):
        for byte in range(values[entry + 1]):
            out[at(place + byte)] = peek8(values[entry] + byte)
        place += values[entry + 1]


class Numbering:
    """Codes for text of any layouts, or for integers of one type. It grows past `expected` values."""

    def __init__(self, expected: int) -> None:
        capacity = 1 << (expected + _BLOCK).bit_length()
        self.count = 0
        self._table, self._values = filled(4 * capacity, NULL, np.int64), empty(2 * capacity, np.int64)
        self._block = np.empty(4 * _BLOCK, np.int64)
        self._arrays: list[pa.Array] = []  # `_values` points into them

    def add(self, array: pa.Array, codes: np.ndarray, picks: np.ndarray = ALL_ROWS) -> np.ndarray:
        """Fill and return `codes`: that of each row of `array`, or of each row in `picks`."""
        self._arrays.append(array)
        layout, done = _layout(array), 0
        while True:
            done, self.count = _number(
                layout, picks, done, self.count, self._table, self._values, self._block, codes
            )
            if done == len(codes):
                return codes
            if done == _DAMAGED:
                raise DataError("a text column is damaged: its offsets point outside its data")
            self.reserve(len(self._values))

    def reserve(self, values: int) -> None:
        if 2 * values > len(self._values):
            capacity = 1 << (values + _BLOCK).bit_length()
            old, self._table = self._table, filled(4 * capacity, NULL, np.int64)
            _move(old, self._table)
            old, self._values = self._values, empty(2 * capacity, np.int64)
            self._values[: len(old)] = old

    def labels(self, kind: pa.DataType) -> pa.Array:
        """The value of each code. Text is large_string, unless `kind` is string and it fits."""
        values = self._values[: 2 * self.count]
        if kind.id not in TEXT_WIDTHS:
            return from_numbers(values[::2].astype(number_type(kind)), kind)
        offsets = np.zeros(self.count + 1, np.int64)
        text = empty(int(values[1::2].cumsum(out=offsets[1:])[-1]) if self.count else 0, np.uint8)
        _copy_text(values, text)
        if kind == pa.string() and len(text) < 2**31:
            offsets = offsets.astype(np.int32)
        else:
            kind = pa.large_string()
        return pa.Array.from_buffers(kind, self.count, [None, pa.py_buffer(offsets), pa.py_buffer(text)])
