"""The main job: a feed, a tickerplant, a chain, a processor, an RDB, end of day and an as-of join.

Run it in an empty folder: it makes `log/` and `db/` there, and uses ports 5010 to 5014.
"""

import hdb
import rtp
import tick

tables = {
    "trade": tick.schema(time="timestamp", sym="symbol", price="float64", size="int64"),
    "quote": tick.schema(time="timestamp", sym="symbol", bid="float64", ask="float64"),
    "aggregate": tick.schema(
        time="timestamp", sym="symbol", min_px="float64", max_px="float64", spread_px="float64"
    ),
}
plant = tick.Tickerplant(port=5010, tables=tables, log_directory="log").start()
chain = tick.ChainedTickerplant(port=5013, tickerplant=plant.address, interval="100ms").start()
rdb = rtp.RDB(port=5011, tickerplant=plant.address, database="db").start()


def only_trades(table, data):
    return data if table == "trade" else None


def price_ranges():
    return rtp.Running(by="sym", min_px=("min", "price"), max_px=("max", "price"))


def aggregate(table, data, ctx):
    px = ctx.state.update(data)  # the symbols this batch touched
    low, high = px["min_px"], px["max_px"]
    ctx.emit("aggregate", {"sym": px["sym"], "min_px": low, "max_px": high, "spread_px": high - low})


ranges = rtp.RTP(
    "ranges",
    port=5014,
    tickerplant=chain.address,
    subscriptions=["trade"],
    state=price_ranges,
    pre_processor=only_trades,
    post_processor=aggregate,
).start()

with tick.Publisher(plant.address) as feed:
    feed.publish("quote", {"sym": ["AAPL", "MSFT"], "bid": [189.4, 411.0], "ask": [189.6, 411.2]})
    feed.publish("trade", ("AAPL", 189.5, 100))  # no time: the plant stamps it

with rtp.connect(rdb.address) as client:
    client.wait(ranges.drain())
    print(client.last("aggregate"))
    client.wait(plant.end_of_day())

db = hdb.Database("db")
print(hdb.asof_join(db.select("trade"), db.select("quote")))
