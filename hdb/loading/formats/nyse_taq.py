"""NYSE Daily TAQ trades and quotes: today's pipe-separated files, and the older fixed-width quotes."""

from __future__ import annotations

import dataclasses
import datetime as dt
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hdb.loading.files import File
from hdb.loading.formats.base import Block, Format, Raw, TextFormat
from hdb.loading.formats.delimited import Delimited
from hdb.loading.options import Options, find_name
from tick.errors import DataError
from tick.values.schema import schema as make_schema

_TITLE = re.compile(rb"(?:\xef\xbb\xbf)? *[A-Z](\d\d)(\d\d)(\d{4})(?: Record Count *: *(\d+))? *\r?\n")
_DATE_IN_NAME = re.compile(r"(?<!\d)(?:19|20)\d{6}(?!\d)")
# Our name, its type, and TAQ's name
_TRADE = (
    ("time", "timestamp", "Time"),
    ("sym", "symbol", "Symbol"),
    ("price", "float64", "Trade Price"),
    ("size", "int64", "Trade Volume"),
    ("exchange", "symbol", "Exchange"),
    ("condition", "symbol", "Sale Condition"),
    ("correction", "symbol", "Trade Correction Indicator"),
    ("sequence", "int64", "Sequence Number"),
    ("trade_id", "string", "Trade Id"),
    ("participant_time", "timestamp", "Participant Timestamp"),
)
_QUOTE = (
    ("time", "timestamp", "Time"),
    ("sym", "symbol", "Symbol"),
    ("bid", "float64", "Bid_Price"),
    ("bid_size", "int64", "Bid_Size"),
    ("ask", "float64", "Offer_Price"),
    ("ask_size", "int64", "Offer_Size"),
    ("exchange", "symbol", "Exchange"),
    ("condition", "symbol", "Quote_Condition"),
    ("sequence", "int64", "Sequence_Number"),
    ("participant_time", "timestamp", "Participant_Timestamp"),
)
_FIXED_WIDTH = 96
_FIXED_SPANS = {
    "Time": (0, 9),
    "Exchange": (9, 10),
    "Symbol": (10, 26),
    "Bid_Price": (26, 37),
    "Bid_Size": (37, 44),
    "Offer_Price": (44, 55),
    "Offer_Size": (55, 62),
    "Quote_Condition": (62, 63),
    "Sequence_Number": (69, 85),
}


def open_taq(file: File, options: Options, schema: pa.Schema | None) -> tuple[Format, Options, pa.Schema]:
    """The file's format, the user's options over TAQ's own, and their schema or else TAQ's."""
    source: Format
    if title := _TITLE.match(file.head(256, options.encoding)):
        source, digits = FixedQuotes(file, options, title), (title[3] + title[1] + title[2]).decode()
    else:
        source = Delimited(file, options, [theirs for _, _, theirs in _TRADE + _QUOTE])
        digits = ["", *_DATE_IN_NAME.findall(file.name)][-1]
    layout = next((each for each in (_TRADE, _QUOTE) if find_name(each[2][2], source.names)), None)
    if layout is None:
        raise DataError(f"{file.name} is not a TAQ file: it has no column 'Trade Price' or 'Bid_Price'")
    try:
        date = options.date or dt.datetime.strptime(digits, "%Y%m%d").date()
    except ValueError:
        raise DataError(f"{file.name} has no date like 20250701 in its name; give date=") from None
    columns = [column for column in layout if not title or column[2] in source.names]
    schema = schema or make_schema(**{ours: kind for ours, kind, _ in columns})
    prices = [name for name in ("bid", "ask") if name in schema.names]
    scale = dict.fromkeys(prices if title else (), Fraction(1, 10_000))
    settled: dict[str, Any] = {
        "rename": {theirs: ours for ours, _, theirs in columns if ours in schema.names}
        | dict(options.rename),
        "scale": scale | dict(options.scale),
        "null_if": dict.fromkeys(prices, 0) | dict(options.null_if),  # a price of 0 means no quote
        "time_format": options.time_format or "%H%M%S%f",
        "zone": options.zone or "America/New_York",
        "date": date,
    }
    return source, dataclasses.replace(options, **settled), schema


class FixedQuotes(TextFormat):
    def __init__(self, file: File, options: Options, title: re.Match[bytes]) -> None:
        super().__init__(file, options)
        self.names, self._title, self.start = list(_FIXED_SPANS), title, title.end()

    def parse(self, block: Block, wanted: Mapping[str, pa.DataType]) -> Raw:
        text = self.text(block).rstrip("\r\n")
        lines = pc.utf8_rtrim(pc.split_pattern(pa.array([text]), "\n").flatten(), "\r")[: None if text else 0]
        if (row := pc.index(pc.equal(pc.binary_length(lines), _FIXED_WIDTH), False).as_py()) >= 0:
            cause = f"it has {len(lines[row].as_py())} characters, where a TAQ quote has {_FIXED_WIDTH}"
            raise self.error(self.line_at(block.offset) + row, cause)
        if block.last and self._title[4]:
            stride = _FIXED_WIDTH + 1 + self._title[0].endswith(b"\r\n")
            count = (block.offset - self.start) // stride + len(lines)
            if count != int(self._title[4]):
                raise self.error(1, f"it promises {int(self._title[4]):,} records, but there are {count:,}")
        columns = {name: pc.utf8_slice_codeunits(lines, *_FIXED_SPANS[name]) for name in wanted}
        if "Symbol" in columns:  # root and suffix, one space apart as in today's files
            spelt = columns["Symbol"].dictionary_encode()
            symbols = [
                f"{each[:6].strip()} {each[6:].strip()}".strip() for each in spelt.dictionary.to_pylist()
            ]
            columns["Symbol"] = pa.array(symbols, pa.string()).take(spelt.indices)
        return Raw(columns, len(lines), lambda row: f"line {self.line_at(block.offset) + row}")
