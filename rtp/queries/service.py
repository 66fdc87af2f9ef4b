"""What an RDB and an RTP share: they serve queries, waits and users' functions while they work."""

from __future__ import annotations

import dataclasses
import datetime as dt
import functools
import inspect
import logging
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import pyarrow as pa

import hdb
from rtp.queries.code import Code
from rtp.queries.server import QueryServer
from tick.errors import DataError, Error, Halted, Timeout
from tick.net.keys import User
from tick.process.service import Listen
from tick.values.position import Position
from tick.values.schema import suggest

STOP_PATIENCE_S = 3


class ApiContext:
    """The `ctx` of a function given to `register_api`. `db` answers every query, on one snapshot."""

    def __init__(self, db: hdb.Snapshot, date: dt.date, user: str, state: Callable[[], Any]) -> None:
        self.db, self.date, self.user, self._state = db, date, user, state

    def table(self, name: str) -> pa.Table:
        """Today so far."""
        return self.db.select(name, date=self.date)

    @property
    def state(self) -> Any:
        return self._state()


class QueryService:
    role: str
    sql_limits = hdb.SqlLimits()

    def __init__(self, listen: Listen, code: bytes) -> None:
        self.changed = threading.Condition()  # guards the tables, and is notified as they move on
        self.code = Code.load(code)
        self.halted: str | None = None
        self.waiters = 0
        self.stopping = False
        self._stop_at: int | None = None
        self._progress = (-1, 0.0)
        self._server = QueryServer(listen, self.answer)
        self.address = self._server.address

    def work(self) -> None:
        """Consumes the stream until `stopping`."""

    def snapshot(self, only: set[str] | None, deadline: float) -> hdb.Snapshot:
        raise NotImplementedError

    def has_reached(self, position: Position) -> bool:
        raise NotImplementedError

    def today(self) -> dt.date:
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        raise NotImplementedError

    def serve(self) -> None:
        self._server.start()
        try:
            self.work()
        except Error as error:
            self.halt(str(error))
        while not self.stopping:  # halted, or with no stream: it still answers
            time.sleep(0.1)
        self._server.stop()

    def must_go_on(self, reached: int, head: Callable[[], Position]) -> bool:
        """A stop drains: work goes on to the plant's head as it was then, while it makes progress."""
        if not self.stopping:
            return True
        if self._stop_at is None:
            self._stop_at = 0
            with suppress(Error):
                self._stop_at = head().index
        if reached != self._progress[0]:
            self._progress = (reached, time.monotonic())
        return reached < self._stop_at and time.monotonic() - self._progress[1] < STOP_PATIENCE_S

    def halt(self, cause: str | None) -> None:
        if cause:
            logging.getLogger("tick").error("halted: %s", cause)
        with self.changed:
            self.halted = cause
            self.changed.notify_all()

    def set_code(self, code: bytes) -> None:
        self.code = Code.load(code)

    def status(self) -> dict[str, Any]:
        described = self.describe()
        error = self.halted or described.get("error")
        counts = {"queries": self._server.queries, "clients": len(self._server.sessions)}
        return {
            "role": self.role,
            **described,
            **counts,
            "healthy": not error,
            "halted": bool(self.halted),
            "error": error,
        }

    def wait_until(self, done: Callable[[], Any], deadline: float, what: str) -> None:
        with self.changed:
            self.waiters += 1
            try:
                while not done():
                    if self.halted:
                        raise Halted(f"the {self.role} has halted: {self.halted}")
                    if (left := deadline - time.monotonic()) <= 0:
                        raise Timeout(
                            f"timed out waiting for {what}; {self.describe().get('error') or 'it is behind'}"
                        )
                    self.changed.wait(min(left, 0.1))
            finally:
                self.waiters -= 1

    def wait(self, position: Position, deadline: float) -> None:
        self.wait_until(
            lambda: self.has_reached(position), deadline, f"the {self.role} to reach position {position}"
        )

    def answer(
        self, user: User, method: str, arguments: list[Any], options: dict[str, Any], deadline: float
    ) -> Any:
        if method == "status":
            status = self.status()
            return (
                status
                if user.admin
                else {name: status.get(name) for name in ("role", "healthy", "date", "lag")}
            )
        if method == "wait":
            return self.wait(Position.parse(arguments[0]), deadline)
        if method == "call":
            return self._call(user, arguments[0], arguments[1:], options, deadline)
        if method != "sql" and method not in hdb.QUERIES:
            raise DataError(f"no query {method!r}{suggest(method, hdb.QUERIES)}")
        snapshot = self.snapshot(user.tables("read"), deadline)
        query = snapshot.sql_stream if method == "sql" else getattr(snapshot, method)
        if method == "sql" and (len(arguments) > 2 or set(options) - {"text", "params"}):
            raise DataError("sql takes text and params")  # and never limits of the client's choosing
        if "executor" in options:
            raise DataError("a remote query runs in the server; use executor= on an hdb.Database")
        if method == "sql":
            seconds = min(self.sql_limits.seconds, max(0.001, deadline - time.monotonic()))
            options["limits"] = dataclasses.replace(self.sql_limits, seconds=seconds)
        try:
            call = _signature(query.__name__).bind(None, *arguments, **options)
        except TypeError as error:
            raise DataError(f"{method}: {error}") from None
        for named in (call.arguments, call.arguments.get("options", {})):
            if "date" in named:
                named["date"] = self._dated(named["date"])
        return query(*call.args[1:], **call.kwargs)

    def _dated(self, date: Any) -> Any:
        if isinstance(date, list):
            return [self._dated(one) for one in date]
        return self.today() if isinstance(date, str) and date == "today" else date

    def _call(
        self, user: User, name: str, arguments: list[Any], options: dict[str, Any], deadline: float
    ) -> Any:
        function = self.code.apis.get(name)
        if function is None:
            raise DataError(f"no function {name!r} is registered{suggest(name, self.code.apis)}")
        try:
            if not wants_context(function):
                return function(*arguments, **options)
            snapshot = self.snapshot(user.tables("read"), deadline)
            with self.lend_state(user, deadline) as state:
                return function(ApiContext(snapshot, self.today(), user.name, state), *arguments, **options)
        except Error:
            raise
        except Exception as error:
            detail = traceback.format_exc() if user.admin else repr(error)
            raise Error(f"{name} failed: {detail}") from None

    def lend_state(self, user: User, deadline: float) -> AbstractContextManager[Callable[[], Any]]:
        """Gives what `ctx.state` calls."""

        def none() -> None:
            raise DataError("only an RTP has ctx.state")

        return nullcontext(none)


@functools.cache
def _signature(method: str) -> inspect.Signature:
    return inspect.signature(getattr(hdb.Snapshot, method))


def wants_context(function: Callable[..., Any]) -> bool:
    try:
        return next(iter(inspect.signature(function).parameters), None) == "ctx"
    except ValueError:  # a builtin
        return False
