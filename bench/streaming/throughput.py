"""Rows a second from a publisher, through a durable server, into a consumer; all acknowledged."""

import asyncio
import contextlib
import itertools
import tempfile
import time

import numpy as np
import pyarrow as pa

import rtp
import tick
from bench.report import Result
from bench.streaming import harness


@contextlib.contextmanager
def capture(tables=harness.TABLES):
    """Gives a function that times (table, data) pairs into an RDB, in millions of rows a second."""
    with (
        tempfile.TemporaryDirectory() as folder,
        tick.Tickerplant(0, tables=tables, log_directory=f"{folder}/log") as plant,
        rtp.RDB(0, tickerplant=plant.address, database=f"{folder}/db") as rdb,
        rtp.connect(rdb.address) as client,
        tick.Publisher(plant.address) as feed,
    ):

        def timed(pairs, rows):
            before, began = client.status()["rows"], time.perf_counter()
            for table, data in pairs:
                feed.publish(table, data)
            client.wait(feed.flush())
            took = time.perf_counter() - began
            assert client.status()["rows"] - before == rows
            return rows / took / 1e6

        yield timed


def redis_consumer(pipe, port, rows, arrow):
    import redis

    client, last, kept, count = redis.Redis(port=port, protocol=2), "0", [], 0
    pipe.send("ready")
    while count < rows:
        [(_, entries)] = client.xread({"ticks": last}, count=200 if arrow else 10_000, block=0)
        last = entries[-1][0]
        new = (
            [pa.ipc.read_record_batch(fields[b"rows"], arrow) for _, fields in entries] if arrow else entries
        )
        count += sum(map(len, new)) if arrow else len(new)
        kept.extend(new if arrow else ())
    pipe.send(count)
    pipe.recv()


def redis_rate(entries, rows, depth, fsync="everysec", arrow=None):
    with harness.redis_server(fsync) as server:
        if not server:
            return None
        import redis

        pipeline = redis.Redis(port=server[0], protocol=2).pipeline(transaction=False)
        with harness.consumer(redis_consumer, server[0], rows, arrow) as (pipe, _):
            began = time.perf_counter()
            for number, fields in enumerate(entries, 1):
                pipeline.xadd("ticks", fields)
                if number % depth == 0:
                    pipeline.execute()
            pipeline.execute()
            assert pipe.recv() == rows
            return rows / (time.perf_counter() - began) / 1e6


def nats_consumer(pipe, port, messages):
    import nats

    async def main():
        stream = (await nats.connect(f"nats://127.0.0.1:{port}")).jetstream()
        await stream.add_stream(name="ticks", subjects=["ticks"])
        subscription = await stream.subscribe("ticks", ordered_consumer=True)
        pipe.send("ready")
        for _ in range(messages):
            await subscription.next_msg(60)
        pipe.send(messages)
        pipe.recv()

    asyncio.run(main())


def nats_rate(payloads, messages, rows):
    with harness.nats_server() as server:
        if not server:
            return None
        import nats

        async def send(pipe):
            client = await nats.connect(f"nats://127.0.0.1:{server[0]}")
            stream, began = client.jetstream(), time.perf_counter()
            for payload in payloads:
                await stream.publish_async("ticks", payload)
            await stream.publish_async_completed()
            await asyncio.to_thread(pipe.recv)
            took = time.perf_counter() - began
            await client.close()
            return rows / took / 1e6

        with harness.consumer(nats_consumer, server[0], messages) as (pipe, _):
            return asyncio.run(send(pipe))


def interleaved(rows):
    columns = (column.tolist() for column in harness.trades(rows).values())
    return [
        ("quote", (sym, price, price + 0.01)) if number % 2 else ("trade", (sym, price, size))
        for number, (sym, price, size) in enumerate(zip(*columns, strict=True))
    ]


def single_rows(scale):
    import msgpack

    pairs = interleaved(int(3_000_000 * scale))
    with capture() as timed:
        timed(pairs[:10_000], 10_000)
        ours = timed(pairs, len(pairs))
    few = pairs[: len(pairs) // 15]  # the peers' rates are flat, and a full run would take minutes
    peers = {
        "Redis": redis_rate(({"row": msgpack.packb(pair)} for pair in few), len(few), depth=1_000),
        "NATS": nats_rate(map(msgpack.packb, few), len(few), len(few)),
    }
    return [
        Result("S2", "One `publish()` a row, two tables, into the RDB", "M rows/s", ours, peers, 10, True)
    ]


def batches(scale):
    results, disk = [], harness.disk_bytes_a_second()
    table = pa.table({"time": np.arange(1_000_000) + time.time_ns(), **harness.trades(1_000_000)})
    table = table.cast(table.schema.set(0, pa.field("time", pa.timestamp("ns", "UTC"))))
    for size, rows in ((100, int(10_000_000 * scale)), (10_000, int(30_000_000 * scale))):
        distinct = [pa.concat_batches([batch]) for batch in table.to_batches(size)]
        sent = list(itertools.islice(itertools.cycle(distinct), rows // size))
        with capture() as timed:
            timed((("trade", batch) for batch in sent[:10]), 10 * size)
            ours = timed((("trade", batch) for batch in sent), len(sent) * size)
        rows, depth = len(sent) * size, max(10, 100_000 // size)
        rates = {
            fsync: redis_rate(
                ({"rows": memoryview(b.serialize())} for b in sent), rows, depth, fsync, table.schema
            )
            for fsync in ("always", "everysec")
        }
        nats = nats_rate((batch.serialize().to_pybytes() for batch in sent), len(sent), rows)
        unsynced = f"Not synced: Redis `everysec` {rates['everysec'] or 0:.3g}, NATS {nats or 0:.3g}"
        note = f"{ours * 1e6 * harness.ROW_BYTES / disk:.0%} of the disk's {disk / 1e6:,.0f} MB/s. {unsynced}"
        peers = {"Redis `always`": rates["always"]}
        results.append(
            Result("S3", f"Arrow batches of {size:,}, into the RDB", "M rows/s", ours, peers, 2, True, note)
        )
    return results


def input_forms(scale):
    """There is no peer: this shows that no form is a trap."""
    import pandas
    import polars

    rows, size = int(1_000_000 * scale) // 1_000 * 1_000, 1_000
    columns = harness.trades(rows)
    pieces, tuples = (
        harness.cut(columns, size),
        list(zip(*(c.tolist() for c in columns.values()), strict=True)),
    )
    wide = {f"c{number}": "float64" for number in range(28)}
    tables = harness.TABLES | {
        "wide": tick.schema(time="timestamp", sym="symbol", **wide),
        "news": tick.schema(time="timestamp", sym="symbol", text="string"),
    }
    options = np.array([f"SPXW  261218C{number:08d}" for number in range(1_000_000)])
    options = harness.cut({**columns, "sym": np.random.default_rng(0).permutation(options)[:rows]}, size)
    forms = {
        "tuples": ("trade", lambda: tuples),
        "dicts": ("trade", lambda: [dict(zip(columns, row, strict=True)) for row in tuples]),
        "tuples with nulls": ("trade", lambda: [(s, None if n % 200 else p, n) for s, p, n in tuples]),
        "tuples of 30 columns": ("wide", lambda: [(row[0], *[row[1]] * 28) for row in tuples]),
        "tuples with text": ("news", lambda: [(row[0], f"{row[0]} trades at {row[1]}") for row in tuples]),
        "tuples, 1M symbols": ("trade", lambda: [(s, 1.5, 1) for p in options for s in p["sym"].tolist()]),
        "lists of 1,000 tuples": ("trade", lambda: [tuples[at : at + size] for at in range(0, rows, size)]),
        "lists as columns": ("trade", lambda: [{n: c.tolist() for n, c in p.items()} for p in pieces]),
        "NumPy columns": ("trade", lambda: pieces),
        "NumPy, 30 columns": (
            "wide",
            lambda: [{"sym": p["sym"], **dict.fromkeys(wide, p["price"])} for p in pieces],
        ),
        "NumPy, 1M symbols": ("trade", lambda: options),
        "Arrow": ("trade", lambda: [pa.table(piece) for piece in pieces]),
        "Arrow with nulls": (
            "trade",
            lambda: [pa.table({**p, "size": np.ma.masked_equal(p["size"], 100)}) for p in pieces],
        ),
        "Arrow with text": (
            "news",
            lambda: [pa.table({"sym": p["sym"], "text": p["sym"] + " trades"}) for p in pieces],
        ),
        "pandas": ("trade", lambda: [pandas.DataFrame(piece) for piece in pieces]),
        "polars": ("trade", lambda: [polars.DataFrame(piece) for piece in pieces]),
    }
    results = []
    with capture(tables) as timed:
        for name, (table, make) in forms.items():
            pairs = [(table, data) for data in make()]
            timed(pairs[:1], rows // len(pairs))
            results.append(
                Result("forms", f"Publish {name}", "M rows/s", timed(pairs, rows), higher_is_better=True)
            )
    return results
