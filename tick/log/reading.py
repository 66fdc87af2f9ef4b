"""Reads a log's files with no plant: for replays, backtests and checks."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from tick.errors import Corrupt, DataError
from tick.log.files import Reader
from tick.log.ledger import Ledger
from tick.log.segments import Segments
from tick.log.selection import Selection
from tick.record import layout, scan


def open_files(directory: str | os.PathLike[str]) -> Reader:
    files = Reader(directory)
    if not files.segments():
        raise DataError(f"there is no log in {files.directory}")
    return files


class LogReader:
    """The log as it is now, up to its last whole record. A plant may be writing it."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        files = open_files(directory)
        self._log = Segments(files)
        self.first, last = self._log.segments[0], self._log.segments[-1]
        data = memoryview(files.read(last, 0, files.size(last)))
        buffer = np.frombuffer(data, np.uint8)
        offsets, size, self.head, _ = scan.walk(buffer, last)
        if not size or scan.next_intact(buffer[size:], self.head) >= 0:
            raise Corrupt(f"{files.describe(last)} is damaged at byte {size}; run `tickplant log repair`")
        self.ledger = Ledger.fold(data, offsets.tolist())

    def stretches(
        self, want: dict[str, Any], start: int, end: int | None = None
    ) -> Iterator[tuple[int, memoryview]]:
        """As a subscriber would get them: the position after each stretch, and its wanted records."""
        selection, end = Selection(want, self.ledger.tables), self.head if end is None else end
        while start < end:
            cut, _ = selection.read(self._log, start)
            start = cut.end
            yield start, memoryview(b"".join(cut.records))

    def records(self, want: dict[str, Any], start: int) -> Iterator[tuple[layout.Header, memoryview]]:
        for _, stretch in self.stretches(want, start):
            yield from ((layout.header(record), record) for record in layout.split(stretch))
