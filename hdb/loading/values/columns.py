"""A file's column as the type that the schema asks for."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.columns.views import decoded, plain
from hdb.loading.options import COUNT_UNITS, Options, is_number
from hdb.loading.values.cells import BadCell, attempt, each, refuse, tidied
from hdb.loading.values.dates import Dates
from hdb.loading.values.numbers import Numbers, booleans, scaled
from hdb.loading.values.times import RowDates, Times
from tick.errors import DataError
from tick.values.schema import TYPES, type_name
from tick.values.tables import cast_exactly, is_text


class Converter:
    """Converts one file's columns. Text in those of `keys` names securities, and so loses stray spaces."""

    def __init__(self, options: Options, separator: str | None, keys: Collection[str]) -> None:
        self._options, self._keys = options, keys
        self.numbers, dates = Numbers(options.decimal, separator), Dates(options.day_first)
        self._times, self._zoneless = Times(options, dates), Times(Options(), dates)

    def convert(self, values: pa.Array, field: pa.Field, row_dates: RowDates) -> pa.Array:
        """Raises BadCell."""
        name, kind = field.name, field.type
        if values.null_count == len(values):
            return pa.nulls(len(values), kind)
        values = plain(values)
        if is_text(kind):
            converted = _text(values, kind, name in self._keys)
        elif pa.types.is_nested(values.type):
            raise BadCell(0, f"cannot be read as {type_name(kind)}")
        elif pa.types.is_timestamp(kind):
            converted = self._times.read(decoded(values), self._options.format_of(name), row_dates)
        elif pa.types.is_date(kind):
            converted = self._dates(decoded(values), name)
        elif name in self._options.scale:
            converted = scaled(
                self._other(decoded(values), name, pa.float64()), self._options.scale[name], kind
            )
        else:
            converted = self._other(decoded(values), name, kind)
        if name in self._options.null_if:
            marker = typed_value(self._options.null_if[name], field, self._options.zone)
            values = decoded(converted)
            converted = cast_exactly(
                pc.if_else(pc.equal(values, decoded(marker)[0]), None, values), kind, name
            )
        return converted

    def _other(self, values: pa.Array, name: str, kind: pa.DataType) -> pa.Array:
        if kind == pa.bool_() and values.type != kind:
            return booleans(values.cast(pa.string()))
        unit = self._options.format_of(name)
        if pa.types.is_duration(kind) and unit in COUNT_UNITS and not pa.types.is_duration(values.type):
            if (
                counts := attempt(lambda part: part.cast(pa.int64()).view(pa.duration(unit)), values)
            ) is not None:
                values = counts
        elif is_text(values.type) and is_number(kind):
            return self.numbers.read(values.cast(pa.string()), kind)
        values = tidied(values) if is_text(values.type) else values
        cause = f"cannot be read as {type_name(kind)} without changing it"
        return each(lambda part: cast_exactly(part, kind, name), values, cause)

    def _dates(self, values: pa.Array, name: str) -> pa.Array:
        kind, pattern = TYPES["date"], self._options.format_of(name)
        if pa.types.is_date(values.type):
            return values.cast(kind)
        if pa.types.is_timestamp(values.type):
            return _midnights(values)
        texts = values.cast(pa.string())
        if not pattern and (iso := attempt(lambda part: part.cast(kind), texts)) is not None:
            return iso
        texts = tidied(texts)
        if pattern and isinstance(self._options.time_format, str) and not _suits_dates(pattern, texts):
            pattern = None
        if pattern in COUNT_UNITS or pc.any(pc.match_substring(texts, ":")).as_py():
            if not pattern:  # a midnight is its date whatever its offset
                texts = pc.replace_substring_regex(texts, r"(:\d\d(?:\.\d+)?) ?[-+]\d\d:?\d\d$", r"\1")
            return _midnights(self._zoneless.read(texts, pattern, lambda: None))
        return self._times.dates.read(texts, pattern and pattern.replace("%F", "%Y-%m-%d"))


def _suits_dates(time_format: str, texts: pa.Array) -> bool:
    """One format for the whole file may be meant for its times alone."""
    if time_format in COUNT_UNITS:
        return bool(pc.all(pc.match_substring_regex(texts, r"^-?\d{9,}$")).as_py())
    clock = "%M" in time_format or "%T" in time_format
    return not clock or bool(pc.any(pc.match_substring(texts, ":")).as_py())


def _midnights(times: pa.Array) -> pa.Array:
    local = pc.local_timestamp(times)
    refuse(
        pc.not_equal(pc.floor_temporal(local, unit="day"), local),
        "has a time of day, which a date would lose",
    )
    return local.cast(TYPES["date"])


def _text(values: pa.Array, kind: pa.DataType, is_key: bool) -> pa.Array:
    if not is_text(values.type):
        try:
            values = decoded(values).cast(pa.large_string())
        except pa.ArrowException:
            raise BadCell(0, "cannot be read as text") from None
    values = cast_exactly(values, kind, "text")
    labels = values.dictionary if pa.types.is_dictionary(kind) else values
    if is_key and (
        not pc.utf8_trim_whitespace(labels).equals(labels) or pc.any(pc.equal(labels, "")).as_py()
    ):
        trimmed = pc.utf8_trim_whitespace(decoded(values))
        return cast_exactly(pc.if_else(pc.equal(trimmed, ""), None, trimmed), kind, "text")
    return values


def typed_value(value: Any, field: pa.Field, zone: str | None = None) -> pa.Array:
    """One value, as an array. Text is read as a cell would be, since a command line has nothing else."""
    where = f"the value of column {field.name!r}"
    if isinstance(value, str) and (is_number(field.type) or field.type == pa.bool_()):
        try:
            return Converter(Options(), None, ()).convert(pa.array([value]), field, lambda: None)
        except BadCell as bad:
            raise DataError(f"{where}, {value!r}, {bad.cause}") from None
    return cast_exactly([value], field.type, where, zone)
