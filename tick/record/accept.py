"""The plant's check of a publisher's record. It trusts no byte: every other kernel relies on that."""

from __future__ import annotations

import numpy as np

from tick.errors import DataError
from tick.jit import kernel, step
from tick.record import layout
from tick.record.layout import EARLIEST_TIME, HEADER_BYTES, LATEST_TIME, SECTION_BYTES, STRING, SYMBOL
from tick.record.memory import address_of, checksum, i64, padded, put32, put64, u8, u16, u32
from tick.record.tables import Tables
from tick.values.cells import DTYPES, MAX_SYMBOL_BYTES

_FAULTS = (
    "is malformed",
    "is unknown, or not open to this user",
    "has the wrong columns",
    "has the wrong type",
    "may not be null",
    "holds a time outside 1971 to 2099; an integer time is nanoseconds",
    "holds invalid text",
)
MALFORMED, BAD_TABLE, BAD_COLUMNS, BAD_TYPE, NULL_KEY, BAD_TIME, BAD_TEXT = range(len(_FAULTS))
_IS_BOOL = 1 << 24
_HIGH_BITS, _LOW_BITS = np.int64(-0x7F7F7F7F7F7F7F80), np.int64(0x7F7F7F7F7F7F7F7F)


def rules_for(tables: Tables) -> np.ndarray:
    """A row a table: its least and greatest count of columns, then how each must be described."""
    rules = np.zeros((len(tables.by_id), 2 + max((len(t.kinds) for t in tables), default=0)), np.int32)
    for table in tables:
        described = [
            DTYPES[kind].itemsize | form << 16 | _IS_BOOL * (kind == "bool")
            for kind, form in zip(table.kinds.values(), table.forms, strict=True)
        ]
        rules[table.id, : 2 + len(described)] = [table.required, len(described), *described]
    return rules


def new_scratch() -> np.ndarray:
    """A flag for each table and each row that a record can hold."""
    return np.zeros(layout.MAX_TABLES + layout.MAX_RECORD_BYTES // 16, np.bool_)


def explain(fault: int, tables: Tables) -> DataError:
    reason, table_id, column = ~fault & 15, (~fault >> 4 & 0xFFFF), ~fault >> 20
    if reason == MALFORMED or table_id not in tables.by_id:
        return DataError(f"a record {_FAULTS[MALFORMED]}, or names no table")
    table = tables.by_id[table_id]
    where = f"table {table.name!r}" if reason <= BAD_COLUMNS else table.where(list(table.kinds)[column])
    return DataError(f"{where} {_FAULTS[reason]}")


@step
def _fault(reason: int, table: int, column: int) -> int:
    return ~(reason | table << 4 | column << 20)


@step
def _is_utf8(at: int, end: int) -> bool:
    while at < end:
        if at + 8 <= end and i64(at) & _HIGH_BITS == 0:
            at += 8
            continue
        lead = u8(at)
        more = 0 if lead < 0x80 else 1 if lead < 0xE0 else 2 if lead < 0xF0 else 3
        if at + more >= end or 0x80 <= lead < 0xC2 or lead > 0xF4:
            return False
        point = lead & (0x3F >> more)
        for follower in range(at + 1, at + 1 + more):
            if u8(follower) & 0xC0 != 0x80:
                return False
            point = point << 6 | u8(follower) & 0x3F
        if more == 2 and (point < 0x800 or 0xD800 <= point < 0xE000):
            return False
        if more == 3 and not 0x10000 <= point <= 0x10FFFF:
            return False
        at += 1 + more
    return True


@step
def _are_symbols(values: int, rows: int, width: int) -> bool:
    """UTF-8, with zeros only as padding."""
    for symbol in range(values, values + rows * width, width):
        all_bits, open_ended = 0, True
        for at in range(symbol, symbol + width, 8):
            word = i64(at)
            filled = (np.int64(np.uint64(word & _LOW_BITS) + np.uint64(_LOW_BITS)) | word) & _HIGH_BITS
            if filled & ~(filled << 8 | (0x80 if open_ended else 0)):
                return False
            open_ended = filled < 0
            all_bits |= word
        if all_bits & _HIGH_BITS and not _is_utf8(symbol, symbol + width):
            return False
    return True


@step
def _are_flags(values: int, rows: int) -> bool:
    all_bits = 0
    for row in range(rows):
        all_bits |= u8(values + row)
    return all_bits <= 1


@step
def _stamp(times: int, rows: int, offsets: int, stamp: int) -> bool:
    for row in range(rows):
        time = i64(times + 8 * row)
        if time == layout.STAMP_ME:
            put64(times + 8 * row, stamp + (u32(offsets + 4 * row) if offsets else row))
        elif not EARLIEST_TIME <= time < LATEST_TIME:
            return False
    return True


@step
def _text_end(lengths: int, rows: int, text: int, end: int) -> int:
    """Where a string column's text ends, or 0 if it is invalid."""
    for row in range(rows):
        size = u32(lengths + 4 * row)
        if text + size > end or not _is_utf8(text, text + size):
            return 0
        text += size
    return text


@step
def _check_section(section: int, rules: np.ndarray, stamp: int) -> int:
    end, rows, table, columns = section + u32(section), u32(section + 4), u16(section + 8), u16(section + 10)
    if not rules[table, 0] <= columns <= rules[table, 1]:
        return _fault(BAD_COLUMNS, table, 0)
    at = section + SECTION_BYTES + padded(4 * columns)
    offsets = at if u32(section + 12) else 0
    at += padded(4 * rows) if offsets else 0
    for column in range(columns):
        if at > end:
            return _fault(MALFORMED, 0, 0)
        described, rule = section + SECTION_BYTES + 4 * column, rules[table, 2 + column]
        width, form, has_nulls = u16(described), u8(described + 2), u8(described + 3)
        fits = 0 < width <= MAX_SYMBOL_BYTES and width % 8 == 0 if form == SYMBOL else width == rule & 0xFFFF
        if not fits or form != (rule >> 16) & 0xFF:
            return _fault(BAD_TYPE, table, column)
        if has_nulls and column < 2:
            return _fault(NULL_KEY, table, column)
        values, valid = at, at + padded(rows * width)
        at = valid + (padded(rows) if has_nulls else 0)
        if at > end or has_nulls > 1 or (has_nulls and not _are_flags(valid, rows)):
            return _fault(MALFORMED, 0, 0)
        if column == 0 and not _stamp(values, rows, offsets, stamp):
            return _fault(BAD_TIME, table, column)
        if rule & _IS_BOOL and not _are_flags(values, rows):
            return _fault(BAD_TYPE, table, column)
        if form == SYMBOL and not _are_symbols(values, rows, width):
            return _fault(BAD_TEXT, table, column)
        if form == STRING:
            text_end = _text_end(values, rows, at, end)
            if not text_end:
                return _fault(BAD_TEXT, table, column)
            at += padded(text_end - at)
    return 0 if at == end else _fault(MALFORMED, 0, 0)


@step
def _offsets_are_an_order(section: int, sections: int, span: int, scratch: np.ndarray) -> bool:
    """Each position is taken once, each table comes once, and a table's rows rise."""
    seen, taken = scratch[: layout.MAX_TABLES], scratch[layout.MAX_TABLES :]
    for flag in range(layout.MAX_TABLES + span):
        scratch[flag] = False
    for _ in range(sections):
        if seen[u16(section + 8)]:
            return False
        seen[u16(section + 8)] = True
        offsets, previous = section + SECTION_BYTES + padded(4 * u16(section + 10)), -1
        for row in range(u32(section + 4)):
            offset = u32(offsets + 4 * row)
            if not previous < offset < span or taken[offset]:
                return False
            taken[offset], previous = True, offset
        section += u32(section)
    return True


@kernel
def accept(
    buffer: np.ndarray,
    rules: np.ndarray,
    allowed: np.ndarray,
    scratch: np.ndarray,
    position: int,
    date: int,
    stamp: int,
) -> int:
    """Checks, stamps and seals a record in place. Gives the positions it takes, or a fault below zero."""
    record, size = address_of(buffer), len(buffer)
    if (
        not HEADER_BYTES <= size <= layout.MAX_RECORD_BYTES
        or size % 8
        or u32(record + layout.AT_SIZE) != size
    ):
        return _fault(MALFORMED, 0, 0)
    sections, end, rows = u16(record + layout.AT_SECTIONS), record + size, 0
    first = at = record + HEADER_BYTES + padded(u32(record + layout.AT_NOTE_SIZE))
    for _ in range(sections):
        if at + SECTION_BYTES > end or not SECTION_BYTES <= u32(at) <= end - at:
            return _fault(MALFORMED, 0, 0)
        if u32(at + 4) == 0 or u32(at + 12) != (sections > 1):
            return _fault(MALFORMED, 0, 0)
        table = u16(at + 8)
        if table >= len(rules) or not allowed[table]:
            return _fault(BAD_TABLE, table, 0)
        fault = _check_section(at, rules, stamp)
        if fault:
            return fault
        rows += u32(at + 4)
        at += u32(at)
    if at != end or (sections > 1 and not _offsets_are_an_order(first, sections, rows, scratch)):
        return _fault(MALFORMED, 0, 0)
    span = max(rows, 1)
    put64(record + layout.AT_POSITION, position)
    put32(record + layout.AT_SPAN, span)
    put32(record + layout.AT_DATE, date)
    put64(record + layout.AT_TIME, stamp + span - 1)
    put64(record, checksum(record, size))
    return span
