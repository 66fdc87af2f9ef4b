"""Column types and table schemas."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

import pyarrow as pa

from tick.errors import DataError

TYPES: dict[str, pa.DataType] = {
    "timestamp": pa.timestamp("ns", "UTC"),
    "date": pa.date32(),
    "duration": pa.duration("ns"),
    "symbol": pa.dictionary(pa.int32(), pa.string()),
    "string": pa.large_string(),
    "bool": pa.bool_(),
    "int8": pa.int8(),
    "int16": pa.int16(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "float32": pa.float32(),
    "float64": pa.float64(),
}
_NAMES = {arrow_type: name for name, arrow_type in TYPES.items()}
MAX_NAME_CHARACTERS = 128


def schema(**columns: str | pa.DataType) -> pa.Schema:
    """A table's columns in order, as `name="type"`."""
    for name, kind in columns.items():
        if kind not in (_NAMES if isinstance(kind, pa.DataType) else TYPES):
            raise DataError(f"column {name!r} has the unknown type {kind!r}{suggest(kind, TYPES)}")
    return pa.schema([(name, TYPES.get(kind, kind)) for name, kind in columns.items()])


def type_name(arrow_type: pa.DataType) -> str:
    """Our name for an Arrow type, or Arrow's own if it is not one of ours."""
    return _NAMES.get(arrow_type) or str(arrow_type)


def check_name(name: object, what: str) -> str:
    """Names become paths and SQL, so they are plain identifiers."""
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise DataError(f"{what} name {name!r} must be letters, digits and _, not starting with a digit")
    if len(name) > MAX_NAME_CHARACTERS:
        raise DataError(f"{what} name {name[:20]!r}... is over {MAX_NAME_CHARACTERS} characters")
    return name


def suggest(wrong: object, known: Iterable[str]) -> str:
    """The end of an error message: the nearest known name, or all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(str(wrong), names, n=1)
    if nearest:
        return f"; did you mean {nearest[0]!r}?"
    return f"; there is {', '.join(names[:30]) or 'none'}{', ...' if len(names) > 30 else ''}"
