"""Numbers distinct keys in order of first sight. A key is a row of 64-bit words, such as a padded symbol."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from rtp.intraday.buffers import Text
from tick.jit import kernel, step
from tick.values.cells import Cells

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SLOTS_PER_KEY = 4
at = np.uint64  # an unsigned index skips numba's test for a negative one


@step
def _stirred(word: Any) -> Any:
    return (word * _MULTIPLIER) ^ ((word * _MULTIPLIER) >> at(32))


@step
def _mixed(total: Any) -> Any:
    return (total * _MULTIPLIER) >> at(32)


@step
def _slot(words: np.ndarray, row: Any, mask: Any) -> Any:
    """From the last word to the first, so that padding changes nothing."""
    total = at(0)
    for column in range(words.shape[1] - 1, -1, -1):
        total = _stirred(total ^ words[row, at(column)])
    return _mixed(total) & mask


@kernel(_nrt=False)
def _encode(
    words: np.ndarray, keys: np.ndarray, count: int, slots: np.ndarray, codes: np.ndarray
) -> tuple[int, int]:
    """Gives how many rows were coded before `keys` was full, and the new count of keys."""
    mask, width = at(len(slots) - 1), words.shape[1]
    for row in range(len(words)):
        if keys.shape[1] == 1:  # most symbols: a short way to the usual case
            word = words[at(row), 0]
            code = slots[_mixed(_stirred(word)) & mask]
            if code >= 0 and keys[at(code), 0] == word:
                codes[at(row)] = code
                continue
        slot = _slot(words, at(row), mask)
        while True:
            code = slots[slot]
            if code < 0:
                if count == len(keys):
                    return row, count
                for column in range(width):
                    keys[count, column] = words[row, column]
                slots[slot] = code = count
                count += 1
                break
            differs = keys[at(code), 0] ^ words[at(row), 0]
            for column in range(1, keys.shape[1]):
                differs |= keys[at(code), at(column)] ^ (
                    words[at(row), at(column)] if column < width else at(0)
                )
            if not differs:
                break
            slot = (slot + at(1)) & mask
        codes[at(row)] = code
    return len(words), count


@kernel(_nrt=False)
def _distinct(codes: np.ndarray, seen: np.ndarray, found: np.ndarray) -> int:
    count = 0
    for row in range(len(codes)):
        code = codes[at(row)]
        found[at(count)] = code
        count += 1 - seen[at(code)]
        seen[at(code)] = 1
    for number in range(count):
        seen[at(found[number])] = 0
    return count


class Codes:
    def __init__(self) -> None:
        self.count = 0
        self._keys = np.zeros((256, 1), np.uint64)
        self._slots = np.full(_SLOTS_PER_KEY * 256, -1, np.int32)
        self._seen = np.zeros(0, np.uint8)
        self._text = Text(np.int32)
        self._dictionary: pa.Array | None = None

    @property
    def size_bytes(self) -> int:
        return self._keys.nbytes + self._slots.nbytes + self._text.size_bytes

    def encode(self, column: Cells, codes: np.ndarray | None = None) -> np.ndarray:
        """Each row's code, as int32. The column's width must be a multiple of 8."""
        words = np.frombuffer(column.values, np.uint64).reshape(-1, column.width // 8)
        words.flags.writeable = False
        codes = np.empty(len(words), np.int32) if codes is None else codes
        if words.shape[1] > self._keys.shape[1]:
            self._keys = np.pad(self._keys, ((0, 0), (0, words.shape[1] - self._keys.shape[1])))
        done, self.count = _encode(words, self._keys, self.count, self._slots, codes)
        while done < len(words):
            self._grow()
            more, self.count = _encode(words[done:], self._keys, self.count, self._slots, codes[done:])
            done += more
        return codes

    def _grow(self) -> None:
        old = self._keys
        old.flags.writeable = False
        self._keys = np.zeros((2 * len(old), old.shape[1]), np.uint64)
        self._slots = np.full(_SLOTS_PER_KEY * len(self._keys), -1, np.int32)
        _encode(old, self._keys, 0, self._slots, np.empty(len(old), np.int32))

    def distinct(self, codes: np.ndarray) -> np.ndarray:
        """Each code once, in order of first appearance."""
        if len(self._seen) < self.count:
            self._seen = np.zeros(2 * self.count, np.uint8)
        found = np.empty(len(codes) + 1, np.int32)
        return found[: _distinct(codes, self._seen, found)].copy()

    def words(self, codes: np.ndarray) -> np.ndarray:
        return self._keys.take(codes, axis=0)

    def decode(self, codes: np.ndarray) -> Cells:
        return Cells(self.words(codes).tobytes(), 8 * self._keys.shape[1])

    def dictionary(self) -> pa.Array:
        """The keys as text, by code."""
        if self._dictionary is None or len(self._text) < self.count:
            letters = self._keys[len(self._text) : self.count].view(np.uint8)
            self._text.append(np.count_nonzero(letters, axis=1), letters[letters != 0])
            self._dictionary = pa.Array.from_buffers(pa.string(), self.count, [None, *self._text.buffers()])
        return self._dictionary
