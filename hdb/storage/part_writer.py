"""Writes a part, holding one column in memory at a time.

A part is an Arrow IPC file of one record batch. Its index lies where Arrow readers never look, between
the end-of-stream mark and the footer:

    | Arrow stream | index arrays | JSON that locates them | JSON's length (u32) | "TICKPART" | Arrow footer |
"""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.views import numbers
from hdb.storage.catalog import TableInfo
from hdb.storage.disk import NewFile
from hdb.storage.part import MAGIC, VERSION, footer_start
from hdb.storage.parting import Parting, recode, used_labels
from hdb.storage.piece import is_timed, time_range
from tick.errors import DataError, Error

MAX_ROWS = 2**31 - 1
_LARGE_BYTES = 64 << 20


class Written(NamedTuple):
    rows: int
    size_bytes: int
    checksum: str
    min_time: int | None
    max_time: int | None


def write_part(path: str, rows: pa.Table, table: TableInfo) -> Written:
    """Write and sync `rows`, which are in arrival order, as the table's attribute lays them out."""
    if len(rows) > MAX_ROWS:
        raise DataError(f"table {table.name!r}: one write takes {MAX_ROWS:,} rows at most; append in pieces")
    key = table.attr_column or ""
    timed = is_timed(rows.schema)
    parting = None
    index: dict[str, np.ndarray] = {}
    if table.attr == "parted":
        parting = Parting(rows, key, "time" if timed else None)
        index = _index(parting)
        if parting.arrival is not None:
            index["arrival"] = parting.arrival
    elif table.attr in ("grouped", "unique"):
        groups = Parting(rows, key, None)
        index = {**_index(groups), "rows": groups.source_rows()}
    times = parting.time_range() if parting and timed else time_range(rows)

    with NewFile(path) as file:
        sink = _Sink(file)
        stand_ins = []
        for name, column in zip(rows.column_names, rows.columns, strict=True):
            labels = None
            if pa.types.is_dictionary(column.type):
                labels = parting.labels if parting and name == key else used_labels(column)
            stand_ins.append(sink.stand_in(column, labels, partial(_laid_out, rows, name, labels, parting)))
        options = pa.ipc.IpcWriteOptions(allow_64bit=True)
        with pa.ipc.new_file(sink, rows.schema.remove_metadata(), options=options) as writer:
            writer.write_batch(pa.record_batch(stand_ins, schema=rows.schema))
            ending = sink.hold_ending()
        footer = footer_start(ending)
        file.write(ending[:footer])
        _write_index(file, {"version": VERSION, "attr": table.attr, "column": table.attr_column}, index)
        file.write(ending[footer:])
    if file.size_bytes > _LARGE_BYTES:
        pa.default_memory_pool().release_unused()  # or an RDB would keep the column's memory for good
    return Written(len(rows), file.size_bytes, file.checksum, *times)


def _index(parting: Parting) -> dict[str, np.ndarray]:
    if parting.labels.type == pa.string():  # the column's dictionary already lists the keys
        return {"offsets": parting.offsets}
    return {"offsets": parting.offsets, "keys": numbers(parting.labels).astype(np.int64)}


def _laid_out(rows: pa.Table, name: str, labels: pa.Array | None, parting: Parting | None) -> pa.Array:
    """A column as it is stored; for symbols, their codes."""
    if parting and (labels is None or name == parting.key):
        column = parting.column(name)
        return column if labels is None else column.indices
    column = rows[name] if labels is None else recode(rows[name], labels)
    return parting.arrange(column) if parting else pa.concat_arrays(column.chunks)


def _write_index(file: NewFile, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    header["arrays"] = {}
    for name, array in arrays.items():
        header["arrays"][name] = [array.dtype.str, len(array), file.size_bytes]
        file.write(array)
        file.write(bytes(-file.size_bytes % 8))
    text = json.dumps(header).encode()
    text += b" " * (-(len(text) + 4) % 8)
    file.write(text + len(text).to_bytes(4, "little") + MAGIC)


class _Sink:
    """Lets Arrow's writer, which wants a whole batch at once, take one column at a time.

    The writer is given stand-ins: arrays of the right shape over memory that is never touched. When it
    hands us a stand-in's buffer, we compute the real column and write that in its place.
    """

    closed = False

    def __init__(self, file: NewFile) -> None:
        self._file = file
        self._awaited: dict[int, tuple[Callable[[], pa.Array], int]] = {}
        self._source: Callable[[], pa.Array] | None = None
        self._buffers: list[pa.Buffer] = []
        self._ending: bytearray | None = None

    def stand_in(
        self, like: pa.ChunkedArray, labels: pa.Array | None, real: Callable[[], pa.Array]
    ) -> pa.Array:
        kind, rows = like.type if labels is None else like.type.index_type, len(like)
        if kind == pa.large_string():
            offsets = np.zeros(rows + 1, np.int64)
            offsets[-1] = sum(_text_bytes(chunk) for chunk in like.chunks if len(chunk))
            values = [offsets, np.zeros(offsets[-1], np.uint8)]
        else:
            values = [np.zeros((rows * kind.bit_width + 7) // 8, np.uint8)]
        validity = pa.py_buffer(np.zeros((rows + 7) // 8, np.uint8)) if like.null_count else None
        buffers = [validity, *map(pa.py_buffer, values)]
        self._awaited |= {buffer.address: (real, place) for place, buffer in enumerate(buffers) if buffer}
        array = pa.Array.from_buffers(kind, rows, buffers, like.null_count)
        return array if labels is None else pa.DictionaryArray.from_arrays(array, labels, safe=False)

    def write(self, data: bytes | pa.Buffer) -> None:
        if self._ending is not None:
            self._ending += data
        elif isinstance(data, pa.Buffer) and data.address in self._awaited:
            source, place = self._awaited.pop(data.address)
            if source is not self._source:
                self._source, self._buffers = source, []  # free one column before making the next
                self._buffers = source().buffers()
            real = memoryview(self._buffers[place])[: data.size]
            self._file.write(real)
            self._file.write(bytes(data.size - len(real)))  # text that lay under nulls is gone
        else:
            self._file.write(data)

    def hold_ending(self) -> bytearray:
        """Keep back what is written from now on: the end-of-stream mark and the footer."""
        if self._awaited:
            raise Error(f"pyarrow {pa.__version__} copies buffers as it writes them, which is not supported")
        self._source, self._buffers = None, []
        self._ending = bytearray()
        return self._ending


def _text_bytes(chunk: pa.Array) -> int:
    offsets = np.frombuffer(chunk.buffers()[1], np.int64, len(chunk) + 1, chunk.offset * 8)
    return int(offsets[-1] - offsets[0])
