"""The rows of a record that is still being filled."""

from __future__ import annotations

from typing import Any

import numpy as np

from tick.record import layout
from tick.record.encoder import Encoder, size_bytes
from tick.values import cells
from tick.values.cells import Bytes, Cells


class Lane:
    """One table's share of a draft. To add a row, extend `values` and add `tag` to the draft's `order`."""

    __slots__ = ("check_row", "encoder", "pieces", "tag", "values")

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.check_row = encoder.check_row
        self.tag = encoder.table.id.to_bytes(2, "little")
        self.values: list[Any] = []
        self.pieces: list[list[Cells]] = []

    def pack_values(self) -> None:
        if self.values:
            self.pieces.append(self.encoder.pack_rows(self.values))
            self.values.clear()

    def columns(self) -> list[Cells]:
        pieces = [*self.pieces, self.encoder.pack_rows(self.values)] if self.values else self.pieces
        return pieces[0] if len(pieces) == 1 else [cells.concat(one) for one in zip(*pieces, strict=True)]


class Draft:
    def __init__(self) -> None:
        self.lanes: dict[str, Lane] = {}
        self.order = bytearray()  # each row's table
        self.column_bytes = 0
        self._by_tag: dict[bytes, Lane] = {}

    def __len__(self) -> int:
        return len(self.order) // 2

    def open_lane(self, encoder: Encoder) -> Lane:
        lane = self.lanes[encoder.table.name] = Lane(encoder)
        self._by_tag[lane.tag] = lane
        return lane

    def add(self, lane: Lane, columns: list[Cells]) -> None:
        lane.pack_values()
        lane.pieces.append(columns)
        self.order += lane.tag * columns[0].rows
        self.column_bytes += size_bytes(columns)

    def clear(self) -> None:
        for lane in self._lanes_in_use():
            lane.values.clear()
            lane.pieces.clear()
        self.order.clear()
        self.column_bytes = 0

    def _lanes_in_use(self) -> list[Lane]:
        return [lane for lane in self.lanes.values() if lane.values or lane.pieces]

    def sections(self) -> list[list[Bytes]]:
        """It changes nothing, so that a KeyboardInterrupt in here loses no row."""
        order, count = bytes(self.order), len(self)
        if not count:
            return []
        if order == order[:2] * count:
            return [_section(self._by_tag[order[:2]], b"")]
        tags = np.frombuffer(order, np.uint16)
        lanes = self._lanes_in_use()
        offsets = [np.flatnonzero(tags == lane.encoder.table.id).astype(np.uint32) for lane in lanes]
        return [_section(lane, rows.tobytes()) for lane, rows in zip(lanes, offsets, strict=True)]


def _section(lane: Lane, offsets: bytes) -> list[Bytes]:
    table = lane.encoder.table
    return layout.section(table.id, table.forms, lane.columns(), offsets)
