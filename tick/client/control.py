"""Requests to a running tickerplant, directly or through a chain."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import pyarrow as pa

from tick.net.connection import Connection
from tick.net.keys import Key, KeyPath
from tick.net.link import Link
from tick.record.tables import Tables, kinds_of
from tick.values.position import Position


class Control:
    """Each method that gives a position gives the log's head, once that is synced."""

    def __init__(self, address: str, *, key: Key | KeyPath | None = None) -> None:
        self._connection = Connection(address, key, Link)

    def _durable(self, op: str, timeout: Any, **arguments: Any) -> Position:
        return Position.parse(self._connection.call(op, timeout, **arguments))

    def status(self, timeout: Any = 10) -> dict[str, Any]:
        return self._connection.call("status", timeout)

    def schemas(self, timeout: Any = 10) -> dict[str, pa.Schema]:
        return Tables.revive(self._connection.call("tables", timeout)).schemas()

    def head(self, timeout: Any = 30, *, after: Position | None = None) -> Position:
        """With `after`, raises PositionLost unless that position is in the log."""
        return self._durable("head", timeout, **({"position": str(after)} if after else {}))

    def end_of_day(self, timeout: Any = 30) -> Position:
        """Has every RDB write what there is. It moves no date and resets no processor."""
        return self._durable("end_of_day", timeout)

    def alter(self, tables: Mapping[str, pa.Schema], timeout: Any = 30) -> Position:
        """Adds tables, or columns at the end of a table."""
        return self._durable("alter", timeout, tables=kinds_of(tables))

    def hold(self, name: str, position: Position, timeout: Any = 30) -> Position:
        """Keeps the log from `position` on, whatever `keep_days` says, until `name` holds a later one."""
        return self._durable("hold", timeout, name=name, position=str(position))

    def forget(self, name: str, timeout: Any = 30) -> Position:
        """Retires a processor, a named publisher or a hold."""
        return self._durable("forget", timeout, name=name)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
