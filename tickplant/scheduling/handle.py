"""The scheduler, as users start it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tick.net.keys import KeyPath
from tick.net.sockets import LOOPBACK
from tick.process.handle import Process, absolute
from tick.process.service import Listen, Service
from tickplant.alerts.config import AlertsConfig
from tickplant.scheduling.config import FolderConfig, SchedulerConfig
from tickplant.scheduling.setup import Setup

if TYPE_CHECKING:
    from tickplant.config.project import Project

Location = str | os.PathLike[str]


class Scheduler(Process):
    """Runs the jobs in users' drop folders and the daily checks, and sends alerts.

    `jobs` maps each user to a folder, or to the settings of a `[jobs.USER]` section. `checks` is a TOML
    file, `watch` names the addresses of RTPs and RDBs, and `settings` are those of `[scheduler]`.
    """

    def __init__(
        self,
        port: int = 5015,
        *,
        directory: Location,
        jobs: Mapping[str, Any] | None = None,
        checks: Location | None = None,
        alerts: Mapping[str, Any] | None = None,
        database: Location | None = None,
        mounts: Iterable[Location] = (),
        tickerplant: str | None = None,
        rdb: str | None = None,
        watch: Mapping[str, str] | None = None,
        clock: Callable[[], int] = time.time_ns,
        host: str = LOOPBACK,
        key: KeyPath | None = None,
        users: KeyPath | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(port, host, key, users)
        here = Path.cwd()

        def located(path: Location | None) -> Path | None:
            return Path(absolute(path)) if path else None

        def folder(given: Any) -> FolderConfig:
            return FolderConfig.checked(given if isinstance(given, Mapping) else {"folder": given})

        self.setup = Setup(
            Path(absolute(directory)),
            SchedulerConfig.checked(settings).anchored(here),
            {user: folder(given).anchored(here) for user, given in (jobs or {}).items()},
            AlertsConfig.checked(alerts or {}).anchored(here),
            located(checks),
            located(database),
            [Path(absolute(path)) for path in mounts],
            tickerplant,
            rdb,
            dict(watch or {}),
            located(key),
            clock,
        )

    @classmethod
    def of(cls, project: Project, host: str = LOOPBACK) -> Scheduler:
        scheduler = cls(project.scheduler.port, directory=project.data, host=host, users=project.users_file)
        scheduler.setup = Setup.of(project)
        return scheduler

    def _service(self) -> Callable[[Listen], Service]:
        setup = self.setup

        def build(listen: Listen) -> Service:
            from tickplant.scheduling.service import SchedulerService

            return SchedulerService(listen, setup)

        return build
