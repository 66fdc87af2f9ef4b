"""Publish-to-subscriber latency, timed from each row's scheduled send to its value being read."""

import asyncio
import contextlib
import ctypes
import gc
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tick
from bench.report import Result
from bench.streaming import harness

_SPIN_NS = 40_000
_PR_SET_TIMERSLACK = 29
_END = -1
PLOT = Path(__file__).parents[2] / "docs" / "images" / "latency.png"


def schedule(rate, seconds):
    """Lists of the scheduled times that are due. A sender that falls behind stops at twice the time."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, 1, 0, 0, 0)  # or each sleep is 50 µs late
    gap, due = int(1e9 / rate), time.monotonic_ns() + 10_000_000
    end = due + int(seconds * 1e9)
    while due < end and (now := time.monotonic_ns()) < end + seconds * 1e9:
        if due - now > _SPIN_NS:
            time.sleep((due - now - _SPIN_NS) / 1e9)
        while (now := time.monotonic_ns()) < due:
            pass
        times = range(due, min(now, due + 1_000 * gap) + 1, gap)
        due = times[-1] + gap
        yield times


def report(pipe, arrivals):
    """`arrivals` gives the scheduled times of each message's rows."""
    gc.disable()  # or the list below would cause pauses of its own
    pipe.send("ready")
    received = []
    for times in arrivals:
        received.append((time.monotonic_ns(), times))
        if times[-1] == _END:
            break
    delays = np.concatenate([now - np.asarray(times) for now, times in received])[:-1]
    pipe.send(delays[len(delays) // 10 :] / 1_000)  # the first tenth warms up
    pipe.recv()


def tickplant_consumer(pipe, address, direct):
    report(pipe, (batch["size"] for _, batch in tick.Subscriber(address, start="now", direct=direct)))


def redis_consumer(pipe, port):
    import redis

    def arrivals(client, last="0"):
        while True:
            [(_, entries)] = client.xread({"trade": last}, count=10_000, block=0)
            last = entries[-1][0]
            yield [int(fields[b"size"]) for _, fields in entries]

    report(pipe, arrivals(redis.Redis(port=port, protocol=2)))


def nats_consumer(pipe, port):
    import msgpack
    import nats

    async def main():
        stream = (await nats.connect(f"nats://127.0.0.1:{port}")).jetstream()
        await stream.add_stream(name="ticks", subjects=["trade"])
        gc.disable()
        received, done = [], asyncio.Event()

        async def on_message(message):
            sent = msgpack.unpackb(message.data)[2]
            done.set() if sent == _END else received.append(time.monotonic_ns() - sent)

        await stream.subscribe("trade", cb=on_message, ordered_consumer=True)
        pipe.send("ready")
        await done.wait()
        pipe.send(np.array(received[len(received) // 10 :]) / 1_000)
        pipe.recv()

    asyncio.run(main())


def measure(send, pipe, pids):
    """p50, p99 and p99.9 in µs, and the cores used by all three processes."""
    pids = [os.getpid(), *pids]
    began, used = time.monotonic(), harness.cpu_seconds(*pids)
    send()
    cores = (harness.cpu_seconds(*pids) - used) / (time.monotonic() - began)
    return (*np.percentile(pipe.recv(), [50, 99, 99.9]), cores)


def tickplant(rate, seconds, direct=True):
    with (
        tempfile.TemporaryDirectory() as folder,
        tick.Tickerplant(0, tables=harness.TABLES, log_directory=folder) as plant,
        harness.consumer(tickplant_consumer, plant.address, direct) as (pipe, pid),
        tick.Publisher(plant.address) as feed,
    ):

        def send():
            for times in schedule(rate, seconds):
                for due in times:
                    feed.publish("trade", ("AAPL", 189.5, due))
            feed.publish("trade", ("AAPL", 189.5, _END))

        return measure(send, pipe, [pid, plant.pid])


def redis_streams(rate, seconds):
    with harness.redis_server() as server:
        if not server:
            return None
        import redis

        client = redis.Redis(port=server[0], protocol=2)
        pipeline = client.pipeline(transaction=False)

        def send():
            for times in schedule(rate, seconds):
                for due in times:
                    (client if len(times) == 1 else pipeline).xadd(
                        "trade", {"sym": "AAPL", "price": 189.5, "size": due}
                    )
                pipeline.execute()
            client.xadd("trade", {"size": _END})

        with harness.consumer(redis_consumer, server[0]) as (pipe, pid):
            return measure(send, pipe, [pid, server[1]])


def nats_jetstream(rate, seconds):
    with harness.nats_server() as server:
        if not server:
            return None
        import msgpack
        import nats

        async def send():
            client = await nats.connect(f"nats://127.0.0.1:{server[0]}")
            stream = client.jetstream()
            for times in schedule(rate, seconds):
                for due in times[:-1]:
                    await stream.publish_async("trade", msgpack.packb(("AAPL", 189.5, due)))
                await stream.publish("trade", msgpack.packb(("AAPL", 189.5, times[-1])))
            await stream.publish("trade", msgpack.packb(("AAPL", 189.5, _END)))
            with contextlib.suppress(Exception):
                await client.close()

        with harness.consumer(nats_consumer, server[0]) as (pipe, pid):
            return measure(lambda: asyncio.run(send()), pipe, [pid, server[1]])


def single_rows(scale):
    rate, seconds = 3_000, max(1.5, 5 * scale)
    peers = {"Redis": redis_streams(rate, seconds), "NATS": nats_jetstream(rate, seconds)}
    used = ", ".join(f"{name} {figures[3]:.2f}" for name, figures in peers.items() if figures)
    results = []
    for way, direct in (("default", True), ("subscriber over TCP", False)):
        ours = tickplant(rate, seconds, direct)
        for number, name in enumerate(("p50", "p99", "p99.9")):
            theirs = {peer: figures and figures[number] for peer, figures in peers.items()}
            note = f"cores used: {ours[3]:.2f}; {used}" if number == 0 else ""
            goal = 2 if direct and number < 2 else 0
            results.append(
                Result("S1", f"Latency {name}, {way}", "µs", ours[number], theirs, goal, note=note)
            )
    return results


def sweep(scale):
    """Also draws the plot in the docs."""
    from matplotlib.figure import Figure

    rates = [100, 1_000, 10_000, 100_000, 1_000_000]
    systems = {"Tickplant": tickplant, "Redis": redis_streams, "NATS": nats_jetstream}
    runs = {name: [run(rate, max(1, 2 * scale)) for rate in rates] for name, run in systems.items()}
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots(
        subplot_kw={"xlabel": "rows offered a second, one call each", "ylabel": "latency (µs)"}
    )
    for colour, (name, figures) in enumerate(runs.items()):
        for number, (label, style) in enumerate((("p50", "o-"), ("p99", ".--")) if all(figures) else ()):
            axes.loglog(
                rates, [one[number] for one in figures], style, color=f"C{colour}", label=f"{name} {label}"
            )
    axes.grid(alpha=0.3)
    axes.legend()
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, dpi=100)
    ours = runs.pop("Tickplant")
    return [
        Result(
            "sweep",
            f"Latency p50 at {rate:,} rows a second",
            "µs",
            ours[at][0],
            {name: figures[at] and figures[at][0] for name, figures in runs.items()},
            note=f"p99 {ours[at][1]:,.0f}; cores used: {ours[at][3]:.2f}",
        )
        for at, rate in enumerate(rates)
    ]
