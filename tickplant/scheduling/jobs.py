"""What users ask of the scheduler. It works on the scheduler's files, whether or not that is running."""

from __future__ import annotations

import datetime as dt
import itertools
from typing import Any

import pyarrow as pa

from hdb.queries.arguments import date_span
from tick.errors import DataError
from tick.values.schema import schema, suggest
from tick.values.times import as_datetime, time_zone
from tickplant.scheduling.cron import first_instant
from tickplant.scheduling.entries import DATASET, END_OF_DAY, Entry
from tickplant.scheduling.folder import Folder
from tickplant.scheduling.history import History
from tickplant.scheduling.setup import Setup

CALLS = ("jobs", "upcoming", "runs", "logs", "request")
MAX_QUEUED = 10_000  # for each user
MAX_ROWS = 100_000
_JOBS = schema(
    user="string",
    job="string",
    schedule="string",
    description="string",
    next="timestamp",
    last_status="string",
    problem="string",
)
_UPCOMING = schema(time="timestamp", local="string", user="string", job="string", description="string")


class Jobs:
    """Each method sees one `user`, or with None all of them."""

    def __init__(self, setup: Setup, history: History | None = None) -> None:
        self._setup, self._config = setup, setup.config
        self._history, self._folders = history or History(setup.directory), setup.folders()

    def _seen_by(self, user: str | None) -> list[Folder]:
        return [folder for folder in self._folders.values() if user in (None, folder.user)]

    def _slots(self, entry: Entry, count: int) -> list[int]:
        if entry.when in (END_OF_DAY, ""):
            return []
        return list(itertools.islice(entry.schedule(self._config).slots(self._setup.clock()), count))

    def jobs(self, user: str | None = None) -> pa.Table:
        """A row for each line of a schedule, each unscheduled script, and each mistake."""
        rows: list[dict[str, Any]] = []
        for folder in self._seen_by(user):
            contents = folder.read()
            others = sorted(contents.scripts.keys() - contents.named)
            for entry in [*contents.entries, *(Entry.of(self._config, name) for name in others)]:
                last = self._history.table(folder.user, entry.job, limit=1)["status"].to_pylist()
                timing = entry.when + f" {entry.zone}" * (entry.when not in (END_OF_DAY, ""))
                rows.append(
                    {
                        "user": folder.user,
                        "job": entry.job,
                        "schedule": timing + f", until {entry.stop}" * bool(entry.stop) or "when dropped",
                        "description": entry.description,
                        "next": next(iter(self._slots(entry, 1)), None),
                        "last_status": next(iter(last), None),
                    }
                )
            rows += [{"user": folder.user, "problem": problem} for problem in contents.problems]
        return pa.Table.from_pylist(rows, _JOBS)

    def upcoming(self, count: int = 10, user: str | None = None) -> pa.Table:
        count = min(max(int(count), 0), 1_000)
        rows = sorted(
            (slot, as_datetime(slot).astimezone(time_zone(e.zone)).strftime("%a %Y-%m-%d %H:%M:%S %Z"),
             folder.user, e.job, e.description)
            for folder in self._seen_by(user)
            for e in folder.read().entries
            for slot in self._slots(e, count)
        )  # fmt: skip
        return pa.Table.from_pylist(
            [dict(zip(_UPCOMING.names, r, strict=True)) for r in rows[:count]], _UPCOMING
        )

    def runs(
        self, job: str | None = None, after: int = 0, limit: int = 200, user: str | None = None
    ) -> pa.Table:
        user, job = self._split(job, user) if job else (user, None)
        return self._history.table(user, job, int(after), min(max(int(limit), 0), MAX_ROWS))

    def logs(self, run: int | str, user: str | None = None) -> str:
        """The output of a run, or of the latest run of a job."""
        number = int(run) if str(run).isdecimal() else None
        user, job = (user, None) if number is not None else self._split(str(run), user)
        found = self._history.ask(
            "SELECT id FROM runs WHERE user = coalesce(?, user) AND (id = ? OR job = ? AND attempts) "
            "ORDER BY id DESC LIMIT 1",
            *(user, number and min(number, 2**62), job),
        )
        if not found:
            raise DataError(f"there is no run {'of ' * (number is None)}{run}")
        log = self._history.log_file(found[0]["id"])
        return log.read_text(errors="replace") if log.exists() else ""

    def request(self, job: str, date: Any = None, user: str | None = None) -> list[int]:
        """Queues a run for a date (default today), or for each scheduled date of an inclusive pair."""
        folder, entries = self._find(job, user)
        now, (first, last) = self._setup.clock(), date_span(date)
        dated = {first or entries[0].schedule(self._config).local(now).date(): entries[0]}
        if isinstance(date, list | tuple):
            if not (first and last and (last - first).days < MAX_QUEUED):
                raise DataError(f"a backfill needs a first and a last date, under {MAX_QUEUED:,} days apart")
            days = [first + dt.timedelta(days) for days in range((last - first).days + 1)]
            dated = {day: entry for entry in entries for day in self._scheduled(entry, days)}
            if not dated:
                raise DataError(f"{job} is not scheduled on any date from {first} to {last}")
        with self._history.transaction():
            queued = sum(run["user"] == folder.user for run in self._history.unfinished())
            if queued + len(dated) > MAX_QUEUED:
                raise DataError(f"a user may have at most {MAX_QUEUED:,} runs waiting")
            added = [self._history.add(folder.user, dated[day], "manual", now, day) for day in sorted(dated)]
        return list(filter(None, added))

    def _scheduled(self, entry: Entry, days: list[dt.date]) -> list[dt.date]:
        schedule = entry.schedule(self._config)

        def fires(day: dt.date) -> bool:
            slot = next(
                schedule.slots(first_instant(dt.datetime.combine(day, dt.time()), schedule.zone) - 1), 0
            )
            return schedule.local(slot).date() == day

        return list(filter(fires, days))

    def _split(self, name: str, user: str | None) -> tuple[str | None, str]:
        """A job is named as `script` or `user/script`."""
        owner, slash, job = name.partition("/")
        return (owner, job) if slash and owner in self._folders and user in (None, owner) else (user, name)

    def _find(self, name: str, user: str | None) -> tuple[Folder, list[Entry]]:
        user, job = self._split(name, user)
        found, known = [], []
        for folder in self._seen_by(user):
            contents = folder.read()
            known += [*contents.scripts, *(entry.job for entry in contents.entries)]
            entries = [entry for entry in contents.entries if entry.job == job]
            if not entries and contents.problems and (job in contents.named or (user and not contents.whole)):
                raise DataError("; ".join(contents.problems))
            if entries or job in contents.scripts or (user and job.startswith(DATASET)):
                found.append((folder, entries or [Entry.of(self._config, job)]))
        if not found:
            raise DataError(f"there is no job {name!r}{suggest(job, dict.fromkeys(known))}")
        if len(found) > 1:
            raise DataError(f"say which: {' or '.join(f'{folder.user}/{job}' for folder, _ in found)}")
        return found[0]
