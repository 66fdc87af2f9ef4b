"""CSV with any separator. Blocks of lines are parsed by Arrow, each on its own thread."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from hdb.kernels.columns.views import decoded
from hdb.kernels.runtime.loops import Bytes, loop
from hdb.loading.files import File
from hdb.loading.formats.base import BOM, Block, Raw, TextFormat
from hdb.loading.formats.layout import find_layout, is_trailer, records
from hdb.loading.options import Options
from tick.errors import DataError
from tick.values.schema import TYPES
from tick.values.tables import whole

_HEAD_BYTES = 1 << 20
_MAX_TRAILER_LINES = 5
_QUOTE, _FEED, _RETURN = b'"\n\r'


class Delimited(TextFormat):
    def __init__(self, file: File, options: Options, expected: Collection[str]) -> None:
        super().__init__(file, options)
        head = file.head(_HEAD_BYTES, options.encoding)
        head = head[: super().cut(head)] if len(head) == _HEAD_BYTES else head
        if len(head) == 0 < len(file.head(1)):
            raise self.error(1, f"it is over {_HEAD_BYTES >> 20} MB long, so this is not a table")
        marked = len(BOM) * head.startswith(BOM)
        text = self.text(Block(head[marked:], marked, False))
        self._layout = find_layout(file.name, text, options, expected)
        self.start = marked + len(text[: self._layout.start].encode())
        self.names, self.separator = self._layout.names, self._layout.separator
        self._byte = ord(self.separator)

    def cut(self, data: bytes) -> int:
        end = super().cut(data)
        return _last_record_end(np.frombuffer(data, np.uint8, end), self._byte) if b'"' in data else end

    def parse(self, block: Block, wanted: Mapping[str, pa.DataType]) -> Raw:
        places = {name: self.names.index(name) for name in wanted}
        if not block.data.isascii():
            self.text(block)  # raises, with the line, unless it is UTF-8
        if block.last:
            times = [places[name] for name, kind in wanted.items() if pa.types.is_temporal(kind)]
            block = block._replace(data=self._without_trailer(block, times))
        named = max(place for place, name in enumerate(self.names) if name)
        spare = range(max(named + 1, len(self.options.names or ())), len(self.names))
        types = {
            places[name]: kind if kind == TYPES["symbol"] else pa.string() for name, kind in wanted.items()
        }
        columns = self._columns(block, types | dict.fromkeys(spare, pa.string()))
        if all(_has_blanks(column) for column in columns.values()):
            columns = self._columns(block, dict.fromkeys(range(len(self.names)), pa.string()))
            filled = np.logical_or.reduce([_filled(column) for column in columns.values()])
            columns = {place: column.filter(filled) for place, column in columns.items()}
        if any(_filled(columns[place]).any() for place in spare):
            raise self._misshapen(block, spare.start)
        if self._layout.padded:
            columns |= {place: _unpadded(column) for place, column in columns.items() if place}

        def place(row: int) -> str:
            found = next(itertools.islice(records(self.text(block), self._layout.separator), row, None), None)
            first = self.line_at(block.offset)
            return f"line {first + found.line}" if found else f"row {row + 1} from line {first}"

        rows = len(next(iter(columns.values())))
        return Raw({name: columns[place] for name, place in places.items()}, rows, place)

    def _columns(self, block: Block, types: Mapping[int, pa.DataType]) -> dict[int, pa.Array]:
        blanks = f' \t"\x1a{self.separator}'
        names = {str(place): kind for place, kind in types.items()}
        data, quoted = block.data or b"\n", b'"' in block.data
        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(
                    use_threads=False,
                    block_size=len(data) + 1,
                    column_names=list(map(str, range(len(self.names)))),
                ),
                csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char='"' if quoted else False,
                    newlines_in_values=quoted,
                    invalid_row_handler=lambda row: "error" if row.text.strip(blanks) else "skip",
                ),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types=names,
                    include_columns=list(names),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid as error:
            raise self._misshapen(block, len(self.names), str(error)) from None
        return {place: whole(table[str(place)]) for place in types}

    def _misshapen(self, block: Block, width: int, otherwise: str = "") -> DataError:
        first = self.line_at(block.offset)
        for record in records(self.text(block), self._layout.separator):
            if len(record.cells) != len(self.names) or "".join(record.cells[width:]).strip():
                shown = self._layout.separator.join(record.cells)[:120]
                hint = "is it cut short?" if len(record.cells) < width else "does a value need quotes?"
                cause = f"{shown!r} has {len(record.cells)} values, not {width}; {hint}"
                return self.error(first + record.line, cause)
        return DataError(f"{self.file.name}, from line {first}: {otherwise}")

    def _without_trailer(self, block: Block, times: list[int]) -> bytes:
        data = block.data
        if b'"' in data and (
            end := _last_record_end(np.frombuffer(data + b"\n", np.uint8), self._byte)
        ) <= len(data):
            # Arrow would take the rest of the file for one value.
            raise self.error(self.line_at(block.offset + end), "a quote is opened and never closed")
        for _ in range(_MAX_TRAILER_LINES):
            body = data.rstrip(b" \t\r\n\x1a" + bytes([self._byte]))
            start = self.cut(body + b" ")
            text = self.text(Block(data[start:], block.offset + start, True))
            last = next(records(text, self._layout.separator), None)
            if not last or not is_trailer(last.cells, self._layout, times, text.endswith(("\n", "\r"))):
                break
            data = data[:start]
        return data


def _has_blanks(column: pa.Array) -> bool:
    texts = column.dictionary if pa.types.is_dictionary(column.type) else column
    return bool(column.null_count or pc.any(pc.ascii_is_space(texts)).as_py())


def _filled(column: pa.Array) -> np.ndarray:
    return ~np.asarray(pc.ascii_is_space(column).fill_null(True))


def _unpadded(column: pa.Array) -> pa.Array:
    texts = pc.replace_substring_regex(decoded(column), '^ (?:"(.*)"$)?', r"\1", max_replacements=1)
    return pc.if_else(pc.equal(texts, ""), None, texts)


@loop
def _last_record_end(data: Bytes, separator: int) -> int:
    """As Arrow reads it: a quote opens only at the start of a cell, and two within quotes stand for one."""
    end, quoted, may_open = 0, False, True
    for place in range(len(data)):
        byte = data[place]
        if quoted:
            quoted = byte != _QUOTE
        elif byte == _QUOTE and may_open:
            quoted = True
        else:
            line_end = (byte == _FEED) | (byte == _RETURN)
            may_open = line_end | (byte == separator)
            end = place + 1 if line_end else end
    return end
