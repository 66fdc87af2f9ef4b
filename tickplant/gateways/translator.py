"""One gateway client's requests, carried out by a Publisher or Subscriber that has the client's rights."""

from __future__ import annotations

import contextlib
import datetime as dt
from collections.abc import Callable
from time import monotonic
from typing import Any, Self

import pyarrow as pa

import tick
from tick.net import wire
from tick.record.tables import kinds_of
from tick.values.schema import suggest
from tick.values.tables import is_column
from tickplant.gateways.logins import Login

_ACKNOWLEDGE_EVERY_S = 0.02
_LONGEST_WAIT_S = 1
_REPLY_ROWS, _REPLY_EVENTS = 10_000, 1_000
_SENT_AS = {"timestamp": pa.int64(), "duration": pa.int64(), "date": pa.string(), "symbol": pa.string()}


class Translator:
    def __init__(self, tickerplant: str, login: Login, send: Callable[[bytes], Any]) -> None:
        self._tickerplant, self._login, self._send = tickerplant, login, send
        self._publisher: tick.Publisher | None = None
        self._subscriber: tick.Subscriber | None = None
        self._events: list[dict[str, Any]] = []
        self._owes_ack, self._ack_due = False, 0.0

    def take(self, request: dict[str, Any], more_waiting: bool) -> None:
        actions = {
            "feed": self._feed,
            "publish": self._publish,
            "subscribe": self._subscribe,
            "next": self._next,
        }
        if (op := request["op"]) not in actions:
            raise tick.DataError(f"unknown op {op!r:.40}{suggest(op, actions)}")
        actions[op](request)
        if not more_waiting or monotonic() >= self._ack_due:
            self._acknowledge()

    def _require_unused(self) -> None:
        if self._publisher or self._subscriber:
            raise tick.DataError("a login takes one 'feed' or one 'subscribe'; open another socket")

    def _feed(self, request: dict[str, Any]) -> None:
        self._require_unused()
        if not isinstance(request.get("name"), str):
            raise tick.DataError("a feed needs a 'name'")
        self._publisher = feed = tick.Publisher(self._tickerplant, request["name"], key=self._login.key)
        self._send(wire.pack("feeding", sequence=feed.sequence or 0, tables=kinds_of(feed.schemas)))

    def _publish(self, request: dict[str, Any]) -> None:
        if not (feed := self._publisher):
            raise tick.DataError("send 'feed' before 'publish'")
        table, data, sequence = request["table"], request["data"], request["sequence"]
        expected = (feed.sequence or 0) + 1
        if type(sequence) is not int or not 0 < sequence <= expected:
            raise tick.DataError(f"sequence {sequence!r:.40} came where {expected} was due")
        try:
            self._login.user.require("publish", table)
            if not data or (isinstance(data, dict) and is_column(data.get("sym")) and not data["sym"]):
                raise tick.DataError("it has no rows")  # so the log would keep no trace of its number
            feed.publish(table, data, sequence)
        except (tick.DataError, tick.NotAuthorised) as error:
            raise type(error)(f"sequence {sequence}: {error}") from None
        self._owes_ack = True

    def _acknowledge(self) -> None:
        if self._publisher and self._owes_ack:
            self._owes_ack = False
            position = self._publisher.flush()
            self._send(wire.pack("ack", sequence=self._publisher.sequence, position=str(position)))
            self._ack_due = monotonic() + _ACKNOWLEDGE_EVERY_S

    def _subscribe(self, request: dict[str, Any]) -> None:
        self._require_unused()
        self._subscriber = subscriber = tick.Subscriber(
            self._tickerplant,
            request.get("tables"),
            request.get("syms"),
            request.get("start") or "day",
            on_end_of_day=self._on_end_of_day,
            name=f"gateway {self._login.user.name}",
            key=self._login.key,
        )
        tables = kinds_of(subscriber.schemas)
        self._send(wire.pack("subscribed", position=str(subscriber.position), tables=tables))

    def _on_end_of_day(self, date: dt.date) -> None:
        self._events.append({"end_of_day": date.isoformat()})

    def _next(self, _: dict[str, Any]) -> None:
        if not (subscriber := self._subscriber):
            raise tick.DataError("send 'subscribe' before 'next'")
        rows, pair = 0, subscriber.poll(_LONGEST_WAIT_S)
        while pair:
            self._events.append({"table": pair[0], "columns": _plain(pair[1])})
            rows += len(pair[1])
            pair = subscriber.poll() if rows < _REPLY_ROWS and len(self._events) < _REPLY_EVENTS else None
        self._send(wire.pack("events", events=self._events, position=str(subscriber.position)))
        self._events = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Before an error, a feed hears of all that was logged."""
        with contextlib.suppress(tick.Error):
            self._acknowledge()
        with contextlib.suppress(tick.Error):
            if self._publisher:
                self._publisher.close(timeout=1)
        if self._subscriber:
            self._subscriber.close()


def _plain(batch: tick.Batch) -> dict[str, list[Any]]:
    columns = {
        name: (column.to_arrow(), _SENT_AS.get(column.kind)) for name, column in batch.columns().items()
    }
    return {name: (values.cast(to) if to else values).to_pylist() for name, (values, to) in columns.items()}
