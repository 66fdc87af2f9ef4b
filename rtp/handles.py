"""The RDB and the RTP, as users start them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import psutil
from pydantic import ByteSize, TypeAdapter, ValidationError

import hdb
from rtp.processing.engine import check_function
from rtp.processing.options import Options
from rtp.queries.client import Client
from rtp.queries.code import CodeProcess, Function, require_callable, with_version
from tick.client.subscriber import listed
from tick.errors import DataError
from tick.net.keys import Key, KeyPath, home
from tick.net.sockets import LOOPBACK
from tick.process.handle import absolute
from tick.process.service import Listen, Service
from tick.values.position import Position
from tick.values.times import nanoseconds

_MEMORY_SHARE = 4
_SHORTEST_TIMER_NS = 10_000_000


def budget_bytes(memory: int | str | None) -> int:
    if memory is None:
        return psutil.virtual_memory().total // _MEMORY_SHARE
    try:
        size = int(TypeAdapter(ByteSize).validate_python(memory))
    except ValidationError:
        size = 0
    if size < 1 << 16:
        raise DataError(f"memory={memory!r} must be a size of 64 KiB or more, such as '8GB'")
    return size


def timer_interval(interval: Any) -> int:
    if nanoseconds(interval) < _SHORTEST_TIMER_NS:
        raise DataError(f"a timer's interval must be '10ms' or more, not {interval!r}")
    return nanoseconds(interval)


def one_of(value: str, choices: tuple[str, ...], what: str) -> str:
    if value not in choices:
        raise DataError(f"{what}={value!r} must be {' or '.join(map(repr, choices))}")
    return value


class RDB(CodeProcess):
    """Holds today in memory, writes each end of day, and answers queries over today and history.

    Beyond `memory` (default: a quarter of the machine's) it spills to the database. With `write=False`
    it is a read replica, and with no `tickerplant` a history server.
    """

    def __init__(
        self,
        port: int = 5011,
        *,
        tickerplant: str | None = None,
        database: str | os.PathLike[str],
        write: bool | None = None,
        memory: int | str | None = None,
        mounts: Iterable[Any] = (),
        sql_limits: hdb.SqlLimits | None = None,
        host: str = LOOPBACK,
        key: Key | KeyPath | None = None,
        users: KeyPath | None = None,
    ) -> None:
        super().__init__(port, host, key, users)
        self._options = (
            tickerplant,
            absolute(database),
            write is not False and bool(tickerplant),
            budget_bytes(memory),
            [absolute(mount) if isinstance(mount, str | os.PathLike) else mount for mount in mounts],
            sql_limits or hdb.SqlLimits(),
        )

    def _service(self) -> Callable[[Listen], Service]:
        code, options = self._code.dump(), self._options

        def build(listen: Listen) -> Service:
            from rtp.capture.service import RdbService

            return RdbService(listen, code, *options)

        return build


class RTP(CodeProcess):
    """Runs a user's functions on the stream. What they emit is logged exactly once.

    `name` is how the plant knows it across restarts. With no `subscriptions` it takes every feed's rows.
    `timers` maps an interval to a function of `ctx`. `reset="never"` keeps `state` across dates, saved
    under `state_directory`. `keep=False` holds no tables. `on_error` is "halt" or "skip".
    """

    def __init__(
        self,
        name: str,
        port: int = 0,
        *,
        tickerplant: str | None = None,
        subscriptions: str | Iterable[str] | None = None,
        state: Function = dict,
        pre_processor: Function | None = None,
        post_processor: Function | None = None,
        timers: Mapping[Any, Function] | None = None,
        on_end_of_day: Function | None = None,
        libraries: Mapping[str, str] | None = None,
        keep: bool = True,
        reset: str = "daily",
        on_error: str = "halt",
        memory: int | str | None = None,
        state_directory: str | os.PathLike[str] | None = None,
        host: str = LOOPBACK,
        key: Key | KeyPath | None = None,
        users: KeyPath | None = None,
    ) -> None:
        super().__init__(port, host, key, users)
        self.name = name
        self._sent: list[bytes] = []
        self._options = Options(
            name,
            tickerplant or "",
            listed(subscriptions, "subscriptions"),
            keep,
            one_of(reset, ("daily", "never"), "reset"),
            one_of(on_error, ("halt", "skip"), "on_error"),
            budget_bytes(memory),
            absolute(state_directory or home() / "state"),
        )
        self._change(state=require_callable(state, "state"))
        self.pre_processor(pre_processor).post_processor(post_processor).on_end_of_day(on_end_of_day)
        self.libraries(libraries or {})
        for interval, function in (timers or {}).items():
            self.timer(interval, function)

    def _label(self) -> str:
        return f"RTP {self.name}"

    def _send(self, dumped: bytes) -> None:
        super()._send(dumped)
        self._sent = with_version(self._sent, dumped)

    def _service(self) -> Callable[[Listen], Service]:
        if not self._options.tickerplant:
            raise DataError(f"the RTP {self.name!r} needs tickerplant= to start; only a backtest does not")
        self._sent = with_version(self._sent, self._code.dump())
        versions, options = self._sent, self._options

        def build(listen: Listen) -> Service:
            from rtp.processing.service import RtpService

            return RtpService(listen, versions, options)

        return build

    def pre_processor(self, function: Function | None) -> Self:
        """Its result is inserted; None drops the batch. New code also resumes a halted processor."""
        return self._change(pre_processor=check_function(function, "pre_processor", takes_batch=True))

    def post_processor(self, function: Function | None) -> Self:
        """Called with what was inserted."""
        return self._change(post_processor=check_function(function, "post_processor", takes_batch=True))

    def timer(self, interval: Any, function: Function | None) -> Self:
        """Calls `function(ctx)` at each multiple of `interval` on the log's clock. None removes the timer."""
        timers = {**self._code.timers, timer_interval(interval): check_function(function, "a timer")}
        return self._change(timers={every: timer for every, timer in timers.items() if timer})

    def on_end_of_day(self, function: Function | None) -> Self:
        """Calls `function(ctx)` after each roll. What it emits belongs to the date that ended."""
        return self._change(on_end_of_day=check_function(function, "on_end_of_day"))

    def drain(self, timeout: Any = 120) -> Position:
        """Waits until all that is logged now is processed, and gives a position at or beyond the output."""
        if not self.running:
            raise self._ended()
        with Client(self.address, key=self._listen.key) as client:
            return client.drain(timeout)
