"""Calls on a running stack, with one date's rows in memory."""

import tick
import tickplant
from bench.calls.shapes import Call, command
from bench.calls.stored import BY_SYMBOL, ONE, WINDOW

_BATCH_ROWS = 5_000


def calls(shape, folder):
    day = shape._replace(dates=1)
    trades, quotes = (day.table(kind).drop_columns("date") for kind in ("trade", "quote"))
    rows = {"trade": trades, "quote": quotes} | {f"other{n}": trades for n in range(shape.other_tables)}
    keys = {"time": "timestamp", "sym": "symbol"}
    tables = {name: tick.schema(**keys, price="float64", size="int64", remark="string") for name in rows}
    tables["quote"] = tick.schema(**keys, bid="float64", ask="float64")
    with tickplant.Stack(tables, folder) as stack, stack.connect() as client:

        def publish():
            with stack.publisher() as feed:
                for name, table in rows.items():
                    for batch in table.to_batches(_BATCH_ROWS):
                        feed.publish(name, batch)
            stack.drain()

        def catch_up(**options):
            with stack.subscriber(**options) as subscriber:
                while not subscriber.caught_up:
                    subscriber.poll(0.01)

        yield Call("Publisher", lambda: stack.publisher().close())
        yield Call("publish, into the RDB", publish, once=True)
        yield Call("Subscriber, the day so far", catch_up)
        yield Call("Subscriber(syms)", lambda: catch_up(syms=[ONE]))
        yield Call("Subscriber(conflate)", lambda: catch_up(conflate=True))
        yield Call("status", stack.plant.status)
        yield Call("client.status", client.status)
        yield Call("client.tables", client.tables)
        yield Call("client.describe", client.describe)
        yield Call("client.select", lambda: client.select("trade"))
        yield Call("client.select(syms)", lambda: client.select("quote", syms=[ONE]))
        yield Call("client.last", lambda: client.last("quote"))
        yield Call("client.last(syms)", lambda: client.last("quote", [ONE]))
        yield Call("client.sql", lambda: client.sql(BY_SYMBOL))
        yield Call("client.asof_join", lambda: client.asof_join("trade", "quote"))
        yield Call("client.window_join", lambda: client.window_join("trade", "quote", *WINDOW))
        yield Call("client.bars", lambda: client.bars("trade", "1h"))
        yield Call("client.quote_stats", lambda: client.quote_stats("quote", by="sym"))
        yield command("query", "SELECT count(*) FROM trade", "--address", stack.rdb.address)
        yield command("tail", "trade", "--start", "day", "-n", "10", "--address", stack.address)
        yield command("log", "verify", folder / "log")
        yield Call("restart of the RDB", lambda: (stack.rdb.restart(), stack.drain()), once=True)
        yield Call("end_of_day", stack.end_of_day, once=True)
