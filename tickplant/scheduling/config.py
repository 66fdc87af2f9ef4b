"""The `[scheduler]` and `[jobs.USER]` sections of tickplant.toml. Paths are relative to that file."""

from __future__ import annotations

import datetime as dt
from pathlib import Path

from pydantic import ByteSize, Field

from tickplant.alerts.config import Recipients
from tickplant.settings import Duration, Memory, Settings, Zone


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
