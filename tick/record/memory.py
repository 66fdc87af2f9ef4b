"""Reads and writes by address, for the kernels that walk records. Nothing here checks a bound."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tick.jit import step


def _accessors(bits: int) -> tuple[Any, Any]:
    word = ir.IntType(bits)

    @intrinsic
    def load(typing: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = builder.load(builder.inttoptr(args[0], word.as_pointer()), align=1)
            return builder.zext(value, ir.IntType(64))

        return types.int64(types.int64), emit

    @intrinsic
    def store(typing: Any, address: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            builder.store(builder.trunc(args[1], word), builder.inttoptr(args[0], word.as_pointer()), align=1)

        return types.void(types.int64, types.int64), emit

    return load, store


u8, put8 = _accessors(8)
u16, put16 = _accessors(16)
u32, put32 = _accessors(32)
i64, put64 = _accessors(64)


def _copy(typing: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, target, source, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


copy: Any = intrinsic(_copy)


@step
def address_of(array: np.ndarray) -> Any:
    return np.int64(array.ctypes.data)


@step
def padded(size: int) -> int:
    return (size + 7) & ~7


_P1, _P2, _P3 = (
    np.uint64(11400714785074694791),
    np.uint64(14029467366897019727),
    np.uint64(1609587929392839161),
)
_P4, _P5 = np.uint64(9650029242287828579), np.uint64(2870177450012600261)


@step
def _rotate(value: Any, bits: int) -> Any:
    return (value << np.uint64(bits)) | (value >> np.uint64(64 - bits))


@step
def _round(total: Any, word: Any) -> Any:
    return _rotate(total + np.uint64(word) * _P2, 31) * _P1


@step
def checksum(record: int, size: int) -> Any:
    """XXH64 of all but the first word. The xxhash library costs a Python call, too much for small records."""
    zero = np.uint64(0)
    at, end = record + 8, record + size
    a, b, c, d = _P1 + _P2, _P2, zero, zero - _P1
    while at + 32 <= end:  # a header alone fills one stripe
        a, b = _round(a, i64(at)), _round(b, i64(at + 8))
        c, d = _round(c, i64(at + 16)), _round(d, i64(at + 24))
        at += 32
    total = _rotate(a, 1) + _rotate(b, 7) + _rotate(c, 12) + _rotate(d, 18)
    for lane in (a, b, c, d):
        total = (total ^ _round(zero, lane)) * _P1 + _P4
    total += np.uint64(size - 8)
    while at < end:  # records are whole words
        total = _rotate(total ^ _round(zero, i64(at)), 27) * _P1 + _P4
        at += 8
    total = (total ^ (total >> np.uint64(33))) * _P2
    total = (total ^ (total >> np.uint64(29))) * _P3
    return np.int64(total ^ (total >> np.uint64(32)))


@step
def hash_symbol(symbol: int, width: int) -> Any:
    """The same for a symbol however far it is padded."""
    total = _P5
    for at in range(symbol, symbol + width, 8):
        if i64(at) == 0:
            break
        total = (total ^ np.uint64(i64(at))) * _P1
        total ^= total >> np.uint64(32)
    return np.int64((total * _P2) >> np.uint64(32))


@step
def same_symbol(left: int, left_width: int, right: int, right_width: int) -> bool:
    for at in range(0, max(left_width, right_width), 8):
        if (i64(left + at) if at < left_width else 0) != (i64(right + at) if at < right_width else 0):
            return False
    return True
