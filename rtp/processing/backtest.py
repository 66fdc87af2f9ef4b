"""Runs a processor, unchanged and in this process, over stored dates, a log or literal batches."""

from __future__ import annotations

import builtins
import contextlib
import datetime as dt
import math
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import hdb
from hdb.analytics.scatter import for_each_date
from rtp.handles import RTP
from rtp.intraday.table import Intraday
from rtp.processing.engine import Engine, Output
from rtp.processing.options import Options
from rtp.processing.rehearsal import rehearse
from rtp.processing.stored import chosen_dates, in_time_order, streamed_tables
from rtp.queries.code import Code
from tick.errors import DataError
from tick.log.files import segments_in
from tick.log.reading import LogReader
from tick.record import layout
from tick.record.tables import Tables, kinds_of
from tick.values import times
from tick.values.batch import Batch
from tick.values.cells import Cells

Emitted = dict[str, pa.Table]
_FIRST_STAMP_NS = times.instant("2026-01-05T00:00:00Z")
_library_users: Counter[str] = Counter()
_library_lock = threading.Lock()


def backtest(
    processor: RTP,
    source: hdb.Database | str | os.PathLike[str] | Iterable[tuple[str, Any]],
    *,
    tables: Mapping[str, pa.Schema] | None = None,
    date: Any = None,
    executor: Any = None,
) -> Emitted:
    """What `processor` emits, by table. It need not have a `tickerplant`, and is not started.

    `source` is a database, a log's directory, or `(table, data)` pairs. `tables` has the schemas that the
    source lacks, such as the output's. `date` is a date or a `(first, last)` pair. With an `executor`,
    such as a Dask client, stored dates run side by side. An exception in the processor is raised here.
    """
    code, options, extra = processor._code.dump(), processor._options, kinds_of(tables or {})
    if isinstance(source, str | os.PathLike) and not segments_in(Path(source)):
        source = hdb.Database(source)
    if isinstance(source, hdb.Database):
        with source.snapshot() as snapshot:
            return _over_history(code, options, snapshot, extra, date, executor)
    if executor is not None:
        raise DataError("executor= is for a database, whose dates can run apart")
    if isinstance(source, str | os.PathLike):
        log = LogReader(source)
        with _trial(code, options, log.ledger.tables.evolved(extra)) as trial:
            rehearse(log, trial.engine, options, date, trial.keep)
        return trial.emitted()
    with _trial(code, options, Tables().evolved(extra)) as trial:
        trial.run(_literal(trial.engine, source, date))
    return trial.emitted()


def _over_history(
    code: bytes, options: Options, db: hdb.Snapshot, extra: Any, date: Any, executor: Any
) -> Emitted:
    known = Tables().evolved(kinds_of(streamed_tables(db)) | extra)
    names = [known[name].name for name in options.subscriptions or ()] or [
        n for n in streamed_tables(db) if n not in extra
    ]
    dates, tables = chosen_dates(db, names, date), known.describe()

    def run(days: Iterable[dt.date]) -> Emitted:
        with _trial(code, options, Tables.revive(tables)) as trial:
            rows = ((day, pair) for day in days for pair in in_time_order(db, names, day, trial.step_ns))
            trial.run((times.day_number(day), *pair) for day, pair in rows)
        return trial.emitted()

    if executor is None:
        return run(dates)
    if options.reset == "never":
        raise DataError(
            "with reset='never' each date needs the one before, so they cannot run on an executor"
        )
    results = for_each_date(lambda day: run([day]), dates, executor, "backtest")
    outputs = dict.fromkeys(name for result in results for name in result)
    return {
        name: pa.concat_tables([result[name] for result in results if name in result]) for name in outputs
    }


def _literal(engine: Engine, pairs: Iterable[tuple[str, Any]], date: Any) -> Iterator[tuple[int, str, Batch]]:
    """Each pair is one batch, on `date` or its first row's UTC date. Missing times count up, as stamps do."""
    day = None if date is None else times.day_number(times.as_date(date))
    stamp, latest_day = _FIRST_STAMP_NS if day is None else day * times.DAY, 0
    for name, data in pairs:
        encoder = engine.encoder(name)
        columns = encoder.columns(data)
        given = np.frombuffer(columns[0].values, np.int64)
        if len(given):
            stamped = np.where(given == layout.STAMP_ME, stamp + np.arange(len(given)), given)
            stamp, latest_day = int(stamped[-1]) + 1, max(latest_day, int(stamped[0]) // times.DAY)
            if name in engine.reads():
                yield (
                    day or latest_day,
                    name,
                    Batch.of(encoder.table.kinds, [Cells(stamped.tobytes(), 8), *columns[1:]]),
                )


class _Trial:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.step_ns = math.gcd(*engine.code.timers)
        self._kept: dict[str, Intraday] = {}

    def keep(self, output: Output) -> None:
        for encoder, columns in output:
            name = encoder.table.name
            rows = self._kept.get(name) or self._kept.setdefault(name, Intraday(dt.date.min, name))
            rows.append(Batch.of(encoder.table.kinds, columns))

    def emitted(self) -> Emitted:
        return {name: rows.live().rows for name, rows in self._kept.items()}

    def run(self, batches: Iterable[tuple[int, str, Batch]]) -> None:
        """With no log, the clock follows the ticks, and a date ends at the midnight UTC after its last."""
        engine, current = self.engine, None
        for date, name, batch in batches:
            if date != current:
                self._end(current)
            current, first_ns = date, int.from_bytes(batch.cells("time").values[:8], "little")
            self._run_clock(date, first_ns)
            self.keep(engine.on_batch(date, name, batch))
        self._end(current)

    def _run_clock(self, date: int, until_ns: int) -> None:
        engine, clock_ns = self.engine, self.engine.day(date).clock_ns
        while clock_ns and self.step_ns:
            clock_ns = min((clock_ns // interval + 1) * interval for interval in engine.code.timers)
            if clock_ns > until_ns:
                break
            self.keep(engine.on_clock(date, clock_ns))
        engine.set_clock(date, until_ns)

    def _end(self, date: int | None) -> None:
        if date is not None:
            self.engine.set_clock(date, (self.engine.day(date).latest_tick_ns // times.DAY + 1) * times.DAY)
            self.keep(self.engine.on_end(date))
            del self.engine.days[date]


@contextlib.contextmanager
def _as_builtins(modules: dict[str, Any]) -> Iterator[None]:
    """Counted, since dates on other threads may still be using them."""
    with _library_lock:
        vars(builtins).update(modules)
        _library_users.update(modules.keys())
    try:
        yield
    finally:
        with _library_lock:
            _library_users.subtract(modules.keys())
            for alias in modules:
                if not _library_users[alias]:
                    delattr(builtins, alias)


@contextlib.contextmanager
def _trial(dumped: bytes, options: Options, tables: Tables) -> Iterator[_Trial]:
    """The code is a copy, as in a live run, so that no state leaks from one backtest into the next."""
    code = Code.load(dumped, with_libraries=False)
    with _as_builtins(code.modules()):
        yield _Trial(
            Engine(code, lambda: tables, options.subscriptions, options.keep, options.reset, threading.Lock())
        )
