"""The record: the one format of the log and the wire. Little-endian; every piece is padded to 8 bytes.

record   0 u64 checksum: XXH64 of the rest     32 i64 time: the plant's clock
         8 u32 size                            40 i64 source: the publisher
        12 u16 kind   14 u16 sections          48 i64 sequence: the publisher's count of records
        16 i64 position of its first row       56 u32 size of the note   60 u32 zero
        24 u32 span   28 i32 trading date      64 note (msgpack), then sections

section  0 u32 size   4 u32 rows   8 u16 table   10 u16 columns   12 u32 has offsets
        16 for each column: u16 width, u8 form, u8 has nulls
           offsets: a u32 a row, its position less the record's; without them, 0, 1, 2, ...
           for each column: values; a byte a row if it has nulls; a string column's text

Each row takes one position, and so does a record without rows. A record has one section for each
table in it, and the offsets keep the order of rows across tables.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgpack
import xxhash

from tick.errors import Corrupt
from tick.values.cells import Bytes, Cells

LOG_FORMAT = 1

HEADER = struct.Struct("<QIHHqIiqqqI4x")
SECTION = struct.Struct("<IIHHI")
COLUMN = struct.Struct("<HBB")
HEADER_BYTES, SECTION_BYTES = HEADER.size, SECTION.size
AT_SIZE, AT_KIND, AT_SECTIONS, AT_POSITION, AT_SPAN, AT_DATE = 8, 12, 14, 16, 24, 28
AT_TIME, AT_SOURCE, AT_NOTE_SIZE = 32, 40, 56

# Kinds are bits, so that a set of them is a mask.
ROWS = 1  # from a feed
DERIVED = 2  # from a processor; the note has the input that it covers
CLOCK = 4
DAY = 8  # a roll, or a step in closing a date
STATE = 16  # a checkpoint, or a change to what a checkpoint holds

FIXED, SYMBOL, STRING = 0, 1, 2

UNSEALED = ord("R")  # stands for the checksum on the way to the plant, and names the message
STAMP_ME = -(2**63)  # stands for a time that the plant is to fill in
EARLIEST_TIME = 31_536_000 * 10**9  # 1971: any time counted in a coarser unit falls before it
LATEST_TIME = 4_102_444_800 * 10**9  # 2100

MAX_RECORD_BYTES = 64 << 20
MAX_ROW_TEXT_BYTES = 16 << 20
MAX_COLUMNS = 1_000
MAX_TABLES = 4_096


class Header(NamedTuple):
    checksum: int
    size: int
    kind: int
    sections: int
    position: int
    span: int
    date: int
    time: int
    source: int
    sequence: int
    note_size: int

    @property
    def end(self) -> int:
        return self.position + self.span


def header(record: Any, at: int = 0) -> Header:
    return Header._make(HEADER.unpack_from(record, at))


def note(record: Any) -> Any:
    size = HEADER.unpack_from(record)[-1]
    return msgpack.unpackb(record[HEADER_BYTES : HEADER_BYTES + size], strict_map_key=False) if size else None


def padded(size: int) -> int:
    return (size + 7) & ~7


def _joined(pieces: list[Bytes]) -> list[Bytes]:
    out = []
    for piece in pieces:
        out.append(piece)
        if len(piece) & 7:
            out.append(bytes(-len(piece) & 7))
    return out


def form_of(kind: str) -> int:
    return SYMBOL if kind == "symbol" else STRING if kind == "string" else FIXED


def section(table: int, forms: Sequence[int], columns: Sequence[Cells], offsets: Bytes = b"") -> list[Bytes]:
    """The pieces of one section, to be joined."""
    shape = b""
    body = [offsets]
    for form, (values, width, valid, text) in zip(forms, columns, strict=False):
        shape += COLUMN.pack(width, form, bool(valid))
        body.append(values)
        if valid:
            body.append(valid)
        if text:
            body.append(text)
    body = _joined([shape, *body])
    size = SECTION_BYTES + sum(map(len, body))
    return [SECTION.pack(size, columns[0].rows, table, len(columns), bool(offsets)), *body]


def unsealed(
    kind: int, source: int, sequence: int, sections: Sequence[list[Bytes]], note: Any = None, date: int = 0
) -> bytes:
    """A record as its publisher sends it: the plant adds position, time and checksum."""
    packed = b"" if note is None else msgpack.packb(note)
    body = _joined([packed])
    for pieces in sections:
        body += pieces
    size = HEADER_BYTES + sum(map(len, body))
    head = HEADER.pack(UNSEALED, size, kind, len(sections), 0, 0, date, 0, source, sequence, len(packed))
    return b"".join([head, *body])


def event(kind: int, position: int, date: int, time: int, note: Any = None, span: int = 1) -> bytes:
    """A sealed record of the plant's own."""
    packed = b"" if note is None else msgpack.packb(note)
    size = HEADER_BYTES + padded(len(packed))
    head = HEADER.pack(0, size, kind, 0, position, span, date, time, 0, 0, len(packed))
    rest = b"".join(_joined([head[8:], packed]))
    return xxhash.xxh64_intdigest(rest).to_bytes(8, "little") + rest


def is_intact(record: Bytes) -> bool:
    return xxhash.xxh64_intdigest(memoryview(record)[8:]) == int.from_bytes(record[:8], "little")


def split(records: memoryview) -> Iterator[memoryview]:
    """Each of the whole records that lie end to end."""
    at = 0
    while at < len(records):
        size = int.from_bytes(records[at + AT_SIZE : at + AT_KIND], "little")
        if not HEADER_BYTES <= size <= len(records) - at:
            raise Corrupt(f"a record of {size} bytes does not fit its message")
        yield records[at : at + size]
        at += size
