"""Servers, helper processes and meters for the streaming jobs. Every server listens on loopback only."""

import contextlib
import importlib.util
import multiprocessing
import os
import shutil
import socket
import subprocess
import tempfile
import time

import numpy as np
import psutil

import tick
from tickplant.market import Market
from tickplant.testing import wait_until

TABLES = {
    "trade": tick.schema(time="timestamp", sym="symbol", price="float64", size="int64"),
    "quote": tick.schema(time="timestamp", sym="symbol", bid="float64", ask="float64"),
}
ROW_BYTES = 32


def trades(rows, symbols=2_000):
    """NumPy columns with text symbols, and no time."""
    quotes = Market(symbols).step(rows)["quote"]
    return {"sym": quotes["sym"], "price": quotes["bid"], "size": quotes["bid_size"].astype(np.int64)}


def cut(columns, rows):
    return [
        {name: c[at : at + rows] for name, c in columns.items()} for at in range(0, len(columns["sym"]), rows)
    ]


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def _server(program, client_module, arguments):
    """Gives (port, pid), or None if the peer is not installed."""
    path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    if not (path and importlib.util.find_spec(client_module)):
        yield None
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        server = subprocess.Popen(
            [path, *arguments(port, folder)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            wait_until(lambda: _accepts(port))
            yield port, server.pid
        finally:
            server.kill()
            server.wait()


def redis_server(fsync="everysec"):
    durability = [
        "--appendonly",
        "yes",
        "--appendfsync",
        fsync,
        "--save",
        "",
        "--auto-aof-rewrite-percentage",
        "0",
    ]
    return _server(
        "redis-server",
        "redis",
        lambda port, folder: ["--bind", "127.0.0.1", "--port", str(port), "--dir", folder, *durability],
    )


def nats_server():
    return _server(
        "nats-server", "nats", lambda port, folder: ["-a", "127.0.0.1", "-p", str(port), "-js", "-sd", folder]
    )


@contextlib.contextmanager
def consumer(function, *arguments):
    """Runs `function(pipe, *arguments)` in a process. It sends once when ready, and then its result."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=function, args=(theirs, *arguments))
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield ours, process.pid
    finally:
        process.kill()
        process.join()


def cpu_seconds(*pids):
    """From the scheduler's own count where there is one: clock ticks are too coarse for a short run."""
    if not os.path.exists("/proc/self/schedstat"):
        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)
    total = 0
    for pid in pids:
        for thread in psutil.Process(pid).threads():
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread.id}/schedstat") as file:
                total += int(file.read().split()[0])
    return total / 1e9


def megabytes(pid):
    """Memory that is the process's own: mapped files can be dropped at any time."""
    memory = psutil.Process(pid).memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6


def disk_bytes_a_second(size=512 << 20):
    block = os.urandom(4 << 20)
    with tempfile.TemporaryFile(buffering=0) as file:
        began = time.perf_counter()
        for _ in range(size // len(block)):
            file.write(block)
        os.fsync(file.fileno())
        return size / (time.perf_counter() - began)
