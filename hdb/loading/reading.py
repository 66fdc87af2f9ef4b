"""`hdb.read`: a file as a table of the columns and types that a schema names."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Collection, Iterator
from typing import Any, TypeAlias

import pyarrow as pa

from hdb.kernels.runtime import pool
from hdb.kernels.runtime.progress import showing
from hdb.loading.files import File, files_at
from hdb.loading.formats.base import BOM, Format, Piece, Raw
from hdb.loading.formats.columnar import ARROW_FILE, ARROW_STREAM, PARQUET, Columnar, InMemory
from hdb.loading.formats.delimited import Delimited
from hdb.loading.formats.json_lines import JsonLines
from hdb.loading.formats.nyse_taq import open_taq
from hdb.loading.options import Options, as_schema, find_name, is_number
from hdb.loading.values.cells import BadCell, refuse
from hdb.loading.values.columns import Converter, typed_value
from tick.errors import DataError
from tick.values.schema import TYPES, suggest
from tick.values.tables import is_text

_PIECES_A_THREAD = 16
_DATE = pa.field("date", TYPES["date"])
Source: TypeAlias = File | pa.Table


def read(path: str | os.PathLike[str], schema: Any = None, **options: Any) -> pa.Table:
    """The rows of a CSV, Parquet, Arrow or JSON Lines file, plain, compressed or zipped, in its order.

    `schema` names the columns to keep and their types; only a `preset` can stand in for it. The options are
    names, rename, constants, scale, null_if, optional, time_format, zone, date, day_first, repeated_hour,
    separator, decimal, encoding and preset. A value that cannot be read raises DataError, with its place.
    """
    checked = Options.of(options)
    return pa.concat_tables(
        [Reader(file, schema, checked).table() for file in files_at(path)], promote_options="default"
    )


def open_format(source: Source, options: Options, expected: Collection[str]) -> Format:
    """By the content, whatever the name. `expected` are names that a header should hold."""
    if isinstance(source, pa.Table):
        return InMemory(source)
    head = source.head(256)
    for magic in (PARQUET, ARROW_FILE, ARROW_STREAM):
        if head.startswith(magic):
            return Columnar(source, magic)
    text = source.head(4096, options.encoding).removeprefix(BOM)
    if re.match(rb'\s*(\[\s*)?\{\s*["}]', text):
        return JsonLines(source, options)
    return Delimited(source, options, [*expected, *options.rename])


class Reader:
    """One file, or a table in memory, as batches that have `schema`. Its header is checked at once.

    Rows must have a value in the columns of `required`.
    """

    def __init__(self, source: Source, schema: Any, options: Options, required: Collection[str] = ()) -> None:
        wanted = None if schema is None else as_schema(schema)
        self.name = source.name if isinstance(source, File) else "the table"
        self._size_bytes = source.size_bytes if isinstance(source, File) else 0
        if options.preset and isinstance(source, File):
            self._format, options, wanted = open_taq(source, options, wanted)
        elif wanted is None:
            raise DataError(f"reading {self.name} needs a schema; `tickplant load` without one shows a guess")
        else:
            self._format = open_format(source, options, wanted.names)
        options.check_columns(wanted)
        self.options, self.required = options, required
        constants = {"date": options.date} if options.date and "date" in wanted.names else {}
        self._sources = {
            name: self._source_of(name) for name in wanted.names if name not in options.constants
        }
        self._constants = {
            name: typed_value(value, wanted.field(name), options.zone)
            for name, value in (constants | dict(options.constants)).items()
            if not self._sources.get(name)
        }
        missing = [name for name, found in self._sources.items() if not found and name not in self._constants]
        for name in missing:
            if name not in options.optional:
                headers = [repr(each[:40])[1:-1] for each in self._format.names if each]
                raise DataError(
                    f"{self.name} has no column {name!r}{suggest(name, headers)} "
                    "(rename= maps its names to yours, and constants= fills a column that it lacks)"
                )
        if not any(self._sources.values()):
            raise DataError(f"{self.name} has none of the columns {', '.join(wanted.names)}")
        self.schema = pa.schema(field for field in wanted if field.name not in missing)
        self._date_source = self._source_of("date")

    @property
    def unread(self) -> list[str]:
        """The file's columns that the schema leaves out."""
        return [name for name in self._format.names if name and name not in self._sources.values()]

    def zone_of(self, name: str) -> str | None:
        """The zone that a typed source gives a column, which becomes UTC as it is read."""
        return getattr(self._format.types.get(self._sources.get(name) or ""), "tz", None)

    def _source_of(self, name: str) -> str | None:
        names, rename = self._format.names, self.options.rename
        found = [each for theirs, ours in rename.items() if ours == name for each in find_name(theirs, names)]
        renamed = {each for theirs in rename for each in find_name(theirs, names)}
        found = found or find_name(name, (each for each in names if each not in renamed))
        if len(found) > 1:
            raise DataError(f"{self.name} has both {found[0]!r} and {found[1]!r} for column {name!r}")
        return found[0] if found else None

    def table(self) -> pa.Table:
        return pa.Table.from_batches(list(self.batches()), self.schema)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """None is empty. Memory holds a few blocks of the file for each thread."""
        wanted = {source: field.type for field in self.schema if (source := self._sources.get(field.name))}
        if self._date_source and self._date_source not in wanted:
            wanted[self._date_source] = pa.string()
        converter = Converter(self.options, self._format.separator, {"sym", *self.required})
        pieces = self._format.pieces(wanted)

        def convert(piece: Piece, first: bool) -> pa.RecordBatch | DataError:
            try:
                raw = piece.parse()
                if first:
                    texts = (raw.columns[name] for name, kind in wanted.items() if is_number(kind))
                    converter.numbers.settle([text[:4096] for text in texts if is_text(text.type)])
                return self._converted(raw, converter)
            except DataError as error:  # so that the earliest is reported, whichever thread ends first
                return error

        with showing(f"reading {os.path.basename(self.name)} (MB)") as progress:
            first = True  # alone, since it settles how the file spells things
            while work := list(itertools.islice(pieces, 1 if first else _PIECES_A_THREAD * pool.threads())):
                if progress:
                    progress.counts_itself = True
                    progress.show(work[0].done_bytes >> 20, self._size_bytes >> 20)
                for batch in pool.run(functools.partial(convert, first=first), work):
                    if isinstance(batch, DataError):
                        raise batch
                    if len(batch):
                        yield batch
                first = False

    def _converted(self, raw: Raw, converter: Converter) -> pa.RecordBatch:
        def column(field: pa.Field, source: str | None) -> pa.Array:
            if field.name in self._constants:
                return self._constants[field.name].take(pa.repeat(pa.scalar(0, pa.int8()), raw.rows))
            values = raw.columns[source or ""]
            try:
                converted = converter.convert(values, field, row_dates)
                if field.name in self.required and converted.null_count:
                    refuse(converted.is_null(), "is missing, and every row needs one")
                return converted
            except BadCell as bad:
                cell = values[bad.row : bad.row + 1]
                value = (cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell)[0].as_py()
                shown = "the value" if value is None else repr(value)[:120]
                place = f"{self.name}, {raw.place(bad.row)}, column {source!r}"
                raise DataError(f"{place}: {shown} {bad.cause}") from None

        @functools.cache
        def row_dates() -> pa.Array | None:
            if "date" in self.schema.names and self.schema.field("date").type != _DATE.type:
                return None
            return (
                column(_DATE, self._date_source) if self._date_source or "date" in self._constants else None
            )

        return pa.record_batch(
            [column(field, self._sources.get(field.name)) for field in self.schema], schema=self.schema
        )
