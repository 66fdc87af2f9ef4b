"""The process that each section of tickplant.toml stands for."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import tick
import tickplant
from tick.process.handle import Process
from tick.values.schema import suggest
from tickplant.config import Project, sections
from tickplant.supervisor import records


def build(project: Project, name: str) -> Process:
    """Not yet started."""
    section: Any = project.listener(name)
    kind, plant = project.kind(name), project.address("plant")
    access = {"port": section.port, "host": section.host, "key": project.key(), "users": project.users_file}
    if certificate := getattr(section, "certificate", None):
        access["certificate"] = project.resolve(certificate)
    if kind == "plant":
        options = section.model_dump(exclude={"host", "port"})
        return tick.Tickerplant(
            tables=project.schemas, log_directory=project.data / "log", **options, **access
        )
    if kind == "chain":
        return tick.ChainedTickerplant(tickerplant=plant, interval=section.interval, **access)
    if kind in ("rdb", "replica", "processor"):
        return _query_server(project, name, section, access)
    if kind == "scheduler":
        return tickplant.Scheduler.of(project, host=section.host)
    if kind == "gateway":
        return tickplant.Gateway(tickerplant=plant, **access)
    if kind == "kdb":
        on_status = functools.partial(records.write_kdb_status, project)
        return tickplant.KdbListener(tickerplant=plant, zone=section.zone, on_status=on_status, **access)
    if kind == "console":
        from tickplant.console.handle import Console

        return Console(project, **access)
    from tickplant.metrics.prometheus import MetricsEndpoint

    return MetricsEndpoint(project, **access)


def _query_server(project: Project, name: str, section: sections.Rdb, access: dict[str, Any]) -> Process:
    import rtp

    place = name if name == "rdb" else f"{project.kind(name)}s.{name}"
    options = {"tickerplant": project.address(project.source(name) or ""), "memory": section.memory, **access}
    server: rtp.RDB | rtp.RTP
    if isinstance(section, sections.Processor):
        for key in ("state", "pre_processor", "post_processor", "on_end_of_day"):
            if text := getattr(section, key):
                options[key] = _function(text, f"{place}.{key}")
        server = rtp.RTP(
            name,
            timers={every: _function(text, f"{place}.timers") for every, text in section.timers.items()},
            state_directory=project.data / "state",
            **section.model_dump(include={"subscriptions", "keep", "reset", "on_error"}),
            **options,
        )
    else:
        server = rtp.RDB(
            database=project.database_path, write=name == "rdb", mounts=project.mounts, **options
        )
    for api, text in section.apis.items():
        server.register_api(api, _function(text, f"{place}.apis.{api}"))
    return server


def _function(text: str, key: str) -> Callable[..., Any]:
    try:
        function = pkgutil.resolve_name(text)
    except Exception as error:  # anything that the user's module raises
        missing = isinstance(error, AttributeError) and error.obj is not None
        hint = suggest(error.name, [n for n in dir(error.obj) if n[0] != "_"]) if missing else ""  # type: ignore[attr-defined]
        raise tick.DataError(f"{key}: cannot load {text!r}: {type(error).__name__}: {error}{hint}") from None
    if not callable(function):
        raise tick.DataError(f"{key}: {text!r} is not a function")
    return function
