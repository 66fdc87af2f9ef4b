"""`db.load`: a file into a table, a chunk at a time, in one commit."""

from __future__ import annotations

import datetime as dt
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hdb.kernels.columns.views import from_numbers, numbers
from hdb.loading import metrics
from hdb.loading.files import File, files_at, is_path, modified, without_secrets
from hdb.loading.options import Options
from hdb.loading.reading import Reader
from hdb.storage.catalog import Versions
from hdb.writing.preparing import METHODS, by_date, choice, with_dates
from tick.errors import DataError
from tick.plant.calendar import Calendar
from tick.values.schema import TYPES, check_name
from tick.values.times import DAY, as_datetime, date_of, day_number

if TYPE_CHECKING:
    from hdb.database import Database

CHUNK_BYTES = 1 << 30
_HASH_BYTES = 1 << 20


def load(
    db: Database,
    paths: Any,
    table: str,
    schema: Any,
    method: str | None,
    mode: str,
    roll_at: str | None,
    options: Mapping[str, Any],
) -> int:
    check_name(table, "table")
    paths = [paths] if is_path(paths) or not isinstance(paths, Iterable) else list(paths)
    with metrics.recorded(db, table, ", ".join(without_secrets(str(path)) for path in paths)) as report:
        checked, replace = Options.of(options), choice("mode", mode, ("append", "replace")) == "replace"
        files = [file for path in paths for file in files_at(path)]
        if not files:
            raise DataError("there is no file to load")
        report.bytes = sum(file.size_bytes for file in files)
        report.source_last_updated = max(filter(None, map(modified, paths)), default=None)
        pin = Versions(str(db.path)).pin()
        catalog = pin.catalog
        known = catalog.table(table)
        if schema is None and known and not checked.preset:
            schema = known.schema
        readers = [Reader(file, schema, checked) for file in files]
        method = choice("method", method or (known.method if known else _method(readers[0])), METHODS)
        keys = [] if replace else catalog.keys(table)
        # Such a file holds only some of its date's symbols: TAQ's quotes come as a file for each letter.
        is_share = "sym" in checked.constants or checked.preset == "nyse_taq"
        guarded = replace and is_share and known and "sym" in known.schema.names
        seen: set[tuple[str, dt.date | None]] = set()
        replaced: dict[dt.date | None, set[str]] = {}  # with the new symbols, if guarded
        with db.transaction() as transaction:
            for file, reader in zip(files, readers, strict=True):
                # A partitioned table keeps keys by date, which tells equal files of two dates apart.
                day = reader.options.date
                key = _key(file, reader.options, None if method == "partitioned" else day, keys)
                dates, whole = catalog.key_dates(table, key)
                stored = whole and (day is None or method != "partitioned" or day in dates)
                if (key, day) in seen or (stored and not replace):
                    continue
                seen.add((key, day))
                partitions = (
                    Partitions(reader, roll_at, bool(known and known.own_date))
                    if method == "partitioned"
                    else None
                )
                for chunk in _chunks(reader):
                    report.rows_received += len(chunk)
                    for date, rows in (partitions.split(chunk) if partitions else {None: chunk}).items():
                        fresh = replace and date not in replaced
                        replaced.setdefault(date, set()).update(_symbols(rows) if guarded else ())
                        transaction.save(table, rows, method, date, "replace" if fresh else "append", key=key)
                    del chunk, rows  # before the next is read
            for date, symbols in replaced.items() if guarded else ():
                _refuse_to_drop_others(db, table, date, symbols)
        report.rows_added = transaction.added[table]
    return report.rows_added


def _symbols(rows: pa.Table) -> set[str]:
    chunks = rows["sym"].chunks if "sym" in rows.column_names else ()
    return {str(each) for chunk in chunks for each in chunk.unique().drop_null().to_pylist()}


def _refuse_to_drop_others(db: Database, table: str, date: dt.date | None, symbols: set[str]) -> None:
    """Whoever replaces the file of some symbols does not mean to drop the date's other symbols."""
    if others := _symbols(db.select(table, date, columns=["sym"])) - symbols:
        raise DataError(
            f"mode='replace' would also drop the rows of {min(others)!r} from {date or table}; "
            "remove the date, and load each of its files again"
        )


def _method(reader: Reader) -> str:
    return "partitioned" if reader.options.date or _clock(reader.schema, False) else "splayed"


def _clock(schema: pa.Schema, own_date: bool) -> str | None:
    """The column that says which date a row belongs to."""
    timed = [field.name for field in schema if field.type == TYPES["timestamp"]]
    if "date" in schema.names and not own_date:
        return "date"
    return "time" if "time" in timed else next(iter(timed), None)


def _chunks(reader: Reader) -> Iterator[pa.Table]:
    limit = min(CHUNK_BYTES, psutil.virtual_memory().available // 8)
    batches: list[pa.RecordBatch] = []
    size_bytes = 0

    def taken() -> pa.Table:
        chunk = pa.Table.from_batches(batches)
        batches.clear()
        return chunk

    for batch in reader.batches():
        batches.append(batch)
        size_bytes += batch.get_total_buffer_size()
        if size_bytes >= limit:
            size_bytes = 0
            yield taken()
    if batches:
        yield taken()


def _key(file: File, options: Options, date: dt.date | None, loaded: Collection[str]) -> str:
    """Names the rows that a file gives, whatever it is called and however it is compressed.

    A file that has only grown since it was loaded is refused, as its first rows would be there twice. So is
    one that was read to other values, which the caller would take to be corrected.
    """
    digest = xxhash.xxh3_128(repr((_spelt(options.constants), str(date))).encode())
    ways: list[Any] = [
        options.names,
        options.rename,
        options.scale,
        options.null_if,
        options.time_format,
        options.decimal,
    ]
    ways += [options.zone or "UTC", bool(options.day_first), options.repeated_hour]
    reading = xxhash.xxh32_hexdigest(repr(list(map(_spelt, ways))).encode())
    sizes = sorted({int(key.split(":")[1]) for key in loaded if key.startswith("file:")}, reverse=True)
    size_bytes, known, grown = 0, {key.rpartition(":")[0] for key in loaded}, False
    with file.open() as content:
        while data := content.stream.read(min(_HASH_BYTES, sizes[-1] - size_bytes if sizes else _HASH_BYTES)):
            grown |= f"file:{size_bytes}:{digest.hexdigest()}" in known
            digest.update(data)
            size_bytes += len(data)
            if sizes and sizes[-1] == size_bytes:
                sizes.pop()
    key = f"file:{size_bytes}:{digest.hexdigest()}"
    if grown and key not in known:
        raise DataError(
            f"{file.name} begins with a file that is loaded already, whose rows would be there twice; "
            "load only the new lines, or replace its dates with mode='replace'"
        )
    if key in known and f"{key}:{reading}" not in loaded:
        raise DataError(
            f"{file.name} is loaded already, with other options; to correct it, use mode='replace'"
        )
    return f"{key}:{reading}"


def _spelt(option: Any) -> Any:
    return (
        sorted((name, str(value)) for name, value in option.items())
        if isinstance(option, Mapping)
        else option
    )


class Partitions:
    """Which date each row of a file belongs to: `date=`, its date column, or else its time."""

    def __init__(self, reader: Reader, roll_at: str | None, own_date: bool) -> None:
        self._name, self._date = reader.name, reader.options.date
        self._column = _clock(reader.schema, own_date)
        self._calendar = Calendar(roll_at or f"00:00 {reader.options.zone or 'UTC'}")
        self._rolls = roll_at is not None
        if not self._column and not self._date:
            raise DataError(
                f"{reader.name} has no date or time to partition by; give date=, or method='splayed'"
            )
        reader.required = {self._column or "", "time", "sym"}

    def split(self, rows: pa.Table) -> dict[dt.date | None, pa.Table]:
        if self._column == "date" or not self._column:
            return by_date(
                with_dates(rows) if self._column else rows, self._date, use_column=bool(self._column)
            )
        times = rows[self._column]
        least, most = (end.value for end in pc.min_max(times).values())
        if self._date and not self._rolls:
            for time in (least, most):
                if abs(time // DAY - day_number(self._date)) > 2:
                    raise DataError(
                        f"{self._name}: the time {as_datetime(time)} is far from date={self._date}"
                    )
            return {self._date: rows}
        first, last = self._calendar.date_at(least), self._calendar.date_at(most)
        if first == last:
            return {date_of(first): rows}
        ends = np.array([self._calendar.end_of(day) for day in range(first, last)])
        days = (np.searchsorted(ends, numbers(times), "right") + first).astype(np.int32)
        names = rows.column_names
        # By number, since the table may have a column called date of its own.
        numbered = rows.rename_columns([str(place) for place in range(len(names))])
        dated = by_date(numbered.append_column("date", from_numbers(days, TYPES["date"])), None, True)
        return {date: part.drop_columns("date").rename_columns(names) for date, part in dated.items()}
