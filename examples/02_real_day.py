"""Replays a real day of IBM, BAC and AIG ticks through the whole pipeline.

    python 02_real_day.py FOLDER

FOLDER is `Data/equity/usa/tick` of QuantConnect's LEAN (Apache-2.0). Each of its quote rows has one
side, so a processor carries the other side forward. It makes `log/` and `db/` in the current folder.
"""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import hdb
import rtp
import tick
import tickplant

MIDNIGHT_NS = np.datetime64("2013-10-07T04:00:00", "ns").astype(np.int64)  # in New York
QUOTE = tick.schema(time="timestamp", sym="symbol", bid="float64", ask="float64")
TABLES = {
    "side": QUOTE,
    "quote": QUOTE,
    "trade": tick.schema(time="timestamp", sym="symbol", price="float64", size="int64"),
    "aggregate": tick.schema(
        time="timestamp", sym="symbol", min_px="float64", max_px="float64", spread_px="float64"
    ),
}


def read(folder, kind, **columns):
    """The three symbols' rows in time order. `columns` gives each wanted column's number in the files."""
    pieces = []
    for sym in ("IBM", "BAC", "AIG"):
        with zipfile.ZipFile(Path(folder, sym.lower(), f"20131007_{kind}.zip")) as archive:
            options = pyarrow.csv.ReadOptions(autogenerate_column_names=True)
            raw = pyarrow.csv.read_csv(archive.open(archive.namelist()[0]), options)
        piece = {"time": MIDNIGHT_NS + raw["f0"].to_numpy() * 1_000_000, "sym": pa.repeat(sym, len(raw))}
        for name, number in columns.items():
            values = raw[f"f{number}"].to_numpy()
            piece[name] = values if name == "size" else pa.array(values / 10_000, mask=values == 0)
        pieces.append(pa.table(piece))
    return pa.concat_tables(pieces).sort_by("time")


def two_sided(table, data, ctx):
    both = ctx.state.scan(data)  # "last" skips nulls, and so carries each side forward
    ctx.emit("quote", {"time": data["time"], "sym": data["sym"], **both.columns("bid", "ask")})


def aggregate(table, data, ctx):
    px = ctx.state.update(data)
    ctx.emit("aggregate", {**px.columns(), "spread_px": px["max_px"] - px["min_px"]})


with tickplant.Stack(TABLES, ".") as stack:
    stack.processor(
        "two_sided",
        subscriptions=["side"],
        state=lambda: rtp.Running(by="sym", bid=("last", "bid"), ask=("last", "ask")),
        post_processor=two_sided,
        keep=False,
    )
    stack.processor(
        "ranges",
        subscriptions=["trade"],
        state=lambda: rtp.Running(by="sym", min_px=("min", "price"), max_px=("max", "price")),
        post_processor=aggregate,
    )
    sides, trades = read(sys.argv[1], "quote", bid=1, ask=3), read(sys.argv[1], "trade", price=1, size=2)
    with stack.publisher() as feed:
        for share in range(500):
            for name, rows in (("side", sides), ("trade", trades)):
                feed.publish(name, rows[share * len(rows) // 500 : (share + 1) * len(rows) // 500])
    stack.end_of_day()

db = hdb.Database("db")
joined = hdb.asof_join(db.select("trade"), db.select("quote"))
print(f"{len(sides) + len(trades):,} rows replayed; {len(joined):,} trades joined to their quotes")
for row in db.last("aggregate").drop_columns("time").to_pylist():
    print("{sym}: {min_px:.2f} to {max_px:.2f}".format(**row))
