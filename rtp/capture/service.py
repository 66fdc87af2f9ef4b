"""The RDB's threads: one ingests, one writes, and the query server has its own."""

from __future__ import annotations

import contextlib
import datetime as dt
import fcntl
import logging
import threading
import time
from typing import Any

import pyarrow as pa

import hdb
from rtp.capture.memory import WANT, Memory, Run
from rtp.intraday import table
from rtp.queries.service import QueryService
from tick.client.control import Control
from tick.client.stream import Stream
from tick.errors import Error, Halted, PositionLost, Timeout, Unreachable
from tick.process.service import Listen
from tick.values.position import Position
from tick.values.times import date_of

_READ_S = 0.25
_GATHER_S = 0.005  # after a small delivery: rows cost far less in a larger one
_SMALL_BYTES = 8 << 10
_RETRY_S = 0.5
_WRITER_CHECK_S = 5  # only a restore from a backup moves the catalog under its writer


class _Moved(Exception):
    """The catalog moved between reading it and looking at memory."""


class RdbService(QueryService):
    role = "RDB"

    def __init__(
        self,
        listen: Listen,
        code: bytes,
        tickerplant: str | None,
        database: str,
        write: bool,
        budget_bytes: int,
        mounts: list[Any],
        sql_limits: hdb.SqlLimits,
    ) -> None:
        self._key, self._tickerplant, self._writes = listen.key, tickerplant, write
        self._budget_bytes, self.sql_limits = budget_bytes, sql_limits
        self._db = hdb.Database(database, create=write, mounts=mounts)
        if write:
            self._claim_database()
        table.compile_kernels()
        self._memory: Memory | None = None
        self._write_error: str | None = None
        self._writing, self._run_ready, self._ingested = threading.Lock(), threading.Event(), False
        self._floor = 0  # queries wait for this position, or counts would dip after a restart
        super().__init__(listen, code)
        if tickerplant:
            self._subscribe()
            if write:
                self._hold(self._stream.cursor.at(self._stream.cursor.position))

    def _claim_database(self) -> None:
        self._claim = open(self._db.path / ".rdb-lock", "w")  # noqa: SIM115  (held until the process ends)
        try:
            fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another RDB writes {self._db.path}; start this one with write=False") from None

    def _subscribe(self) -> None:
        assert self._tickerplant
        captured = self._db.captured()
        try:
            stream = Stream(self._tickerplant, self._key, WANT, str(captured or "log"), f"rdb {self.address}")
        except PositionLost as error:
            raise Halted(f"the database {self._db.path} does not go with this log: {error}") from None
        with self.changed:
            self._stream, self._floor = stream, stream.cursor.head
            self._memory = Memory(stream.cursor, captured, self._budget_bytes, spills=self._writes)
            self.changed.notify_all()

    def _head(self, after: Position | None = None) -> Position:
        assert self._tickerplant
        with Control(self._tickerplant, key=self._key) as control:
            return control.head(after=after)

    def _hold(self, position: Position) -> None:
        assert self._tickerplant
        with Control(self._tickerplant, key=self._key) as control:
            control.hold(str(self._db.path), position)

    def work(self) -> None:
        if not self._tickerplant:
            return
        writer = threading.Thread(target=self._write_runs, name="writer", daemon=True)
        if self._writes:
            writer.start()
        while True:
            try:
                self._ingest()
            except PositionLost:  # it ran ahead of a power loss
                self._rebuild()
            if self.stopping:
                break
        self._stream.close()
        self._ingested = True
        self._run_ready.set()
        if self._writes:
            writer.join()

    def _ingest(self) -> None:
        check_due = 0.0
        while (memory := self._memory) and self.must_go_on(memory.applied, self._head):
            if time.monotonic() >= check_due:
                check_due = time.monotonic() + (_WRITER_CHECK_S if self._writes else _READ_S)
                if not self._follows_catalog(memory):
                    self._rebuild()
                    return
            if memory.is_full:
                self._stream.connection.pump()
                with self.changed:
                    self.changed.wait(_READ_S)
            elif stretch := self._stream.read(_READ_S):
                with self.changed:
                    memory.apply(*stretch[1:])
                    self.changed.notify_all()
                if len(memory.runs) > 1:
                    self._run_ready.set()
                if (
                    len(stretch[2]) < _SMALL_BYTES
                    and stretch[1] >= self._stream.cursor.head
                    and not self.waiters
                ):
                    time.sleep(_GATHER_S)

    def _follows_catalog(self, memory: Memory) -> bool:
        with self.changed:
            runs = len(memory.runs)
            follows = memory.drop_written(self._db.captured())
            if len(memory.runs) < runs:
                self.changed.notify_all()
        return follows

    def _rebuild(self) -> None:
        """Starts again from the catalog, which is always right."""
        with self._writing:
            with self.changed:
                self._floor = 1 << 62
                self._memory = None
            self._stream.close()
            while not self.stopping and not self._memory:
                try:
                    self._subscribe()
                except Unreachable:
                    time.sleep(_RETRY_S)

    def _next_run(self) -> Run | None:
        memory = self._memory
        return memory.runs[0] if memory and memory.runs[0].end else None

    def _write_runs(self) -> None:
        while not self._ingested or (self._next_run() and not self._write_error):
            if not self._next_run():
                self._run_ready.wait(1)
                self._run_ready.clear()
                continue
            try:
                with self._writing:
                    self._write_next()
                failure = None
            except (Unreachable, Timeout, PositionLost):  # the ingest thread meets these too
                if self.stopping:
                    return
                time.sleep(_RETRY_S)
                continue
            except Exception as error:
                failure = f"cannot write to {self._db.path}, and will try again: {error}"
                if failure != self._write_error:
                    logging.getLogger("tick").error("%s", failure)
            with self.changed:
                self._write_error = failure
                self.changed.notify_all()
            time.sleep(_RETRY_S if failure else 0)

    def _write_next(self) -> None:
        run, memory = self._next_run(), self._memory
        if not (run and run.end and memory):
            return
        self._head(after=run.end)
        with self.changed:
            for rows in run.tables.values():
                rows.live()  # made under the lock, as queries make it too
        run.write(self._db)
        self._follows_catalog(memory)
        with contextlib.suppress(Error):  # an older hold only keeps more of the log
            self._hold(run.end)
        pa.default_memory_pool().release_unused()

    def snapshot(self, only: set[str] | None, deadline: float) -> hdb.Snapshot:
        if not self._tickerplant:
            return self._db.snapshot(only=only)
        while True:
            with self.changed:
                self.wait_until(self._is_caught_up, deadline, "the RDB to catch up with the log")
                assert self._memory
                schemas = self._stream.cursor.tables.schemas()
                with contextlib.suppress(_Moved):
                    return self._db.snapshot(self._live_rows, schemas, only)
                if time.monotonic() > deadline:
                    raise Timeout("timed out waiting for the RDB to follow its catalog")
                self.changed.wait(_READ_S)

    def _live_rows(self, captured: Position | None) -> list[hdb.LiveRows]:
        rows = self._memory.beyond(captured) if self._memory else None
        if rows is None:
            raise _Moved
        return rows

    def _is_caught_up(self) -> bool:
        caught_up = self._memory is not None and self._memory.applied >= self._floor
        if not caught_up and self._memory and self._memory.is_full and (trouble := self._trouble()):
            raise Halted(trouble)
        return caught_up

    def has_reached(self, position: Position) -> bool:
        if not self._tickerplant:
            captured = self._db.captured()
            return captured is not None and captured.log == position.log and captured >= position
        self._stream.cursor.require_same_log(position)
        memory = self._memory
        if memory and memory.has_reached(position.index):
            return True
        if memory and self._write_error and (memory.is_full or memory.applied >= position.index):
            raise Halted(self._write_error)
        return False

    def today(self) -> dt.date:
        if self._memory:
            return date_of(self._memory.date)
        return max(self._db.dates(), default=dt.datetime.now(dt.UTC).date())

    def _trouble(self) -> str | None:
        if self._memory and self._memory.is_full and not self._writes:
            return (
                f"paused at its memory budget of {self._budget_bytes:,} bytes, until the writer stores more"
            )
        if self._tickerplant and self._stream.cursor.is_lost:
            return "not connected to the tickerplant"
        return self._write_error

    def describe(self) -> dict[str, Any]:
        described: dict[str, Any] = {
            "error": self._trouble(),
            "database": str(self._db.path),
            "write": self._writes,
        }
        if memory := self._memory:
            cursor = self._stream.cursor
            described |= {
                "date": self.today().isoformat(),
                "position": str(cursor.at(memory.applied)),
                "lag": max(0, cursor.head - memory.applied),
                "rows": memory.rows,
                "memory_bytes": memory.size_bytes,
                "budget_bytes": self._budget_bytes,
                "paused": memory.is_full,
                "unwritten": len(memory.runs) - 1,
            }
        return described
