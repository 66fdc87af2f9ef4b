"""What a user may say about a file."""

from __future__ import annotations

import codecs
import dataclasses
import datetime as dt
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import pyarrow as pa

from hdb.queries.arguments import one_date, texts
from hdb.writing.preparing import choice, natural_type
from tick.errors import DataError
from tick.values.schema import schema as make_schema
from tick.values.schema import suggest
from tick.values.times import time_zone

COUNT_UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclasses.dataclass(frozen=True)
class Options:
    names: Sequence[str] | None = None
    rename: Mapping[str, str] = dataclasses.field(default_factory=dict)
    constants: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    scale: Mapping[str, Fraction] = dataclasses.field(default_factory=dict)
    null_if: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    optional: Collection[str] = ()
    time_format: str | Mapping[str, str] | None = None
    zone: str | None = None
    date: dt.date | None = None
    day_first: bool | None = None
    repeated_hour: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    preset: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        """Checked. An option that is None is as if left out."""
        for name in given:
            if name not in _CHECKS:
                raise DataError(f"there is no option {name!r}{suggest(name, _CHECKS)}")
        return cls(**{name: _CHECKS[name](name, value) for name, value in given.items() if value is not None})

    def format_of(self, column: str) -> str | None:
        return self.time_format.get(column) if isinstance(self.time_format, Mapping) else self.time_format

    def check_columns(self, schema: pa.Schema) -> None:
        for option in ("constants", "scale", "null_if", "time_format"):
            for name in value if isinstance(value := getattr(self, option), Mapping) else ():
                if name not in schema.names:
                    raise DataError(
                        f"{option} names {name!r}, which is no column{suggest(name, schema.names)}"
                    )
        for name in self.scale:
            if not is_number(schema.field(name).type):
                raise DataError(f"scale names {name!r}, which is not a column of numbers")


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def as_schema(schema: Any) -> pa.Schema:
    if isinstance(schema, pa.Schema):
        schema = {field.name: natural_type(field.type) for field in schema}
    if not isinstance(schema, Mapping) or not schema:
        raise DataError(f"schema is tick.schema(name='type', ...), or a dict like it, not {schema!r}")
    return make_schema(**schema)


def folded(name: str) -> str:
    """Headers match whatever their case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_name(name: str, among: Iterable[str]) -> list[str]:
    """Those spelt exactly so, or else those spelt nearly so."""
    names, fold = list(among), folded(name)
    return [each for each in names if each == name] or [
        each for each in names if fold and folded(each) == fold
    ]


def _mapping(option: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise DataError(f"{option} is a dict with column names as its keys, not {value!r}")
    return dict(value)


def _rename(option: str, value: Any) -> dict[str, str]:
    texts(list(_mapping(option, value).values()), option)
    return dict(value)


def _names(option: str, value: Any) -> list[str]:
    if isinstance(value, str) or not isinstance(value, Sequence) or not value:
        raise DataError(f"names is a list with a name for each of the file's columns, not {value!r}")
    return ["" if name is None else str(name) for name in value]


def _scale(option: str, value: Any) -> dict[str, Fraction]:
    try:  # through text, so that 1e-4 is exactly a ten-thousandth
        factors = {name: Fraction(str(factor)) for name, factor in _mapping(option, value).items()}
    except (ValueError, ZeroDivisionError):
        factors = {"": Fraction()}
    if not all(factors.values()):
        raise DataError(f"scale gives each column's factor, as in {{'price': 0.0001}}, not {value!r}")
    return {name: factor.limit_denominator(10**18) for name, factor in factors.items()}


def _time_format(option: str, value: Any) -> Any:
    for each in value.values() if isinstance(value, Mapping) else [value]:
        if not isinstance(each, str) or not ("%" in each or each in COUNT_UNITS):
            raise DataError(
                f"time_format is a pattern like '%d/%m/%Y %H:%M', or s, ms, us or ns, not {each!r}"
            )
    return value


def _flag(option: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise DataError(f"{option} is True or False, not {value!r}")
    return value


def _separator(option: str, value: Any) -> str:
    value = "\t" if value in ("tab", r"\t") else value
    if not isinstance(value, str) or len(value.encode()) != 1 or value in '"\r\n':
        raise DataError(f"separator is one character, such as ';', not {value!r}")
    return value


def _encoding(option: str, value: Any) -> str:
    try:
        "".encode(value)
        return codecs.lookup(value).name
    except (LookupError, TypeError):
        raise DataError(f"unknown encoding {value!r}; write it like 'cp1252' or 'utf-16'") from None


_CHECKS: dict[str, Any] = {
    "names": _names,
    "rename": _rename,
    "constants": _mapping,
    "scale": _scale,
    "null_if": _mapping,
    "optional": lambda option, value: texts(value, option),
    "time_format": _time_format,
    "zone": lambda option, value: str(time_zone(str(value))),
    "date": lambda option, value: one_date(value),
    "day_first": _flag,
    "repeated_hour": lambda option, value: choice(option, value, ("first", "second")),
    "separator": _separator,
    "decimal": lambda option, value: choice(option, value, (".", ",")),
    "encoding": _encoding,
    "preset": lambda option, value: choice(option, value, ("nyse_taq",)),
}
