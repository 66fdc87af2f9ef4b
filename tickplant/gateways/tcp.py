"""Listening for clients that cannot speak CURVE. Beyond loopback they get TLS."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from tick.errors import DataError, Error
from tick.net.keys import Key, KeyPath
from tick.net.sockets import LOOPBACK, allow_many_sockets, is_loopback
from tick.process.handle import Process, absolute
from tick.process.service import Listen

MAX_CONNECTIONS = 250
LOGIN_TIMEOUT_S = 10
_FINISH_S = 20


class TcpProcess(Process):
    """`certificate` is a PEM file with a certificate and its private key."""

    def __init__(
        self,
        port: int,
        host: str,
        key: Key | KeyPath | None,
        users: KeyPath | None,
        certificate: str | os.PathLike[str] | None,
    ) -> None:
        super().__init__(port, host, key, users)
        self._certificate = absolute(certificate) if certificate else None

    def _require(self, module: str, extra: str) -> None:
        if not find_spec(module):
            raise Error(f"the {self._label()} needs {module}: pip install 'tickplant[{extra}]'")


class Port:
    def __init__(self, listen: Listen, certificate: str | None) -> None:
        allow_many_sockets()
        self.tls = _tls(certificate) if certificate else None
        try:
            host = socket.gethostbyname(listen.host)
            if not (self.tls or is_loopback(host)):
                raise DataError(
                    f"host {listen.host} needs a certificate, or logins would travel in the clear"
                )
            self.socket = socket.create_server((host, listen.port), backlog=MAX_CONNECTIONS)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise Error(f"port {listen.port} is in use") from None
            raise Error(f"cannot listen on {listen.host}:{listen.port}: {error}") from None
        self.address = f"{LOOPBACK if host == '0.0.0.0' else host}:{self.socket.getsockname()[1]}"
        self.threads: list[threading.Thread] = []

    def serve(self, talk: Callable[[socket.socket], Any], stopping: Callable[[], bool]) -> None:
        """Gives each connection a thread, and at the end some time to finish."""
        self.socket.settimeout(0.25)
        while not stopping():
            self.threads = [thread for thread in self.threads if thread.is_alive()]
            with contextlib.suppress(TimeoutError, ConnectionError):
                peer, _ = self.socket.accept()
                if len(self.threads) >= MAX_CONNECTIONS:
                    peer.close()
                else:
                    self.threads.append(threading.Thread(target=self._run, args=(talk, peer), daemon=True))
                    self.threads[-1].start()
        self.socket.close()
        deadline = time.monotonic() + _FINISH_S
        for thread in self.threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _run(self, talk: Callable[[socket.socket], Any], peer: socket.socket) -> None:
        with contextlib.suppress(OSError), peer:
            peer.settimeout(LOGIN_TIMEOUT_S)
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            with self.tls.wrap_socket(peer, server_side=True) if self.tls else peer as stream:
                talk(stream)


def _tls(certificate: str) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, password="")
    except OSError as error:
        raise DataError(f"{certificate} must be a PEM file with a certificate and its key: {error}") from None
    return context
