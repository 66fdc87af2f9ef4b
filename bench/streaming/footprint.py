"""Restarts, memory, idle cost and start-up."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np
import psutil

import rtp
import tick
from bench.report import Result
from bench.streaming import harness
from bench.streaming.processors import TABLES, follower
from tickplant import Stack, demo

RAW_ROW_BYTES = 28  # time, symbol code, price and size


def publish(address, millions):
    pieces = harness.cut(harness.trades(1_000_000), 10_000)
    with tick.Publisher(address) as feed:
        for piece in pieces * millions:
            feed.publish("trade", piece)
        return feed.flush()


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def limit(target, work, unit, ours, most, note=""):
    return Result(target, work, unit, ours, {"limit": most}, 1, note=note)


def restart(scale):
    millions = max(1, int(100 * scale))
    with (
        tempfile.TemporaryDirectory() as folder,
        tick.Tickerplant(0, tables=TABLES, log_directory=f"{folder}/log") as plant,
    ):
        position = publish(plant.address, millions)
        plant.kill()
        serving_s = timed(plant.restart)
        began = time.perf_counter()
        with (
            rtp.RDB(0, tickerplant=plant.address, database=f"{folder}/db") as rdb,
            rtp.connect(rdb.address) as client,
        ):
            started_s = time.perf_counter() - began
            client.wait(position)
            rate = millions / (time.perf_counter() - began)
            assert client.status()["rows"] == millions * 1_000_000
    return [
        limit("S6", f"Plant serving after a kill, {millions}M rows logged", "s", serving_s, 2),
        Result(
            "S6",
            "RDB started and caught up",
            "M rows/s",
            rate,
            {"goal": 20},
            1,
            True,
            f"{started_s:.1f} s is its start",
        ),
    ]


class Peak:
    """Samples processes' memory, in MB."""

    def __init__(self, *pids):
        self.samples, self._pids, self._done = [], pids, threading.Event()
        self._thread = threading.Thread(target=self._sample)
        self._thread.start()

    def _sample(self):
        while not self.samples or not self._done.wait(0.02):
            self.samples.append([harness.megabytes(pid) for pid in self._pids])

    def stop(self):
        self._done.set()
        self._thread.join()
        return np.max(self.samples, axis=0)


def memory(scale):
    millions = max(1, int(50 * scale))
    with tempfile.TemporaryDirectory() as folder, Stack(TABLES, folder) as stack, stack.connect() as client:
        options = {"state": demo.price_ranges, "post_processor": demo.aggregate, "keep": False}
        ranges = stack.processor("ranges", subscriptions=["trade"], **options)
        publish(stack.address, 1)
        stack.end_of_day()  # loads the writer's kernels
        pids, empty = (
            [stack.plant.pid, stack.chain.pid, stack.rdb.pid, ranges.pid],
            harness.megabytes(stack.rdb.pid),
        )
        with (
            harness.consumer(follower, stack.chain.address, 10) as (_, a),
            harness.consumer(follower, stack.address, 10) as (_, b),
        ):
            os.kill(a, signal.SIGSTOP)
            os.kill(b, signal.SIGSTOP)
            peak = Peak(*pids[:2])
            publish(stack.address, millions)
            stack.drain()
            plant_mb, chain_mb = peak.stop()
            mapped = [
                psutil.Process(pid).memory_info().rss / 1e6 - harness.megabytes(pid) for pid in pids[:2]
            ]
        full, raw = harness.megabytes(stack.rdb.pid), millions * RAW_ROW_BYTES
        last_ms = 1e3 * np.median([timed(lambda: client.last("trade")) for _ in range(200)])
        used = harness.cpu_seconds(*pids)
        idle = 100 * (time.sleep(4) or harness.cpu_seconds(*pids) - used) / 4
        peak = Peak(stack.rdb.pid)
        stack.end_of_day()
        columns = (peak.stop()[0] - full) / (8 * millions)
    starts = {"`import tick`": ["-c", "import tick"], "`tickplant --help`": ["-m", "tickplant", "--help"]}

    def start_s(arguments):
        return min(
            timed(lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True))
            for _ in range(3)
        )

    return [
        limit(
            "memory",
            "Plant, with 10 stopped subscribers",
            "MB",
            plant_mb,
            250,
            f"plus {mapped[0]:.0f} MB of shared libraries",
        ),
        limit(
            "memory", "Chain, likewise", "MB", chain_mb, 250, f"plus {mapped[1]:.0f} MB of shared libraries"
        ),
        limit("memory", f"RDB with {millions}M rows", "x raw bytes", (full - empty) / raw, 1.3),
        Result("memory", "End of day adds", "columns", columns),
        limit("memory", "Idle plant, chain, RDB and RTP", "% of a core", idle, 2),
        limit("memory", "`last` of 2,000 symbols on a live RDB", "ms", last_ms, 1),
        *(limit("start", name, "s", start_s(arguments), 0.5) for name, arguments in starts.items()),
    ]


def spill(scale):
    millions, rates, peaks = max(1, int(40 * scale)), [], []
    with tempfile.TemporaryDirectory() as folder, Stack(TABLES, folder, memory=int(1e9 * scale)) as stack:
        for _ in range(5):
            peak = Peak(stack.rdb.pid)
            rates.append(millions / timed(lambda: (publish(stack.address, millions), stack.drain())))
            peaks.append(peak.stop()[0])
        stack.end_of_day()
        stored = stack.database().sql("select count(*) n, sum(size)::bigint size from trade").to_pylist()
    assert stored == [
        {"n": 5_000_000 * millions, "size": 5 * millions * harness.trades(1_000_000)["size"].sum()}
    ]
    note = "each fifth: " + ", ".join(f"{r:.1f} at {mb:.0f} MB" for r, mb in zip(rates, peaks, strict=True))
    work = f"{5 * millions}M rows into an RDB with a budget of {scale:g} GB, all stored"
    return [
        Result(
            "spill", work, "M rows/s", 5 / sum(1 / rate for rate in rates), higher_is_better=True, note=note
        )
    ]
