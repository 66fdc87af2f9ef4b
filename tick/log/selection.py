"""What one subscriber wants of the log, and how that is cut out of a stretch of records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tick.errors import Corrupt, DataError
from tick.log.segments import Place, Segments
from tick.record import layout, merge, scalars
from tick.record.tables import Tables

_HAS_ROWS = layout.ROWS | layout.DERIVED
DELIVERY_BYTES = 4 << 20


class Cut(NamedTuple):
    records: list[Any]
    end: int  # how far the log was scanned
    boundary: int  # the position of the next record; before `end` while still seeking
    size: int  # the bytes before that record


class Selection:
    """`want` is a subscriber's request: `tables`, `syms`, `kinds`, and `raw` or `notes_of` a source."""

    def __init__(self, want: Mapping[str, Any], tables: Tables) -> None:
        self._kinds = int(want["kinds"]) & ~layout.STATE & 0xFF
        self._raw, self._source = bool(want.get("raw")), int(want.get("notes_of", 0)) & (2**63 - 1)
        names, syms = want.get("tables"), want.get("syms")
        self._widths = np.zeros(max(tables.by_id, default=0) + 1, np.int64)
        chosen = list(tables) if names is None else [tables[name] for name in names]
        for table in chosen:
            self._widths[table.id] = len(table.kinds)
        self._ids = {table.id for table in chosen}
        try:
            listed = scalars.pack("symbol", sorted({scalars.padded_symbols[sym] for sym in syms or ()}))
        except (TypeError, UnicodeError):
            raise DataError("syms must be a list of symbols, as text") from None
        self._symbols = listed.matrix()
        self._slots = np.empty(0, np.int32) if syms is None else merge.symbol_slots(self._symbols)
        # Subscribers with equal keys share one cut.
        self.key = (self._kinds, self._raw, self._source, self._widths.tobytes(), syms is None, listed.values)

    def takes_whole(self, record: Any) -> bool:
        """Whether a record can go out as it is, which is the quick way for a subscriber that is caught up."""
        if self._raw:
            return True
        _, _, kind, sections, *_, note_size = layout.HEADER.unpack_from(record)
        if sections != 1 or not kind & self._kinds or len(self._slots) or self._source:
            return False
        return (
            layout.SECTION.unpack_from(record, layout.HEADER_BYTES + layout.padded(note_size))[2] in self._ids
        )

    def cut(self, data: Any, position: int) -> Cut:
        """What is wanted from `position` on, of the whole and intact records at the start of `data`."""
        view = memoryview(data).toreadonly()
        buffer = np.frombuffer(view, np.uint8)
        if self._source:
            size, at, boundary = merge.notes_of(
                buffer, position, self._source, notes := np.empty_like(buffer)
            )
            return Cut([notes[:size]], max(position, boundary), boundary, at)
        records: list[Any] = []
        kinds, at, boundary = 0 if self._raw else self._kinds, 0, -1
        scratch = merge.new_scratch(self._widths, len(buffer))
        while True:
            start = max(position, boundary)
            merged, at, reached, size = merge.merge(
                buffer, at, start, kinds, self._widths, self._symbols, self._slots, scratch
            )
            boundary = max(boundary, reached)
            if len(merged):
                records.append(merged)
            if size < 0:
                return Cut([view[:at]] if self._raw else records, max(position, boundary), boundary, at)
            following = layout.header(view, at)
            if not following.kind & _HAS_ROWS:
                records.append(view[at : at + size])
                at, boundary = at + size, following.end

    def read(self, log: Segments, position: int, limit_bytes: int = DELIVERY_BYTES) -> tuple[Cut, Place]:
        """The next stretch of a log, and the place after it."""
        place = log.locate(position)
        cut = self.cut(log.read(place, limit_bytes), position)
        if not cut.size:
            where = f"{log.files.describe(place.segment)} is damaged at byte {place.offset}"
            raise Corrupt(f"{where}, position {place.position}; run `tickplant log repair`")
        after = Place(cut.boundary, place.segment, place.offset + cut.size)
        log.learn(after)
        return cut, after


def compile_kernels() -> None:
    record = layout.event(layout.STATE, 0, 0, 0)
    Selection({"kinds": layout.ROWS, "syms": [""]}, Tables()).cut(record, 0)
    Selection({"kinds": layout.ROWS, "notes_of": 1}, Tables()).cut(record, 0)
