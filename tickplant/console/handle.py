"""The console as a process, and the link that logs a user in to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tick.net.keys import Key
from tick.process.service import Listen, Service
from tickplant.config import Project
from tickplant.gateways.logins import password
from tickplant.gateways.tcp import TcpProcess

PURPOSE = "console"


def login_link(project: Project, key: Key) -> str:
    """The token follows a #, so it is in no request's line and no proxy's log."""
    url = project.url("console")
    if project.console and project.console.names:
        url = f"{url.partition(':')[0]}://{project.console.names[0]}"
        url += "" if ":" in project.console.names[0] else f":{project.console.port}"
    return f"{url}/#token={password(key, PURPOSE, dated=True)}"


class Console(TcpProcess):
    def __init__(self, project: Project, certificate: Any = None, **access: Any) -> None:
        self._require("bokeh", "console")
        super().__init__(certificate=certificate, **access)
        self._project = project

    def _service(self) -> Callable[[Listen], Service]:
        certificate, project = self._certificate, self._project

        def build(listen: Listen) -> Service:
            from tickplant.console.server import ConsoleService

            return ConsoleService(listen, certificate, project)

        return build
