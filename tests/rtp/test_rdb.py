"""The RDB and its client, with real processes."""

import asyncio
import datetime as dt
import os
import signal
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import hdb
import rtp
import tick
from tick.values.times import DAY
from tickplant import Market
from tickplant.cli import build
from tickplant.testing import ManualClock, temporary_stack, wait_until


@pytest.fixture(scope="module")
def clock():
    return ManualClock()


@pytest.fixture(scope="module")
def stack(clock):
    with temporary_stack(Market.tables, clock=clock, memory="6MB") as started:
        yield started


@pytest.fixture
def client(stack, clock):
    """Each test begins a new date."""
    clock.advance("1d")
    with stack.connect() as connected:
        connected.wait(stack.plant.head())
        yield connected


def today(stack):
    return dt.date.fromisoformat(stack.plant.status()["date"])


def publish(stack, clock, quotes, seed=0):
    """Gives the trades, which come out of time order, as pandas has them."""
    step = Market(50, seed, start=clock()).step(quotes, trade_share=0.5)
    step["trade"]["time"] -= np.random.default_rng(seed).integers(0, 2, len(step["trade"]["time"])) * 10**8
    with stack.publisher() as feed:
        for table, columns in step.items():
            feed.publish(table, columns)
    stack.drain()
    return pd.DataFrame(step["trade"])


def frame(table):
    return table.to_pandas().astype({"sym": str, "time": "int64"})


def assert_same(table, trades):
    expected = trades.sort_values(["sym", "time"], kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(frame(table), expected, check_exact=True)


def test_queries_equal_pandas_before_and_after_end_of_day(stack, clock, client):
    trades = publish(stack, clock, 4_000)
    middle = int(trades["time"].median())
    for _ in range(2):
        assert_same(client.select("trade", date="today"), trades)
        assert_same(
            client.select("trade", "today", "MSFT", start=middle),
            trades.query("sym == 'MSFT' and time >= @middle"),
        )
        assert_same(
            client.last("trade", date="today"),
            trades.sort_values("time", kind="stable").groupby("sym").tail(1),
        )
        stack.end_of_day()
    assert_same(stack.database().select("trade", date=today(stack)), trades)


def test_a_day_larger_than_memory_spills_and_is_not_shown_half(stack, clock, client):
    trades = pd.concat([publish(stack, clock, 60_000, seed) for seed in range(4)])
    wait_until(lambda: stack.rdb.status()["unwritten"] == 0)
    assert stack.rdb.status()["memory_bytes"] < 6e6 < 240_000 * 36
    assert len(stack.database().select("trade", date=today(stack))) == 0
    assert_same(client.select("trade", date="today"), trades)
    stack.rdb.kill()
    stack.rdb.restart()
    assert_same(client.select("trade", date="today"), trades)
    stack.end_of_day()
    assert_same(stack.database().select("trade", date=today(stack)), trades)


def test_vwap_and_median_hold_before_during_and_after_the_roll(stack, clock, client):
    first, history = today(stack), publish(stack, clock, 20_000)
    clock.advance("1d")
    trades = pd.concat([history, publish(stack, clock, 20_000, seed=1)])
    expected = (len(trades), np.average(trades["price"], weights=trades["size"]), trades["price"].median())
    text = "select count(*), sum(price * size) / sum(size), median(price) from trade where date >= ?"
    date = today(stack)
    for step in range(10_000):
        written = date in stack.database().dates("trade")
        assert tuple(client.sql(text, [first]).to_pylist()[0].values()) == pytest.approx(expected, rel=1e-12)
        if written:
            break
        if step == 1:
            clock.advance("1d")
    assert written and step > 1


def test_days_logged_while_it_was_down_are_each_written_under_their_own_date(stack, clock, client):
    stack.rdb.kill()
    first = today(stack)
    with stack.publisher() as feed:
        for size in (1, None, 3):
            if size:
                feed.publish("trade", ("A", 1.0, size))
            feed.flush()
            clock.advance("1d")
            stack.plant.head()
    stack.rdb.restart()
    client.wait(stack.plant.head())
    db, dates = stack.database(), [first + dt.timedelta(days) for days in range(3)]
    assert [db.select("trade", date=date)["size"].to_pylist() for date in dates] == [[1], [], [3]]
    assert (
        db.select("news", date=dates[1]).schema
        == client.select("news", date="today").schema
        == Market.tables["news"]
    )


def test_a_stop_first_writes_the_end_of_day_that_was_asked_for(stack, client):
    with stack.publisher() as feed:
        feed.publish("trade", ("A", 1.0, 1))
    stack.plant.end_of_day()
    stack.rdb.stop()
    assert len(stack.database().select("trade", date=today(stack))) == 1
    stack.rdb.start()


def test_a_failed_write_names_its_table_and_keeps_the_rows(stack, clock, client):
    trades, blocker = publish(stack, clock, 100), stack.directory / "db" / str(today(stack)) / "trade"
    blocker.parent.mkdir(exist_ok=True)
    blocker.write_text("a file where the table's folder should be")
    end = stack.plant.end_of_day()
    with pytest.raises(tick.Halted, match="trade"):
        client.wait(end)
    assert not stack.rdb.status()["healthy"]
    assert_same(client.select("trade", date="today"), trades)
    blocker.unlink()
    wait_until(lambda: stack.rdb.status()["healthy"])
    client.wait(end)
    assert_same(stack.database().select("trade", date=today(stack)), trades)


def test_a_new_column_reads_as_null_in_old_rows(stack, clock, client):
    stack.plant.alter({"grows": Market.tables["trade"]})
    with stack.publisher() as feed:
        for row in [("A", 1.0, 1), "write", ("A", 1.0, 2), "alter", ("A", 1.0, 3, True), ("A", 1.0, 4)]:
            feed.flush()
            stack.drain()
            if row == "write":
                stack.end_of_day()
            elif row == "alter":
                stack.plant.alter({"grows": Market.tables["trade"].append(pa.field("odd", pa.bool_()))})
            else:
                feed.publish("grows", row)
    for wait in (stack.drain, stack.end_of_day):
        wait()
        assert client.select("grows")["odd"].to_pylist() == [None, None, True, None]


def test_a_replica_follows_the_writer_and_a_history_server_needs_no_plant(stack, clock, client):
    database = stack.directory / "db"
    replica = rtp.RDB(0, tickerplant=stack.chain.address, database=database, write=False, memory="1MB")
    with replica, rtp.connect(replica.address) as reader:
        trades = publish(stack, clock, 40_000)  # beyond the replica's budget
        client.wait(end := stack.plant.end_of_day())
        reader.wait(end)
        assert_same(reader.select("trade", date="today"), trades)
        assert replica.status()["memory_bytes"] == 0
        more = publish(stack, clock, 30_000, seed=1)
        assert "memory budget" in wait_until(lambda: replica.status()["error"])
        reader.wait(stack.end_of_day())
        assert_same(reader.select("trade", date="today"), pd.concat([trades, more]))
    with rtp.RDB(0, database=database) as history, rtp.connect(history.address) as reader:
        assert len(reader.select("trade", date=today(stack))) == len(trades) + len(more)


def test_a_date_is_rebuilt_from_the_log_alone(stack, clock, client, tmp_path):
    trades, date = publish(stack, clock, 2_000), str(today(stack))
    stack.end_of_day()
    publish(stack, clock, 10)
    clock.advance("1d")
    publish(stack, clock, 10)
    stored = stack.database().select("trade", date=date)
    for database in (tmp_path / "fresh", stack.directory / "db"):
        result = CliRunner().invoke(
            build(), ["log", "replay", str(stack.directory / "log"), str(database), "--date", date]
        )
        assert f"trade: {len(stored):,} rows" in result.output and len(stored) > len(trades)
        pd.testing.assert_frame_equal(frame(hdb.Database(database).select("trade", date=date)), frame(stored))


def test_a_database_is_refused_with_another_log_or_a_second_writer(stack, clock, client, tmp_path):
    with pytest.raises(tick.Error, match="another RDB writes"):
        rtp.RDB(0, tickerplant=stack.address, database=stack.directory / "db").start()
    other = hdb.Database(tmp_path / "db", create=True)
    other.capture({}, Market.tables, None, tick.Position("abc", 1, 5), None)
    with pytest.raises(tick.Error, match="does not go with this log"):
        rtp.RDB(0, tickerplant=stack.address, database=tmp_path / "db").start()
    with pytest.raises(tick.PositionLost, match="another log"):
        client.wait(tick.Position("abc", 1, 5))


def test_a_frozen_rdb_is_unhealthy_and_the_plant_shows_its_lag(stack, client):
    os.kill(stack.rdb.pid, signal.SIGSTOP)
    try:
        with stack.publisher() as feed:
            for _ in range(2):
                feed.publish("trade", [("A", 1.0, 1)] * 500)
                feed.flush()
        assert not stack.rdb.status(timeout=0.2)["healthy"]
        assert (
            max(s["lag"] for s in stack.plant.status()["subscribers"] if s["name"].startswith("rdb")) >= 500
        )
        with pytest.raises(tick.Timeout):
            client.last("trade", timeout=0.1)
    finally:
        os.kill(stack.rdb.pid, signal.SIGCONT)
    assert stack.rdb.status()["healthy"]


def test_functions_are_called_with_plain_values_and_tables(stack, clock, client):
    trades = publish(stack, clock, 100)
    stack.rdb.register_api("echo", lambda *values, **named: [values, named]).libraries({"numeric": "numpy"})
    stack.rdb.register_api("volume", lambda ctx, table: numeric.sum(ctx.table(table)["size"]))  # noqa: F821
    stack.rdb.register_api("fail", lambda: 1 / 0).register_api("opaque", object)
    assert client.call("volume", "trade") == trades["size"].sum()
    values = [None, 2**62, dt.date(2026, 1, 5), np.datetime64(1, "ns"), {"a": [b"b"]}, pa.table({"a": [1]})]
    assert client.call("echo", *values, name=1) == [values, {"name": 1}]
    for name, message in (
        ("fail", "ZeroDivisionError"),
        ("opaque", "cannot be sent"),
        ("eco", "did you mean 'echo'"),
    ):
        with pytest.raises(tick.Error, match=message):
            client.call(name)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda client: client.select("trades"), "did you mean 'trade'"),
        (lambda client: client.select("trade", symbols="A"), "symbols"),
        (lambda client: client.stream("save", "x"), "no query 'save'"),
        (lambda client: client.sql("selec 1"), "selec"),
        (lambda client: client.sql("select 1; select 2"), "SELECT"),
        (lambda client: client.sql(f"select * from read_text('{__file__}')"), "disabled|file"),
        (lambda client: client.sql("select 1", limits=None), "text and params"),
        (
            lambda client: client.sql(
                "select sum(a.range * b.range) from range(1000000) a, range(1000000) b", timeout=0.5
            ),
            "stopped at its limit",
        ),
    ],
)
def test_a_bad_query_returns_its_error_and_the_server_lives_on(stack, query, message):
    with stack.connect() as client:
        with pytest.raises(tick.Error, match=message):
            query(client)
        assert client.sql("select 1 one").to_pylist() == [{"one": 1}]


def test_a_blocked_query_stalls_neither_ingest_nor_other_queries(stack, clock, client, tmp_path):
    def blocked():
        (tmp_path / "began").touch()
        while not (tmp_path / "done").exists():
            time.sleep(0.01)
        return "released"

    async def main():
        async with rtp.connect_async(stack.rdb.address) as remote:
            slow = asyncio.ensure_future(remote.call("blocked"))
            await asyncio.to_thread(wait_until, (tmp_path / "began").exists)
            trades = publish(stack, clock, 100)
            assert_same(await remote.select("trade", date="today"), trades)
            (tmp_path / "done").touch()
            return await slow

    stack.rdb.register_api("blocked", blocked)
    assert asyncio.run(main()) == "released"


def test_a_large_result_streams(client):
    batches = [len(batch) for batch in client.stream("sql", "select range n from range(3000000)")]
    assert sum(batches) == 3_000_000 and max(batches) < 1_100_000
    assert client.sql("select range n from range(3000000)")["n"].to_numpy().sum() == sum(range(3_000_000))


def test_joins_run_in_the_server_and_see_the_previous_days_quote(stack, clock, client):
    with stack.publisher() as feed:
        feed.publish("quote", ("JOIN", 1.0, 2.0, 1, 1))
        feed.flush()
        clock.advance(DAY)
        feed.publish("trade", ("JOIN", 1.5, 1))
    stack.drain()
    assert client.asof_join("trade", "quote", date="today", syms=["JOIN"])["ask"].to_pylist() == [2.0]
    assert client.bars("trade", "1m", date="today")["close"].to_pylist() == [1.5]
