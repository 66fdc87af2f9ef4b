"""What a dataset remembers of itself, in one-cell tables that commit with its rows."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from hdb.queries.snapshot import Snapshot
from hdb.storage.disk import refuse_newer
from hdb.writing.transaction import Transaction
from tick.errors import DataError
from tick.values.times import DAY

_VERSION, _COLUMN = 1, "dataset_json"


@dataclasses.dataclass(frozen=True)
class Definition:
    """Kept in `<name>_meta`. `master` and `known_at` (nanoseconds) are settled by uploads."""

    date: str
    asset: str
    lag: int = DAY
    calendar: str = "XNYS"
    master: bool | None = None
    complete: bool = False
    schema: dict[str, str] | None = None
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    known_at: int | None = None


def dataset_names(snapshot: Snapshot) -> list[str]:
    tables = (name for name in snapshot.names() if name.endswith("_meta"))
    return [name.removesuffix("_meta") for name in tables if snapshot.schema(name).names == [_COLUMN]]


def recall(snapshot: Snapshot, table: str) -> dict[str, Any] | None:
    if table not in snapshot.names():
        return None
    if snapshot.schema(table).names != [_COLUMN]:
        raise DataError(f"a dataset needs the name {table!r}, which another table has; choose another name")
    state = json.loads(snapshot.select(table)[0][0].as_py())
    refuse_newer(f"table {table!r}", state.pop("version"), _VERSION)
    return state


def remember(transaction: Transaction, table: str, state: dict[str, Any]) -> None:
    text = json.dumps({"version": _VERSION, **state}, default=str)
    transaction.save(table, {_COLUMN: [text]}, method="flat")
