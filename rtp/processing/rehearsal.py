"""A backtest over a log: the replay that a restart makes, but with its output kept."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from rtp.processing.engine import Engine, Output
from rtp.processing.options import Options
from rtp.processing.run import Run, notes_request
from rtp.processing.stored import date_range
from tick.errors import DataError
from tick.log.reading import LogReader
from tick.plant.intake import source_id_of
from tick.values.times import date_of


class _Rehearsal(Run):
    keep: Callable[[Output], None]
    dates: list[int]

    def _is_silent(self, end: int) -> bool:
        return False

    def _call(self, date: int, end: int, call: Callable[[], Output], is_batch: bool = False) -> None:
        if date in self.dates and end not in self._old_skips:
            self.keep(call())

    def _is_gone(self, date: int) -> bool:
        return False

    def _close(self, date: int, end: int) -> None:
        """The date stays until the next closes, for its stragglers."""
        self.engine.days = {number: day for number, day in self.engine.days.items() if number >= date}


def rehearse(
    log: LogReader, engine: Engine, options: Options, date: Any, keep: Callable[[Output], None]
) -> None:
    """If a processor of this name ran on the log, batches are cut and skipped as they were for it."""
    first, last = date_range(date)
    starts = {
        day: at for day, at in log.ledger.days.items() if at >= log.first and first <= date_of(day) <= last
    }
    if not starts:
        raise DataError(f"the log has no date {date!r}")
    origin = min(starts.values())
    cursor: Any = SimpleNamespace(position=origin, tables=engine.tables(), at=log.ledger.position)
    cursor.restart = lambda _, want: setattr(cursor, "want", want)
    outbox: Any = SimpleNamespace(
        welcome={"mark": [log.head, origin], "head": log.head, "days": log.ledger.days}
    )
    run = _Rehearsal(options.name, engine, outbox, cursor, None, None)  # type: ignore[arg-type]
    run.keep, run.dates = keep, list(starts)
    for stretch in log.stretches(notes_request(source_id_of(options.name)), origin):
        run.apply(*stretch)
    for stretch in log.stretches(cursor.want, origin):
        run.apply(*stretch)
