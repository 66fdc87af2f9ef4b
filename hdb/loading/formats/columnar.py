"""Parquet and Arrow files, and tables in memory."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

import pyarrow as pa

from hdb.loading.files import File
from hdb.loading.formats.base import Format, Piece, Raw

PARQUET, ARROW_FILE, ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_BATCH_ROWS = 1 << 18


def _pieces(batches: Iterable[tuple[pa.RecordBatch, int]], wanted: Iterable[str]) -> Iterator[Piece]:
    first = 1
    for batch, done_bytes in batches:
        raw = Raw({name: batch[name] for name in wanted}, len(batch), lambda row, at=first: f"row {at + row}")  # type: ignore[misc]
        yield Piece(lambda raw=raw: raw, done_bytes)  # type: ignore[misc]
        first += len(batch)


class InMemory(Format):
    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self.names, self.types = table.column_names, {field.name: field.type for field in table.schema}

    def pieces(self, wanted: Mapping[str, pa.DataType]) -> Iterator[Piece]:
        return _pieces(((batch, 0) for batch in self._table.to_batches(_BATCH_ROWS)), wanted)


class Columnar(Format):
    def __init__(self, file: File, magic: bytes) -> None:
        self._file, self._magic = file, magic
        with self._open(None) as (schema, _):
            self.names, self.types = schema.names, {field.name: field.type for field in schema}

    @contextlib.contextmanager
    def _seekable(self) -> Iterator[IO[bytes]]:
        with self._file.open() as content:
            if content.stream is content.stored:
                yield content.stream
            else:
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(content.stream, copy)
                    copy.seek(0)
                    yield copy

    @contextlib.contextmanager
    def _open(self, columns: list[str] | None) -> Iterator[tuple[pa.Schema, Iterable[pa.RecordBatch]]]:
        with self._seekable() as stream:
            self._stream = stream
            if self._magic == PARQUET:
                from pyarrow import parquet

                file = parquet.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
                yield file.schema_arrow, file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)
            elif self._magic == ARROW_FILE:
                file = pa.ipc.open_file(stream)
                yield file.schema, map(file.get_batch, range(file.num_record_batches))
            else:
                file = pa.ipc.open_stream(stream)
                yield file.schema, file

    def pieces(self, wanted: Mapping[str, pa.DataType]) -> Iterator[Piece]:
        def checked(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
            # Arrow's readers accept offsets that point anywhere.
            batch.select(list(wanted)).validate(full=True)
            return batch, min(self._stream.tell(), self._file.size_bytes)

        with self._open(list(wanted)) as (_, batches):
            yield from _pieces(map(checked, batches), wanted)
