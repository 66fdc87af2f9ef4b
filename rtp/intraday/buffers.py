"""Arrays that grow at one end, and that Arrow can read in place while they do."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

_MAP_FROM_BYTES = 1 << 20
_WARM_BYTES = 4 << 20
_MADV_POPULATE_WRITE = 23


class Growing:
    """Large ones reserve 32x the room they need. The system gives a page only when it is first written, so
    memory grows in blocks, rows are seldom moved, and a column is always one piece."""

    def __init__(self, dtype: Any) -> None:
        self._array = np.empty(0, dtype)
        self.count = 0

    @property
    def values(self) -> np.ndarray:
        return self._array[: self.count]

    @property
    def size_bytes(self) -> int:
        return self.count * self._array.itemsize

    def extend(self, count: int) -> np.ndarray:
        """Room for `count` more values, for the caller to fill."""
        start, self.count = self.count, self.count + count
        if self.count > len(self._array):
            old, self._array = self._array, _reserve(self.count, self._array.dtype)
            self._array[:start] = old[:start]
        step = _WARM_BYTES // self._array.itemsize
        if self.count >= 8 * step and start // step < self.count // step and sys.platform == "linux":
            _warmer(os.getpid()).submit(_warm, self._array[(self.count // step + 1) * step :][:step])
        return self._array[start : self.count]

    def append(self, values: np.ndarray) -> None:
        self.extend(len(values))[:] = values

    def buffer(self) -> pa.Buffer:
        return pa.py_buffer(self.values)

    def __getstate__(self) -> dict[str, Any]:
        return {"_array": self.values, "count": self.count}


@functools.cache
def _warmer(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork has no threads."""
    return ThreadPoolExecutor(1, "warm pages")


def _warm(values: np.ndarray) -> None:
    """Has the system supply the pages, which takes longer than filling them. It changes no value."""
    address, size = ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(values.nbytes)
    ctypes.CDLL(None).madvise(address, size, _MADV_POPULATE_WRITE)


def _reserve(count: int, dtype: np.dtype[Any]) -> np.ndarray:
    needed = count * dtype.itemsize
    if needed < _MAP_FROM_BYTES:
        return np.empty(4 * count, dtype)
    # Mapped, so that it goes back to the system the moment that it is dropped.
    size = min(32 * needed, 2 * needed + (2 << 30))
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if hasattr(mmap, "MADV_HUGEPAGE") and needed >= 4 * _MAP_FROM_BYTES:
        with contextlib.suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype)


class Bits:
    def __init__(self) -> None:
        self._bytes = Growing(np.uint8)
        self._partial = np.empty(0, np.uint8)  # the flags of a last byte that is not full

    @property
    def size_bytes(self) -> int:
        return self._bytes.size_bytes

    def append(self, flags: np.ndarray) -> None:
        self._bytes.count -= len(self._partial) > 0
        flags = np.concatenate([self._partial, flags])
        self._bytes.append(np.packbits(flags, bitorder="little"))
        self._partial = flags[len(flags) & ~7 :].copy()

    def buffer(self) -> pa.Buffer:
        return self._bytes.buffer()


class Text:
    def __init__(self, offset_type: Any) -> None:
        self._offsets, self._bytes = Growing(offset_type), Growing(np.uint8)
        self._offsets.append(np.zeros(1, offset_type))

    def __len__(self) -> int:
        return self._offsets.count - 1

    @property
    def size_bytes(self) -> int:
        return self._offsets.size_bytes + self._bytes.size_bytes

    def append(self, lengths: np.ndarray, text: np.ndarray) -> None:
        self._offsets.append(np.cumsum(lengths, dtype=np.int64) + self._bytes.count)
        self._bytes.append(text)

    def buffers(self) -> list[pa.Buffer]:
        return [self._offsets.buffer(), self._bytes.buffer()]
