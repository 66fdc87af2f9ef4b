"""A change in the making: staged parts, and the catalog edits that will publish them."""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from hdb.storage.catalog import PartInfo, TableInfo, Versions
from hdb.storage.commit import Staging, lock, reported
from hdb.storage.edit import Edit
from hdb.storage.opening import open_part
from hdb.storage.parquet_part import write_parquet
from hdb.storage.part_writer import write_part
from hdb.storage.piece import Piece
from tick.errors import DataError, Error
from tick.values.schema import suggest


class Change:
    """Parts are written with no lock held. Only the edits, which are quick, wait for other writers."""

    def __init__(self, staging: Staging) -> None:
        self.root = staging.root
        self._staging = staging
        self._steps: list[Callable[[Edit], None]] = []
        with reported(self.root, "write"), lock(self.root):
            self.pin = Versions(self.root).pin()  # the draft's parts must outlive a rival's commit
            self.draft = Edit.of_newest(self.root)  # the catalog as it was, with our edits so far

    def edit(self, step: Callable[[Edit], None]) -> None:
        """Try `step` on the draft now, and run it again on the newest catalog at the commit."""
        step(self.draft)
        self._steps.append(step)

    def stage(
        self, table: TableInfo, date: dt.date | None, rows: pa.Table, compressed: bool = False
    ) -> PartInfo:
        suffix, write = (".parquet", write_parquet) if compressed else (".arrow", write_part)
        path, file = self._staging.new_path(table.name, date or table.method, suffix)
        with naming(table.name), reported(self.root, f"write table {table.name!r}"):
            return PartInfo(table.name, date, path, *write(file, rows, table))

    def link(self, part: PartInfo, table: TableInfo) -> PartInfo:
        """The same part under another table's name."""
        path, file = self._staging.new_path(
            table.name, part.date or table.method, os.path.splitext(part.path)[1]
        )
        with reported(self.root, f"write table {table.name!r}"):
            os.link(self._staging.locate(part.path), file)
        return part._replace(table=table.name, path=path)

    def open(self, part: PartInfo) -> Piece:
        return open_part(self._staging.locate(part.path))

    def commit(self) -> None:
        with self._staging.commit() as edit:
            for step in self._steps:
                step(edit)


@contextmanager
def changing(root: str) -> Iterator[Change]:
    """Commits as the block ends, unless it raises."""
    with Staging(root) as staging:
        change = Change(staging)
        try:
            yield change
            change.commit()
        finally:
            change.pin.close()


@contextmanager
def naming(table: str) -> Iterator[None]:
    """Make sure that an error says which table it is about."""
    try:
        yield
    except Error as error:
        if repr(table) in str(error):
            raise
        raise type(error)(f"table {table!r}: {error}") from error
    except (pa.ArrowException, MemoryError) as error:
        raise Error(f"cannot write table {table!r}: {error!r}") from error


def existing(edit: Edit, name: str) -> TableInfo:
    table = edit.table(name) if isinstance(name, str) else None
    if not table:
        raise DataError(f"there is no table {name!r} in {edit.root}{suggest(name, edit.names())}")
    return table


def refuse_spilled(parts: list[PartInfo]) -> None:
    """Such rows are in no query of the files yet, so whoever drops their date cannot have meant them."""
    for part in parts:
        if part.spilled:
            raise DataError(f"table {part.table!r} is still capturing {part.date}; try after its end of day")
