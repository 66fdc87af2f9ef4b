"""A tickerplant, its chain and an RDB, started in one call."""

from __future__ import annotations

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

import hdb
import rtp
import tick
from tick.process.handle import Process, absolute


class Stack:
    """Serves when the constructor returns, on free ports, with `log/` and `db/` under `directory`.

    `interval` is the chain's, `memory` the RDB's, and other options are the `Tickerplant`'s.
    """

    def __init__(
        self,
        tables: Mapping[str, pa.Schema],
        directory: str | os.PathLike[str],
        *,
        interval: Any = "100ms",
        memory: int | str | None = None,
        **plant_options: Any,
    ) -> None:
        self.directory = Path(absolute(directory))
        self._access: dict[str, Any] = {
            name: plant_options[name] for name in ("host", "key", "users") if name in plant_options
        }
        self._key = self._access.get("key")
        self.processors: list[rtp.RTP] = []
        options = {"port": 0, "log_directory": self.directory / "log", **plant_options}
        self.plant = tick.Tickerplant(tables=tables, **options).start()
        try:
            self.chain = tick.ChainedTickerplant(
                0, tickerplant=self.address, interval=interval, **self._access
            )
            self.rdb = rtp.RDB(
                0, tickerplant=self.address, database=self.directory / "db", memory=memory, **self._access
            )
        except BaseException:
            self.plant.stop()
            raise
        self.start()

    @property
    def address(self) -> str:
        """The plant's."""
        return self.plant.address

    def _processes(self) -> list[Process]:
        return [*reversed(self.processors), self.rdb, self.chain, self.plant]

    def start(self) -> Self:
        """Starts whatever is not running."""
        try:
            self.plant.start()
            with ThreadPoolExecutor() as pool:
                list(pool.map(Process.start, [self.chain, self.rdb]))
                list(pool.map(Process.start, self.processors))
        except BaseException:
            self.stop()
            raise
        return self

    def processor(self, name: str, **options: Any) -> rtp.RTP:
        """Starts an RTP on the chain, which then stops with the stack. It replaces one of that name."""
        defaults: dict[str, Any] = {
            "tickerplant": self.chain.address,
            "state_directory": self.directory / "state",
            **self._access,
        }
        processor = rtp.RTP(name, **{**defaults, **options})
        for old in [old for old in self.processors if old.name == name]:
            old.stop()
            self.processors.remove(old)
        self.processors.append(processor.start())
        return processor

    def publisher(self, name: str | None = None, **options: Any) -> tick.Publisher:
        return tick.Publisher(self.address, name, key=self._key, **options)

    def subscriber(self, *arguments: Any, **options: Any) -> tick.Subscriber:
        return tick.Subscriber(self.chain.address, *arguments, key=self._key, **options)

    def connect(self) -> rtp.Client:
        return rtp.connect(self.rdb.address, key=self._key)

    def database(self) -> hdb.Database:
        return hdb.Database(self.directory / "db")

    def drain(self, timeout: Any = 120) -> tick.Position:
        """Waits until the RDB has all that is logged now, and what the processors make of it."""
        for processor in self.processors:
            processor.drain(timeout)
        return self._applied(self.plant.head(timeout), timeout)

    def end_of_day(self, timeout: Any = 600) -> tick.Position:
        """Drains, then waits until all is written to the database, even if it raises for a processor."""
        failures = []
        for processor in self.processors:
            try:
                processor.drain(timeout)
            except tick.Error as error:
                failures.append(error)
        written = self._applied(self.plant.end_of_day(timeout), timeout)
        if failures:
            raise failures[0]
        return written

    def _applied(self, position: tick.Position, timeout: Any) -> tick.Position:
        with self.connect() as client:
            client.wait(position, timeout)
        return position

    def stop(self) -> None:
        for process in self._processes():
            process.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
