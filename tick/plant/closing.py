"""Closes a date after its roll.

Each processor is told to end the date once those that feed it have, so that closing rows flow down a
chain of processors. The date closes when the running ones have all passed, or on a timeout.
"""

from __future__ import annotations

import logging
from collections.abc import Collection

from tick.log.ledger import Source
from tick.plant.sequencer import Sequencer
from tick.record import layout
from tick.values.times import date_of

RECONNECT_GRACE_S = 3.0  # after the plant starts, processors have this long to show that they run
_STRAGGLER_QUIET_S = 1.0


class Closing:
    def __init__(self, sequencer: Sequencer, timeout_s: float, now: float) -> None:
        self._sequencer, self._timeout_s, self._started = sequencer, timeout_s, now
        self._since: dict[int, float] = {}
        self._write_due = now

    def note_output(self, date: int, now: float) -> None:
        """Call it before logging derived rows of an earlier date."""
        ledger = self._sequencer.ledger
        if date not in ledger.closing and date not in ledger.reopened:
            self._sequencer.record(layout.STATE, op="reopen", date=date)
            self._write_due = now + _STRAGGLER_QUIET_S

    def advance(self, connected: Collection[str], now: float) -> None:
        ledger, record = self._sequencer.ledger, self._sequencer.record
        if ledger.reopened and now >= self._write_due:
            record(layout.DAY, op="write", date=max(ledger.reopened))
        while ledger.closing:
            date = min(ledger.closing)
            told, processors = ledger.closing[date], ledger.processors()
            running = processors if now - self._started < RECONNECT_GRACE_S else connected
            waiting = {
                name: source
                for name, source in processors.items()
                if name in running and not (name in told and source.mark and source.mark[0] >= told[name])
            }
            if waiting and now - self._since.setdefault(date, now) < self._timeout_s:
                if ready := _ready(waiting, told, min(at for day, at in ledger.days.items() if day > date)):
                    record(layout.DAY, op="end", date=date, names=ready)
                return
            if waiting:
                logging.getLogger("tick").warning("closing %s without %s", date_of(date), ", ".join(waiting))
            record(layout.DAY, op="close", date=date, late=list(waiting))
            self._since.pop(date, None)


def _ready(waiting: dict[str, Source], told: dict[str, int], roll: int) -> list[str]:
    """One that has emitted nothing so far may yet feed any other, until it has reached the roll."""
    if any(not source.writes and source.mark and source.mark[0] < roll for source in waiting.values()):
        return []
    unfinished = {table for source in waiting.values() for table in source.writes}
    return [
        name for name, source in waiting.items() if name not in told and unfinished.isdisjoint(source.reads)
    ]
