"""A row for every load. It is kept apart from the catalog, as failed and running loads commit nothing."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import psutil
import pyarrow as pa

from hdb.storage import disk
from hdb.storage.commit import reported
from tick.errors import Error
from tick.values.schema import schema

if TYPE_CHECKING:
    from hdb.database import Database

_FILE, _VERSION = ".loads.sqlite", 1
_INTERRUPTED = "its process ended before it reported; it stored all of its rows or none, so run it again"
SCHEMA = schema(
    dataset="string",
    start_time="timestamp",
    status="string",
    filenames="string",
    bytes="int64",
    rows_received="int64",
    rows_added="int64",
    rows_unmapped="int64",
    total_rows="int64",
    delta_rows_added="int64",
    total_delta_rows="int64",
    time_elapsed="duration",
    last_updated="timestamp",
    source_last_updated="timestamp",
    size_on_disk="int64",
    error="string",
)


@dataclasses.dataclass
class Load:
    """What a load fills in as it goes."""

    filenames: str = ""
    bytes: int = 0
    rows_received: int = 0
    rows_added: int = 0
    rows_unmapped: int = 0
    delta_rows_added: int = 0
    source_last_updated: int | None = None


@contextlib.contextmanager
def _connected(root: str) -> Iterator[sqlite3.Connection]:
    path = f"{root}/{_FILE}"
    with reported(root, "use the load metrics"):
        with contextlib.suppress(FileExistsError):  # SQLite would make it readable by all
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, disk.PRIVATE))
        try:
            with contextlib.closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
                [(version,)] = connection.execute("PRAGMA user_version")
                disk.refuse_newer(path, version, _VERSION)
                if not version:
                    connection.execute(
                        "CREATE TABLE IF NOT EXISTS loads (dataset TEXT, changed INT, row TEXT)"
                    )
                    connection.execute(f"PRAGMA user_version = {_VERSION}")
                yield connection
        except sqlite3.Error as error:
            raise Error(f"cannot use the load metrics in {path}: {error}") from None


@contextlib.contextmanager
def recorded(db: Database, name: str, filenames: str, deltas: str | None = None) -> Iterator[Load]:
    """Note the load as running, and as the block ends, how it went. A dataset names its `deltas` too."""
    root, load, began = str(db.path), Load(filenames), time.time_ns()
    row: dict[str, Any] = {"dataset": name, "start_time": began, "filenames": filenames, "status": "running"}
    process = [os.getpid(), psutil.Process().create_time()]
    with _connected(root) as connection:
        text = json.dumps(row | {"process": process})
        number = connection.execute("INSERT INTO loads VALUES (?, NULL, ?)", [name, text]).lastrowid
    try:
        yield load
        row["status"] = "completed" if load.rows_added or load.delta_rows_added else "empty"
    except BaseException as error:
        row |= {"status": "failed", "error": str(error) or type(error).__name__}
        load.rows_added = load.delta_rows_added = 0
        raise
    finally:
        # The outcome of the load matters more to the caller than a failure to note it.
        with contextlib.suppress(Error), _connected(root) as connection:
            ended = time.time_ns()
            changed = ended if row["status"] == "completed" else None
            [(earlier,)] = connection.execute("SELECT max(changed) FROM loads WHERE dataset = ?", [name])
            row |= dataclasses.asdict(load) | _totals(db, name, deltas)
            row |= {"time_elapsed": ended - began, "last_updated": changed or earlier}
            connection.execute(
                "UPDATE loads SET changed = ?, row = ? WHERE rowid = ?", [changed, json.dumps(row), number]
            )


def _totals(db: Database, name: str, deltas: str | None) -> dict[str, int]:
    with db.snapshot() as snapshot:
        own, other = (
            snapshot.table(each).parts() if each in snapshot.names() else [] for each in (name, deltas or "")
        )
    return {
        "total_rows": sum(part.rows for part in own),
        "total_delta_rows": sum(part.rows for part in other),
        "size_on_disk": sum(part.size_bytes for part in [*own, *other]),
    }


def _is_alive(pid: int, created: float) -> bool:
    try:
        process = psutil.Process(pid)
        return abs(process.create_time() - created) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def load_metrics(root: str, name: str | None) -> pa.Table:
    """Oldest first."""
    if not os.path.exists(f"{root}/{_FILE}"):
        return SCHEMA.empty_table()
    with _connected(root) as connection:
        query = "SELECT row FROM loads WHERE dataset = coalesce(?, dataset) ORDER BY rowid"
        rows = [json.loads(text) for (text,) in connection.execute(query, [name])]
    for row in rows:
        if row["status"] == "running" and not _is_alive(*row["process"]):
            row |= {"status": "failed", "error": _INTERRUPTED}
    return pa.Table.from_pylist(rows, SCHEMA)
