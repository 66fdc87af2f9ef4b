"""kola, an independent kdb+ client, publishes through the listener. The rows must arrive equal."""

import tempfile
import time

import pyarrow as pa

import tick
import tickplant
from bench.report import Result

GOAL_ROWS_S = 1_000_000
# What is timed: the table, rows a call, calls at full size, and whether each call waits for its sync.
CASES = [("quote", 1_000, 10_000, False), ("quote", 1_000, 1_000, True), ("trade", 1, 200_000, False)]


def calls_of(table, batch, count):
    import polars as pl

    market = tickplant.Market(start="2026-01-05T14:30:00Z")
    rows = pl.DataFrame(market.step(batch * count, trade_share=1, news_share=0)[table])
    rows = rows.with_columns(pl.col("time").cast(pl.Datetime("ns")), pl.col("sym").cast(pl.Categorical))
    if batch == 1:
        rows = rows.drop("time")
        return rows, [list(row) for row in rows.rows()]
    return rows, list(rows.iter_slices(batch))


def check_arrived(subscriber, sent):
    import polars as pl

    batches, count = [], 0
    while count < len(sent):
        batches.append(subscriber.poll(60)[1].to_arrow().select(sent.columns))
        count += len(batches[-1])
    plain = (pl.col(pl.Categorical).cast(pl.String), pl.col(pl.Datetime).cast(pl.Int64))
    if not pl.from_arrow(pa.concat_tables(batches)).with_columns(plain).equals(sent.with_columns(plain)):
        raise AssertionError("the rows that arrived differ from those sent")


def through_the_listener(scale):
    import kola

    results = []
    with (
        tempfile.TemporaryDirectory() as folder,
        tick.Tickerplant(0, tables=tickplant.Market.tables, log_directory=folder) as plant,
        tickplant.KdbListener(0, tickerplant=plant.address, users={"feed": "bench"}) as listener,
    ):
        client = kola.Q("127.0.0.1", int(listener.address.rpartition(":")[2]), "feed", "bench")
        for table, batch, count, waits in CASES:
            sent, calls = calls_of(table, batch, max(10, int(count * scale)))
            client.sync(".u.upd", table, calls[0])
            start, send = plant.head(), client.sync if waits else client.asyn
            began = time.perf_counter()
            for data in calls:
                send(".u.upd", table, data)
            client.sync("::")
            rate = len(sent) / (time.perf_counter() - began)
            with tick.Subscriber(plant.address, table, start=start) as subscriber:
                check_arrived(subscriber, sent)
            work = f"kola's {'sync' if waits else 'async'} .u.upd of {batch:,} {table}{'s' * (batch > 1)}"
            note = f"{'meets' if rate >= GOAL_ROWS_S else '**misses**'} 1M rows/s" if batch > 1 else ""
            results.append(Result("kdb", work, "rows/s", rate, higher_is_better=True, note=note))
    return results


JOBS = {"kdb": through_the_listener}
