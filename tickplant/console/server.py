"""The console's process. HTTP serves only the page's own files; all data goes over one websocket."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tornado import httpserver, web, websocket

import tick
from tick.net.server import MALFORMED
from tick.process.service import Listen
from tickplant.config import Project
from tickplant.console import views
from tickplant.console.sessions import Sessions
from tickplant.gateways.logins import Gate
from tickplant.gateways.tcp import LOGIN_TIMEOUT_S, Port

MAX_PAGES = 100
MAX_REQUEST_BYTES = 1 << 20
_RETRY_S = 2
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class ConsoleService:
    def __init__(self, listen: Listen, certificate: str | None, project: Project) -> None:
        os.nice(10)  # ticks come before pictures of them
        self.project, self.sessions = project, Sessions(Gate(listen.key, listen.users))
        self._port = Port(listen, certificate)
        self.address, self.stopping = self._port.address, False
        names = [listen.host, "localhost", "127.0.0.1", *(project.console.names if project.console else ())]
        self.names = {name.partition(":")[0].lower() for name in names}
        self.pages: set[Page] = set()

    def serve(self) -> None:
        asyncio.run(self._serve())

    async def _serve(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * MAX_PAGES))
        bokeh = Path(getattr(find_spec("bokeh"), "origin", "")).parent / "server" / "static" / "js"
        routes: list[Any] = [
            (r"/socket", Page),
            (r"/bokeh/(bokeh(?:-api)?\.min\.js)", Files, {"path": bokeh}),
            (
                r"/([\w./]*)",
                Files,
                {"path": Path(__file__).with_name("static"), "default_filename": "index.html"},
            ),
        ]
        application = web.Application(
            routes,
            service=self,
            log_function=lambda _: None,
            websocket_max_message_size=MAX_REQUEST_BYTES,
        )
        server = httpserver.HTTPServer(
            application, ssl_options=self._port.tls, max_body_size=0, idle_connection_timeout=60
        )
        self._port.socket.setblocking(False)
        server.add_socket(self._port.socket)
        while not self.stopping:
            await asyncio.sleep(0.5)
            for page in list(self.pages):
                page.check_login()
        server.stop()
        for page in list(self.pages):
            page.close()
            page.on_close()
        await asyncio.sleep(0)

    def status(self) -> dict[str, Any]:
        return {"role": "console", "healthy": True, "error": None, "clients": len(self.pages)}


class Guarded(web.RequestHandler):
    def prepare(self) -> None:
        if self.request.host_name not in self.settings["service"].names:  # as after DNS rebinding
            self.set_status(403)
            raise web.Finish("This host name is not in the console's `names`.\n")

    def set_default_headers(self) -> None:
        self.set_header("Content-Security-Policy", _POLICY)
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Referrer-Policy", "no-referrer")
        self.set_header("Cache-Control", "no-cache")


class Files(Guarded, web.StaticFileHandler):
    pass


class Page(Guarded, websocket.WebSocketHandler):
    """A request is `{id, view, ...arguments}`. A page has one watch at a time, which answers repeatedly."""

    def check_origin(self, origin: str) -> bool:
        return origin.partition("://")[2].lower() == self.request.host.lower()

    def open(self, *_: str, **__: str) -> None:
        self._service: ConsoleService = self.settings["service"]
        self._session, self._login_due = "", asyncio.get_running_loop().time() + LOGIN_TIMEOUT_S
        self._watch: object = None
        self._tasks: set[asyncio.Task[None]] = set()
        if len(self._service.pages) >= MAX_PAGES:
            self.close(1013, f"the console is at its limit of {MAX_PAGES} open pages")
        else:
            self._service.pages.add(self)

    def on_close(self) -> None:
        self._watch = None
        self._service.pages.discard(self)

    def check_login(self) -> None:
        if self._session or asyncio.get_running_loop().time() > self._login_due:
            try:
                self._service.sessions.find(self._session)
            except tick.NotAuthorised as error:
                self._refuse(error)

    def _refuse(self, error: tick.Error) -> None:
        self._watch = None
        self.close(4401, str(error))

    async def on_message(self, message: str | bytes) -> None:
        sessions = self._service.sessions
        try:
            arguments = json.loads(message)
            number, view = arguments.pop("id"), arguments.pop("view")
            if view == "login":
                session = sessions.open(arguments["token"]) if "token" in arguments else arguments["session"]
                user = sessions.find(session).user
                self._session = session
                return await self._send(number, result={"session": session, "user": user.name})
            if view == "logout":
                sessions.close(self._session)
            reader = views.Views(self._service.project, sessions.find(self._session))
            if view in views.WATCHES:
                self._start(self._follow(number, getattr(reader, view), arguments, views.WATCHES[view]))
            elif view in views.QUESTIONS:
                self._start(self._answer(number, getattr(reader, view), arguments))
            elif view == "unwatch":
                self._watch = None
            else:
                raise ValueError
        except tick.NotAuthorised as error:
            self._refuse(error)
        except MALFORMED:
            self.close(1008, "a malformed request")

    def _start(self, work: Any) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _send(self, number: int, **outcome: Any) -> None:
        """Returns once the browser has taken it, so nothing queues for a slow one."""
        with contextlib.suppress(websocket.WebSocketClosedError):
            await self.write_message(json.dumps({"id": number, **outcome}, default=str))

    async def _answer(self, number: int, view: Any, arguments: dict[str, Any]) -> None:
        try:
            if len(self._tasks) > views.MAX_AT_ONCE:
                raise tick.Error(f"a page may have at most {views.MAX_AT_ONCE} requests running")
            await self._send(number, result=await asyncio.to_thread(view, **arguments))
        except (tick.Error, OSError, *MALFORMED) as error:
            await self._send(number, error=str(error))

    async def _follow(self, number: int, view: Any, arguments: dict[str, Any], every_s: float) -> None:
        self._watch = mine = object()
        while len(self._tasks) > views.MAX_AT_ONCE and self._watch is mine:
            await asyncio.sleep(every_s)
        while self._watch is mine:
            try:
                updates: Iterator[Any]
                with contextlib.closing(view(**arguments)) as updates:
                    while (
                        self._watch is mine
                        and (update := await asyncio.to_thread(next, updates, False)) is not False
                    ):
                        if update is not None and self._watch is mine:
                            await self._send(number, result=update)
                        await asyncio.sleep(every_s)
            except (tick.Error, OSError, *MALFORMED) as error:
                await self._send(number, error=str(error))
                await asyncio.sleep(_RETRY_S)
