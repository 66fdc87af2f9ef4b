"""The lines of a schedule file: `script|when|description|option=value ...`."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from hdb.checks.calendar import TradingCalendar
from tick.errors import DataError
from tick.values.schema import check_name, suggest
from tick.values.times import nanoseconds
from tickplant.scheduling.config import SchedulerConfig
from tickplant.scheduling.cron import Schedule, first_instant
from tickplant.settings import Duration, Memory, Settings, Zone

END_OF_DAY = "@eod"
CHECKS = "checks.toml"
DATASET = "dataset:"


class Entry(Settings):
    """A job and how to run it. With no `when`, it runs only as it is dropped or asked for."""

    job: str
    when: str = ""
    description: str = ""
    zone: Zone
    calendar: str
    days: Literal["all", "trading"] = "all"
    after: Literal["eod", "jobs"] | None = None  # "jobs" is "eod", and then the folder's other jobs
    missed: Literal["once", "each"] = "once"
    timeout: Duration
    memory: Memory
    retries: int = Field(default=0, ge=0, le=100)
    retry_delay: Duration = "1m"
    stop: Annotated[dt.time | None, BeforeValidator(lambda time: time and time.zfill(5))] = None
    readers: Annotated[tuple[str, ...], BeforeValidator(lambda x: x.split(",") if type(x) is str else x)] = ()

    @classmethod
    def of(cls, config: SchedulerConfig, job: str, when: str = "", **options: Any) -> Entry:
        defaults = {name: getattr(config, name) for name in ("zone", "calendar", "timeout", "memory")}
        if when == END_OF_DAY:
            defaults |= {"after": "eod", "missed": "each"}
        if "calendar" in options:
            defaults["days"] = "trading"
        entry = cls.checked({"job": job, "when": when} | defaults | options)
        if nanoseconds(entry.timeout) > nanoseconds(config.timeout):
            raise DataError(f"timeout={entry.timeout} is above the scheduler's limit of {config.timeout}")
        if entry.memory > config.memory:
            raise DataError(f"memory is above the scheduler's limit of {config.memory.human_readable()}")
        if entry.stop and (entry.after or entry.stop.tzinfo or not when):
            raise DataError("stop takes a time of day such as 16:00, and a cron schedule for the start")
        return entry

    @property
    def identity(self) -> str:
        """A line whose other options change keeps its place in time."""
        return f"{self.job}|{self.when}|{self.zone}|{self.days}|{self.calendar}"

    def trading_calendar(self, config: SchedulerConfig) -> TradingCalendar:
        return TradingCalendar(self.calendar, config.closures_of(self.calendar))

    def schedule(self, config: SchedulerConfig) -> Schedule:
        cron = "0 0 * * *" if self.when in (END_OF_DAY, "") else self.when
        return Schedule(cron, self.zone, self.trading_calendar(config) if self.days == "trading" else None)

    def stop_after(self, start: dt.datetime) -> int:
        """When a continuous query that starts at this local time ends."""
        assert self.stop and start.tzinfo
        day = start.date() + dt.timedelta(days=self.stop <= start.time())
        return first_instant(dt.datetime.combine(day, self.stop), start.tzinfo)


OPTIONS = [name for name in Entry.model_fields if name not in ("job", "when", "description")]
# Taken for a description, a misspelt or misplaced option would be ignored in silence.
_LIKE_OPTIONS = re.compile(rf"^\w+=\S+$|\b({'|'.join(OPTIONS)}) *=", re.IGNORECASE)


def job_of(line: str) -> str:
    return re.split(r"[|\t;,]", line)[0].strip().removeprefix("./")


def scripts_meant(bad_line: str, scripts: Mapping[str, str]) -> set[str]:
    """Those that it names in any case or place, or first with no suffix. `scripts` is keyed in lower case."""
    job = job_of(bad_line).strip("\"'").lower()
    words = [job, f"{job}.py", *re.findall(r"[\w.+-]+", bad_line.lower())]
    return {scripts[word] for word in words if word in scripts}


def parse_line(line: str, config: SchedulerConfig) -> Entry:
    fields = [field.strip() for field in line.rstrip("| \t").split("|")]
    if not 2 <= len(fields) <= 4 or not all(fields[:2]):
        raise DataError("write it as script.py|schedule|description|options, with | between the fields")
    job, when, description, given = (*fields, "", "")[:4]
    if not given and _LIKE_OPTIONS.search(description):
        description, given = "", description
    options = {}
    for word in re.sub(r" *([=,]) *", r"\1", given).split():
        name, _, value = word.partition("=")
        if name.lower() not in OPTIONS:
            raise DataError(f"there is no option {name!r}{suggest(name.lower(), OPTIONS)}")
        options[name.lower()] = value
    if job.startswith(DATASET):
        check_name(job.removeprefix(DATASET), "dataset")
    when = END_OF_DAY if when.lower() == END_OF_DAY else " ".join(when.split())
    entry = Entry.of(config, job.removeprefix("./"), when, description=description, **options)
    entry.schedule(config)
    entry.trading_calendar(config)
    return entry
