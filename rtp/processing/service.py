"""The loop around a processor's runs, and what it answers meanwhile."""

from __future__ import annotations

import contextlib
import datetime as dt
import functools
import logging
import math
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import hdb
from rtp.intraday import table
from rtp.operators import running
from rtp.processing.checkpoints import Checkpoints
from rtp.processing.engine import Engine
from rtp.processing.options import Options
from rtp.processing.run import KEPT_TRACEBACKS, Rebuild, Run, first_request
from rtp.queries.code import Code, with_version
from rtp.queries.service import QueryService
from tick.client.control import Control
from tick.client.outbox import Outbox
from tick.client.stream import Stream
from tick.errors import Error, Halted, PositionLost, Timeout, Unreachable
from tick.net.connection import Connection
from tick.net.keys import User
from tick.process.service import Listen
from tick.values.position import Position
from tick.values.times import date_of, day_number

_READ_S, _ACK_READ_S, _BUSY_READ_S = 0.25, 0.02, 0.002
_COMMIT_EVERY_S = 0.25  # when there is no output, only cuts
_STUCK_AFTER_S = 5


class RtpService(QueryService):
    role = "RTP"

    def __init__(self, listen: Listen, versions: list[bytes], options: Options) -> None:
        self._key, self._options, self._versions = listen.key, options, versions
        table.compile_kernels()
        running.compile_kernels()
        super().__init__(listen, versions[-1])
        self._identity = {
            "name": options.name,
            "reads": options.subscriptions or [],
            "instance": time.time_ns(),
        }
        self._skipped: dict[int, str] = {}
        self._reopened: int | None = None
        self._rebuilt: str | None = None
        self._busy = threading.Lock()  # held while the user's functions run
        self._busy_since: float | None = None
        self._durable = 0, Position("", 0, 0)  # input whose output is synced, and a position after that
        self._draining = self._floor = 0
        self._thread = threading.get_ident()
        self._begin_run()

    def _begin_run(self) -> None:
        options, (*old_code, newest) = self._options, self._versions
        self.code = Code.load(newest)  # closures start afresh with the state
        self._identity["clock_ns"] = math.gcd(*self.code.timers)
        with contextlib.ExitStack() as on_failure:
            output = Connection(
                options.tickerplant, self._key, lambda dealer, key: Outbox(dealer, key, self._identity)
            )
            on_failure.callback(output.close)
            self._identity["log"] = output.link.log  # from now on it cannot take the name back from another
            stream = Stream(
                options.tickerplant, self._key, *first_request(output.link, self._reopened), options.name
            )
            on_failure.callback(stream.close)
            cursor = stream.cursor
            engine = Engine(
                self.code,
                lambda: cursor.tables,
                options.subscriptions,
                options.keep,
                options.reset,
                self.changed,
            )
            checkpoints = Checkpoints(Path(options.state_directory, cursor.log, options.name))
            skipped = self._skipped if options.on_error == "skip" else None
            run = Run(
                options.name, engine, output.link, cursor, checkpoints, skipped, self._reopened, old_code
            )
            on_failure.pop_all()
        with self.changed:
            self._output, self._stream, self._run = output, stream, run
            self._floor, self._reached = run.covered, 0

    def work(self) -> None:
        while True:
            try:
                self._follow()
            except Rebuild as rebuild:
                self._reopened = rebuild.date
                if failure := rebuild.old_code_failure:
                    self._versions = self._versions[-1:]
                    self._rebuilt = f"the state was rebuilt with the newest code, as older code {failure}"
                    logging.getLogger("tick").warning("%s", self._rebuilt)
            except PositionLost:  # it ran ahead of a power loss; if the log is another, the next run says so
                self._skipped.clear()
            except Error as error:
                self._end_run()
                self.halt(str(error))
            self._end_run()
            self._resume()
            if self.stopping:
                return

    def _resume(self) -> None:
        """Begins the next run once there is a plant, and new code if this one halted."""
        while not self.stopping:
            if self.halted:
                time.sleep(_READ_S / 2)
                continue
            try:
                self._begin_run()
                return
            except Unreachable:
                time.sleep(_READ_S)
            except Exception as error:
                self.halt(str(error) if isinstance(error, Error) else traceback.format_exc())

    def _follow(self) -> None:
        run, output, outbox = self._run, self._output, self._output.link
        commit_due = flushed = 0.0
        pending: list[tuple[int, int]] = []  # the sequence that makes an input position durable
        while self.must_go_on(0 if run.reading_notes else run.processed, self._head):
            if run.engine.size_bytes > self._options.budget_bytes:
                raise Halted(
                    f"paused at its memory budget of {self._options.budget_bytes:,} bytes; try keep=False"
                )
            read_s = _BUSY_READ_S if self._draining else _ACK_READ_S if outbox.kept_bytes else _READ_S
            stretch = None if outbox.is_full else self._stream.read(read_s)
            if stretch:
                self._apply(run, stretch)
            if run.has_output or self._draining or time.monotonic() >= commit_due:
                commit_due = time.monotonic() + _COMMIT_EVERY_S
                run.commit()
            if self._draining and flushed < outbox.sequence:
                flushed = outbox.sequence
                outbox.flush()
            output.pump(_BUSY_READ_S if outbox.is_full else 0)
            if outbox.error:
                raise outbox.error
            if self._identity["clock_ns"] != math.gcd(*self.code.timers) and outbox.ready:
                self._identity["clock_ns"] = outbox.identity["clock_ns"] = math.gcd(*self.code.timers)
                outbox.log_in()
            if not run.is_replaying and (not pending or pending[-1][1] < run.processed):
                pending.append((outbox.sequence, run.processed))
            self._report(run, outbox, pending)

    def _apply(self, run: Run, stretch: tuple[int, int, memoryview]) -> None:
        with self._busy:
            self._busy_since = time.monotonic()
            run.use(self.code)
            try:
                run.apply(*stretch[1:])
            finally:
                self._busy_since = None

    def _report(self, run: Run, outbox: Outbox, pending: list[tuple[int, int]]) -> None:
        with self.changed:
            while pending and pending[0][0] <= outbox.acknowledged:
                self._durable = (pending.pop(0)[1], outbox.position)
            self._reached = 0 if run.reading_notes else run.processed
            self.changed.notify_all()

    def _end_run(self) -> None:
        """Output that is not acknowledged in time is made again by the next run."""
        outbox = self._output.link
        if outbox.ready:
            self._run.commit()
            outbox.flush()
            with contextlib.suppress(Error):
                self._output.wait(lambda: not outbox.kept_bytes, 10, "an acknowledgement")
        self._output.close()
        self._stream.close()

    def set_code(self, code: bytes) -> None:
        super().set_code(code)
        self._versions = with_version(self._versions, code)
        self.halt(None)

    def snapshot(self, only: set[str] | None, deadline: float) -> hdb.Snapshot:
        with self.changed:
            self.wait_until(
                lambda: self._reached >= self._floor or self.halted, deadline, "the RTP to replay its date"
            )
            engine = self._run.engine
            schemas = engine.tables().only(engine.subscriptions if engine.keep else ()).schemas()
            live = [rows.live() for _, day in sorted(engine.days.items()) for rows in day.tables.values()]
        return hdb.Snapshot.of(schemas, live, only)

    @contextlib.contextmanager
    def lend_state(self, user: User, deadline: float) -> Iterator[Callable[[], Any]]:
        """From the first use of `ctx.state` until the call ends, the processor waits."""
        with contextlib.ExitStack() as held:

            @functools.cache
            def state() -> Any:
                for name in self._run.engine.reads():
                    user.require("read", name)
                if not self._busy.acquire(timeout=min(max(0, deadline - time.monotonic()), 1e6)):
                    raise Timeout("the processor is busy with a batch")
                held.callback(self._busy.release)
                return self._run.engine.day(day_number(self.today())).state

            yield state

    def has_reached(self, position: Position) -> bool:
        self._stream.cursor.require_same_log(position)
        return self._reached >= position.index

    def answer(
        self, user: User, method: str, arguments: list[Any], options: dict[str, Any], deadline: float
    ) -> Any:
        if method != "drain":
            return super().answer(user, method, arguments, options, deadline)
        head = self._head(deadline - time.monotonic())
        with self.changed:
            self._draining += 1
            try:
                self.wait_until(
                    lambda: self._durable[0] >= head.index, deadline, f"the RTP to process up to {head}"
                )
            finally:
                self._draining -= 1
            return max(head, self._durable[1])

    def _head(self, timeout_s: float = 10) -> Position:
        with Control(self._options.tickerplant, key=self._key) as control:
            return control.head(timeout_s)

    def today(self) -> dt.date:
        return date_of(max([self._stream.cursor.welcome["date"], *self._run.engine.days]))

    def describe(self) -> dict[str, Any]:
        run, cursor, since = self._run, self._stream.cursor, self._busy_since
        is_lost = cursor.is_lost and not (run.is_replaying or self.halted)
        error = "not connected to the tickerplant" if is_lost else None
        if since and time.monotonic() - since > _STUCK_AFTER_S:
            stack = "".join(traceback.format_stack(sys._current_frames()[self._thread]))
            where = f"after position {cursor.at(run.processed)}, in:\n{stack}"
            error = f"busy for {time.monotonic() - since:.0f} s {where}"
        return {
            "name": self._options.name,
            "error": error,
            "date": self.today().isoformat(),
            "position": str(cursor.at(run.processed)),
            "lag": max(0, cursor.head - run.processed),
            "replaying": run.is_replaying,
            "rebuilt": self._rebuilt,
            "rows": run.rows,
            "memory_bytes": run.engine.size_bytes,
            "paused": run.engine.size_bytes > self._options.budget_bytes,
            "skipped": len(self._skipped),
            "last_skipped": list(self._skipped.values())[-KEPT_TRACEBACKS:],
        }
