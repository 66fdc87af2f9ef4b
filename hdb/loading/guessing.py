"""A schema to suggest for a file that comes without one."""

from __future__ import annotations

import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.columns.views import decoded
from hdb.loading.options import Options, find_name
from hdb.loading.reading import Reader, Source, open_format
from hdb.loading.values import numbers
from hdb.loading.values.cells import tidied
from hdb.writing.preparing import natural_type
from tick.errors import DataError
from tick.values.schema import TYPES, type_name
from tick.values.tables import is_text

_SAMPLE_PIECES = 4
_USUAL_NAMES = {"symbol": "sym", "ticker": "sym", "timestamp": "time", "datetime": "time"}
_SYMBOL = re.compile(r"(^|_)(sym|symbol|ticker|exchange|condition|currency|side)$", re.IGNORECASE)
_IDENTIFIER = re.compile(
    r"(^|_)(s?id|code|cusip|isin|sedol|figi|cik|permno|gvkey|zip|account)$", re.IGNORECASE
)
_TIME = re.compile(r"(^|_)(time|timestamp|datetime|ts)$", re.IGNORECASE)
_MIDNIGHT = r"[T ]0?0:00(:00(\.0+)?)? ?(Z|[-+]\d\d:?\d\d)?"
_DAY = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}"
    r"|(\d\d?[- ][A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?,?)[- ]\d{2,4})"
)


def identifier(header: str) -> str:
    """A column name for a header: "Price/Earnings" gives price_earnings."""
    letters = unicodedata.normalize("NFKD", header).encode("ascii", "ignore").decode()
    name = re.sub(r"[^a-z0-9]+", "_", letters.lower()).strip("_")
    if not name:
        raise DataError(f"column {header!r} needs a name in plain letters; give it one with rename=")
    return f"_{name}" if name[0].isdigit() else name


def guess(
    source: Source,
    options: Options,
    expected: Collection[str] = (),
    whole_numbers: bool = True,
    usual_names: bool = False,
) -> tuple[pa.Schema, Options]:
    """Types from the file's first rows, and the options that read it so. Identifiers stay text.

    Without `whole_numbers` they are floats where that is exact, to suit later files that have decimals.
    With `usual_names`, a column such as Symbol takes the name that queries expect.
    """
    if options.preset:
        return Reader(source, None, options).schema, options
    file = open_format(source, options, expected)
    ours = {found: name for theirs, name in options.rename.items() for found in find_name(theirs, file.names)}
    headers = [header for header in file.names if header]
    untyped = {header: pa.string() for header in headers if header not in file.types}
    samples = [
        piece.parse() for piece in itertools.islice(file.pieces(untyped), _SAMPLE_PIECES if untyped else 0)
    ]
    types: dict[str, pa.DataType] = {}
    rename = dict(options.rename)
    for header in headers:
        chosen = (options.names or header in file.types) and header.isascii() and header.isidentifier()
        name = ours.get(header) or (header if chosen else identifier(header))
        usual = _USUAL_NAMES.get(name) if usual_names and header not in ours else None
        if (
            usual
            and usual not in (*types, *ours.values(), *options.constants)
            and not find_name(usual, headers)
        ):
            name = usual
        if name in types:
            raise DataError(
                f"two columns would be called {name!r}; give {header!r} another name with rename="
            )
        if header not in ours and find_name(name, headers) != [header]:
            rename[header] = name
        if name in options.scale:
            types[name] = TYPES["float64"]
        elif header in file.types:
            types[name] = _stored_type(name, file.types[header])
        else:
            texts = pa.chunked_array([decoded(raw.columns[header]) for raw in samples], pa.string())
            types[name] = TYPES[_text_type(name, texts, whole_numbers)]
    for name, value in options.constants.items():
        types[name] = _stored_type(name, pa.scalar(value).type)
    return pa.schema(types), dataclasses.replace(options, rename=rename)


def _stored_type(name: str, kind: pa.DataType) -> pa.DataType:
    if is_text(kind) and _SYMBOL.search(name):
        return TYPES["symbol"]
    kind = pa.float64() if pa.types.is_null(kind) else natural_type(kind)
    return kind if type_name(kind) in TYPES else TYPES["string"]


def _text_type(name: str, texts: pa.ChunkedArray, whole_numbers: bool) -> str:
    if _SYMBOL.search(name):
        return "symbol"
    if _IDENTIFIER.search(name):
        return "string"
    if _TIME.search(name):
        return "timestamp"
    values = tidied(texts).drop_null()

    def count(regex: str) -> int:
        return pc.sum(pc.match_substring_regex(values, regex), min_count=0).as_py()

    def mostly(regex: str) -> bool:
        """A stray cell is then refused with its line, and does not turn the column into text."""
        return 2 * count(regex) > len(values)

    if mostly(rf"^{_DAY},?[T ]+\d\d?:\d\d") and count(f"{_MIDNIGHT}$") < len(values):
        return "timestamp"
    if mostly(f"^{_DAY}({_MIDNIGHT})?$") or name.lower().split("_")[-1] == "date":
        return "date"
    if mostly(r"(?i)^(true|false)$"):
        return "bool"
    if not len(values):
        return "float64"
    if count(r"^(0\d+|\d{19,})$") or not any(mostly(numbers.pattern(mark)) for mark in ".,"):
        return "string"
    integers = count(r"^-?\d+$") == len(values) and (whole_numbers or count(r"\d{16}"))
    return "int64" if integers else "float64"
