"""A checked tickplant.toml, and where everything that it describes is to be found."""

# ruff: noqa: RUF012  (pydantic copies defaults)
from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
from pydantic import Field, PrivateAttr, model_validator

import tick
from tick.net.keys import EVERY_TABLE
from tick.net.sockets import LOOPBACK
from tick.record.tables import Tables
from tick.values.schema import suggest
from tickplant.alerts.config import AlertsConfig
from tickplant.config import sections
from tickplant.config.sections import Name
from tickplant.scheduling.config import FolderConfig, SchedulerConfig
from tickplant.settings import Settings

if TYPE_CHECKING:
    import hdb
    import rtp

CONFIG_FORMAT = 1
PLANT_PORT = 5010
# From the plant's port, so that one number moves a whole stack.
PORT_OFFSETS = {
    **{"plant": 0, "rdb": 1, "gateway": 2, "chain": 3, "kdb": 4},
    **{"scheduler": 5, "console": 6, "metrics": 7},
}
_FIRST_NAMED_OFFSET = 10


class Project(Settings):
    format: int = CONFIG_FORMAT
    directory: Path = Path("data")
    mount_paths: list[Path] = Field([], alias="mounts")
    tables: dict[str, dict[str, sections.ColumnType]] = Field(min_length=1)
    plant: sections.Plant
    chain: sections.Chain
    rdb: sections.Rdb
    processors: dict[Name, sections.Processor] = {}
    replicas: dict[Name, sections.Rdb] = {}
    gateway: sections.Listener | None = None
    kdb: sections.Kdb | None = None
    console: sections.Console | None = None
    metrics: sections.TlsListener | None = None
    users: dict[Name, sections.Rights] = {}
    scheduler: SchedulerConfig
    jobs: dict[str, FolderConfig] = {}
    checks: list[Any] = []  # the scheduler checks each, so that a bad one stops no other
    alerts: AlertsConfig = AlertsConfig()
    _path: Path = PrivateAttr()

    @classmethod
    def at(cls, path: Path, settings: dict[str, Any]) -> Project:
        project = cls.model_validate(settings)
        project._path = path
        return project

    @model_validator(mode="before")
    @classmethod
    def _fill_in_ports(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if settings.get("format", CONFIG_FORMAT) != CONFIG_FORMAT:
            raise ValueError(f"format: this Tickplant reads {CONFIG_FORMAT}, not {settings['format']!r}")
        settings = {"plant": {}, "chain": {}, "rdb": {}, "scheduler": {}, **settings}
        base = settings["plant"].get("port") if isinstance(settings["plant"], dict) else None
        groups = [settings[name] for name in ("processors", "replicas") if type(settings.get(name)) is dict]
        named = enumerate((section for group in groups for section in group.values()), _FIRST_NAMED_OFFSET)
        for offset, section in [*((n, settings.get(name)) for name, n in PORT_OFFSETS.items()), *named]:
            if isinstance(section, dict):
                section.setdefault("port", (base if type(base) is int else PLANT_PORT) + offset)
        return settings

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        Tables().evolved(self.tables)
        for name in [*self.processors, *self.replicas]:
            if name in PORT_OFFSETS or (name in self.processors and name in self.replicas):
                raise ValueError(f"two processes are called {name!r}")
        if "owner" in self.users:
            raise ValueError("users.owner: that name is for whoever runs the stack")
        lists = {f"processors.{name}.subscriptions": p.subscriptions for name, p in self.processors.items()}
        for name, user in self.users.items():  # `read` may also name saved tables
            lists[f"users.{name}.publish"] = [table for table in user.publish if table != EVERY_TABLE]
        for key, tables in lists.items():
            for table in tables or ():
                if table not in self.tables:
                    raise ValueError(f"{key}: no table {table!r}{suggest(table, self.tables)}")
        taken: dict[str, str] = {}
        for name in self.listeners:
            if (other := taken.setdefault(self.address(name), name)) != name:
                raise ValueError(f"{other} and {name} both have port {self.listeners[name].port}")
        return self

    @property
    def path(self) -> Path:
        return self._path

    @property
    def root(self) -> Path:
        return self._path.parent

    def resolve(self, path: Path) -> Path:
        return self.root / path.expanduser()

    @property
    def data(self) -> Path:
        return self.resolve(self.directory)

    @property
    def database_path(self) -> Path:
        return self.data / "db"

    @property
    def users_file(self) -> Path:
        return self.data / "users.json"

    @property
    def mounts(self) -> list[Path]:
        return [self.resolve(path) for path in self.mount_paths]

    @property
    def schemas(self) -> dict[str, pa.Schema]:
        return {name: tick.schema(**columns) for name, columns in self.tables.items()}

    @property
    def listeners(self) -> dict[str, sections.Listener]:
        """Every process by name, each after those that it needs."""
        schedules = self.jobs or self.checks or self.alerts.email or self.alerts.webhook_env
        found = {
            **{"plant": self.plant, "chain": self.chain, "rdb": self.rdb},
            **self.replicas,
            **self.processors,
            "scheduler": sections.Listener(host=self.rdb.host, port=self.scheduler.port)
            if schedules
            else None,
            **{"gateway": self.gateway, "kdb": self.kdb, "console": self.console, "metrics": self.metrics},
        }
        return {name: listener for name, listener in found.items() if listener}

    def kind(self, name: str) -> str:
        return "processor" if name in self.processors else "replica" if name in self.replicas else name

    def listener(self, name: str) -> sections.Listener:
        if name not in self.listeners:
            raise tick.DataError(f"{self.path.name} has no process {name!r}{suggest(name, self.listeners)}")
        return self.listeners[name]

    def address(self, name: str) -> str:
        listener = self.listener(name)
        return f"{LOOPBACK if listener.host == '0.0.0.0' else listener.host}:{listener.port}"

    def url(self, name: str) -> str:
        secure = getattr(self.listener(name), "certificate", None)
        return f"{'https' if secure else 'http'}://{self.address(name)}"

    def source(self, name: str) -> str | None:
        """The process that one takes its rows from."""
        if name in self.processors:
            return self.processors[name].source
        return {"plant": None, "metrics": None, "console": "chain", "scheduler": "rdb"}.get(name, "plant")

    def key(self) -> tick.Key:
        return tick.Key.find()

    def database(self) -> hdb.Database:
        import hdb

        return hdb.Database(self.database_path, mounts=self.mounts)

    def connect(self) -> rtp.Client:
        import rtp

        return rtp.connect(self.address("rdb"))
