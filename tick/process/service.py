"""The inside of a service's process."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import logging
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Protocol

from tick.errors import Error, describe
from tick.net.keys import Key, KeyRing

_ORPHAN_GRACE_S = 5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Listen(NamedTuple):
    host: str
    port: int
    key: Key
    users: Any

    def keys(self) -> KeyRing:
        return KeyRing(self.key, self.users)


class Service(Protocol):
    address: str
    stopping: bool

    def serve(self) -> None:
        """Returns soon after `stopping` is set, having finished what it took."""

    def status(self) -> dict[str, Any]:
        """Called from another thread."""


def serve_until_signalled(service: Service) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(service, "stopping", True))
    _keep_freed_buffers()
    gc.freeze()  # a full collection over numba's objects would stall the loop for 100 ms
    service.serve()


def _keep_freed_buffers() -> None:
    """By default glibc hands each large buffer back, and the next one pays a page fault for every 4 KiB."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        libc.mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 24 << 20)


def run_child(pipe: Connection) -> None:
    logging.basicConfig(format=f"{sys.argv[2]}: %(message)s")
    parent = os.getppid()
    try:
        build, listen = pickle.loads(pipe.recv_bytes())
        service = build(listen)
    except Exception as error:
        if not isinstance(error, Error | OSError):
            traceback.print_exc()
        with contextlib.suppress(OSError):
            pipe.send((0, describe(error)))
        _exit(1)
    signal.signal(signal.SIGTERM, lambda *_: setattr(service, "stopping", True))
    threading.Thread(target=_answer_parent, args=(pipe, service, parent), daemon=True).start()
    try:
        serve_until_signalled(service)
    except Error as error:
        logging.getLogger("tick").error("%s", error)
        _exit(1)
    except BaseException:
        traceback.print_exc()
        _exit(1)
    _exit(0)


def _exit(code: int) -> None:
    """At once: a thread stuck in a user's function must not keep the process alive."""
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)


def _answer_parent(pipe: Connection, service: Service, parent: int) -> None:
    with contextlib.suppress(EOFError, OSError):
        pipe.send((0, {"result": service.address}))
        calls = 0
        while os.getppid() == parent:  # the pipe alone stays open in the parent's forks
            if pipe.poll(1):
                method, arguments = pipe.recv()
                calls += 1
                try:
                    outcome = {"result": getattr(service, method)(*arguments)}
                except Exception as error:
                    outcome = describe(error)
                pipe.send((calls, outcome))
    service.stopping = True
    time.sleep(_ORPHAN_GRACE_S)
    _exit(1)
