"""Filters a stretch of logged records and joins them into one, so that a reader's Python runs per batch.

It takes two passes: the first picks rows and sizes the result, the second copies.
"""

from __future__ import annotations

import numpy as np

from tick.jit import kernel, step
from tick.record import layout
from tick.record.layout import HEADER_BYTES, SECTION_BYTES, STRING
from tick.record.memory import (
    address_of,
    copy,
    hash_symbol,
    i64,
    padded,
    put8,
    put16,
    put32,
    put64,
    same_symbol,
    u8,
    u16,
    u32,
)
from tick.record.scan import intact_size

_HAS_ROWS = layout.ROWS | layout.DERIVED
# For each table of the result.
_ID, _ROWS, _COLUMNS, _WRITTEN, _OFFSETS_AT = range(5)
# For each of its columns.
_WIDTH, _FORM, _HAS_NULLS, _TEXT_BYTES, _VALUES_AT, _VALID_AT, _TEXT_AT = range(7)


def symbol_slots(symbols: np.ndarray) -> np.ndarray:
    """A hash table over the rows of a matrix of padded symbols."""
    slots = np.full(8 << len(symbols).bit_length(), -1, np.int32)
    _fill_slots(symbols, slots)
    return slots


def new_scratch(widths: np.ndarray, buffer_bytes: int) -> tuple[np.ndarray, ...]:
    """What `merge` works in. Allocating it there would double the time to compile."""
    most_tables = np.count_nonzero(widths)
    return (
        np.empty((most_tables, 5), np.int64),
        np.empty((most_tables, widths.max(), 7), np.int64),
        np.empty(len(widths), np.int64),
        np.empty(buffer_bytes // 16 + 1, np.uint32),  # a row is 16 bytes or more
        np.empty((buffer_bytes // 32 + 1, 4), np.int64),
    )


@kernel
def _fill_slots(symbols: np.ndarray, slots: np.ndarray) -> None:
    size, width = len(slots), symbols.shape[1]
    for row in range(len(symbols)):
        slot = hash_symbol(address_of(symbols) + row * width, width) & (size - 1)
        while slots[slot] >= 0:
            slot = (slot + 1) & (size - 1)
        slots[slot] = row


@step
def _is_listed(symbol: int, width: int, symbols: int, listed_width: int, slots: np.ndarray) -> bool:
    slot = hash_symbol(symbol, width) & (len(slots) - 1)
    while slots[slot] >= 0:
        if same_symbol(symbol, width, symbols + slots[slot] * listed_width, listed_width):
            return True
        slot = (slot + 1) & (len(slots) - 1)
    return False


@step
def _places(section: int) -> tuple[int, int]:
    """The addresses of a section's offsets (0 if it has none) and of its first column."""
    at = section + SECTION_BYTES + padded(4 * u16(section + 10))
    return (at, at + padded(4 * u32(section + 4))) if u32(section + 12) else (0, at)


@step
def _sum(lengths: int, rows: int) -> int:
    total = 0
    for row in range(rows):
        total += u32(lengths + 4 * row)
    return total


@step
def _begin(tables: np.ndarray, columns: np.ndarray, table: int, table_id: int, column_count: int) -> None:
    tables[table, _ID], tables[table, _COLUMNS] = table_id, column_count
    tables[table, _ROWS] = tables[table, _WRITTEN] = 0
    for number in range(columns.shape[1]):
        columns[table, number, _WIDTH] = columns[table, number, _HAS_NULLS] = 0
        columns[table, number, _TEXT_BYTES] = 0


@step
def _measure(section: int, picks: int, count: int, columns: np.ndarray, table: int) -> None:
    """Widens a table of the result to hold `count` rows of a section: those at `picks`, or else all."""
    rows, at = u32(section + 4), _places(section)[1]
    for number in range(u16(section + 10)):
        described = section + SECTION_BYTES + 4 * number
        width, form, has_nulls = u16(described), u8(described + 2), u8(described + 3)
        columns[table, number, _WIDTH] = max(columns[table, number, _WIDTH], width)
        columns[table, number, _FORM] = form
        columns[table, number, _HAS_NULLS] |= has_nulls
        values = at
        at += padded(rows * width) + has_nulls * padded(rows)
        if form == STRING:
            text_bytes = _sum(values, rows)
            at += padded(text_bytes)
            if picks:
                text_bytes = 0
                for pick in range(count):
                    text_bytes += u32(values + 4 * u32(picks + 4 * pick))
            columns[table, number, _TEXT_BYTES] += text_bytes


@step
def _gather(target: int, stride: int, source: int, width: int, picks: int, count: int) -> None:
    if not picks and stride == width and count > 1:
        copy(target, source, count * width)
        return
    for pick in range(count):
        row = u32(picks + 4 * pick) if picks else pick
        if width == 8:
            put64(target + pick * stride, i64(source + 8 * row))
        else:
            copy(target + pick * stride, source + row * width, width)


@step
def _gather_text(target: int, text: int, lengths: int, picks: int, count: int) -> int:
    row = 0
    for pick in range(count):
        while picks and row < u32(picks + 4 * pick):
            text += u32(lengths + 4 * row)
            row += 1
        size = u32(lengths + 4 * row)
        copy(target, text, size)
        target, text, row = target + size, text + size, row + 1
    return target


@step
def _fill(
    section: int, picks: int, count: int, shift: int, tables: np.ndarray, columns: np.ndarray, table: int
) -> None:
    rows, written = u32(section + 4), tables[table, _WRITTEN]
    offsets, at = _places(section)
    target = tables[table, _OFFSETS_AT] + 4 * written
    for pick in range(count):
        row = u32(picks + 4 * pick) if picks else pick
        put32(target + 4 * pick, shift + (u32(offsets + 4 * row) if offsets else row))
    for number in range(u16(section + 10)):
        described = section + SECTION_BYTES + 4 * number
        width, stride, values = u16(described), columns[table, number, _WIDTH], at
        _gather(columns[table, number, _VALUES_AT] + written * stride, stride, values, width, picks, count)
        at += padded(rows * width)
        if u8(described + 3):
            _gather(columns[table, number, _VALID_AT] + written, 1, at, 1, picks, count)
            at += padded(rows)
        elif columns[table, number, _HAS_NULLS]:
            for pick in range(count):
                put8(columns[table, number, _VALID_AT] + written + pick, 1)
        if u8(described + 2) == STRING:
            columns[table, number, _TEXT_AT] = _gather_text(
                columns[table, number, _TEXT_AT], at, values, picks, count
            )
            at += padded(_sum(values, rows))
    tables[table, _WRITTEN] += count


@step
def _lay_out(record: int, tables: np.ndarray, columns: np.ndarray, table_count: int) -> int:
    """The result's size. Given its address, also writes section headers and notes where data goes."""
    at = record + HEADER_BYTES
    for table in range(table_count):
        rows, count, section = tables[table, _ROWS], tables[table, _COLUMNS], at
        tables[table, _OFFSETS_AT] = at = at + SECTION_BYTES + padded(4 * count)
        at += padded(4 * rows)
        for number in range(count):
            column = columns[table, number]
            column[_VALUES_AT] = at
            column[_VALID_AT] = at = at + padded(rows * column[_WIDTH])
            column[_TEXT_AT] = at = at + column[_HAS_NULLS] * padded(rows)
            at += padded(column[_TEXT_BYTES])
            if record:
                described = column[_WIDTH] | column[_FORM] << 16 | column[_HAS_NULLS] << 24
                put32(section + SECTION_BYTES + 4 * number, described)
        if record:
            put64(section, at - section | rows << 32)
            put64(section + 8, tables[table, _ID] | count << 16 | 1 << 32)
    return at - record


@kernel
def merge(
    buffer: np.ndarray,
    at: int,
    position: int,
    kinds: int,
    widths: np.ndarray,
    symbols: np.ndarray,
    slots: np.ndarray,
    scratch: tuple[np.ndarray, ...],
) -> tuple[np.ndarray, int, int, int]:
    """Joins the rows from `position` on, until a wanted event, another date, or the last whole record.

    `widths` has each wanted table's count of columns, and 0 for the others; with no `slots`, every symbol
    is wanted. Gives the result (empty if no row is wanted), the offset reached, the position of the record
    there (-1 if no record was passed), and that record's size or the reason that it has none.
    """
    base = address_of(buffer)
    tables, columns, place_of, picked, pieces = scratch
    for table_id in range(len(place_of)):
        place_of[table_id] = -1
    next_pick, piece_count, table_count = address_of(picked), 0, 0
    reached, last = -1, 0
    while True:
        record = base + at
        size = intact_size(record, len(buffer) - at)
        if size < 0:
            break
        first, kind = i64(record + layout.AT_POSITION), u16(record + layout.AT_KIND)
        if kind & kinds and first + u32(record + layout.AT_SPAN) > position:
            if not kind & _HAS_ROWS or (last and u32(record + layout.AT_DATE) != u32(last + layout.AT_DATE)):
                break
            section = record + HEADER_BYTES + padded(u32(record + layout.AT_NOTE_SIZE))
            for _ in range(u16(record + layout.AT_SECTIONS)):
                table_id, rows, this = u16(section + 8), u32(section + 4), section
                section += u32(section)
                if table_id >= len(widths) or not 0 < u16(this + 10) <= widths[table_id]:
                    continue
                picks, count = 0, rows
                if len(slots) or first < position:
                    offsets, times = _places(this)
                    width, picks, count = u16(this + SECTION_BYTES + 4), next_pick, 0
                    for row in range(rows):
                        if first + (u32(offsets + 4 * row) if offsets else row) < position:
                            continue
                        symbol, listed = times + 8 * rows + row * width, address_of(symbols)
                        if not len(slots) or _is_listed(symbol, width, listed, symbols.shape[1], slots):
                            put32(picks + 4 * count, row)
                            count += 1
                    next_pick += 4 * count
                if not count:
                    continue
                if place_of[table_id] < 0:
                    place_of[table_id] = table_count
                    _begin(tables, columns, table_count, table_id, u16(this + 10))
                    table_count += 1
                table = place_of[table_id]
                # Columns that only some publishers send are null in the rows of the others.
                known, sent = tables[table, _COLUMNS], u16(this + 10)
                for number in range(min(known, sent), max(known, sent)):
                    columns[table, number, _HAS_NULLS] = 1
                tables[table, _COLUMNS] = max(known, sent)
                tables[table, _ROWS] += count
                _measure(this, picks, count, columns, table)
                pieces[piece_count, 0], pieces[piece_count, 1] = this, picks
                pieces[piece_count, 2], pieces[piece_count, 3] = count, first - position
                piece_count += 1
                last = record
        reached = first + u32(record + layout.AT_SPAN)
        at += size
    result = np.zeros(_lay_out(0, tables, columns, table_count) if last else 0, np.uint8)
    if last:
        merged = address_of(result)
        _lay_out(merged, tables, columns, table_count)
        for piece in range(piece_count):
            this = pieces[piece, 0]
            _fill(
                this,
                pieces[piece, 1],
                pieces[piece, 2],
                pieces[piece, 3],
                tables,
                columns,
                place_of[u16(this + 8)],
            )
        put32(merged + layout.AT_SIZE, len(result))
        put16(merged + layout.AT_KIND, layout.ROWS)
        put16(merged + layout.AT_SECTIONS, table_count)
        put64(merged + layout.AT_POSITION, position)
        put32(merged + layout.AT_SPAN, reached - position)
        copy(merged + layout.AT_DATE, last + layout.AT_DATE, 12)  # date and time
    return result, at, reached, size


@kernel
def notes_of(buffer: np.ndarray, position: int, source: int, result: np.ndarray) -> tuple[int, int, int]:
    """Copies a source's records from `position` on, less their rows. Gives that size, and how far it got."""
    base = address_of(buffer)
    at, filled, reached = 0, 0, -1
    while True:
        record = base + at
        size = intact_size(record, len(buffer) - at)
        if size < 0:
            return filled, at, reached
        reached = i64(record + layout.AT_POSITION) + u32(record + layout.AT_SPAN)
        if i64(record + layout.AT_SOURCE) == source and reached > position:
            kept, target = (
                HEADER_BYTES + padded(u32(record + layout.AT_NOTE_SIZE)),
                address_of(result) + filled,
            )
            copy(target, record, kept)
            put32(target + layout.AT_SIZE, kept)
            put16(target + layout.AT_SECTIONS, 0)
            filled += kept
        at += size
