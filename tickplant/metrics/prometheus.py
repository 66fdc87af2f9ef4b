"""The counters in Prometheus's format, for a scraper that has an administrator's password."""

from __future__ import annotations

import functools
import socket
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from tick.errors import NotAuthorised
from tick.process.service import Listen, Service
from tickplant.config import Project
from tickplant.gateways.logins import Gate
from tickplant.gateways.tcp import Port, TcpProcess
from tickplant.metrics.monitor import Monitor, Status

# Each metric's name, its field in a status, and its help. A name that ends in _total is a counter.
METRICS = [
    ("healthy", "healthy", "1 if the process answers and reports no fault"),
    ("position", "index", "Rows and events of the log that it has passed"),
    ("lag", "lag", "Rows and events that it is behind the log's head"),
    ("unsynced", "unsynced", "Rows and events logged but not yet synced"),
    ("rows_total", "logged_rows", "Rows logged since the plant started"),
    ("records_total", "records", "Records logged, or kdb+ updates taken"),
    ("duplicates_total", "duplicates", "Records sent again, and not logged again"),
    ("refusals_total", "refusals", "Logins, records and requests refused"),
    ("dropped_total", "dropped", "Async calls that the kdb+ listener dropped"),
    ("syncs_total", "syncs", "Syncs of the log"),
    ("sync_seconds_total", "sync_seconds", "Time spent syncing the log"),
    ("deliveries_total", "deliveries", "Deliveries made by the chain"),
    ("queries_total", "queries", "Requests answered"),
    ("clients", "clients", "Clients connected"),
    ("table_bytes", "memory_bytes", "Memory that today's tables take"),
    ("resident_bytes", "resident_bytes", "Resident memory"),
    ("cpu_seconds_total", "cpu_seconds", "CPU time"),
    ("restarts_total", "restarts", "Restarts by the supervisor"),
]


class Families:
    def __init__(self, statuses: list[Status]) -> None:
        self._plant = statuses[0]
        self._statuses = [self._plant | {"logged_rows": self._plant.get("rows")}, *statuses[1:]]

    def collect(self) -> Iterator[Metric]:
        for name, field, text in METRICS:
            kind: Any = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"tickplant_{name}", text, labels=["process"])
            for status in self._statuses:
                if isinstance(status.get(field), int | float):
                    family.add_metric([status["name"]], status[field])
            yield family
        lags = GaugeMetricFamily(
            "tickplant_subscriber_lag", "A subscriber's lag", labels=["subscriber", "user"]
        )
        by_lag = sorted(self._plant.get("subscribers", ()), key=lambda reader: reader["lag"])
        for labels, lag in {(r["name"], r["user"]): r["lag"] for r in by_lag}.items():  # the worst of a name
            lags.add_metric(labels, lag)
        yield lags


class MetricsService:
    def __init__(self, listen: Listen, certificate: str | None, project: Project) -> None:
        self.gate, self.monitor = Gate(listen.key, listen.users), Monitor(project, listen.key)
        self._port = Port(listen, certificate)
        self.address, self.stopping = self._port.address, False

    def serve(self) -> None:
        self._port.serve(self._talk, lambda: self.stopping)

    def _talk(self, peer: socket.socket) -> None:
        Scrape(peer, peer.getpeername(), self)  # type: ignore[arg-type]

    def status(self) -> dict[str, Any]:
        return {"role": "metrics", "healthy": True, "error": None}


class Scrape(BaseHTTPRequestHandler):
    server: Any

    def do_GET(self) -> None:
        password = self.headers.get("Authorization", "").partition(" ")[2]
        try:
            self.server.gate.check(password, "metrics").user.require_admin("read the metrics")
        except NotAuthorised as error:
            return self._reply(HTTPStatus.UNAUTHORIZED, f"{error}\n".encode())
        if self.path.partition("?")[0] != "/metrics":
            return self._reply(HTTPStatus.NOT_FOUND, b"the metrics are at /metrics\n")
        return self._reply(HTTPStatus.OK, generate_latest(Families(self.server.monitor.sample())))  # type: ignore[arg-type]

    def _reply(self, status: HTTPStatus, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE_LATEST)
        self.send_header("Content-Length", str(len(body)))
        if status == HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", "Bearer")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


class MetricsEndpoint(TcpProcess):
    def __init__(self, project: Project, certificate: Any = None, **access: Any) -> None:
        super().__init__(certificate=certificate, **access)
        self._project = project

    def _service(self) -> Callable[[Listen], Service]:
        return functools.partial(MetricsService, certificate=self._certificate, project=self._project)
