import builtins
import datetime as dt
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import hdb
import rtp
import tick
from tickplant import Market
from tickplant.cli import build
from tickplant.testing import ManualClock, temporary_stack, wait_until

TABLES = {"trade": Market.tables["trade"], "quote": Market.tables["quote"], "bar": rtp.Bars.schema}
SEEN = tick.schema(time="timestamp", sym="symbol", table="symbol", size="int64")
MINUTE_BARS = {
    "subscriptions": ["trade"],
    "state": lambda: rtp.Bars("1m"),
    "post_processor": lambda table, data, ctx: ctx.state.update(data),
    "timers": {"1m": lambda ctx: ctx.emit("bar", ctx.state.close(ctx.time))},
    "keep": False,
}


def final_bars(table):
    frame = table.select(rtp.Bars.schema.names).to_pandas().astype({"sym": str})
    return frame.drop_duplicates(["sym", "time"], keep="last").sort_values(["sym", "time"], ignore_index=True)


def test_real_bars_agree_live_in_a_backtest_in_the_kernel_and_in_pandas(lean_ticks):
    days = [lean_ticks(day, "trade").sort_values("time", kind="stable") for day in ("20131007", "20131008")]
    clock = ManualClock("2013-10-07T04:00Z")
    with (
        temporary_stack(TABLES, clock=clock, roll_at="00:00 America/New_York") as stack,
        stack.publisher() as feed,
    ):
        live = stack.processor("bars", **MINUTE_BARS)
        for day, trades in enumerate(days):
            for number, start in enumerate(range(0, len(trades), 7_001)):
                feed.publish("trade", trades[start : start + 7_001])
                feed.flush()
                clock.set(trades["time"].iloc[start + len(trades[start : start + 7_001]) // 2])
                if (day, number) == (0, 9):
                    live.drain()
                    live.kill()
                    live.restart()
            clock.set(f"2013-10-0{8 + day}T04:00Z")
        stack.end_of_day()
        db, processor = stack.database(), rtp.RTP("bars", **MINUTE_BARS)
        stored = db.select("bar", columns=[*rtp.Bars.schema.names, "date"])
        over_log = rtp.backtest(processor, stack.directory / "log")["bar"]
        order = [("sym", "ascending"), ("time", "ascending")]
        plain = [
            table.set_column(1, "sym", table["sym"].cast(pa.string())).sort_by(order)
            for table in (stored, over_log)
        ]
        assert plain[0].drop_columns("date") == plain[1]  # every revision, and not only the last
        assert set(stored["date"].to_pylist()) == {dt.date(2013, 10, 7), dt.date(2013, 10, 8)}
        answers = [stored, rtp.backtest(processor, db)["bar"], hdb.bars(db.select("trade"), "1m")]

    trades = pd.concat(days).assign(value=lambda rows: rows["price"] * rows["size"])
    grouped = trades.groupby(["sym", trades["time"].dt.floor("1min")])
    expected = grouped["price"].ohlc().assign(volume=grouped["size"].sum())
    expected = expected.assign(
        vwap=grouped["value"].sum() / expected["volume"], count=grouped.size()
    ).reset_index()
    for answer in answers:
        pd.testing.assert_frame_equal(final_bars(answer)[expected.columns], expected, rtol=1e-12, atol=0)


def echo(table, data, ctx):
    sizes = data["size" if table == "trade" else "bid_size"]
    ctx.emit("seen", {**data.columns("time", "sym"), "table": [table] * len(data), "size": sizes})


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Two dates with many ties, and their rows in the order that a backtest must give them."""
    db, random, expected = (
        hdb.Database(tmp_path_factory.mktemp("db"), create=True),
        np.random.default_rng(0),
        [],
    )
    for date in ("2026-01-05", "2026-01-06"):
        for name, rows in Market(5).step(300, trade_share=0.5).items():
            if name != "news":
                frame = pd.DataFrame(
                    {
                        "time": pd.Timestamp(date, tz="UTC")
                        + pd.to_timedelta(random.integers(0, 40, len(rows["sym"])), "ms"),
                        **rows,
                    }
                )
                db.save(name, frame, date=date)
                expected.append(frame.rename(columns={"bid_size": "size"}).assign(table=name)[SEEN.names])
    return db, pd.concat(expected).sort_values(["time", "table", "sym"], kind="stable", ignore_index=True)


def rows(table):
    return table.to_pandas().astype({"sym": str, "table": str})


def test_stored_dates_are_merged_by_time_then_table_symbol_and_arrival(history):
    db, expected = history
    processor = rtp.RTP("echo", subscriptions=["quote", "trade"], post_processor=echo)
    with ThreadPoolExecutor(2) as pool:
        for executor in (None, pool):
            seen = rtp.backtest(processor, db, tables={"seen": SEEN}, executor=executor)["seen"]
            pd.testing.assert_frame_equal(rows(seen), expected, check_dtype=False)
    second = rtp.backtest(processor, db.path, tables={"seen": SEEN}, date="2026-01-06")["seen"]
    assert len(second) == (expected["time"].dt.day == 6).sum()
    with pytest.raises(tick.DataError, match="no rows of quote, trade are stored for 2020-01-01"):
        rtp.backtest(processor, db, date="2020-01-01")


def test_timers_fire_through_a_quiet_market_and_state_is_new_each_date():
    def count(ctx):
        ctx.emit("seen", (ctx.time, "A", "timer", len(ctx.table("trade"))))

    times = ["2026-01-05T10:00:30Z", "2026-01-05T10:03:00Z", "2026-01-06T10:00:00Z"]
    trades = [("trade", (time, "A", 1.0, 1)) for time in times]
    seen = rtp.backtest(rtp.RTP("timed", timers={"1m": count}), trades, tables={**TABLES, "seen": SEEN})[
        "seen"
    ]
    shown = [(row["time"].strftime("%d %H:%M"), row["size"]) for row in seen.to_pylist()]
    assert shown == [("05 10:01", 1), ("05 10:02", 1), ("05 10:03", 1), ("06 00:00", 2), ("07 00:00", 1)]


def test_replay_publishes_stored_dates_in_the_same_order(history, tmp_path):
    db, expected = history
    with tick.Tickerplant(0, tables=TABLES, log_directory=tmp_path) as plant:
        arguments = [
            "--date",
            "2026-01-05",
            "--through",
            "2026-01-06",
            "--table",
            "quote",
            "--table",
            "trade",
            "--speed",
            "2",
        ]
        result = CliRunner().invoke(build(), ["replay", str(db.path), plant.address, *arguments])
        assert result.output == f"{len(expected):,} rows published\n"
    seen = rtp.backtest(rtp.RTP("echo", post_processor=echo), tmp_path, tables={"seen": SEEN})["seen"]
    pd.testing.assert_frame_equal(rows(seen), expected, check_dtype=False)


def test_dates_on_threads_keep_their_libraries_until_the_last_ends(tmp_path):
    db, flags = hdb.Database(tmp_path / "db", create=True), tmp_path
    times = np.array(["2026-01-05", "2026-01-06"], "datetime64[ns]")
    db.save("trade", {"date": times.astype("datetime64[D]"), "time": times, "sym": ["A", "A"]})

    def post(table, data, ctx):
        if ctx.date.day == 5:
            (flags / "first began").touch()
            wait_until((flags / "second began").exists)
        else:
            (flags / "second began").touch()
            wait_until((flags / "first ended").exists)
        ctx.emit("seen", ("A", table, numeric.int64(ctx.date.day)))  # noqa: F821

    class Staggered(ThreadPoolExecutor):
        began = False

        def submit(self, *arguments):
            if self.began:
                wait_until((flags / "first began").exists)
            self.began, future = True, super().submit(*arguments)
            future.add_done_callback(lambda _: (flags / "first ended").touch())
            return future

    processor = rtp.RTP("x", post_processor=post, libraries={"numeric": "numpy"})
    with Staggered(2) as threads:
        seen = rtp.backtest(processor, db, tables={"seen": SEEN}, executor=threads)["seen"]
    assert seen["size"].to_pylist() == [5, 6] and not hasattr(builtins, "numeric")
