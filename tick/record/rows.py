"""Checks one row in straight-line code written for its table, since a loop over columns costs 3x more."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tick.errors import DataError
from tick.record import layout, scalars
from tick.record.tables import Table
from tick.values import cells, times

Row = tuple[Any, ...]


def row_checker(table: Table, converters: Sequence[Callable[[Any], Any]]) -> Callable[[Sequence[Any]], Row]:
    """A function from a user's row to converted values for every column."""
    count = len(table.kinds)
    names = [f"v{number}" for number in range(count)]
    rest = ", ".join(names[1:])
    lines = [
        "def check(row):",
        "  row = completed(row)" if table.required < count else "",
        f"  if len(row) == {count - 1}:",
        f"    {rest}, = row",
        f"    v0 = {layout.STAMP_ME}",
        f"  elif len(row) == {count}:",
        f"    v0, {rest}, = row",
        f"    if type(v0) is not int or not {layout.EARLIEST_TIME} <= v0 < {layout.LATEST_TIME}: v0 = c0(v0)",
        "  else: raise wrong_length(row)",
    ]
    kinds = list(table.kinds.values())
    for number in range(1, count):
        lines += _check_lines(f"v{number}", f"c{number}", kinds[number])
    if texts := [f"len({name} or '')" for name, kind in zip(names, kinds, strict=True) if kind == "string"]:
        lines.append(f"  if {' + '.join(texts)} > {layout.MAX_ROW_TEXT_BYTES}: raise too_much_text(table)")
    lines.append(f"  return v0, {rest}")
    scope: dict[str, Any] = {f"c{number}": convert for number, convert in enumerate(converters)}
    scope |= {
        "table": table,
        "symbols": scalars.padded_symbols,
        "too_much_text": too_much_text,
        "wrong_length": lambda row: _wrong_length(table, row),
        "completed": lambda row: _completed(table, row),
    }
    exec("\n".join(lines), scope)  # made of numbers and our own words: no user's text
    return scope["check"]


def _check_lines(value: str, convert: str, kind: str) -> list[str]:
    slowly = f"{value} = {convert}({value})"
    if kind == "symbol":
        return [f"  try: {value} = symbols[{value}]", f"  except (TypeError, ValueError): {slowly}"]
    if kind == "float64":
        return [f"  if type({value}) is not float: {slowly}"]
    if kind == "float32":
        return [f"  if type({value}) is not float or not -3e38 < {value} < 3e38: {slowly}"]
    if limit := scalars.INTEGER_LIMITS.get(kind):
        return [f"  if type({value}) is not int or not {-limit} <= {value} < {limit}: {slowly}"]
    return [f"  {slowly}"]


def too_much_text(table: Table) -> DataError:
    limit = layout.MAX_ROW_TEXT_BYTES >> 20
    columns = ", ".join(repr(name) for name, kind in table.kinds.items() if kind == "string")
    return DataError(f"table {table.name!r}: a row's text in {columns} is over the limit of {limit} MiB")


def _wrong_length(table: Table, row: Sequence[Any]) -> DataError:
    columns = ", ".join(table.kinds)
    return DataError(f"table {table.name!r} has the columns {columns}, but a row has {len(row)} values")


def _completed(table: Table, row: Sequence[Any]) -> Sequence[Any]:
    """A row for a table that has gained columns, where length alone cannot tell if the time is there."""
    has_time = len(row) == len(table.kinds) or (len(row) > 1 and _is_time(row[0]))
    count = len(row) + (not has_time)
    if not table.required <= count <= len(table.kinds):
        raise _wrong_length(table, row)
    return (*row, *[None] * (len(table.kinds) - count))


def _is_time(value: Any) -> bool:
    if not isinstance(value, str):
        return True
    try:
        return ":" in value and bool(times.instant(value, "UTC"))
    except DataError:
        return False


def in_order(table: Table, row: Mapping[str, Any]) -> list[Any]:
    """A dict row whose names have been checked, as a sequence."""
    values = [row.get(name) for name in table.kinds]
    return values if "time" in row else values[1:]


def lone_row_packer(table: Table) -> Callable[[int, int, Row], bytes | None]:
    """A function that packs a record of one row in one call, for latency. It gives None for unusual rows."""
    kinds = list(table.kinds.values())
    if "string" in kinds or "bool" in kinds:  # struct would pack a null bool as False
        return lambda source, sequence, row: None
    blanks = [cells.nulls(kind, 1)._replace(valid=None) for kind in kinds]
    template = layout.unsealed(layout.ROWS, 0, 0, [layout.section(table.id, table.forms, blanks)])
    values = "".join(f"{scalars.STRUCT_CODES[kind]}{8 - cells.DTYPES[kind].itemsize}x" for kind in kinds)
    before, between = template[: layout.AT_SOURCE], template[layout.AT_NOTE_SIZE : -8 * len(kinds)]
    pack = struct.Struct(f"<{len(before)}sqq{len(between)}s{values}").pack
    symbols = [number for number, kind in enumerate(kinds) if kind == "symbol"]

    def pack_row(source: int, sequence: int, row: Row) -> bytes | None:
        try:
            for number in symbols:
                if len(row[number]) > 8:
                    return None
            return pack(before, source, sequence, between, *row)
        except (TypeError, struct.error):
            return None

    return pack_row
