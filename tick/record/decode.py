"""Reads the rows of a record, with no copy and with every bound checked."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tick.errors import Corrupt
from tick.record.layout import COLUMN, HEADER, HEADER_BYTES, SECTION, SECTION_BYTES, STRING, padded
from tick.record.tables import Table, Tables
from tick.values import cells
from tick.values.batch import Batch
from tick.values.cells import DTYPES, Cells

_MOST_PLANS = 64


class _Place(NamedTuple):
    """Where a column lies in its section."""

    values: int
    width: int
    valid: int  # 0 if it has no nulls
    text: slice | None
    plain: np.dtype[Any] | None  # its NumPy type, if its bytes are the array


Plan = dict[str, _Place]


class Section(Batch):
    """The rows of one table in one record."""

    __slots__ = ("_body", "_first", "_plan", "_text_offsets", "table")

    def __init__(self, table: Table, rows: int, first: int, body: memoryview) -> None:
        self.table, self.kinds, self.rows = table, table.kinds, rows
        self._first, self._body = first, body
        self._plan: Plan | None = None

    def __getitem__(self, key: Any) -> Any:
        place = (self._plan or self._find_plan()).get(key) if type(key) is str else None
        if place and place.plain is not None:
            return np.frombuffer(self._body, place.plain, self.rows, place.values)
        return super().__getitem__(key)

    def cut(self, start: int, stop: int) -> Batch:
        def column(name: str) -> Cells:
            whole = self.cells(name)
            return whole.cut(start, stop, None if whole.text is None else self._text_offsets.get(name))

        return self if stop - start == self.rows else Batch(self.kinds, stop - start, column)

    def ends(self) -> np.ndarray:
        """The position just after each row."""
        _, rows, _, count, has_offsets = SECTION.unpack_from(self._body)
        if not has_offsets:
            return np.arange(self._first + 1, self._first + 1 + rows)
        at = SECTION_BYTES + padded(count * COLUMN.size)
        self._require_bytes(at + 4 * rows)
        return np.frombuffer(self._body, np.uint32, rows, at) + np.int64(self._first + 1)

    def cells(self, name: str) -> Cells:
        place = (self._plan or self._find_plan()).get(name)
        if place is None:  # its publisher connected before the column was added
            return cells.nulls(self.kinds[name], self.rows)
        values, width, valid, text, _ = place
        body, rows = self._body, self.rows
        flags = body[valid : valid + rows] if valid else None
        return Cells(body[values : values + rows * width], width, flags, body[text] if text else None)

    def _require_bytes(self, size: int) -> None:
        if size > len(self._body):
            raise Corrupt(f"a section of table {self.table.name!r} is cut short")

    def _find_plan(self) -> Plan:
        """Without text, a section's first bytes settle where everything is, and a feed repeats them."""
        table = self.table
        shape = self._body[: SECTION_BYTES + COLUMN.size * len(table.kinds)].tobytes()
        plan = table.plans.get(shape)
        if plan is None:
            plan = self._make_plan()
            if len(table.plans) >= _MOST_PLANS:
                table.plans.clear()
            if STRING not in table.forms:
                table.plans[shape] = plan
        self._plan = plan
        return plan

    def _make_plan(self) -> Plan:
        _, rows, _, count, has_offsets = SECTION.unpack_from(self._body)
        self._require_bytes(SECTION_BYTES + count * COLUMN.size)
        shape = COLUMN.iter_unpack(self._body[SECTION_BYTES : SECTION_BYTES + count * COLUMN.size])
        at = SECTION_BYTES + padded(count * COLUMN.size) + (padded(4 * rows) if has_offsets else 0)
        plan = {}
        self._text_offsets: dict[str, np.ndarray] = {}
        for (name, kind), (width, _, has_nulls) in zip(self.kinds.items(), shape, strict=False):
            if (width & 7 or not width) if kind == "symbol" else width != DTYPES[kind].itemsize:
                raise Corrupt(f"{self.table.where(name)} has the width {width}")
            values, valid, text = at, at + padded(rows * width), None
            at = valid + (padded(rows) if has_nulls else 0)
            if kind == "string":
                self._require_bytes(at)
                offsets = self._text_offsets[name] = Cells(self._body[values:][: 4 * rows], 4).text_offsets()
                text = slice(at, at + int(offsets[-1]))
                at = padded(text.stop)
            plain = not has_nulls and kind not in ("symbol", "string", "date")
            plan[name] = _Place(
                values, width, valid if has_nulls else 0, text, DTYPES[kind] if plain else None
            )
        self._require_bytes(at)
        return plan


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
