"""The best bid and offer across venues, tried in a backtest. A venue withdraws a side by sending a null."""

import rtp
import tick

tables = {
    "quote": tick.schema(time="timestamp", sym="symbol", venue="symbol", bid="float64", ask="float64"),
    "best": tick.schema(time="timestamp", sym="symbol", bid="float64", ask="float64"),
}


def best(table, data, ctx):
    ctx.state.update(data)
    book = ctx.state.table()  # each venue's standing quote
    book = book[numpy.isin(book["sym"], data["sym"])]  # noqa: F821  (from `libraries`)
    ctx.emit("best", rtp.Running(by="sym", bid=("max", "bid"), ask=("min", "ask")).update(book))


processor = rtp.RTP(
    "best",
    subscriptions=["quote"],
    state=lambda: rtp.Last(by=["sym", "venue"]),
    post_processor=best,
    libraries={"numpy": "numpy"},
    keep=False,
)

quotes = [
    ("IBM", "NYSE", 100.00, 100.05),
    ("IBM", "ARCA", 100.01, 100.06),
    ("BAC", "NYSE", 14.00, 14.01),
    ("IBM", "ARCA", None, 100.04),
]
emitted = rtp.backtest(processor, [("quote", quote) for quote in quotes], tables=tables)
for row in emitted["best"].drop_columns("time").to_pylist():
    print("{sym} {bid:.2f} / {ask:.2f}".format(**row))
