"""Live operators and backtests."""

import tempfile
import time

import numpy as np

import hdb
import rtp
import tick
from bench.report import Result
from bench.streaming import harness
from bench.streaming.processors import TABLES, peer_rate
from tickplant import demo


def timed_trades(rows):
    return {
        "time": (1_767_614_400 * 10**9 + 100_000 * np.arange(rows)).view("M8[ns]"),
        **harness.trades(rows),
    }


def operators(scale):
    batches = [
        tick.Batch.from_table(piece) for piece in harness.cut(timed_trades(int(5_000_000 * scale)), 10_000)
    ]
    ranges = {"low": ("min", "price"), "high": ("max", "price"), "vwap": ("weighted_mean", "price", "size")}
    calls = {
        "`Running.update`: min, max, VWAP": lambda: rtp.Running(**ranges).update,
        "`Running.scan`: the same": lambda: rtp.Running(**ranges).scan,
        "`Bars` of a minute, closed after each batch": lambda: (
            lambda batch, bars=rtp.Bars("1m"): bars.update(batch) or bars.close(batch["time"][-1])  # noqa: B008
        ),
        "`Rolling` VWAP over a minute": lambda: rtp.Rolling("1m", vwap=ranges["vwap"]).scan,
        "`Rolling` deviation over 100 rows": lambda: rtp.Rolling(rows=100, std=("std", "price")).scan,
        "`Moving` average and variance": lambda: rtp.Moving("price", half_life="30s").scan,
        "`Last` row": lambda: rtp.Last().update,
        "`Enrich`: update, then join": lambda: (
            lambda batch, enrich=rtp.Enrich(price="float64"): enrich.update(batch) or enrich.join(batch)  # noqa: B008
        ),
    }
    results = []
    for name, make in calls.items():
        make()(batches[0])
        call, began = make(), time.perf_counter()
        for batch in batches:
            call(batch)
        rate = len(batches) / 100 / (time.perf_counter() - began)
        results.append(Result("live", name, "M rows/s", rate, {"goal": 10}, 1, True))
    return results


def backtest(scale):
    columns = timed_trades(rows := int(10_000_000 * scale))
    options = {"state": demo.price_ranges, "post_processor": demo.aggregate, "keep": False}
    processor, results = rtp.RTP("ranges", subscriptions="trade", **options), []
    csp = {"csp, from memory": peer_rate("csp", harness.trades(1_000_000), 1_000_000)}
    with tempfile.TemporaryDirectory() as folder:
        db = hdb.Database(folder, create=True)
        db.save("trade", columns, date="2026-01-05")
        sources = {
            "batches in memory": [("trade", piece) for piece in harness.cut(columns, 10_000)],
            "a stored date": db,
        }
        for name, source in sources.items():
            for _ in range(2):  # the first loads the kernels
                began = time.perf_counter()
                emitted = rtp.backtest(processor, source, tables=TABLES)["aggregate"]
                rate = rows / (time.perf_counter() - began) / 1e6
            last = (
                emitted.slice(len(emitted) - 2_000).to_pandas().query("sym == 'AAPL'")["spread_px"].iloc[-1]
            )
            assert last == np.ptp(columns["price"][columns["sym"] == "AAPL"])
            results.append(Result("backtest", f"Running ranges over {name}", "M rows/s", rate, csp, 15, True))
    return results


JOBS = {"live": operators, "backtest": backtest}
