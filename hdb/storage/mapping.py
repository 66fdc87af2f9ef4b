"""Maps a file into memory.

Python's `mmap` keeps a descriptor for each map, and a query may hold thousands of maps. Arrow's asks the
system to read the file ahead from its start, when a query wants one symbol from its middle.
"""

from __future__ import annotations

import ctypes
import mmap
import os

import pyarrow as pa

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class _Map:
    def __init__(self, address: int, size_bytes: int) -> None:
        self._unmap, self._region = _libc.munmap, (address, size_bytes)

    def __del__(self) -> None:
        self._unmap(*self._region)


def map_file(path: str) -> pa.Buffer:
    """Read-only, and valid until the last array over it is dropped, even if the file is deleted."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if not (size_bytes := os.lseek(descriptor, 0, os.SEEK_END)):
            return pa.py_buffer(b"")
        address = _libc.mmap(None, size_bytes, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    finally:
        os.close(descriptor)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    return pa.foreign_buffer(address, size_bytes, _Map(address, size_bytes))
