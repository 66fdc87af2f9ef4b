"""What every conversion needs: blank cells, and a way to name the cell that fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tick.errors import DataError

_MISSING = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n"]


class BadCell(Exception):
    """The reader adds the file, line, column and value."""

    def __init__(self, row: int, cause: str) -> None:
        self.row, self.cause = row, cause


def refuse(bad: Any, cause: str) -> None:
    """Raise for the first row that the mask marks."""
    row = pc.index(pa.array(bad) if isinstance(bad, np.ndarray) else bad, True).as_py()
    if row >= 0:
        raise BadCell(row, cause)


def tidied(texts: pa.Array) -> pa.Array:
    """Trimmed, and null where a cell says that it has no value. Not for text columns: NA is a ticker."""
    texts = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.is_in(pc.ascii_lower(texts), pa.array(_MISSING)), None, texts)


def attempt(convert: Callable[[pa.Array], pa.Array], values: pa.Array) -> pa.Array | None:
    try:
        convert(values[:16])  # Arrow goes on after a failure, making a message for every cell
        return convert(values)
    except (pa.ArrowInvalid, DataError):
        return None


def each(convert: Callable[[pa.Array], pa.Array], values: pa.Array, cause: str) -> pa.Array:
    """Arrow does not say which row failed, so it is found by halving."""
    converted = attempt(convert, values)
    if converted is not None:
        return converted
    low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if attempt(convert, values[low:middle]) is None else (middle, high)
    raise BadCell(low, cause)


def by_spelling(parse: Callable[[list[str]], list[Any]], texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """For values that repeat, such as dates: each spelling is parsed once, in Python."""
    spelt = texts.dictionary_encode()
    try:
        return pa.array(parse(spelt.dictionary.to_pylist()), kind).take(spelt.indices)
    except BadCell as bad:
        raise BadCell(pc.index(spelt.indices, bad.row).as_py(), bad.cause) from None
