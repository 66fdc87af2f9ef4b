"""One kdb+ client's `.u.sub` calls, served by one Subscriber so that tables stay in order."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

import tick
from tick.values.schema import suggest
from tickplant.gateways.logins import Login

_BATCHES_PER_TURN = 100


class Subscription:
    def __init__(self, tickerplant: str, login: Login, send: Callable[[list[Any]], Any]) -> None:
        self._tickerplant, self._login, self._send = tickerplant, login, send
        self._syms: dict[str, list[str] | None] = {}
        self._is_rdb = False
        self.subscriber: tick.Subscriber | None = None

    def add(self, table: str | None, syms: list[str] | None, as_rdb: bool = False) -> Any:
        """Gives what `.u.sub` does. A second call for a table replaces its symbols."""
        with tick.Control(self._tickerplant, key=self._login.key) as control:
            schemas = control.schemas()
        if table is not None:
            self._login.user.require("read", table)
            if table not in schemas:
                raise tick.DataError(f"no table {table!r}{suggest(table, schemas)}")
        elif not schemas:
            raise tick.NotAuthorised(f"not authorised: user {self._login.user.name!r} may read no table")
        names = sorted(schemas) if table is None else [table]
        wanted = self._syms | dict.fromkeys(names, syms)
        subscriber = tick.Subscriber(
            self._tickerplant,
            list(wanted),
            None if None in wanted.values() else {sym for some in wanted.values() for sym in some or ()},
            self.subscriber.position if self.subscriber else "day" if as_rdb else "now",
            on_end_of_day=self._on_end_of_day,
            name=f"kdb {self._login.user.name}",
            key=self._login.key,
        )
        self.close()
        self.subscriber, self._syms, self._is_rdb = subscriber, wanted, self._is_rdb or as_rdb
        pairs: list[tuple[str, pa.Table]] = [(name, schemas[name].empty_table()) for name in names]
        return pairs if table is None else pairs[0]

    def forward(self, timeout_s: float) -> None:
        assert self.subscriber
        for turn in range(_BATCHES_PER_TURN):
            if not (pair := self.subscriber.poll(0 if turn else timeout_s)):
                return
            table, batch = pair
            if (syms := self._syms[table]) is not None and len(self._syms) > 1:
                batch = batch[np.isin(batch["sym"], syms)]
            if len(batch):
                self._send(["upd", table, batch.to_arrow()])

    def _on_end_of_day(self, date: dt.date) -> None:
        if self._is_rdb:  # r.q overwrites the date at each .u.end, so it hears only of the last
            with tick.Control(self._tickerplant, key=self._login.key) as control:
                if control.status()["date"] == date.isoformat():
                    return
        self._send([".u.end", date])

    def close(self) -> None:
        if self.subscriber:
            self.subscriber.close()
