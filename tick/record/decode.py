"""Reads the rows of a record, with no copy and with every bound checked."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from tick.errors import Corrupt
from tick.record.layout import COLUMN, HEADER, HEADER_BYTES, SECTION, SECTION_BYTES, STRING, SYMBOL, padded
from tick.record.tables import Table, Tables
from tick.values import cells
from tick.values.batch import Batch
from tick.values.cells import DTYPES, Cells


class Section:
    """The rows of one table in one record."""

    __slots__ = ("_body", "_columns", "_first", "_text_offsets", "rows", "table")

    def __init__(self, table: Table, rows: int, first: int, body: memoryview) -> None:
        self.table = table
        self.rows = rows
        self._first = first
        self._body = body
        self._columns: dict[str, Cells] | None = None

    def batch(self) -> Batch:
        return Batch(self.table.kinds, self.rows, self.column)

    def cut(self, start: int, stop: int) -> Batch:
        def column(name: str) -> Cells:
            return self.column(name).cut(start, stop, self._text_offsets.get(name))

        return Batch(self.table.kinds, stop - start, column)

    def ends(self) -> np.ndarray:
        """The position just after each row."""
        _, rows, _, count, has_offsets = SECTION.unpack_from(self._body)
        if not has_offsets:
            return np.arange(self._first + 1, self._first + 1 + rows)
        offsets, _ = self._piece(SECTION_BYTES + padded(count * COLUMN.size), 4 * rows)
        return np.frombuffer(offsets, np.uint32) + np.int64(self._first + 1)

    def column(self, name: str) -> Cells:
        if self._columns is None:
            self._columns = self._parse()
        # A publisher that connected before a column was added leaves it out.
        return self._columns.get(name) or cells.nulls(self.table.kinds[name], self.rows)

    def _piece(self, at: int, size: int) -> tuple[memoryview, int]:
        if at + size > len(self._body):
            raise Corrupt(f"a section of table {self.table.name!r} is cut short")
        return self._body[at : at + size], at + padded(size)

    def _parse(self) -> dict[str, Cells]:
        _, rows, _, count, has_offsets = SECTION.unpack_from(self._body)
        shape, at = self._piece(SECTION_BYTES, count * COLUMN.size)
        at += padded(4 * rows) if has_offsets else 0
        columns = {}
        self._text_offsets: dict[str, np.ndarray] = {}
        described = zip(self.table.kinds.items(), self.table.forms, COLUMN.iter_unpack(shape), strict=False)
        for (name, kind), form, (width, _, has_nulls) in described:
            if (width & 7 or not width) if form == SYMBOL else width != DTYPES[kind].itemsize:
                raise Corrupt(f"{self.table.where(name)} has the width {width}")
            valid = text = None
            values, at = self._piece(at, rows * width)
            if has_nulls:
                valid, at = self._piece(at, rows)
            if form == STRING:
                offsets = self._text_offsets[name] = Cells(values, width).text_offsets()
                text, at = self._piece(at, int(offsets[-1]))
            columns[name] = Cells(values, width, valid, text)
        return columns


def sections(record: memoryview, tables: Tables, fields: tuple[Any, ...] | None = None) -> list[Section]:
    """The sections of the tables that `tables` knows. `fields` is the header, if the caller has read it."""
    found = []
    try:
        _, _, _, count, first, _, _, _, _, _, note_size = fields or HEADER.unpack_from(record)
        at = HEADER_BYTES + (note_size + 7 & ~7)
        for _ in range(count):
            size, rows, table_id, _, _ = SECTION.unpack_from(record, at)
            if size < SECTION_BYTES + 16 * rows or at + size > len(record) or not rows:
                raise Corrupt("a section does not fit its record")
            if table := tables.by_id.get(table_id):
                found.append(Section(table, rows, first, record[at : at + size]))
            at += size
    except struct.error:
        raise Corrupt("a record is cut short") from None
    return found


def runs(found: list[Section]) -> Iterator[tuple[Section, int, int, int]]:
    """Each stretch of rows of one table, in log order, as `(section, start, stop, position after it)`."""
    if not found:
        return
    ends = np.concatenate([section.ends() for section in found])
    if len(found) == 1:
        yield found[0], 0, len(ends), int(ends[-1])
        return
    order = np.argsort(ends, kind="stable")
    owners = np.repeat(np.arange(len(found)), [section.rows for section in found])[order]
    lasts = np.append(np.flatnonzero(np.diff(owners)), len(owners) - 1)
    taken = [0] * len(found)
    lengths = np.diff(lasts, prepend=-1)
    for owner, length, end in zip(
        owners[lasts].tolist(), lengths.tolist(), ends[order[lasts]].tolist(), strict=True
    ):
        yield found[owner], taken[owner], taken[owner] + length, end
        taken[owner] += length
