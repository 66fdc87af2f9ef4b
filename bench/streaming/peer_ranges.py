"""Running min, max and spread by symbol in Deephaven or csp: `peer_ranges.py PEER TRADES.npz ROWS`."""

import datetime as dt
import json
import os
import socket
import sys
import threading
import time

import numpy as np

BATCH = 1_000


def deephaven(columns, rows):
    from deephaven_server import Server

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["-Xmx6g", "-Dhttp.host=127.0.0.1", "-DPeriodicUpdateGraph.targetCycleDurationMillis=100"]
    Server(host="127.0.0.1", port=port, jvm_args=options).start()
    from deephaven import agg, dtypes, new_table
    from deephaven.column import InputColumn
    from deephaven.stream.table_publisher import table_publisher
    from deephaven.table_listener import listen

    types = {"sym": dtypes.string, "price": dtypes.double, "size": dtypes.long}
    trades, publisher = table_publisher("trade", types)
    aggregates = [agg.min_("low=price"), agg.max_("high=price"), agg.count_("n")]
    ranges = trades.agg_by(aggregates, by="sym").update("spread=high-low")
    total, target, done = ranges.view("n").sum_by(), [0], threading.Event()

    def on_update(update, is_replay):
        if any(
            len(n) and n[0] >= target[0]
            for n in (part.get("n", ()) for part in (update.added(), update.modified()))
        ):
            done.set()

    handle = listen(total, on_update)
    pieces = [
        {name: columns[name][at : at + BATCH] for name in types}
        for at in range(0, len(columns["sym"]), BATCH)
    ]

    def run(count):
        target[0] += count
        done.clear()
        began = time.perf_counter()
        for number in range(count // BATCH):
            piece = pieces[number % len(pieces)]
            publisher.add(
                new_table([InputColumn(name, types[name], input_data=piece[name]) for name in types])
            )
        done.wait()
        return time.perf_counter() - began

    run(1_000_000)  # for the JIT
    seconds = run(rows)
    handle.stop()
    return seconds, next(ranges.where("sym=`AAPL`").iter_dict())["spread"]


def csp_graph(columns, rows):
    import csp

    spreads = {}

    @csp.node
    def ranges(trade: csp.ts[object]) -> csp.ts[object]:
        with csp.state():
            s_seen = {}
        sym, price = trade
        low, high = s_seen.get(sym, (price, price))
        s_seen[sym] = low, high = min(low, price), max(high, price)
        spreads[sym] = high - low
        return sym, low, high, high - low

    start = dt.datetime(2026, 1, 5)
    times = np.datetime64(start, "ns") + np.arange(rows).astype("m8[us]")
    pairs = np.fromiter(zip(columns["sym"].tolist(), columns["price"].tolist(), strict=True), object, rows)
    began = time.perf_counter()
    csp.run(
        lambda: csp.count(ranges(csp.curve(object, (times, pairs)))),
        starttime=start,
        endtime=dt.timedelta(days=1),
    )
    return time.perf_counter() - began, spreads["AAPL"]


if __name__ == "__main__":
    run = {"deephaven": deephaven, "csp": csp_graph}[sys.argv[1]]
    seconds, spread = run(dict(np.load(sys.argv[2])), int(sys.argv[3]))
    with open("answer.json", "w") as file:
        json.dump({"seconds": seconds, "spread": spread}, file)
    os._exit(0)  # the JVM would stay
