"""A database: the one object through which history is read and changed."""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hdb.queries.arguments import date_span, one_date
from hdb.queries.snapshot import Queries, Snapshot
from hdb.queries.sources import Local, Mount, Mounter, absolute
from hdb.queries.table import LiveRows
from hdb.storage import commit
from hdb.storage.catalog import Versions
from hdb.writing import access, capture, maintenance, verify
from hdb.writing.change import changing
from hdb.writing.transaction import Transaction, refuse_mounted
from tick.errors import DataError
from tick.values.position import Position
from tick.values.schema import check_name

if TYPE_CHECKING:
    from hdb.datasets.dataset import Dataset


class Database(Queries):
    """Tables under one folder, and read-only beside them, those of `mounts`.

    Any number of threads and processes may read and write at once. Every change is atomic and durable,
    and one that raises has changed nothing.
    """

    def __init__(
        self, path: str | os.PathLike[str], create: bool = False, mounts: Iterable[Any] = ()
    ) -> None:
        self._root = absolute(path)
        single = isinstance(mounts, str | os.PathLike | Mount) or not isinstance(mounts, Iterable)
        self._mounts = [mounts] if single else list(mounts)
        self._mounters = [Mounter(mount) for mount in self._mounts]
        if create:
            commit.create_database(self._root)
        self._versions = Versions(self._root)
        self._versions.pin()

    @property
    def path(self) -> Path:
        return Path(self._root)

    def __repr__(self) -> str:
        return f"Database({self._root!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Database, (self._root, False, self._mounts)

    def snapshot(
        self,
        live: Callable[[Position | None], Sequence[LiveRows]] | None = None,
        schemas: Mapping[str, pa.Schema] | None = None,
        only: Collection[str] | None = None,
    ) -> Snapshot:
        """The database as it is now, whatever is written later.

        `live` is given the captured position and returns the rows beyond it; spilled parts then count
        too. `schemas` adds streamed tables that the catalog lacks. Tables outside `only` do not exist.
        """
        pin = self._versions.pin()
        own = Local(pin, dict(schemas or {}), list(live(pin.catalog.position)) if live else None)
        return Snapshot(own, [mounter.open() for mounter in self._mounters], only)

    _tables = snapshot

    # Capture

    def captured(self) -> Position | None:
        """The log position that the stored ticks reach."""
        return self._versions.pin().catalog.position

    def capture(
        self,
        rows: Mapping[tuple[dt.date, str], pa.Table],
        schemas: Mapping[str, pa.Schema],
        start: Position | None,
        end: Position,
        through: dt.date | None,
    ) -> None:
        """Add the log's rows from `start`, where the catalog must be, to `end`.

        Dates up to `through` become visible. Later ones are spilled: only snapshots with `live` see them.
        """
        capture.capture(self._root, rows, schemas, start, end, through)

    def recapture(
        self,
        date: Any,
        chunks: Iterable[tuple[str, pa.Table]],
        schemas: Mapping[str, pa.Schema],
        at: Position | None,
    ) -> dict[str, int]:
        """Replace a date's captured rows, if the catalog is at `at`. Returns each table's row count."""
        return capture.recapture(self._root, one_date(date), chunks, schemas, at)

    # Saving

    @contextmanager
    def transaction(self, lock: str | None = None) -> Iterator[Transaction]:
        """Saves and removals that commit together as the block ends, unless it raises.

        Transactions that name the same `lock` take turns, so each can safely read what it will change.
        """
        with ExitStack() as stack:
            if lock is not None:
                with commit.reported(self._root, "write"):
                    stack.enter_context(commit.lock(self._root, check_name(lock, "lock")))
            transaction = Transaction(stack.enter_context(changing(self._root)), self._mounted_names)
            yield transaction
            transaction.finish()

    def _mounted_names(self) -> list[str]:
        return [name for mounter in self._mounters for name in mounter.open().names()]

    def save(
        self,
        name: str,
        data: Any,
        method: str = "partitioned",
        date: Any = None,
        mode: str = "replace",
        attr: str | None = None,
        attr_column: str | None = None,
        force: bool = False,
        key: str | None = None,
        **unknown: Any,
    ) -> int:
        """Store a table, touching only `date` or the dates in its `date` column. Returns the rows added.

        An append with a `key` skips the dates that already hold rows saved under that key.
        """
        with self.transaction() as transaction:
            transaction.save(name, data, method, date, mode, attr, attr_column, force, key, **unknown)
        return transaction.added[name]

    def has_key(self, name: str, key: str) -> bool:
        """Whether everything saved to the table under `key` is still there."""
        return self._versions.pin().catalog.key_dates(name, key)[1]

    def remove(self, name: str, date: Any = None, all_dates: bool = False, **unknown: Any) -> None:
        """Drop a date, a pair's dates, or the table, which if partitioned needs `all_dates=True`."""
        with self.transaction() as transaction:
            transaction.remove(name, date, all_dates, **unknown)

    def share(self, *names: str) -> None:
        """Let other users read these tables, now and as they change."""
        access.set_shared(self._root, [self._own(name) for name in names], True)

    def unshare(self, *names: str) -> None:
        access.set_shared(self._root, [self._own(name) for name in names], False)

    def adopt(self, folder: str | os.PathLike[str]) -> dict[str, int]:
        """Append the parts in a date's folder from another database. Returns each table's new rows."""
        folder = absolute(folder)
        with self.transaction() as transaction:
            access.adopt(transaction, folder, one_date(os.path.basename(folder)))
        return dict(transaction.added)

    # Maintenance

    def _own(self, name: str) -> str:
        if not self._versions.pin().catalog.table(check_name(name, "table")):
            refuse_mounted(name, self._mounted_names())
        return name

    def add_column(self, table: str, column: str, type: str, default: Any = None) -> None:
        maintenance.add_column(self._root, self._own(table), check_name(column, "column"), type, default)

    def rename_column(self, table: str, column: str, new_name: str) -> None:
        maintenance.rename_column(self._root, self._own(table), column, check_name(new_name, "column"))

    def drop_column(self, table: str, column: str) -> None:
        maintenance.drop_column(self._root, self._own(table), column)

    def cast_column(self, table: str, column: str, type: str) -> None:
        """Change a column's type, unless that would change a value."""
        maintenance.cast_column(self._root, self._own(table), column, type)

    def rename_table(self, table: str, new_name: str) -> None:
        refuse_mounted(check_name(new_name, "table"), self._mounted_names())
        maintenance.rename_table(self._root, self._own(table), new_name)

    def update(self, table: str, values: Mapping[str, Any], where: Any, date: Any = None) -> int:
        """Set `values` in the date's rows that match `where`, and return how many did.

        `where` is an SQL condition, or a dict of columns and the value, or list of values, to match.
        """
        if not isinstance(values, Mapping) or not values:
            raise DataError(f"values is a dict of columns and their new values, not {values!r}")
        return maintenance.correct(self._root, self._own(table), date_span(date), where, values)

    def delete(self, table: str, where: Any, date: Any = None) -> int:
        """Delete the date's rows that match `where`, as in `update`, and return how many did."""
        return maintenance.correct(self._root, self._own(table), date_span(date), where, None)

    def merge(self, table: str, date: Any = None) -> None:
        """Make each date one part, which is the quickest to read. A date being captured is left."""
        maintenance.merge(self._root, self._own(table), date_span(date), None)

    def compress(self, table: str, date: Any) -> None:
        """Turn dates into Parquet. Every query still works on them, more slowly."""
        maintenance.merge(self._root, self._own(table), date_span(date), True)

    def decompress(self, table: str, date: Any = None) -> None:
        maintenance.merge(self._root, self._own(table), date_span(date), False)

    def verify(self) -> list[str]:
        """Check the catalog, and every part against its checksum. Returns the problems found."""
        return verify.verify(self._root)

    def clean(self) -> None:
        """Delete what killed writers left and old snapshots no longer hold. Every write does this too."""
        with changing(self._root):
            pass

    # Users' files

    def load(
        self,
        path: Any,
        table: str,
        schema: Any = None,
        method: str | None = None,
        mode: str = "append",
        roll_at: str | None = None,
        **options: Any,
    ) -> int:
        """Store a file, or a list of files, read as by `hdb.read`, in one commit. Returns the rows added.

        A file that is loaded already adds nothing. Rows go to `date=`, their date column, or their time's
        date, which ends at `roll_at` or else at midnight in `zone`. `schema` defaults to the table's.
        """
        from hdb.loading.storing import load

        return load(self, path, table, schema, method, mode, roll_at, options)

    def load_metrics(self, name: str | None = None) -> pa.Table:
        """A row for every load and upload, or for those of one table or dataset, oldest first."""
        from hdb.loading.metrics import load_metrics

        return load_metrics(self._root, name)

    def load_securities(self, source: Any, **options: Any) -> int:
        """Give securities their histories in the master: rows of sid, ticker, start_date and end_date."""
        from hdb.datasets.securities import load_securities

        return load_securities(self, source, options)

    def dataset(
        self,
        name: str,
        date: str | None = None,
        asset: str | None = None,
        schema: Any = None,
        source: Any = None,
        lag: Any = None,
        calendar: str | None = None,
        master: bool | None = None,
        complete: bool | None = None,
        **options: Any,
    ) -> Dataset:
        """A point-in-time dataset. A new one needs the names of its `date` and `asset` columns.

        `options` are those of `hdb.read`, for every upload. `source` is a folder or URL for `refresh`.
        """
        from hdb.datasets.dataset import Dataset

        settings = {"date": date, "asset": asset, "schema": schema, "lag": lag, "calendar": calendar}
        return Dataset(self, name, source, settings | {"master": master, "complete": complete}, options)
