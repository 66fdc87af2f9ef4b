"""What every format gives the reader."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa

from hdb.loading.files import File
from hdb.loading.options import Options
from tick.errors import DataError

BLOCK_BYTES = 1 << 20  # parsing is a quarter faster while a block fits the processor's cache
MAX_LINE_BYTES = 16 << 20
BOM = b"\xef\xbb\xbf"


class Raw(NamedTuple):
    """Some rows, under the file's own column names. `place(row)` says where one is, as in "line 7"."""

    columns: Mapping[str, pa.Array]
    rows: int
    place: Callable[[int], str]


class Piece(NamedTuple):
    """Work for any thread, and how far into the stored file it reaches."""

    parse: Callable[[], Raw]
    done_bytes: int


class Format:
    """`names` are the file's columns. `types` holds those that the file itself gives a type."""

    names: list[str]
    types: Mapping[str, pa.DataType] = {}
    separator: str | None = None

    def pieces(self, wanted: Mapping[str, pa.DataType]) -> Iterator[Piece]:
        """The `wanted` columns, in the file's order of rows. Their types are a hint: text may stay text."""
        raise NotImplementedError


class Block(NamedTuple):
    """Whole lines of a text file, from `offset` on."""

    data: bytes
    offset: int
    last: bool


class TextFormat(Format):
    start = 0  # of the first row, in bytes

    def __init__(self, file: File, options: Options) -> None:
        self.file, self.options = file, options

    def parse(self, block: Block, wanted: Mapping[str, pa.DataType]) -> Raw:
        raise NotImplementedError

    def cut(self, data: bytes) -> int:
        """Where the last whole record ends."""
        return data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1

    def pieces(self, wanted: Mapping[str, pa.DataType]) -> Iterator[Piece]:
        with self.file.open(self.options.encoding) as content:
            read, offset = content.stream.read, self.start
            data = read(offset + BLOCK_BYTES)[offset:]
            if not offset and data.startswith(BOM):
                data, offset = data[len(BOM) :], len(BOM)
            while data:
                more = read(BLOCK_BYTES)
                last = len(more) < BLOCK_BYTES  # joined on, so that a trailer is all in the last block
                end = len(data) + len(more) if last else self.cut(data)
                if end:
                    block = Block(data + more if last else data[:end], offset, last)
                    yield Piece(lambda block=block: self.parse(block, wanted), content.stored.tell())  # type: ignore[misc]
                elif len(data) > MAX_LINE_BYTES:
                    cause = f"it is over {MAX_LINE_BYTES >> 20} MB long; is a quote left open?"
                    raise self.error(self.line_at(offset), cause)
                data, offset = b"" if last else data[end:] + more, offset + end

    def line_at(self, offset: int) -> int:
        """Lines are counted only for a message, by reading again."""
        feeds = returns = 0
        with self.file.open(self.options.encoding) as content:
            while offset > 0 and (data := content.stream.read(min(offset, BLOCK_BYTES))):
                feeds, returns = feeds + data.count(b"\n"), returns + data.count(b"\r")
                offset -= len(data)
        return (feeds or returns) + 1

    def text(self, block: Block) -> str:
        try:
            return block.data.decode()
        except UnicodeDecodeError as error:
            cause = "it is not UTF-8 text; give the file's encoding, as in encoding='cp1252' or 'utf-16'"
            raise self.error(self.line_at(block.offset + error.start), cause) from None

    def error(self, line: int, cause: str) -> DataError:
        return DataError(f"{self.file.name}, line {line}: {cause}")
