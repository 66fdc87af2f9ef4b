"""A processor's round trip, and fan-out through the chain."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

import rtp
import tick
from bench.report import Result
from bench.streaming import harness
from tickplant import demo

# Deephaven and csp need an older pyarrow, so `make bench` gives them an environment of their own.
PEERS_PYTHON = Path(
    os.environ.get("PEERS_PYTHON") or Path(sys.prefix).with_name(".venv-peers") / "bin" / "python"
)
TABLES = {"trade": harness.TABLES["trade"], "aggregate": demo.TABLES["aggregate"]}


def peer_rate(name, columns, rows):
    """Millions of rows a second, with the peer's answer checked; None if it is not installed."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/trades.npz", **columns)
        command = [
            PEERS_PYTHON,
            Path(__file__).with_name("peer_ranges.py"),
            name,
            f"{folder}/trades.npz",
            str(rows),
        ]
        if not PEERS_PYTHON.exists() or subprocess.run(command, cwd=folder, capture_output=True).returncode:
            return None
        answer = json.loads(Path(folder, "answer.json").read_text())
    assert answer["spread"] == np.ptp(columns["price"][:rows][columns["sym"][:rows] == "AAPL"])
    return rows / answer["seconds"] / 1e6


def running_ranges(scale):
    columns = harness.trades(1_000_000)
    pieces, fifth, rates = harness.cut(columns, 1_000), max(1, int(20 * scale)), []
    with (
        tempfile.TemporaryDirectory() as folder,
        tick.Tickerplant(0, tables=TABLES, log_directory=folder) as plant,
        tick.ChainedTickerplant(0, tickerplant=plant.address) as chain,
        rtp.RTP(
            "ranges",
            tickerplant=chain.address,
            subscriptions=["trade"],
            keep=False,
            state=demo.price_ranges,
            post_processor=demo.aggregate,
        ) as ranges,
        tick.Publisher(plant.address) as feed,
    ):
        for _ in range(5):
            began = time.perf_counter()
            for piece in pieces * fifth:
                feed.publish("trade", piece)
            feed.flush()
            ranges.drain()
            rates.append(fifth / (time.perf_counter() - began))
        with tick.Subscriber(plant.address, "aggregate", "AAPL", conflate=True) as subscriber:
            assert subscriber.poll(60)[1]["spread_px"][0] == np.ptp(
                columns["price"][columns["sym"] == "AAPL"]
            )
    peers = {
        "Deephaven": peer_rate("deephaven", columns, max(2_000_000, int(20_000_000 * scale))),
        "csp": peer_rate("csp", columns, 500_000),
    }
    note = f"each fifth of {5 * fifth}M rows: {', '.join(f'{rate:.1f}' for rate in rates)}"
    work = "Running ranges through plant, chain, RTP and back"
    return [Result("S4", work, "M rows/s", 5 / sum(1 / rate for rate in rates), peers, 2, True, note)]


def follower(pipe, address, count):
    subscribers = [tick.Subscriber(address, start="now") for _ in range(count)]
    pipe.send("ready")
    rows = [0] * count
    while True:
        for number, subscriber in enumerate(subscribers):
            while pair := subscriber.poll(0):
                rows[number] += len(pair[1])
        if pipe.poll(0.005):
            pipe.recv()
            pipe.send(min(rows))


def plant_cost(plant, chain, subscribers, pieces):
    """The plant's CPU nanoseconds a row, at 200,000 rows a second."""
    with ExitStack() as stack, tick.Publisher(plant.address) as feed:
        pipe, _ = stack.enter_context(harness.consumer(follower, chain.address, max(1, subscribers - 1)))
        if subscribers > 1:
            os.kill(stack.enter_context(harness.consumer(follower, chain.address, 1))[1], signal.SIGSTOP)
        began, used = time.perf_counter(), harness.cpu_seconds(plant.pid)
        for number, piece in enumerate(pieces):
            time.sleep(max(0, began + number / 200 - time.perf_counter()))
            feed.publish("trade", piece)
        feed.flush()
        rows = sum(len(piece) for piece in pieces)
        harness.wait_until(lambda: pipe.send("count") or pipe.recv() == rows)
        return (harness.cpu_seconds(plant.pid) - used) / rows * 1e9


def fan_out(scale):
    pieces = [
        pa.table(piece) for piece in harness.cut(harness.trades(max(200, int(600 * scale)) * 1_000), 1_000)
    ]
    with (
        tempfile.TemporaryDirectory() as folder,
        tick.Tickerplant(0, tables=TABLES, log_directory=folder) as plant,
        tick.ChainedTickerplant(0, tickerplant=plant.address) as chain,
    ):
        one, twenty = np.median(
            [[plant_cost(plant, chain, count, pieces) for count in (1, 20)] for _ in range(3)], 0
        )
    work = "The plant's CPU a row, 20 subscribers on the chain, one stopped"
    return [Result("S5", work, "ns", twenty, {"with one subscriber": one}, 0.91)]
