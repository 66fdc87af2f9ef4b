"""Arguments and results on the wire: msgpack, with Arrow for tables. Never a pickle."""

from __future__ import annotations

import datetime as dt
import decimal
import io
from collections.abc import Iterator
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa

from tick.errors import DataError
from tick.values import tables
from tick.values.position import Position
from tick.values.times import nanoseconds

CHUNK_BYTES = 4 << 20
_TABLE, _COLUMN, _ARRAY, _SCALAR, _DATETIME, _DATE, _POSITION, _SCHEMA, _DECIMAL = range(9)


def is_table(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") and (hasattr(value, "columns") or hasattr(value, "schema"))


def _compact(table: pa.Table) -> pa.Table:
    """A few rows need not carry the day's every symbol."""
    for number, column in enumerate(table.columns):
        if pa.types.is_dictionary(column.type) and any(
            len(c.dictionary) > 2 * len(c) + 64 for c in column.chunks
        ):
            plain = pa.chunked_array([c.dictionary_decode() for c in column.chunks], column.type.value_type)
            table = table.set_column(number, table.field(number), plain.dictionary_encode().cast(column.type))
    return table


def chunks(result: Any) -> Iterator[tuple[bytes, bool]]:
    """One Arrow IPC stream in pieces, each with whether it is the last."""
    streamed = isinstance(result, pa.RecordBatchReader)
    source = result if streamed else _compact(tables.to_arrow(result))
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, source.schema) as writer:
        for batch in source if streamed else source.to_batches():
            step = max(1, len(batch) * CHUNK_BYTES // max(1, batch.nbytes)) if len(batch) > 64 else 64
            for start in range(0, len(batch), step):
                writer.write_batch(batch.slice(start, step))
                if sink.tell() >= CHUNK_BYTES:
                    data = sink.getvalue()
                    sink.seek(sink.truncate(0))
                    yield from (
                        (data[at : at + 2 * CHUNK_BYTES], False)
                        for at in range(0, len(data), 2 * CHUNK_BYTES)
                    )
    yield sink.getvalue(), True


def _table_bytes(table: Any) -> bytes:
    return b"".join(data for data, _ in chunks(table))


def _extension(value: Any) -> Any:
    if isinstance(value, pa.Schema):
        return msgpack.ExtType(_SCHEMA, value.serialize().to_pybytes())
    if is_table(value):
        return msgpack.ExtType(_TABLE, _table_bytes(value))
    if isinstance(value, np.ndarray) and (
        value.dtype == object or np.ma.isMaskedArray(value) or value.dtype.kind == "T"
    ):
        return value.tolist()
    if isinstance(value, np.ndarray | np.datetime64 | np.timedelta64):
        np.save(saved := io.BytesIO(), value, allow_pickle=False)
        return msgpack.ExtType(_ARRAY if isinstance(value, np.ndarray) else _SCALAR, saved.getvalue())
    if isinstance(value, np.generic | pa.Scalar):
        return value.item() if isinstance(value, np.generic) else value.as_py()
    if isinstance(value, dt.timedelta):
        return _extension(np.timedelta64(nanoseconds(value), "ns"))
    if isinstance(value, dt.datetime) and hasattr(value, "nanosecond") and value.nanosecond:
        return _extension(value.to_datetime64())  # type: ignore[attr-defined]
    if isinstance(value, dt.date):
        return msgpack.ExtType(
            _DATETIME if isinstance(value, dt.datetime) else _DATE, value.isoformat().encode()
        )
    if isinstance(value, Position | decimal.Decimal):
        return msgpack.ExtType(_POSITION if isinstance(value, Position) else _DECIMAL, str(value).encode())
    if isinstance(value, set | frozenset | range):
        return list(value)
    if tables.is_column(value):
        return msgpack.ExtType(
            _COLUMN, _table_bytes(pa.table({"values": tables.to_column(value, "a value")}))
        )
    raise DataError(f"a {type(value).__name__} cannot be sent; use plain values, NumPy arrays or tables")


def _from_extension(code: int, data: bytes) -> Any:
    if code in (_TABLE, _COLUMN):
        table = pa.ipc.open_stream(data).read_all()
        table.validate(full=True)
        return table if code == _TABLE else table.column(0)
    if code in (_ARRAY, _SCALAR):
        array = np.load(io.BytesIO(data), allow_pickle=False)
        return array if code == _ARRAY else array[()]
    if code == _SCHEMA:
        return pa.ipc.read_schema(pa.py_buffer(data))
    parsers: dict[int, Any] = {
        _DATETIME: dt.datetime.fromisoformat,
        _DATE: dt.date.fromisoformat,
        _POSITION: Position.parse,
        _DECIMAL: decimal.Decimal,
    }
    return parsers[code](data.decode())


def pack(value: Any) -> bytes:
    return msgpack.packb(value, default=_extension)


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, ext_hook=_from_extension, strict_map_key=False)
