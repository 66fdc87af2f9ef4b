"""A table on the terminal, or as CSV, JSON or Parquet."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from tick.errors import DataError
from tick.values.schema import suggest
from tick.values.tables import is_text

Rows: TypeAlias = pa.Table | pa.RecordBatchReader
_BATCH_ROWS = 65_536
_CELL_CHARACTERS = 200
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # with those that reorder text


def export(
    rows: Rows, output: str | os.PathLike[str] | None = None, format: str | None = None, max_rows: int = 50
) -> None:
    """Write to `output`, whole or not at all, or else to standard output.

    `format` defaults to the file's suffix, or to a table of the first `max_rows` rows (0 for all).
    """
    name = (format or (Path(output).suffix[1:] if output else "table")).lower()
    writers = {
        "table": lambda reader, file: _write_table(reader, file, 0 if output else max_rows),
        "csv": _write_csv,
        "json": _write_json,
        "jsonl": _write_json_lines,
        "parquet": _write_parquet,
    }
    if name not in writers:
        raise DataError(f"unknown output format {name!r}{suggest(name, writers)}")
    reader = rows.to_reader() if isinstance(rows, pa.Table) else rows
    try:
        if output is None:
            if name == "parquet" and sys.stdout.isatty():
                raise DataError("Parquet is not for a terminal; name a file to write")
            sys.stdout.flush()
            writers[name](reader, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            return
        path = Path(os.path.realpath(output))
        in_place = os.path.exists(output) and not os.path.isfile(output)  # a pipe or a device
        partial = Path(output) if in_place else path.with_name(f".{path.name}.{os.getpid()}")
        try:
            with partial.open("wb") as file:
                if not in_place and path.exists():
                    partial.chmod(path.stat().st_mode)
                writers[name](reader, file)
            if not in_place:
                partial.replace(path)
        finally:
            if not in_place:
                partial.unlink(missing_ok=True)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(f"these rows cannot be written as {name}: {error}") from None


def _batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    for batch in reader:
        for start in range(0, len(batch), _BATCH_ROWS):
            yield batch.slice(start, _BATCH_ROWS)


def spell(column: pa.Array) -> pa.Array:
    """Numbers and booleans as they are; the rest as text, with times to the nanosecond."""
    types, kind = pa.types, column.type
    if types.is_dictionary(kind):
        return spell(column.dictionary_decode())
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or types.is_decimal(kind):
        return column
    if types.is_duration(kind):
        counts = column.cast(pa.int64()).cast(pa.string())
        return pc.binary_join_element_wise(counts, kind.unit, "")
    if types.is_timestamp(kind):
        return pc.replace_substring(column.cast(pa.string()), " ", "T")
    if is_text(kind) or types.is_date(kind) or types.is_time(kind):
        return column.cast(pa.string())
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())


def _inert(texts: pa.Array) -> pa.Array:
    """Spreadsheets run a cell that starts like a formula, even in quotes; an apostrophe keeps it text."""
    formula = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))
    return pc.if_else(formula, pc.binary_join_element_wise("'", texts, ""), texts)


def _write_csv(reader: pa.RecordBatchReader, file: BinaryIO) -> None:
    from pyarrow import csv

    names = _inert(pa.array(reader.schema.names, pa.string())).to_pylist()

    def cells(column: pa.Array) -> pa.Array:
        spelt = spell(column)
        ours = pa.types.is_temporal(column.type) or not is_text(spelt.type)
        return spelt if ours else _inert(spelt)

    schema = pa.schema(
        zip(names, (cells(pa.nulls(0, kind)).type for kind in reader.schema.types), strict=True)
    )
    with csv.CSVWriter(file, schema) as writer:
        for batch in _batches(reader):
            writer.write_batch(pa.record_batch([cells(column) for column in batch.columns], schema=schema))


def _json_rows(reader: pa.RecordBatchReader) -> Iterator[bytes]:
    names = reader.schema.names
    if len(set(names)) < len(names):
        raise DataError("JSON needs a different name for each column; rename the repeated ones")

    def values(column: pa.Array) -> list[object]:
        if pa.types.is_floating(column.type):  # JSON has no NaN or infinity
            column = pc.if_else(pc.is_finite(column), column, None)
        if pa.types.is_decimal(column.type):
            number = float if column.type.scale > 0 else int
            return [None if value is None else number(value) for value in column.to_pylist()]
        return (column if pa.types.is_nested(column.type) else spell(column)).to_pylist()

    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    for batch in _batches(reader):
        for row in zip(*map(values, batch.columns), strict=True):
            yield encode(dict(zip(names, row, strict=True))).encode()


def _write_json(reader: pa.RecordBatchReader, file: BinaryIO) -> None:
    file.write(b"[")
    file.writelines((b",\n" if number else b"\n") + row for number, row in enumerate(_json_rows(reader)))
    file.write(b"\n]\n")


def _write_json_lines(reader: pa.RecordBatchReader, file: BinaryIO) -> None:
    file.writelines(row + b"\n" for row in _json_rows(reader))


def _write_parquet(reader: pa.RecordBatchReader, file: BinaryIO) -> None:
    from pyarrow import parquet

    with parquet.ParquetWriter(file, reader.schema, compression="zstd") as writer:
        for batch in reader:
            writer.write_batch(batch)


def printable(text: str, keep: str = "\n\t") -> str:
    """With control characters escaped, so that another user's text cannot drive the terminal."""
    return _CONTROLS.sub(lambda control: control[0] if control[0] in keep else repr(control[0])[1:-1], text)


def _shown(value: object) -> str:
    text = "" if value is None else str(value)
    text = text if len(text) <= _CELL_CHARACTERS else text[: _CELL_CHARACTERS - 1] + "…"
    return printable(text, keep="")


def _write_table(reader: pa.RecordBatchReader, file: BinaryIO, max_rows: int) -> None:
    from rich.cells import cell_len

    columns, count = [[_shown(name)] for name in reader.schema.names], 0
    for batch in _batches(reader):
        if not max_rows or count < max_rows:
            for cells, column in zip(
                columns, batch[: max_rows - count if max_rows else None].columns, strict=True
            ):
                cells.extend(map(_shown, spell(column).to_pylist()))
        count += len(batch)
    for cells, kind in zip(columns, reader.schema.types, strict=True):
        width, left = max(map(cell_len, cells)), is_text(spell(pa.nulls(0, kind)).type)
        cells.insert(1, "-" * width)
        gaps = (" " * (width - cell_len(cell)) for cell in cells)
        cells[:] = [cell + gap if left else gap + cell for cell, gap in zip(cells, gaps, strict=True)]
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    cut = f"first {max_rows:,} of " if 0 < max_rows < count else ""
    lines.append(f"({cut}{count:,} row{'' if count == 1 else 's'})\n")
    file.write("\n".join(lines).encode())
