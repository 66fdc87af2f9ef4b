"""Numbers and booleans."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import pyarrow as pa
import pyarrow.compute as pc

from hdb.loading.values.cells import attempt, each, refuse, tidied
from tick.values.schema import type_name
from tick.values.tables import cast_exactly

_SPACES = r" '\x{a0}\x{202f}\x{2009}\x{2019}"
_EITHER = r"^[-+]?[1-9]\d{0,2}[%s]\d{3}$"
_ASK = "could have a decimal mark or a thousands mark; say which is decimal with decimal='.' or decimal=','"
_ACCOUNTING_MINUS = r"^\((\d[^-]*)\)$|^(\d[^-]*)-$"
_TRUE, _FALSE = ["true", "t", "yes", "y", "1"], ["false", "f", "no", "n", "0"]


def pattern(decimal: str) -> str:
    """A number with this decimal mark, and perhaps others between thousands."""
    marks = f"[{',' if decimal == '.' else '.'}{_SPACES}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({marks}\d{{3}})+)"
    return rf"^[-+\x{{2212}}]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


class Numbers:
    """Reads one file's numbers, which all have the same decimal mark."""

    def __init__(self, decimal: str | None, separator: str | None) -> None:
        self._settled = {"decimal": decimal} if decimal else {}
        # Semicolons come from places that write a thousand as 1.000.
        self._doubtful = ".," if separator == ";" else ","

    def settle(self, columns: Sequence[pa.Array]) -> None:
        """Take the mark from the values that can be read only one way, by a majority."""
        if self._settled or not columns:
            return
        texts = pc.utf8_trim_whitespace(pa.chunked_array([column.cast(pa.string()) for column in columns]))
        texts = texts.filter(pc.match_substring_regex(texts, "[.,]"))
        point, comma = (pc.match_substring_regex(texts, pattern(mark)) for mark in ".,")
        points, commas = (pc.sum(fits, min_count=0).as_py() for fits in (point, comma))
        if points != commas:
            self._settled.setdefault("decimal", "." if points > commas else ",")

    def read(self, texts: pa.Array, kind: pa.DataType) -> pa.Array:
        if (plain := self._plain(texts, kind)) is not None:
            return plain
        texts = tidied(texts)
        if (plain := self._plain(texts, kind)) is not None:
            return plain
        texts = pc.replace_substring_regex(texts, _ACCOUNTING_MINUS, r"-\1\2")
        self.settle([texts])
        if "decimal" not in self._settled:
            doubtful = ".," if pc.any(pc.match_substring(texts, ",")).as_py() else self._doubtful
            refuse(pc.match_substring_regex(texts, _EITHER % doubtful), _ASK)
        decimal = self._settled.get("decimal", ".")
        infinite = pc.match_substring_regex(texts, r"^[-+]?inf(inity)?$", ignore_case=True)
        cause = "is not a number" + (", in a file with decimal commas" if decimal == "," else "")
        refuse(pc.invert(pc.or_(pc.match_substring_regex(texts, pattern(decimal)), infinite)), cause)
        texts = pc.replace_substring_regex(texts, rf"^\+|[{',' if decimal == '.' else '.'}{_SPACES}]", "")
        texts = pc.replace_substring(pc.replace_substring(texts, ",", "."), "\u2212", "-")
        if pa.types.is_integer(kind):  # through decimals, so that 100.0 and 1e3 stay exact
            cause = f"is not a whole number that fits {type_name(kind)}"
            return each(lambda part: part.cast(pa.decimal128(38, 18)).cast(kind), texts, cause)
        numbers = texts.cast(kind)
        refuse(pc.and_not(pc.is_inf(numbers), infinite), f"is too large for {type_name(kind)}")
        return numbers

    def _plain(self, texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
        """What Arrow reads by itself, and rightly: it takes 0x10 for 16, and 1e999 for infinity."""
        decimal, data = self._settled.get("decimal"), bytes(texts.buffers()[2] or b"")
        points_are_decimal = decimal == "." or (not decimal and "." not in self._doubtful)
        if b"x" in data or b"X" in data or (b"." in data and not points_are_decimal):
            return None
        if decimal == ",":
            buffers = [*texts.buffers()[:2], pa.py_buffer(data.replace(b",", b"."))]
            texts = pa.Array.from_buffers(texts.type, len(texts), buffers, texts.null_count, texts.offset)
        numbers = attempt(lambda part: part.cast(kind), texts)
        return numbers if numbers is not None and pc.all(pc.is_finite(numbers), min_count=0).as_py() else None


def scaled(values: pa.Array, factor: Fraction, kind: pa.DataType) -> pa.Array:
    """Dividing by 10,000 gives the float nearest the price; multiplying by 0.0001 may not."""
    product = pc.divide(pc.multiply(values, float(factor.numerator)), float(factor.denominator))
    if pa.types.is_integer(kind):  # 0.07 * 100 is a whole number, though not as floats have it
        whole = pc.round(product)
        product = pc.if_else(
            pc.less_equal(pc.abs(pc.subtract(product, whole)), pc.abs(pc.multiply(whole, 4e-16))),
            whole,
            product,
        )
        refuse(pc.greater(pc.abs(product), 2.0**53), "is too large to scale exactly")
    return each(
        lambda part: cast_exactly(part, kind, ""), product, f"does not fit {type_name(kind)} once scaled"
    )


def booleans(texts: pa.Array) -> pa.Array:
    words = pc.ascii_lower(tidied(texts))
    places = pc.index_in(words, pa.array(_TRUE + _FALSE))
    refuse(pc.and_(places.is_null(), words.is_valid()), "is not true or false")

    return pc.less(places, len(_TRUE))
