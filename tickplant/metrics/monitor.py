"""Asks every process of a project how it is, all at once, and waits for none that is frozen."""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from typing import Any

import psutil

import tick
from tick.net.connection import Connection
from tick.net.sockets import parse_address
from tickplant.config import Project
from tickplant.supervisor import records

ANSWER_WITHIN_S = 3.0
_RATE_OVER_S = 0.25
Status = dict[str, Any]


class Probe:
    """One process's status, fetched on a thread of its own."""

    def __init__(self, project: Project, name: str, key: tick.Key) -> None:
        self._kind, self._address, self._key = project.kind(name), project.address(name), key
        self._client: Any = None
        self._thread: threading.Thread | None = None
        self._answer: Status = {}

    def ask(self) -> None:
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._fetch, daemon=True)
            self._thread.start()

    def answer(self, deadline: float) -> Status:
        assert self._thread
        self._thread.join(max(0, deadline - time.monotonic()))
        if self._thread.is_alive():
            return {"healthy": False, "error": f"no answer in {ANSWER_WITHIN_S:g} s"}
        return self._answer

    def _fetch(self) -> None:
        try:
            self._answer = self._status() | {"at": time.monotonic()}
        except (tick.Error, OSError) as error:
            is_down = isinstance(error, ConnectionError)
            self._answer = {"healthy": False, "error": "not running" if is_down else str(error)}
            self._disconnect()

    def _status(self) -> Status:
        if self._kind in ("kdb", "console", "metrics"):
            socket.create_connection(parse_address(self._address), ANSWER_WITHIN_S).close()
            return {"healthy": True}
        self._client = self._client or self._connect()
        return self._client.call("status", 10) if self._kind == "gateway" else self._client.status()

    def _connect(self) -> Any:
        if self._kind in ("plant", "chain"):
            return tick.Control(self._address, key=self._key)
        if self._kind == "gateway":
            from tickplant.gateways.server import GatewayLink

            return Connection(self._address, self._key, GatewayLink)
        from rtp.queries.client import Client

        return Client(self._address, key=self._key)

    def _disconnect(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def close(self) -> None:
        if not (self._thread and self._thread.is_alive()):
            self._disconnect()


class Monitor:
    """Each process answers as much as `key` may know. Threads may share one."""

    def __init__(self, project: Project, key: tick.Key) -> None:
        self._project = project
        self._probes = {name: Probe(project, name, key) for name in project.listeners}
        self._earlier: dict[str, Status] = {}
        self._lock = threading.Lock()

    def sample(self) -> list[Status]:
        """A status for each process. Rates are over the time since the last sample."""
        with self._lock:
            for probe in self._probes.values():
                probe.ask()
            deadline = time.monotonic() + ANSWER_WITHIN_S
            found = {
                name: self._complete(name, probe.answer(deadline)) for name, probe in self._probes.items()
            }
        for status in found.values():
            if status["kind"] in ("chain", "rdb", "replica", "processor"):
                status["lag"] = _lag(status, found["plant"])
        return list(found.values())

    def _complete(self, name: str, answer: Status) -> Status:
        project, record = self._project, records.read(self._project, name)
        status: Status = {"error": None, **answer}
        if name == "kdb" and answer["healthy"]:
            status |= records.kdb_status(project)
        status |= {"name": name, "kind": project.kind(name), "address": project.address(name)}
        status |= {"source": project.source(name), "restarts": record.get("restarts"), "pid": None}
        if not status["healthy"]:
            status["error"] = record.get("error") or status["error"] or "unhealthy"
        if process := records.process_of(record):
            with contextlib.suppress(psutil.Error):
                status |= {"pid": process.pid, "resident_bytes": process.memory_info().rss}
                status["cpu_seconds"] = sum(process.cpu_times()[:2])
        if status.get("position"):
            status["index"] = tick.Position.parse(status["position"]).index
        status["rate"] = self._rate(name, status)
        status.pop("at", None)
        return status

    def _rate(self, name: str, status: Status) -> float | None:
        """Rows a second: those logged for the plant, and the log's rows passed for its readers."""
        count = status.get("rows" if name == "plant" else "index")
        earlier, now = self._earlier.get(name), status.get("at", 0)
        if count is None:
            self._earlier.pop(name, None)
            return None
        if earlier and now - earlier["at"] < _RATE_OVER_S:
            return earlier["rate"]
        rate = earlier and max(0, count - earlier["count"]) / (now - earlier["at"])
        self._earlier[name] = {"at": now, "count": count, "rate": rate}
        return rate  # type: ignore[return-value]

    def close(self) -> None:
        for probe in self._probes.values():
            probe.close()


def _lag(reader: Status, plant: Status) -> int | None:
    """Behind the plant's head: a reader itself knows only the last head that it heard of, or is frozen."""
    if "index" in reader and "index" in plant:
        return max(0, plant["index"] - reader["index"])
    role = "chain" if reader["kind"] == "chain" else "rdb"
    known_as = reader["name"] if reader["kind"] == "processor" else f"{role} {reader['address']}"
    lags = (each["lag"] for each in plant.get("subscribers", ()) if each["name"] == known_as)
    return max(lags, default=reader.get("lag"))
