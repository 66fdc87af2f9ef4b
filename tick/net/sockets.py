"""The ZeroMQ sockets under servers and links.

No socket sets HEARTBEAT_IVL, which can abort the process: heartbeats are ordinary messages.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import ipaddress
import resource
import socket
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from tick.errors import DataError, Error, NotAuthorised, Unreachable
from tick.net import shortcut, wire
from tick.net.keys import Key, KeyRing

LOOPBACK = "127.0.0.1"
# The backend's methods and plain integers skip Python wrappers that cost as much as the calls.
_Backend: Any = zmq.backend.Socket
_send, _recv, _get = _Backend.send, _Backend.recv, _Backend.get
_EVENTS, _POLLIN, _RCVMORE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.RCVMORE)
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
_SHARE_FROM_BYTES = 64 << 10
_QUEUED_MESSAGES = 32
_CONNECT_TIMEOUT_S = 5

# Unlike os.sched_yield before Python 3.13, this lets other threads have the GIL.
yield_core = ctypes.CDLL(None).sched_yield


def parse_address(address: str) -> tuple[str, int]:
    host, _, port = str(address).removeprefix("tcp://").rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 65_536:
        raise DataError(f"{address!r} is not an address; write it as 'host:port'")
    try:
        return socket.gethostbyname(host or LOOPBACK), int(port)
    except (OSError, UnicodeError):
        raise Unreachable(f"the host of {address} is unknown") from None


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback


def allow_many_sockets() -> None:
    """The usual limits on open files and ZeroMQ sockets are below what MAX_CONNECTIONS needs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8 * wire.MAX_CONNECTIONS)), hard))
    zmq.Context.instance().set(zmq.MAX_SOCKETS, 4 * wire.MAX_CONNECTIONS)


def wait_readable(sources: list[Any], timeout_s: float) -> list[Any]:
    """Those of the sockets and descriptors that have input."""
    milliseconds = int(min(timeout_s, 60) * 1_000 + 0.999) if timeout_s > 0 else 0
    return [source for source, _ in zmq.zmq_poll([(source, _POLLIN) for source in sources], milliseconds)]


class Dealer:
    """A client's socket. Anywhere but on loopback it uses CURVE."""

    def __init__(self, address: str, key: Key, must_answer: bool = True) -> None:
        self.address, self._key = address, key
        self._host, self._port = parse_address(address)
        self.is_local = is_loopback(self._host)
        self._monitor: zmq.Socket[bytes] | None = None
        self._shortcut: socket.socket | None = None
        self._ticket = b""
        if must_answer:
            self.require_listener()
        self._open()

    def require_listener(self) -> None:
        """ZeroMQ would retry in silence."""
        try:
            socket.create_connection((self._host, self._port), _CONNECT_TIMEOUT_S).close()
        except OSError as error:
            raise Unreachable(f"nobody is listening at {self.address}: {error.strerror or error}") from None

    def _open(self) -> None:
        dealer: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self.socket = dealer
        dealer.linger = 0
        dealer.immediate = 1  # nothing waits for a connection: the link resends what matters
        dealer.probe_router = 1  # each connection opens with an empty message
        dealer.sndhwm = 0  # a publisher's window is the bound
        dealer.reconnect_ivl = 50
        if not self.is_local:
            dealer.curve_serverkey = (self._key.server or self._key.public).encode()
            dealer.curve_publickey, dealer.curve_secretkey = self._key.public.encode(), self._key.curve_secret
            refusals = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
            self._monitor = dealer.get_monitor_socket(refusals | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL)
        dealer.connect(f"tcp://{self._host}:{self._port}")

    def refusal(self, first_login: bool) -> NotAuthorised | None:
        """CURVE turns a wrong key away before any message can say so."""
        while self._monitor and self._monitor.poll(0):
            event = recv_monitor_message(self._monitor)["event"]
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH or first_login:
                return NotAuthorised(f"not authorised: {self.address} does not accept this key")
        return None

    def is_beside(self, welcome: dict[str, Any]) -> bool:
        """Whether the plant is on this host, with no chain, proxy or tunnel in between."""
        return self.is_local and welcome.get("port") == self._port

    def on_welcome(self, welcome: dict[str, Any]) -> None:
        self._close_shortcut()
        if welcome.get("shortcut") and "ticket" in welcome and self.is_beside(welcome):
            self._shortcut, self._ticket = shortcut.connect(welcome["shortcut"]), welcome["ticket"]

    def _close_shortcut(self) -> None:
        if self._shortcut:
            self._shortcut.close()
            self._shortcut = None

    def send(self, message: bytes) -> None:
        if self._shortcut and 0 < len(message) <= shortcut.MAX_RECORD_BYTES and message[0] == wire.RECORD:
            try:
                self._shortcut.send(self._ticket + message)
                return
            except OSError:
                pass  # it is full, or the plant has gone
        try:  # noqa: SIM105  (suppress costs a microsecond)
            _send(self.socket, message, _NOBLOCK, len(message) < _SHARE_FROM_BYTES)
        except zmq.Again:
            pass

    def receive(self) -> bytes | None:
        return _recv(self.socket) if _get(self.socket, _EVENTS) & _POLLIN else None

    def reconnect(self) -> None:
        self.close()
        self._open()

    def close(self, linger_ms: int = 0) -> None:
        self._close_shortcut()
        if self._monitor:
            self.socket.disable_monitor()
            self._monitor.close(0)
            self._monitor = None
        self.socket.close(linger_ms)


class Router:
    """A server's socket. It always listens on loopback, and with CURVE on any other `host`."""

    def __init__(self, host: str, port: int, keys: KeyRing) -> None:
        self._context = zmq.Context()
        self._authenticator: Any = None
        self.socket = router = self._context.socket(zmq.ROUTER)
        self.descriptor: Any = router.getsockopt(
            zmq.FD
        )  # signals a change, so ask `has_input` before waiting on it
        router.linger = 0
        router.router_mandatory = 1
        router.sndhwm = router.rcvhwm = _QUEUED_MESSAGES
        router.maxmsgsize = wire.MAX_MESSAGE_BYTES
        router.backlog = wire.MAX_CONNECTIONS
        try:
            host = socket.gethostbyname(host)
            router.bind(f"tcp://{host if is_loopback(host) else LOOPBACK}:{port or '*'}")
            self.port = int(router.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
            if not is_loopback(host):
                self._listen_with_curve(host, keys)
        except (zmq.ZMQError, OSError) as error:
            self.close()
            in_use = error.errno == errno.EADDRINUSE
            raise Error(
                f"port {port} is in use" if in_use else f"cannot listen on {host}:{port}: {error}"
            ) from None
        self.address = f"{LOOPBACK if host == '0.0.0.0' else host}:{self.port}"

    def _listen_with_curve(self, host: str, keys: KeyRing) -> None:
        import psutil
        from zmq.auth.thread import ThreadAuthenticator

        class KnownKeys:
            def callback(self, domain: str, public: bytes) -> bool:
                return any(user.public == public.decode() for user in keys.current().values())

        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.start()
        self._authenticator.configure_curve_callback("*", KnownKeys())
        self.socket.curve_secretkey = keys.owner_key.curve_secret  # options hold for later binds only
        self.socket.curve_server = True
        interfaces = (entry for entries in psutil.net_if_addrs().values() for entry in entries)
        every = {entry.address for entry in interfaces if entry.family == socket.AF_INET}
        for address in every if host == "0.0.0.0" else {host}:
            if not is_loopback(address):
                self.socket.bind(f"tcp://{address}:{self.port}")

    def has_input(self) -> int:
        return _get(self.socket, _EVENTS) & _POLLIN

    def receive(self) -> tuple[bytes, Any] | None:
        """A peer and its message. A large record is a writable view of ZeroMQ's own buffer."""
        router = self.socket
        if not self.has_input():
            return None
        peer, frame = _recv(router), _recv(router, 0, False)
        while _get(router, _RCVMORE):
            _recv(router)
        view = frame.buffer
        return peer, view if len(view) >= _SHARE_FROM_BYTES and view[0] == wire.RECORD else view.tobytes()

    def send(self, peer: bytes, message: Any) -> bool:
        try:
            _send(self.socket, peer, _MORE)
        except zmq.ZMQError as error:
            return error.errno == errno.EAGAIN
        _send(self.socket, message, _NOBLOCK, len(message) < _SHARE_FROM_BYTES)
        return True

    def close(self) -> None:
        if self._authenticator:
            with contextlib.suppress(zmq.ZMQError):
                self._authenticator.stop()
        self.socket.close(200)
        self._context.destroy(0)
