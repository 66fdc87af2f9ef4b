"""The `[scheduler]` and `[jobs.USER]` sections of tickplant.toml. Paths are relative to that file."""

from __future__ import annotations

import datetime as dt
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from tick.values import times
from tickplant.alerts.config import Recipients, Settings


def _positive_duration(value: Any) -> int | str:
    if not isinstance(value, str) or times.nanoseconds(value) <= 0:
        raise ValueError(f"{value!r} is not a duration such as '30s' or '2h'")
    return value


def _known_zone(name: str) -> str:
    times.time_zone(name)
    return name


Duration = Annotated[str, BeforeValidator(_positive_duration)]
Zone = Annotated[str, AfterValidator(_known_zone)]
Memory = Annotated[ByteSize, Field(ge=1 << 24)]


class SchedulerConfig(Settings):
    port: int = Field(default=5015, ge=0, lt=65_536)
    zone: Zone = "UTC"
    calendar: str = "XNYS"
    closures: tuple[dt.date, ...] = ()
    workers: int = Field(default=8, gt=0)
    workers_per_user: int = Field(default=4, gt=0)
    timeout: Duration = "1h"  # this and `memory` are each job's default, and the most it may ask for
    memory: Memory = ByteSize(4 << 30)
    keep_days: int = Field(default=90, gt=0)
    python: Path | None = None

    def closures_of(self, calendar: str) -> tuple[dt.date, ...]:
        return self.closures if calendar == self.calendar else ()


class FolderConfig(Recipients):
    """One user's drop folder. `database` and `key` default to `db` and `user.key` inside it."""

    folder: Path
    database: Path | None = None
    mounts: tuple[Path, ...] = ()
    key: Path | None = None
