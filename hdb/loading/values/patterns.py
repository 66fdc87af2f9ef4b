"""Times split into their fields, a column at once.

Arrow's strptime has no fractions of a second and reads 30 February as March, so patterns become regexes.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.columns.views import text_buffers
from hdb.loading.values.cells import refuse
from tick.errors import DataError

_OFFSET = r"Z|UTC|GMT|[-+]\d\d(?::?\d\d)?"
_DATE_FIELDS = "YymdjbB"
_FIELDS = {
    **dict.fromkeys("mdHIMS", r"\d\d?"),
    **dict.fromkeys("bBaA", "[A-Za-z]+"),
    "Y": r"\d{4}",
    "y": r"\d\d",
    "j": r"\d{1,3}",
    "f": r"\d{1,9}",
    "p": "[AaPp][Mm]",
    "z": _OFFSET,
    "Z": "UTC|GMT",
}


class Pattern(NamedTuple):
    """Groups have strptime's letters for names. Those in `date`, joined by spaces, fit `date_pattern`."""

    regex: str
    date: tuple[str, ...]
    date_pattern: str | None


ANY_TIME = Pattern(
    r"^(?:(?P<date>.*?)(?:,? +|[TD_-]|$))??"
    r"(?:(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,](?P<f>\d{1,9})0*)?)?"
    rf" *(?P<p>[AaPp][Mm])? *(?P<z>{_OFFSET})?)?$",
    ("date",),
    None,
)


@functools.lru_cache(64)
def compiled(pattern: str) -> Pattern:
    tokens = re.findall("%.|.", pattern.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S"), re.DOTALL)
    letters = [token[1] if len(token) == 2 and token != "%%" else "" for token in tokens]
    regex = ""
    for place, (token, letter) in enumerate(zip(tokens, letters, strict=True)):
        if not letter:
            regex += " +" if token == " " else rf"\{token[0]}" if token[0] in r"\.+*?()|[]{}^$" else token[0]
        elif letter not in _FIELDS or letters.count(letter) > 1:
            known = " ".join(f"%{each}" for each in _FIELDS)
            raise DataError(f"time_format {pattern!r} cannot have {token}; it takes one each of {known}")
        else:
            beside = {*letters[max(place - 1, 0) : place], *letters[place + 1 : place + 2]}
            packed = beside & {*"YymdjHIMSf"}  # only a separator can tell that a zero is left out
            regex += f"(?P<{letter}>{_FIELDS[letter].removesuffix('?' if packed else '')})"
    date = tuple(letter for letter in letters if letter and letter in _DATE_FIELDS)
    if date and not {"Y", "y"} & {*date}:
        raise DataError(f"time_format {pattern!r} has no year")
    if ".%f" in pattern:  # writers leave out a fraction of zero
        regex = regex.replace(rf"\.(?P<f>{_FIELDS['f']})", rf"(?:\.(?P<f>{_FIELDS['f']}))?")
    return Pattern(f"^{regex}$", date, " ".join(f"%{letter}" for letter in date))


def fields(texts: pa.Array, pattern: Pattern, cause: str) -> dict[str, pa.Array]:
    """The text of each group, which is empty where it is absent. `texts` has rows, and no nulls."""
    if _same_shape(texts) and (first := re.match(pattern.regex, texts[0].as_py())):
        raw = texts.view(pa.binary())
        spans = {name: first.span(name) for name, text in first.groupdict().items() if text}
        return {name: pc.binary_slice(raw, *span).view(pa.string()) for name, span in spans.items()}
    groups = pc.extract_regex(texts, pattern.regex)
    refuse(groups.is_null(), cause)
    return {field.name: groups.field(field.name) for field in groups.type}


def _same_shape(texts: pa.Array) -> bool:
    """Whether the texts differ only in their digits, so that one match locates the fields of all."""
    offsets, data = text_buffers(texts)
    width = offsets[1] - offsets[0]
    if not 0 < width < 64 or np.any(np.diff(offsets) != width):
        return False
    data = data[offsets[0] : offsets[-1]]
    shapes = np.where(data - np.uint8(ord("0")) < 10, np.uint8(ord("0")), data)
    return bool(shapes[:width].max() < 128 and np.array_equal(shapes[width:], shapes[:-width]))
