"""The sections of tickplant.toml. Paths are relative to that file."""

# ruff: noqa: RUF012  (pydantic copies defaults)
from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from tick.net.sockets import LOOPBACK
from tick.plant.calendar import Calendar
from tick.values import schema
from tickplant.settings import Duration, Memory, Settings, Zone


def _roll_time(text: str) -> str:
    Calendar(text)
    return text


def _column_type(kind: str) -> str:
    if kind not in schema.TYPES:
        raise ValueError(f"unknown type {kind!r}{schema.suggest(kind, schema.TYPES)}")
    return kind


def _function(text: str) -> str:
    module, _, name = text.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), *name.split(".")]):
        raise ValueError(f"{text!r} must be written as 'module:function'")
    return text


ColumnType = Annotated[str, AfterValidator(_column_type)]
Function = Annotated[str, AfterValidator(_function)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]{0,63}$")]


class Listener(Settings):
    host: str = LOOPBACK
    port: int = Field(gt=0, lt=65_536, strict=True)


class Plant(Listener):
    roll_at: Annotated[str, AfterValidator(_roll_time)] = "00:00 UTC"
    close_timeout: Duration = "30s"
    keep_days: int | None = Field(None, ge=0)


class Chain(Listener):
    interval: Duration = "100ms"


class Rdb(Listener):
    memory: Memory | None = None
    apis: dict[str, Function] = {}


class Processor(Rdb):
    source: Literal["chain", "plant"] = "chain"
    subscriptions: list[str] | None = None
    state: Function = "builtins:dict"
    pre_processor: Function | None = None
    post_processor: Function | None = None
    on_end_of_day: Function | None = None
    timers: dict[Duration, Function] = {}
    keep: bool = True
    reset: Literal["daily", "never"] = "daily"
    on_error: Literal["halt", "skip"] = "halt"


class TlsListener(Listener):
    certificate: Path | None = None


class Kdb(TlsListener):
    zone: Zone = "UTC"


class Console(TlsListener):
    names: list[str] = []


class Rights(Settings):
    read: list[str] = []
    publish: list[str] = []
    admin: bool = Field(False, strict=True)
