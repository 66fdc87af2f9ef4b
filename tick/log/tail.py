"""Follows the end of a log on this host, which spares the owner's subscribers a hop through the plant."""

from __future__ import annotations

import mmap
import os
from pathlib import Path

import xxhash

from tick.log.files import COUNTERS_BYTES, COUNTERS_FILE, LOG_ID, segment_name
from tick.record import layout

LARGE_RECORD_BYTES = 16 << 10  # worth a Python call of its own
_FEW_RECORDS = 8
_FIRST_READ_BYTES = 1_024
_unpack_header = layout.HEADER.unpack_from


class Tail:
    """Files are read, not mapped: a mapping would crash its reader when a torn record is cut off."""

    def __init__(self, directory: str, log: str) -> None:
        self._directory = Path(directory)
        with open(self._directory / COUNTERS_FILE, "rb") as file:
            self.counters = memoryview(mmap.mmap(file.fileno(), COUNTERS_BYTES, prot=mmap.PROT_READ)).cast(
                "q"
            )
        if self.counters[LOG_ID] != int(log, 16):
            raise ValueError("the plant is behind a tunnel, and this directory holds another log")
        self._segment, self._descriptor, self._offset = -1, -1, -1

    def seek(self, segment: int, offset: int) -> None:
        """An offset of -1 means that the place is unknown."""
        self._offset = offset
        if offset >= 0 and segment != self._segment:
            self.close()
            try:
                self._descriptor = os.open(self._directory / segment_name(segment), os.O_RDONLY)
                self._segment, self._offset = segment, offset
            except OSError:
                pass  # the plant has the last word on what is there

    def read(self, position: int, head: int) -> tuple[memoryview, tuple[int, ...]] | None:
        """The record at `position` and its header; None if the plant should merge or judge."""
        if self._offset < 0:
            return None
        data = os.pread(self._descriptor, _FIRST_READ_BYTES, self._offset)
        if len(data) < layout.HEADER_BYTES:
            if data or self._segment == position:
                return None
            self.seek(position, 0)
            return self.read(position, head)
        fields = _unpack_header(data)
        size = fields[1]
        if fields[4] != position or (
            size < LARGE_RECORD_BYTES and head - position > _FEW_RECORDS * fields[5]
        ):
            return None
        if len(data) < size <= layout.MAX_RECORD_BYTES:
            data = os.pread(self._descriptor, size, self._offset)
        record = memoryview(data)[:size]
        if xxhash.xxh64_intdigest(record[8:]) != fields[0]:
            return None
        self._offset += size
        return record, fields

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._segment, self._descriptor, self._offset = -1, -1, -1
