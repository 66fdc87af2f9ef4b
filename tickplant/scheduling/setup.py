"""All that a scheduler is told, with every path absolute."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tick.errors import DataError
from tick.values.schema import check_name
from tickplant.alerts.config import AlertsConfig
from tickplant.alerts.outbox import Outbox
from tickplant.scheduling.config import FolderConfig, SchedulerConfig
from tickplant.scheduling.folder import OPERATOR, Folder, OperatorChecks
from tickplant.supervisor import records

if TYPE_CHECKING:
    from tickplant.config.project import Project


@dataclass(frozen=True)
class Setup:
    """`database` and `mounts` are the public tables, and `watched` the addresses to ask for their health."""

    directory: Path
    config: SchedulerConfig = field(default_factory=SchedulerConfig)
    jobs: dict[str, FolderConfig] = field(default_factory=dict)
    alerts: AlertsConfig = field(default_factory=AlertsConfig)
    checks: Path | None = None
    database: Path | None = None
    mounts: list[Path] = field(default_factory=list)
    tickerplant: str | None = None
    rdb: str | None = None
    watched: dict[str, str] = field(default_factory=dict)
    key: Path | None = None
    clock: Callable[[], int] = time.time_ns
    kdb_status: Callable[[], dict[str, Any]] = dict

    def __post_init__(self) -> None:
        for user, settings in self.jobs.items():
            if check_name(user, "user") == OPERATOR:
                raise DataError(f"jobs.{OPERATOR}: that name is for the stack's own checks; choose another")
            if settings.email and not self.alerts.smtp:
                raise DataError(f"jobs.{user}.email needs an [alerts.smtp] section")

    @classmethod
    def of(cls, project: Project) -> Setup:
        watched = ("rdb", *project.replicas, *project.processors)
        return cls(
            project.data / "scheduler",
            project.scheduler.anchored(project.root),
            {user: settings.anchored(project.root) for user, settings in project.jobs.items()},
            project.alerts.anchored(project.root),
            project.path if project.checks else None,
            project.database_path,
            project.mounts,
            project.address("plant"),
            project.address("rdb"),
            {name: project.address(name) for name in watched},
            kdb_status=functools.partial(records.kdb_status, project),
        )

    @property
    def results(self) -> Path:
        """The database of the stack's own check results, apart from the tables that users mount."""
        return self.directory / "db"

    def folders(self) -> dict[str, Folder]:
        folders = [Folder(user, settings, self.config) for user, settings in self.jobs.items()]
        folders += [OperatorChecks(self.checks, self.results, self.config)] if self.checks else []
        return {folder.user: folder for folder in folders}

    def outbox(self) -> Outbox:
        return Outbox(self.directory / "alerts.sqlite", self.alerts, self.clock)
