"""kdb+ messages as Python values and Arrow arrays, with q's nulls and epoch converted.

aiokdb's decoder is not used for values: it reads only little-endian messages, where Java and C# feed
handlers may send big-endian, and it takes a Python step for each symbol, then keeps it for ever.
"""

from __future__ import annotations

import struct
import sys
import uuid
from typing import Any

import numpy as np
import pyarrow as pa
from aiokdb import TypeEnum
from aiokdb.compress import decompress

from tick.errors import DataError
from tick.values import times
from tick.values.cells import bitmap

HEADER_BYTES = 8
MAX_MESSAGE_BYTES = 64 << 20
MAX_DEPTH = 8
EPOCH_DAYS = 10_957  # 2000-01-01
EPOCH_NS = EPOCH_DAYS * times.DAY
NULLS = {"h": -(2**15), "i": -(2**31), "q": -(2**63)}
_LONGEST_NS = 2**63 - 1

K = TypeEnum
# Each type's struct code, which NumPy reads too.
CODES = {
    **{K.KB: "?", K.KG: "B", K.KH: "h", K.KI: "i", K.KJ: "q", K.KE: "f", K.KF: "d"},
    **{K.KP: "q", K.KM: "i", K.KD: "i", K.KZ: "d", K.KN: "q", K.KU: "i", K.KV: "i", K.KT: "i"},
}
_SPAN_NS = {K.KN: 1, K.KU: 60 * times.SECOND, K.KV: times.SECOND, K.KT: times.SECOND // 1_000}
_LIMITS: dict[int, int] = {
    **{K.KP: _LONGEST_NS - EPOCH_NS, K.KZ: 90_000, K.KD: 700_000, K.KM: 23_000},
    **{kind: min(_LONGEST_NS // span, -NULLS[CODES[kind]] - 1) for kind, span in _SPAN_NS.items()},
}
# Plain integers: reading an enum's member costs as much as decoding an atom.
_LIST, _GUID, _FLOAT, _CHAR, _SYMBOL, _TIMESTAMP, _TABLE, _DICT, _NIL = map(
    int, (K.K, K.UU, K.KF, K.KC, K.KS, K.KP, K.XT, K.XD, K.NIL)
)
_PLAIN_CODES = {int(kind): code for kind, code in CODES.items()}
_ATOMS = {
    order: {-int(kind): (struct.Struct(order + code), NULLS.get(code)) for kind, code in CODES.items()}
    for order in "<>"
}


class Chars(str):
    """A char vector: one string in a row, or a column of single characters."""


def message_size(header: bytearray) -> int:
    return _checked_size(header[4:8], header[0])


def _checked_size(field: bytes | bytearray, is_little: int) -> int:
    size = int.from_bytes(field, "little" if is_little else "big")
    if not HEADER_BYTES < size <= MAX_MESSAGE_BYTES:
        raise DataError(
            f"a message of {size} bytes is empty or over the limit of {MAX_MESSAGE_BYTES >> 20} MiB"
        )
    return size


def decode(message: bytes) -> Any:
    """An atom is a Python or NumPy value, and a table or dictionary a dict. A vector is a NumPy array or,
    with nulls or text, an Arrow array."""
    try:
        data, at = message, HEADER_BYTES
        if message[2]:
            size = _checked_size(message[8:12], message[0])
            data, at = decompress(size.to_bytes(4, sys.byteorder) + message[12:]), 0
        reader = _Reader(data, at, "<" if message[0] else ">")
        value = reader.value(0)
        if reader.at != len(data):
            raise ValueError("its length is wrong")
        return value
    except DataError:
        raise
    except UnicodeError:
        raise DataError("a symbol or string is not UTF-8") from None
    except (ValueError, TypeError, IndexError, struct.error) as error:
        raise DataError(f"a malformed message: {error}") from None


class _Reader:
    def __init__(self, data: bytes, at: int, order: str) -> None:
        self._data, self.at, self._order, self._atoms = data, at, order, _ATOMS[order]

    def value(self, depth: int) -> Any:
        data, at = self._data, self.at + 1
        kind = data[at - 1] - 256 if data[at - 1] > 127 else data[at - 1]
        if kind == -_SYMBOL:
            self.at = data.index(0, at) + 1
            return data[at : self.at - 1].decode() or None
        if atom := self._atoms.get(kind):
            (number,), self.at = atom[0].unpack_from(data, at), at + atom[0].size
            if number == atom[1] or number != number:
                return None
            return number if kind >= -_FLOAT else _temporal_atom(number, -kind)
        self.at = at
        if depth >= MAX_DEPTH:
            raise DataError(f"a message is nested over {MAX_DEPTH} deep")
        if _LIST <= kind <= 19:
            (count,) = struct.unpack_from(self._order + "I", data, at + 1)
            self.at += 5
            if count > len(data) - self.at:
                raise ValueError("a list is longer than its message")
            return (
                [self.value(depth + 1) for _ in range(count)] if kind == _LIST else self._vector(kind, count)
            )
        return self._other(kind, depth)

    def _other(self, kind: int, depth: int) -> Any:
        if kind == -_CHAR:
            return self._take(1).decode().strip(" ") or None
        if kind == -_GUID:
            return self._guid()
        if kind == _NIL and self._take(1) == b"\0":
            return None
        if kind == _TABLE:
            self.at += 1
            return self.value(depth + 1)
        if kind == _DICT:
            names, values = self.value(depth + 1), self.value(depth + 1)
            if not (isinstance(names, pa.StringArray) and len(names.unique()) == len(names)):
                raise DataError("a dictionary needs distinct symbols as keys; unkey a table with 0!")
            return dict(zip(names.to_pylist(), values, strict=True))
        raise DataError(f"q type {kind} is not taken: the listener evaluates no q")

    def _take(self, size: int) -> bytes:
        self.at += size
        return self._data[self.at - size : self.at]

    def _guid(self) -> str | None:
        guid = uuid.UUID(bytes=self._take(16))
        return str(guid) if guid.int else None

    def _vector(self, kind: int, count: int) -> Any:
        if kind == _CHAR:
            return Chars(self._take(count).decode())
        if kind == _SYMBOL:
            return self._symbols(count)
        if kind == _GUID:
            return pa.array([self._guid() for _ in range(count)], pa.string())
        if (code := _PLAIN_CODES.get(kind)) is None:
            raise ValueError(f"there is no q type {kind}")
        values = np.frombuffer(self._data, self._order + code, count, self.at).astype(code)
        self.at += values.nbytes
        least = values[values.argmin()] if count else 0  # a null, if there is one
        if least == least and least != NULLS.get(code):
            return _temporal(values, kind) if kind > _FLOAT else values
        missing = values == least if code in NULLS else values != values
        values[missing] = 0
        return pa.array(_temporal(values, kind) if kind > _FLOAT else values, mask=missing)

    def _symbols(self, count: int) -> pa.Array:
        rest, span = np.frombuffer(self._data, np.uint8, offset=self.at), 6 * count
        while len(ends := (rest[:span] == 0).nonzero()[0]) < count:
            if span >= len(rest):
                raise ValueError("a symbol list is longer than its message")
            span *= 2
        offsets = np.zeros(count + 1, np.int32)
        offsets[1:] = ends[:count] - np.arange(count)
        text = self._take(int(offsets[-1]) + count)
        text.decode()
        has_nulls = text.startswith(b"\0") or b"\0\0" in text
        valid = bitmap(offsets[1:] > offsets[:-1]) if has_nulls else None
        buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(text.translate(None, b"\0"))]
        return pa.Array.from_buffers(pa.string(), count, buffers)


def _temporal_atom(number: Any, kind: int) -> Any:
    if kind == _TIMESTAMP and -_LONGEST_NS < number < _LONGEST_NS - EPOCH_NS:
        return np.datetime64(number + EPOCH_NS, "ns")
    return _temporal(np.array([number]), kind)[0]


def _temporal(values: np.ndarray, kind: int) -> np.ndarray:
    if len(values) and max(-values[values.argmin()], values[values.argmax()]) >= _LIMITS[kind]:
        raise DataError("a time or date is infinite or out of range")
    if kind == K.KZ:
        return (np.round(values * 86_400_000).astype(np.int64) * 1_000_000 + EPOCH_NS).view("M8[ns]")
    values = values.astype(np.int64, copy=False)
    if kind == K.KP:
        return (values + EPOCH_NS).view("M8[ns]")
    if kind == K.KM:
        return (values + 30 * 12).view("M8[M]").astype("M8[D]")
    return (
        (values + EPOCH_DAYS).view("M8[D]") if kind == K.KD else (values * _SPAN_NS[K(kind)]).view("m8[ns]")
    )
