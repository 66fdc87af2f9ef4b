"""Runs a user's functions on batches, clock ticks and ends of day. Live runs and backtests share it."""

from __future__ import annotations

import datetime as dt
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa

from rtp.intraday.table import Intraday
from rtp.queries.code import Code, Function
from tick.errors import DataError
from tick.record import layout
from tick.record.encoder import Encoder, size_bytes
from tick.record.tables import Table, Tables
from tick.values.batch import Batch
from tick.values.cells import Cells
from tick.values.schema import suggest
from tick.values.times import date_of

Output = list[tuple[Encoder, list[Cells]]]
MAX_OUTPUT_BYTES = layout.MAX_RECORD_BYTES * 3 // 4
_STAMP_ME = layout.STAMP_ME.to_bytes(8, "little", signed=True)


class Day:
    """What a processor holds for one trading date."""

    def __init__(self, number: int, state: Any) -> None:
        self.date, self.state = date_of(number), state
        self.tables: dict[str, Intraday] = {}
        self.clock_ns = self.latest_tick_ns = 0
        self.ended = False


class Context:
    """The `ctx` of a processor, a timer or an end-of-day hook."""

    def __init__(self, engine: Engine, day: Day, replaying: bool) -> None:
        self._engine, self._day = engine, day
        self.date: dt.date = day.date
        self.replaying = replaying  # what is emitted now is already in the log, and is dropped
        self._output: Output | None = []
        self._uninserted: tuple[str, Batch] | None = None

    @property
    def time(self) -> np.datetime64:
        """The log's clock: never this machine's, so that a replay sees the same."""
        return np.datetime64(self._day.clock_ns, "ns")

    @property
    def state(self) -> Any:
        self._engine.touched = True
        return self._day.state

    @state.setter
    def state(self, state: Any) -> None:
        self._engine.touched = True
        self._engine.set_state(self._day, state)

    def table(self, name: str) -> pa.Table:
        """This date so far, in order of arrival."""
        engine = self._engine
        if not engine.keep:
            raise DataError(f"ctx.table({name!r}) needs keep=True")
        if name not in engine.reads():
            raise DataError(f"the processor does not subscribe to {name!r}{suggest(name, engine.reads())}")
        engine.touched = engine.touched or self._uninserted is not None
        self._insert()
        with engine.guard:
            rows = self._day.tables.get(name)
            return rows.live().rows if rows else engine.tables()[name].schema.empty_table()

    def emit(self, table: str, data: Any) -> None:
        """Publishes rows, exactly once. `time` defaults to the latest tick time seen."""
        if self._output is None:
            raise DataError("this ctx belongs to a call that has returned")
        if not self.replaying:
            encoder = self._engine.encoder(table)
            if table in (self._engine.subscriptions or ()):
                raise DataError(f"emitting to {table!r} would form a cycle: the processor subscribes to it")
            if (columns := self._timed(encoder.columns(data)))[0].values:
                self._output.append((encoder, columns))

    def _timed(self, columns: list[Cells]) -> list[Cells]:
        default = self._day.latest_tick_ns or self._day.clock_ns
        rows = columns[0].rows
        if columns[0].values == _STAMP_ME * rows:
            return [Cells(default.to_bytes(8, "little") * rows, 8), *columns[1:]]
        times = np.frombuffer(columns[0].values, np.int64)
        return [Cells(np.where(times == layout.STAMP_ME, default, times).tobytes(), 8), *columns[1:]]

    def _insert(self) -> None:
        """Put off until it is needed, so that a batch that fails leaves no rows."""
        if self._uninserted:
            (name, batch), self._uninserted, day = self._uninserted, None, self._day
            with self._engine.guard:
                day.tables.setdefault(name, Intraday(day.date, name)).append(batch)

    def _finish(self) -> Output:
        output, self._output = self._output or [], None
        if sum(size_bytes(columns) + 5 * columns[0].rows for _, columns in output) > MAX_OUTPUT_BYTES:
            raise DataError(f"the output of one call is over the limit of {MAX_OUTPUT_BYTES >> 20} MiB")
        self._insert()
        return output


class Engine:
    """Each `on_` method gives what was emitted, or lets the user's exception through.

    After an exception, `touched` says whether state or tables may have been half changed.
    """

    def __init__(
        self,
        code: Code,
        tables: Callable[[], Tables],
        subscriptions: Collection[str] | None,
        keep: bool,
        reset: str,
        guard: Any,
    ) -> None:
        self.code, self.tables, self.subscriptions, self.keep, self.guard = (
            code,
            tables,
            subscriptions,
            keep,
            guard,
        )
        self.resets = reset != "never"
        self.days: dict[int, Day] = {}
        self.lasting_state = None if self.resets else code.state()
        self.touched = False
        self._encoders: dict[Table, Encoder] = {}

    def reads(self) -> Collection[str]:
        return self.tables().by_name if self.subscriptions is None else self.subscriptions

    def encoder(self, name: str) -> Encoder:
        table = self.tables()[name]
        return self._encoders.get(table) or self._encoders.setdefault(table, Encoder(table))

    def day(self, number: int) -> Day:
        if number not in self.days:
            day = Day(number, self.code.state() if self.resets else self.lasting_state)
            with self.guard:
                self.days[number] = day
        return self.days[number]

    def set_state(self, day: Day, state: Any) -> None:
        for sharer in [day] if self.resets else self.days.values():
            sharer.state = state
        self.lasting_state = None if self.resets else state

    @property
    def size_bytes(self) -> int:
        return sum(rows.size_bytes for day in self.days.values() for rows in day.tables.values())

    def _context(self, date: int, replaying: bool) -> Context:
        self.touched = False
        return Context(self, self.day(date), replaying)

    def on_batch(self, date: int, table: str, batch: Batch, replaying: bool = False) -> Output:
        ctx, code = self._context(date, replaying), self.code
        day, times = ctx._day, np.frombuffer(batch.cells("time").values, np.int64)
        earlier, day.latest_tick_ns = day.latest_tick_ns, max(day.latest_tick_ns, int(times[times.argmax()]))
        try:
            data = _apply(code.pre_processor, table, batch, ctx) if code.pre_processor else batch
            if data is not None and not (isinstance(data, Batch) and data.kinds is batch.kinds):
                encoder = self.encoder(table)
                data = Batch.of(encoder.table.kinds, ctx._timed(encoder.columns(data)))
            if data is not None and len(data):
                ctx._uninserted = (table, data) if self.keep else None
                if code.post_processor:
                    _apply(code.post_processor, table, data, ctx)
            return ctx._finish()
        except BaseException:
            day.latest_tick_ns = earlier
            raise

    def on_clock(self, date: int, time_ns: int, replaying: bool = False) -> Output:
        """A timer fires once when the clock passes a multiple of its interval, or several."""
        ctx = self._context(date, replaying)
        earlier = self.set_clock(date, time_ns)
        for interval, timer in self.code.timers.items():
            if earlier and time_ns // interval > earlier // interval:
                timer(ctx)
        return ctx._finish()

    def set_clock(self, date: int, time_ns: int) -> int:
        day = self.day(date)
        earlier, day.clock_ns = day.clock_ns, max(day.clock_ns, time_ns)
        return earlier

    def on_end(self, date: int, replaying: bool = False) -> Output:
        """Fires every timer a last time, then the hook. The clock should be at the roll."""
        ctx = self._context(date, replaying)
        if not ctx._day.ended:
            ctx._day.ended = True
            for function in filter(None, (*self.code.timers.values(), self.code.on_end_of_day)):
                function(ctx)
        return ctx._finish()


def _apply(function: Function, table: str, data: Batch, ctx: Context) -> Any:
    try:
        with_context = _takes_context(function)
    except TypeError:  # a callable that cannot be hashed
        with_context = _takes_context.__wrapped__(function)
    return function(table, data, ctx) if with_context else function(table, data)


@functools.lru_cache(maxsize=16)
def _takes_context(function: Function) -> bool:
    """A third parameter with a default, as in `lambda table, data, limit=5`, is the user's own."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.kind < p.KEYWORD_ONLY]
    if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters):
        return True
    return len(parameters) > 2 and (
        parameters[2].default is inspect.Parameter.empty or parameters[2].name == "ctx"
    )


def check_function(function: Any, what: str, takes_batch: bool = False) -> Any:
    if function is None:
        return None
    deferring = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(function) for test in deferring):
        raise DataError(f"{what} must be neither async nor a generator, or its body would never run")
    try:
        count = 2 + _takes_context.__wrapped__(function) if takes_batch else 1
        inspect.signature(function).bind(*[None] * count)
    except (TypeError, ValueError):
        forms = "(table, data) or (table, data, ctx)" if takes_batch else "(ctx)"
        raise DataError(f"{what} must be a function of {forms}") from None
    return function
