"""The tickerplant and the chained tickerplant, as users start them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from tick.client.control import Control
from tick.errors import DataError
from tick.net.keys import Key, KeyPath
from tick.net.sockets import LOOPBACK
from tick.plant.calendar import Calendar
from tick.process.handle import Process, absolute
from tick.process.service import Listen, Service
from tick.record.tables import Tables, kinds_of
from tick.values import times
from tick.values.position import Position


class Tickerplant(Process):
    """Checks, stamps, logs and forwards every row.

    `close_timeout` is how long a date waits for processors after its roll. `keep_days` deletes older
    dates from the log once every writer and processor is done with them. `clock` gives nanoseconds.
    `users` is the file of named users; any `host` but loopback is served with CURVE.
    """

    def __init__(
        self,
        port: int = 5010,
        *,
        tables: Mapping[str, pa.Schema],
        log_directory: str | os.PathLike[str],
        roll_at: str = "00:00 UTC",
        close_timeout: Any = 30,
        keep_days: int | None = None,
        clock: Callable[[], int] = time.time_ns,
        host: str = LOOPBACK,
        key: Key | KeyPath | None = None,
        users: KeyPath | None = None,
    ) -> None:
        Tables().evolved(kinds_of(tables))
        Calendar(roll_at)
        if keep_days is not None and (type(keep_days) is not int or keep_days < 0):
            raise DataError(f"keep_days={keep_days!r} must be a whole number of days, or None to keep all")
        super().__init__(port, host, key, users)
        self._options: dict[str, Any] = {
            "directory": absolute(log_directory),
            "tables": kinds_of(tables),
            "roll_at": roll_at,
            "clock": clock,
            "close_timeout_s": times.seconds(close_timeout),
            "keep_days": keep_days,
        }

    def _service(self) -> Callable[[Listen], Service]:
        options = self._options

        def build(listen: Listen) -> Service:
            from tick.plant.services import PlantService  # loads numba, which only the child needs

            return PlantService(listen, **options)

        return build

    def _control(self) -> Control:
        if not self.running:
            raise self._ended()
        return Control(self.address, key=self._listen.key)

    def head(self, timeout: Any = 30) -> Position:
        """The position after everything logged so far, once that is synced."""
        with self._control() as control:
            return control.head(timeout)

    def end_of_day(self, timeout: Any = 30) -> Position:
        """Has every RDB write what there is. It moves no date and resets no processor."""
        with self._control() as control:
            return control.end_of_day(timeout)

    def alter(self, tables: Mapping[str, pa.Schema], timeout: Any = 30) -> Position:
        """Adds tables, or columns at the end of a table, while publishers go on."""
        with self._control() as control:
            return control.alter(tables, timeout)

    def forget(self, name: str, timeout: Any = 30) -> Position:
        """Retires a processor, a named publisher or a writer, which then holds back no old log."""
        with self._control() as control:
            return control.forget(name, timeout)


class ChainedTickerplant(Process):
    """Fans a tickerplant out to many subscribers, with one delivery each per `interval`. It keeps no log."""

    def __init__(
        self,
        port: int = 5013,
        *,
        tickerplant: str,
        interval: Any = "100ms",
        host: str = LOOPBACK,
        key: Key | KeyPath | None = None,
        users: KeyPath | None = None,
    ) -> None:
        super().__init__(port, host, key, users)
        self._tickerplant, self._interval_s = tickerplant, times.nanoseconds(interval) / times.SECOND
        if self._interval_s != 0 and not 1e-3 <= self._interval_s <= 3_600:
            raise DataError(f"interval={interval!r} must be a duration from '1ms' to '1h'")

    def _service(self) -> Callable[[Listen], Service]:
        tickerplant, interval_s = self._tickerplant, self._interval_s

        def build(listen: Listen) -> Service:
            from tick.plant.services import ChainService

            return ChainService(listen, tickerplant, interval_s)

        return build
