"""Projects on free ports, and small clients of the gateway, the kdb+ listener and the console."""

import contextlib
import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import msgpack
import zmq
from websockets.sync.client import connect

from tickplant.console.handle import login_link
from tickplant.gateways.logins import password

ROOT = Path(__file__).parents[3]
NODE_EXAMPLE = ROOT / "examples" / "node"
ENVIRONMENT = {"PYTHONPATH": str(ROOT), "COLUMNS": "120"}
_PORTS = 16
_claims = []


def free_ports():
    """The first of a run of ports. They lie below those that the system hands out; the last stays bound,
    so that no other test takes the run."""
    for base in range(21_000, 30_000, _PORTS):
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            claim = socket.create_server(("127.0.0.1", base + _PORTS - 1))
            _claims.append(claim)
            for port in range(base, base + _PORTS - 1):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return base
    raise RuntimeError("no ports are free")


def command(*arguments):
    return [sys.executable, "-m", "tickplant", *map(str, arguments)]


def cli(*arguments, code=0, prefix=(), **options):
    """Its output, or for a failure its message."""
    done = subprocess.run(
        [*prefix, *command(*arguments)],
        capture_output=True,
        text=True,
        env=os.environ | ENVIRONMENT,
        **options,
    )
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + (done.stderr if code else "")


class GatewayClient:
    def __init__(self, address, key):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.linger, self.socket.rcvtimeo = 0, 60_000
        self.socket.connect(f"tcp://{address}")
        self.socket.send(b"")
        self.greeting = self.ask("login", **key.prove(self.receive()["nonce"]))

    def send(self, op, **fields):
        self.socket.send(msgpack.packb({"op": op, **fields}))

    def receive(self):
        while (message := msgpack.unpackb(self.socket.recv()))["op"] == "probe":
            pass
        return message

    def ask(self, op, **fields):
        self.send(op, **fields)
        return self.receive()

    def next_rows(self):
        while not (found := [event for event in self.ask("next")["events"] if "table" in event]):
            pass
        return found[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.send("bye")
        self.socket.close(100)


def kdb_login(project, name, key):
    import kola

    host, port = project.address("kdb").split(":")
    return kola.Q(host, int(port), name, password(key, "kdb"), timeout=60)


class RawKdb:
    """For messages that kola cannot make."""

    def __init__(self, address, login, wrap=lambda stream: stream):
        host, port = address.split(":")
        self.socket = wrap(socket.create_connection((host, int(port)), 60))
        self.socket.sendall(login.encode() + b"\3\0")
        self.file = self.socket.makefile("rb")
        self.admitted = self.file.read(1) == b"\3"

    def receive(self):
        header = self.file.read(8)
        return header and header + self.file.read(struct.unpack("<I", header[4:])[0] - 8)

    def ask(self, message):
        self.socket.sendall(message)
        return self.receive()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()


@contextlib.contextmanager
def console_page(project, key=None, token=None, **options):
    """Gives a function that asks for a view."""
    with connect(f"ws://{project.address('console')}/socket", proxy=None, **options) as page:
        count = 0

        def ask(view, **arguments):
            nonlocal count
            page.send(json.dumps({"id": (count := count + 1), "view": view, **arguments}))
            return ask.next()

        def next_answer():
            while (answer := json.loads(page.recv(60)))["id"] != count:
                pass
            return answer

        ask.next = next_answer
        if key or token:
            ask("login", token=token or login_link(project, key).partition("token=")[2])
        yield ask
