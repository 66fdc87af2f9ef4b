"""Replies and updates as kdb+ messages, with nulls and the epoch converted."""

from __future__ import annotations

import datetime as dt
import struct
from typing import Any

import numpy as np
import pyarrow as pa
from aiokdb import AttrEnum

from tick.values.schema import type_name
from tick.values.times import day_number
from tickplant.gateways.kdb.decoding import CODES, EPOCH_DAYS, EPOCH_NS, HEADER_BYTES, NULLS, K

# q's byte has no sign and no null, so an int8 goes as a short.
_TYPES = {
    **{"timestamp": K.KP, "date": K.KD, "duration": K.KN, "bool": K.KB, "float32": K.KE, "float64": K.KF},
    **{"int8": K.KH, "int16": K.KH, "int32": K.KI, "int64": K.KJ},
}
_EPOCHS = {"timestamp": EPOCH_NS, "date": EPOCH_DAYS}
_VECTOR = struct.Struct("<bBI")


def encode(value: Any, message_type: int) -> bytes:
    """Text is a symbol, None is `::`, and an exception is q's error."""
    body = _value(value)
    return struct.pack("<BBHI", 1, message_type, 0, HEADER_BYTES + len(body)) + body


def _value(value: Any) -> bytes:
    if value is None:
        return struct.pack("<bB", K.NIL, 0)
    if isinstance(value, str | Exception):
        text = str(value).replace("\0", " ").encode()
        return struct.pack("<b", -K.KS if isinstance(value, str) else K.KRR) + text + b"\0"
    if isinstance(value, dt.date):
        return struct.pack("<bi", -K.KD, day_number(value) - EPOCH_DAYS)
    if isinstance(value, int):
        return struct.pack("<bq", -K.KJ, value)
    if isinstance(value, pa.Table):
        return _table(value)
    return _list([_value(item) for item in value])


def _list(items: list[bytes]) -> bytes:
    return b"".join([_VECTOR.pack(K.K, 0, len(items)), *items])


def _symbols(names: list[str], attribute: int = 0) -> bytes:
    return _VECTOR.pack(K.KS, attribute, len(names)) + "\0".join([*names, ""]).encode()


def _table(table: pa.Table) -> bytes:
    # A stock RDB writes only tables whose schema came with `g#sym.
    columns = [
        _symbols([], AttrEnum.GROUPED)
        if name == "sym" and not len(table)
        else _column(column.combine_chunks())
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    return struct.pack("<bBb", K.XT, 0, K.XD) + _symbols(table.column_names) + _list(columns)


def _column(column: pa.Array) -> bytes:
    kind = type_name(column.type)
    if kind == "symbol":
        names = np.array([*column.dictionary.to_pylist(), ""], object)
        return _symbols(names[column.indices.fill_null(-1).to_numpy()].tolist())
    if kind == "string":
        texts = column.fill_null("").cast(pa.large_binary()).to_pylist()
        return _list([_VECTOR.pack(K.KC, 0, len(text)) + text for text in texts])
    code = CODES[_TYPES[kind]]
    numbers = column.cast(pa.from_numpy_dtype(np.dtype(code)))
    values = numbers.fill_null(False if kind == "bool" else 0).to_numpy(zero_copy_only=False)
    if kind in _EPOCHS:
        values = values - _EPOCHS[kind]
    if column.null_count and kind != "bool":
        values = np.where(column.is_null(), NULLS.get(code, np.nan), values)
    return _VECTOR.pack(_TYPES[kind], 0, len(values)) + values.astype("<" + code, copy=False).tobytes()
