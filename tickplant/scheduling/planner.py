"""Turns schedules and dropped scripts into rows of the history.

A slot's row and the schedule's mark move in one transaction, so however the scheduler dies, each slot
gets exactly one row.
"""

from __future__ import annotations

import datetime as dt
import itertools
import re
from collections.abc import Callable, Iterator

from tick.values.times import DAY, SECOND, as_datetime, time_zone
from tickplant.scheduling.config import SchedulerConfig
from tickplant.scheduling.cron import first_instant
from tickplant.scheduling.entries import END_OF_DAY, Entry, job_of
from tickplant.scheduling.folder import Contents, Folder
from tickplant.scheduling.history import History, entry_of

SETTLE_NS = 2 * SECOND  # a dropped script has stood unchanged this long before it runs
_SLOTS_AT_ONCE = 1_000
_LATE_NS = 60 * SECOND
# The scope within the folder, its causes, and the subject.
Report = Callable[[str, dict[str, str], str], None]


class Plan:
    """One line's slots after `mark`."""

    def __init__(self, entry: Entry, config: SchedulerConfig, mark: int) -> None:
        self.entry, self.schedule = entry, entry.schedule(config)
        self._slots = self.schedule.slots(mark)
        self.next = next(self._slots, None)
        self.was_behind = False
        entry.trading_calendar(config).session(self.date_of(mark))  # slow the first time, so not at the slot

    def date_of(self, slot: int) -> dt.date:
        return self.schedule.local(slot).date()

    def is_due(self, now: int, written: dt.date | None) -> bool:
        if self.next is None or self.next > now:
            return False
        return not self.entry.after or (written is not None and self.date_of(self.next) <= written)

    def take(self, now: int, written: dt.date | None) -> Iterator[int]:
        while self.next is not None and self.is_due(now, written):
            slot, self.next = self.next, next(self._slots, None)
            yield slot


class Planner:
    """For one folder. `written` is the latest date whose end of day is in the database."""

    def __init__(self, folder: Folder, config: SchedulerConfig, history: History, report: Report) -> None:
        self.folder, self._config, self._history, self._report = folder, config, history, report
        self.contents = Contents([], [], {})
        self.plans: dict[str, Plan] = {}
        self._user = folder.user
        self._settling: dict[str, tuple[str, int]] = {}

    def scan(self, now: int, under_way: dt.date | None) -> None:
        """`under_way` is the first date whose end of day is still to come."""
        self.contents = contents = self.folder.read()
        causes = {re.sub(r", line \d+", "", problem): problem for problem in contents.problems}
        self._report("schedule", causes, f"{self._user}'s schedule has a mistake")
        if not contents.whole:
            self.plans = {}
            return
        marks, plans = self._history.marks(self._user, "slot"), {}
        with self._history.transaction():
            for entry in contents.entries:
                name, plan = entry.identity, self.plans.get(entry.identity)
                if name not in marks:
                    marks[name], plan = self._first_mark(entry, now, under_way), None
                    self._history.mark(self._user, "slot", name, marks[name])
                if not plan or plan.entry != entry:
                    plan = Plan(entry, self._config, marks[name])
                    if (window := self._window_under_way(entry, now)) is not None:
                        self._history.resume(self._user, entry, window)
                plans[name] = plan
            for name in marks.keys() - plans.keys():
                if job_of(name) not in contents.broken:  # once mended, it makes up what it missed
                    self._history.mark(self._user, "slot", name, None)
            self._notice_drops(now)
        self.plans = plans

    def _first_mark(self, entry: Entry, now: int, under_way: dt.date | None) -> int:
        """A new line owes nothing for the past, but joins a day or a window that is under way."""
        if entry.when == END_OF_DAY:
            schedule = entry.schedule(self._config)
            first = under_way or schedule.local(now).date()
            return first_instant(dt.datetime.combine(first, dt.time()), schedule.zone) - 1
        window = self._window_under_way(entry, now)
        return now if window is None else window - 1

    def _window_under_way(self, entry: Entry, now: int) -> int | None:
        """The first slot of a continuous query that has begun and not reached its stop time."""
        schedule = entry.schedule(self._config)
        begun = itertools.takewhile(lambda slot: slot <= now, schedule.slots(now - DAY) if entry.stop else ())
        return next((slot for slot in begun if entry.stop_after(schedule.local(slot)) > now), None)

    def _notice_drops(self, now: int) -> None:
        seen, scripts = self._history.marks(self._user, "drop"), self.contents.scripts
        for name in seen.keys() - scripts.keys():
            self._history.mark(self._user, "drop", name, None)
        settling = {}
        for name, version in scripts.items():
            if seen.get(name) == version:
                continue
            if name not in self.contents.named:
                before, since = self._settling.get(name, ("", now))
                settling[name] = version, since if before == version else now
                if now - settling[name][1] < SETTLE_NS or self.folder.is_being_written(name):
                    continue
                date = as_datetime(now).astimezone(time_zone(self._config.zone)).date()
                self._history.add(self._user, Entry.of(self._config, name), "dropped", now, date)
            self._history.mark(self._user, "drop", name, version)
        self._settling = settling

    def claim(self, now: int, written: dt.date | None) -> None:
        """Gives each slot that is due its row."""
        for name, plan in self.plans.items():
            if not plan.is_due(now, written):
                continue
            try:
                with self._history.transaction():
                    slots = list(itertools.islice(plan.take(now, written), _SLOTS_AT_ONCE))
                    latest = None if plan.is_due(now, written) else slots[-1]
                    lost = [slot for slot in slots if self._add(plan, slot, slot == latest, now) != "queued"]
                    self._history.mark(self._user, "slot", name, slots[-1])
            except BaseException:
                self.plans = {}  # they ran ahead of the history; the next scan starts from its marks
                raise
            if lost or not plan.was_behind:  # a job that skips every other slot has one cause, not many
                self._report_lost(plan, lost)
            plan.was_behind = bool(lost)

    def _add(self, plan: Plan, slot: int, is_latest: bool, now: int) -> str:
        entry, status, note = plan.entry, "queued", ""
        kind = "continuous" if entry.stop else "scheduled"
        if entry.stop and entry.stop_after(plan.schedule.local(slot)) <= now:
            status, note = "missed", "its stop time had passed"
        elif entry.missed == "each" and not entry.stop:
            pass
        elif not is_latest:
            status, note = "missed", "a later run makes up for it"
        elif self._is_busy(plan, kind, slot):
            status, note = "skipped", "the run before had not ended"
        elif now - slot > _LATE_NS and not (entry.after or entry.stop):
            note = "made up late"
        self._history.add(self._user, entry, kind, slot, plan.date_of(slot), status, note)
        return status

    def _is_busy(self, plan: Plan, kind: str, slot: int) -> bool:
        """A continuous query that ends as the next begins, or with its line, is no overrun."""
        return any(
            not plan.entry.stop
            or (
                entry_of(run).identity in self.plans
                and run["slot"] < slot < plan.entry.stop_after(plan.schedule.local(run["slot"]))
            )
            for run in self._history.unfinished()
            if (run["user"], run["job"], run["kind"]) == (self._user, plan.entry.job, kind)
        )

    def _report_lost(self, plan: Plan, slots: list[int]) -> None:
        job, times = plan.entry.job, [f"{plan.schedule.local(slot):%Y-%m-%d %H:%M:%S %Z}" for slot in slots]
        line = times and (
            f"Slots that did not run: {len(times):,}, from {times[0]} to {times[-1]}. "
            f"To make up dates: tickplant jobs run {self._user}/{job} --date FIRST --through LAST"
        )
        self._report(f"slots {job}", {"lost": line} if line else {}, f"{self._user}/{job} missed a run")
