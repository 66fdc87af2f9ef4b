"""Calls on a database, directly, through a client and from the command line.

The alternative is polars over a Parquet file for each table and date.
"""

import functools
import os

import polars as pl

import hdb
import rtp
import tick
from bench.calls.shapes import LAST, Call, command, symbol

ONE = symbol(7)
WINDOW = ("-2s", "1s"), {"high": ("max", "ask")}
BY_SYMBOL = "SELECT sym, sum(price * size) / sum(size) AS vwap FROM trade GROUP BY sym"


class Parquet:
    def __init__(self, folder):
        self.folder = folder

    def save(self, name, rows):
        for (date,), frame in (
            pl.DataFrame(rows).partition_by("date", as_dict=True, include_key=False).items()
        ):
            self._write(
                frame.sort("sym", maintain_order=True), self.folder / name / f"date={date}" / "0.parquet"
            )

    def rewrite(self, name, change):
        for path in (self.folder / name).glob("*/0.parquet"):
            self._write(change(pl.read_parquet(path, hive_partitioning=False)), path)

    def _write(self, frame, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".new").open("wb") as file:
            frame.write_parquet(file, compression="lz4")
            os.fsync(file.fileno())
        path.with_suffix(".new").replace(path)

    def scan(self, name, date=None):
        return pl.scan_parquet(self.folder / name / f"date={date}" if date else self.folder / name)

    def joined(self, **options):
        trade, quote = (self.scan(name).drop("date") for name in ("trade", "quote"))
        return trade.join_asof(quote, on="time", by="sym", check_sortedness=False, **options)


def queries(db, files, prefix):
    def call(name, ours, peer=None):
        return Call(prefix + name, ours, peer and (lambda: peer().collect()))

    is_one, price, size = pl.col("sym") == ONE, pl.col("price"), pl.col("size")
    trade, quote = (functools.partial(files.scan, name) for name in ("trade", "quote"))
    bars = price.first().alias("open"), price.max().alias("high"), price.min().alias("low"), price.last()
    vwap = ((price * size).sum() / size.sum()).alias("vwap")
    stats = pl.col("bid").max(), pl.col("ask").min(), (pl.col("ask") - pl.col("bid")).mean().alias("spread")
    yield call("tables", db.tables)
    yield call("dates", db.dates)
    yield call("schema", lambda: db.schema("trade"))
    yield call("describe", db.describe)
    yield call("describe(table)", lambda: db.describe("trade"))
    yield call("select", lambda: db.select("trade"), trade)
    yield call("select(date)", lambda: db.select("trade", LAST), lambda: trade(LAST))
    yield call("select(syms)", lambda: db.select("quote", syms=[ONE]), lambda: quote().filter(is_one))
    yield call("last", lambda: db.last("quote"), lambda: quote().group_by("sym").last())
    yield call("last(syms)", lambda: db.last("quote", [ONE]), lambda: quote().filter(is_one).last())
    yield call("sql, a count", lambda: db.sql("SELECT count(*) FROM quote"), lambda: quote().select(pl.len()))
    yield call("sql, by symbol", lambda: db.sql(BY_SYMBOL), lambda: trade().group_by("sym").agg(vwap))
    yield call(
        "sql, one symbol",
        lambda: db.sql("SELECT avg(bid) FROM quote WHERE sym = ?", [ONE]),
        lambda: quote().filter(is_one).select(pl.col("bid").mean()),
    )
    yield call("asof_join", lambda: db.asof_join("trade", "quote"), files.joined)
    yield call("asof_join(date)", lambda: db.asof_join("trade", "quote", date=LAST))
    yield call("markouts", lambda: db.markouts("trade", "quote", ["10s"]), files.joined)
    yield call("window_join", lambda: db.window_join("trade", "quote", *WINDOW))
    yield call(
        "bars",
        lambda: db.bars("trade", "1h"),
        lambda: trade().group_by("sym", pl.col("time").dt.truncate("1h")).agg(*bars, size.sum(), vwap),
    )
    yield call(
        "quote_stats",
        lambda: db.quote_stats("quote", by="sym"),
        lambda: quote().group_by("date", "sym").agg(*stats),
    )
    has_word = pl.col("remark").str.contains("auction", literal=True)
    yield call(
        "contains", lambda: db.contains("trade", "remark", "auction"), lambda: trade().filter(has_word)
    )
    yield call("find", lambda: db.find("trade", "remark", "auction"))


def maintenance(db, files, last_day):
    def change(name, ours, peer=None):
        return Call(name, ours, peer and functools.partial(files.rewrite, "trade", peer), once=True)

    yield Call("verify", db.verify)
    yield Call("clean", db.clean)
    yield Call("save, one date", lambda: db.save("trade", last_day), lambda: files.save("trade", last_day))
    yield change("share", lambda: db.share("trade"))
    yield change("unshare", lambda: db.unshare("trade"))
    yield change("add_column", lambda: db.add_column("trade", "a", "int64", 1), lambda t: t.with_columns(a=1))
    yield change(
        "cast_column", lambda: db.cast_column("trade", "a", "int8"), lambda t: t.cast({"a": pl.Int8})
    )
    yield change("rename_column", lambda: db.rename_column("trade", "a", "b"), lambda t: t.rename({"a": "b"}))
    yield change("drop_column", lambda: db.drop_column("trade", "b"), lambda t: t.drop("b"))
    yield change("compress", lambda: db.compress("trade", (None, LAST)), lambda t: t)
    yield change("decompress", lambda: db.decompress("trade"), lambda t: t)
    # Last, as these leave the table with other rows than the alternative's.
    yield change("save, appending", lambda: db.save("trade", last_day, mode="append"))
    yield change("merge", lambda: db.merge("trade"))
    yield change("update", lambda: db.update("trade", {"size": 1}, {"sym": ONE}, LAST))
    yield change("delete", lambda: db.delete("trade", "size = 2", LAST))
    yield change("rename_table", lambda: db.rename_table("trade", "old"))
    yield change("remove", lambda: db.remove("old", all_dates=True))


def own_data(db, trades, folder):
    path, schema = folder / "trades.csv", trades.drop_columns("date").schema
    pl.DataFrame(trades).drop("date").write_csv(path)
    yield Call("read", lambda: hdb.read(path, schema), lambda: pl.read_csv(path, try_parse_dates=True))
    yield Call("load", lambda: db.load(path, "loaded", schema), once=True)
    yield Call("load_metrics", db.load_metrics)
    yield command("load", path, "--table", "again", "--accept-guess", "--db", db.path, once=True)
    closes = pl.DataFrame(trades).group_by(day="date", ticker="sym").agg(pl.col("price").last())
    dataset = db.dataset("closes", date="day", asset="ticker")
    yield Call("upload", lambda: dataset.upload(closes), once=True)
    yield Call("upload, one row", lambda: dataset.upload(closes[:1].with_columns(price=0.5)), once=True)
    yield Call("as_of", dataset.as_of)
    yield Call("deltas", dataset.deltas)
    yield Call("panel", lambda: dataset.panel("2025-12-29", "2026-01-02"))
    yield command("dataset", "deltas", "closes", "--db", db.path)


def calls(shape, folder):
    db, files = hdb.Database(folder / "db", create=True), Parquet(folder / "parquet")
    trades, quotes = shape.table("trade"), shape.table("quote")
    yield Call("save", lambda: db.save("trade", trades), lambda: files.save("trade", trades), once=True)
    db.save("quote", quotes)
    files.save("quote", quotes)
    with db.transaction() as transaction:
        for number in range(shape.other_tables):
            transaction.save(f"other{number}", trades)
    yield Call("Database", lambda: hdb.Database(db.path))
    yield Call("files", lambda: db.files("trade"))
    yield Call("map_dates", lambda: db.map_dates(lambda snapshot, date: date))
    yield from queries(db, files, "")
    with rtp.RDB(0, database=db.path) as server, rtp.connect(server.address) as client:
        yield from queries(client, files, "client.")
    ranges = rtp.RTP(
        "ranges",
        subscriptions=["trade"],
        state=lambda: rtp.Running(high=("max", "price")),
        post_processor=lambda table, data, ctx: ctx.emit("highs", ctx.state.update(data)),
    )
    highs = {"highs": tick.schema(time="timestamp", sym="symbol", high="float64")}
    yield Call("backtest", lambda: rtp.backtest(ranges, db, tables=highs))
    rule = {"table": "trade", "metric": "mean", "column": "price", "by": "sym", "check": "> 0"}
    yield Call("check", lambda: hdb.check(db, [rule], LAST))
    for words in (["list"], ["describe", "trade"], ["sql", BY_SYMBOL], ["verify"]):
        yield command("db", *words, "--db", db.path)
    yield from own_data(db, trades, folder)
    yield from maintenance(db, files, pl.DataFrame(trades).filter(date=LAST))
