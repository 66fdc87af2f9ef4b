"""Publishers and subscribers, against a real plant and chain."""

import asyncio
import contextlib
import datetime as dt
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time

import msgpack
import numpy as np
import psutil
import pytest

import tick
from tests.tick.streams import NOON, TABLES, Proxy, read_until, record_of, sizes, trades
from tick.client.outbox import Outbox
from tick.log import repair
from tick.net.connection import Connection
from tick.net.link import Link
from tickplant.testing import wait_until


@pytest.fixture(params=["files", "tcp", "chain"])
def subscribe(request, plant, chain):
    """Subscribes in each of the three ways that bytes can arrive."""
    address = chain.address if request.param == "chain" else plant.address
    with contextlib.ExitStack() as opened:
        yield lambda **options: opened.enter_context(
            tick.Subscriber(address, **{"start": "now", "direct": request.param == "files", **options})
        )


def test_call_order_is_kept_across_tables_and_stamps_rise(plant, subscribe):
    live, start, choice = subscribe(), plant.head(), random.Random(1)
    calls = [(choice.choice(("trade", "quote")), size) for size in range(3_000)]
    with tick.Publisher(plant.address) as feed:
        for table, size in calls:
            feed.publish(table, ("A", 1.0, size) if size % 50 else [("A", 1.0, size)])
        end = feed.flush()
    for subscriber in (live, subscribe(start=start)):
        pairs = read_until(subscriber, end)
        assert [(table, size) for table, batch in pairs for size in batch["size"]] == calls
        assert (np.diff(np.concatenate([batch["time"] for _, batch in pairs]).view(np.int64)) > 0).all()


def test_filters_are_exact_by_table_and_symbol(plant, subscribe):
    subscriber = subscribe(tables="trade", syms=["AB", "ABCDEFGHIJ"])
    with tick.Publisher(plant.address) as feed:
        for size, sym in enumerate(["A", "AB", "ABC", "ABCDEFGH", "ABCDEFGHIJ", "ab"]):
            feed.publish("trade", (sym, 1.0, size))
            feed.publish("quote", (sym, 1.0, -1))
        assert sizes(read_until(subscriber, feed.flush())) == [1, 4]
    with pytest.raises(tick.DataError, match="no table 'trades'; did you mean 'trade'"):
        subscribe(tables=["trades"])


def test_a_saved_position_resumes_after_the_last_pair_returned(plant, subscribe):
    saved, seen = str(plant.head()), []
    with tick.Publisher(plant.address) as feed:
        for size in range(12):
            feed.publish(("trade", "quote")[size % 2], ("A", 1.0, size))
    for _ in range(12):
        subscriber = subscribe(start=saved)
        seen += sizes([subscriber.poll(30)])
        saved = str(subscriber.position)
    assert seen == list(range(12))
    with pytest.raises(tick.PositionLost, match="another log"):
        subscribe(start=tick.Position("abc", 1, 0))


def test_joining_during_heavy_publishing_leaves_no_seam(plant, subscribe):
    start, signals, joined = plant.head(), [], []
    with tick.Publisher(plant.address) as feed:
        for size in range(100_000):
            feed.publish("trade", ("A", 1.0, size))
            if size == 50_000:
                late = subscribe(start=start, on_caught_up=lambda: signals.append(1))
            if size > 50_000 and size % 500 == 0:
                joined += filter(None, [late.poll(0)])
        joined += read_until(late, feed.flush())
    assert (sizes(joined), signals) == (list(range(100_000)), [1])


def test_the_last_row_of_a_burst_needs_no_further_call(plant, subscribe):
    subscriber, seen = subscribe(), []
    with tick.Publisher(plant.address) as feed:
        for size in range(1_000):
            feed.publish("trade", ("A", 1.0, size))
        while len(seen) < 1_000:
            seen += sizes([subscriber.poll(30)])
    assert seen == list(range(1_000))


def test_conflation_gives_the_latest_row_of_each_symbol(plant, subscribe):
    subscriber = subscribe(conflate=True)
    with tick.Publisher(plant.address) as feed:
        for size in range(30):
            feed.publish("trade", ("ABC"[size % 3], 1.0, size))
            end = feed.flush()
    read_until(subscribe(start=subscriber.position), end)  # so that a chain has it all
    assert sizes(read_until(subscriber, end)) == [27, 28, 29]


def test_conflation_of_many_symbols_equals_a_dict(plant, subscribe):
    subscriber, random = subscribe(conflate=True), np.random.default_rng(0)
    symbols = [f"{'S' * (number % 20)}{number}" for number in random.integers(0, 6_000, 40_000)]
    with tick.Publisher(plant.address) as feed:
        for start in range(0, len(symbols), 500):
            feed.publish("trade", [(symbols[row], 1.0, row) for row in range(start, start + 500)])
        end = feed.flush()
    read_until(subscribe(start=subscriber.position), end)
    assert sizes(read_until(subscriber, end)) == sorted(
        {sym: row for row, sym in enumerate(symbols)}.values()
    )


def test_end_of_day_comes_in_order_with_the_rows(plant, subscribe):
    events = []
    subscriber = subscribe(on_end_of_day=events.append)
    with tick.Publisher(plant.address) as feed:
        feed.publish("trade", ("A", 1.0, 1))
        feed.flush()
        plant.end_of_day()
        feed.publish("trade", ("A", 1.0, 2))
    for _ in range(2):
        events += sizes([subscriber.poll(30)])
    assert events == [1, dt.date.fromisoformat(plant.status()["date"]), 2]


def test_the_chain_gives_one_delivery_an_interval(plant):
    with (
        tick.ChainedTickerplant(0, tickerplant=plant.address, interval="300ms") as slow,
        tick.Subscriber(slow.address, start="now") as subscriber,
        tick.Publisher(slow.address) as feed,
    ):
        pairs, began = [], time.monotonic()
        for size in range(200):
            feed.publish("trade", ("A", 1.0, size))
            pairs += filter(None, [subscriber.poll(0.003)])
        pairs += read_until(subscriber, feed.flush())
        assert len(pairs) <= (time.monotonic() - began) / 0.3 + 2
    assert sizes(pairs) == list(range(200))


def test_asyncio_publishes_and_subscribes(plant):
    async def main():
        with tick.Subscriber(plant.address, start="now") as subscriber:
            with contextlib.suppress(TimeoutError):  # a cancelled wait must lose nothing
                await asyncio.wait_for(anext(subscriber), 0.01)
            async with tick.AsyncPublisher(plant.address) as feed:
                await feed.publish("trade", trades(0, 3))
            async for pair in subscriber:
                return sizes([pair])

    assert asyncio.run(main()) == [0, 1, 2]


def test_threads_share_a_publisher(plant):
    with tick.Subscriber(plant.address, start="now") as subscriber, tick.Publisher(plant.address) as feed:

        def publish(table):
            for size in range(20_000):
                feed.publish(table, ("A", 1.0, size))

        threads = [threading.Thread(target=publish, args=(table,)) for table in ("trade", "quote")]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        pairs = read_until(subscriber, feed.flush())
    for table in ("trade", "quote"):
        assert sizes(pair for pair in pairs if pair[0] == table) == list(range(20_000))


def test_bad_data_raises_at_once_and_the_publisher_goes_on(plant):
    with tick.Subscriber(plant.address, start="now") as subscriber, tick.Publisher(plant.address) as feed:
        with pytest.raises(tick.DataError, match="no table 'trades'"):
            feed.publish("trades", ("A", 1.0, 1))
        with pytest.raises(tick.DataError, match="column 'size'"):
            feed.publish("trade", [("A", 1.0, 1), ("A", 1.0, 1.5)])
        with pytest.raises(tick.DataError, match="'a_string' is over the limit of 16 MiB"):
            feed.publish(
                "every", dict.fromkeys(TABLES["every"].names[1:]) | {"sym": "A", "a_string": "x" * (17 << 20)}
            )
        feed.publish("trade", trades(0, 0))
        feed.publish("trade", ("A", 1.0, 2))
        assert sizes(read_until(subscriber, feed.flush())) == [2]


def test_the_plant_checks_again_and_the_refusal_carries_every_row_not_logged(plant, monkeypatch):
    with tick.Subscriber(plant.address, start="now") as subscriber:
        feed = tick.Publisher(plant.address)
        feed.publish("trade", ("A", 1.0, 0))
        monkeypatch.setattr("tick.record.layout.LATEST_TIME", 2**63)  # a client that checks less
        with feed._lock:
            feed._send_draft()
            feed._send_due = float("inf")  # or the refusal could come before the second row is taken
            feed.publish("trade", {"time": np.array([2**63 - 9]), **trades(1, 2)})
            feed.publish("quote", ("A", 1.0, 2))
        with pytest.raises(
            tick.Refused, match=r"table 'trade', column 'time'.*2 rows were not logged"
        ) as refused:
            feed.flush()
        assert [table for table, _ in refused.value.rows] == ["trade", "quote"]
        with pytest.raises(tick.Refused):
            feed.publish("trade", ("A", 1.0, 3))
        with tick.Publisher(plant.address) as again:
            again.publish(*refused.value.rows[1])
            assert sizes(read_until(subscriber, again.flush())) == [0, 2]


def test_a_link_that_only_logs_in_again_is_not_reported_lost(plant):
    with tick.Control(plant.address) as control:
        link = control._connection.link
        link.log_in()
        assert not link.ready and not link.is_lost
        link.on_time(link.now + 2)  # with no answer
        assert link.is_lost
        control.head()
        assert not link.is_lost


def test_a_named_feed_can_send_again_after_a_restart(plant):
    with tick.Subscriber(plant.address, start="now") as subscriber:
        first = tick.Publisher(plant.address, "venue-a")
        for number in range(5):
            first.publish("trade", ("A", 1.0, number), sequence=number)
        first.flush()
        with tick.Publisher(plant.address, "venue-a") as second:
            assert second.sequence == 4
            for number in range(2, 8):
                second.publish("trade", ("A", 1.0, number), sequence=number)
            for _ in range(2):
                second.publish("quote", ("A", 1.0, 8), sequence=7)  # the same message, for another table
            assert second.skipped == 4
            end = second.flush()
        first.publish("trade", ("A", 1.0, 5), sequence=5)
        with pytest.raises(tick.Refused, match="venue-a"):
            first.close()
        assert sizes(read_until(subscriber, end)) == list(range(9))


def test_a_named_feed_that_dies_within_a_large_batch_repeats_no_row(plant, monkeypatch):
    with tick.Subscriber(plant.address, start="now") as subscriber:
        with tick.Publisher(plant.address, "large") as dying:
            monkeypatch.setattr(dying, "_add_piece", lambda *_: None)  # the last piece never leaves
            dying.publish("trade", trades(0, 100_000), sequence=1)
        with tick.Publisher(plant.address, "large") as feed:
            assert feed.sequence == 0
            feed.publish("trade", trades(0, 100_000), sequence=1)
            assert sizes(read_until(subscriber, feed.flush())) == list(range(100_000))


def test_both_ends_get_over_a_link_that_swallows_traffic(plant, chain):
    with (
        contextlib.closing(Proxy(plant.address)) as direct,
        contextlib.closing(Proxy(chain.address)) as chained,
        tick.Subscriber(chained.address, start="now") as subscriber,
        tick.Publisher(direct.address) as feed,
    ):
        duplicates = plant.status()["duplicates"]
        direct.swallow(requests=False)  # the rows get through, their acknowledgement does not
        chained.swallow()
        feed.publish("trade", trades(0, 10))
        chain.kill()
        chain.restart()
        feed.publish("trade", trades(10, 20))
        assert sizes(read_until(subscriber, feed.flush())) == list(range(20))
        assert plant.status()["duplicates"] > duplicates


def test_a_stopped_subscriber_costs_no_memory_and_then_gets_every_row(plant, chain):
    stopped = [
        tick.Subscriber(address, start="now", direct=False) for address in (plant.address, chain.address)
    ]
    assert [subscriber.poll(0) for subscriber in stopped] == [None, None]
    with tick.Publisher(plant.address) as feed:
        for million in range(8):  # ten times the chain's window; each call is split into records
            feed.publish("trade", trades(million * 10**6, (million + 1) * 10**6))
        end = feed.flush(120)
    for process in (plant, chain):
        memory = psutil.Process(process.pid).memory_info()
        assert memory.rss - getattr(memory, "shared", 0) < 250e6
    assert max(subscriber["lag"] for subscriber in plant.status()["subscribers"]) >= 7_000_000
    for subscriber in stopped:
        with subscriber:
            got = np.concatenate([batch["size"] for _, batch in read_until(subscriber, end)])
        assert np.array_equal(got, np.arange(8_000_000))


def test_no_message_crashes_the_plant_or_the_chain_or_reaches_the_log(plant, chain):
    choice, rows = random.Random(2), plant.status()["rows"]
    junk = [
        None,
        -1,
        2**63,
        1.5,
        "",
        "x",
        "now",
        b"\xff",
        [],
        [[]],
        [None],
        {},
        {"kinds": 1},
        {"kinds": 1, "syms": 5},
        True,
    ]
    fields = [
        "id",
        "role",
        "want",
        "start",
        "name",
        "reads",
        "instance",
        "acknowledged",
        "sent",
        "position",
        "tables",
        "clock_ns",
    ]
    ops = ["login", "sync", "ping", "at", "status", "tables", "head", "alter", "hold", "forget", "nonsense"]
    for number in range(300):
        connection = Connection((plant, chain)[number % 2].address, None, choice.choice((Link, Outbox)))
        usual = {
            "role": choice.choice(("publish", "subscribe")),
            "instance": 5,
            "acknowledged": 0,
            "start": "now",
            "id": 0,
        }
        message = {
            "op": choice.choice(ops),
            **usual,
            **{name: choice.choice(junk) for name in choice.sample(fields, 4)},
        }
        forged = record_of(("trade", trades(0, 1)))
        noise = choice.choice((b"R", b"F", b"D", b"\x81")) + choice.randbytes(choice.choice((0, 15, 63, 200)))
        connection.dealer.socket.send_multipart(
            [choice.choice((msgpack.packb(message),) * 3 + (noise, forged)), b"more"][: 1 + number % 2]
        )
        connection.close()
    for address in (plant.address, chain.address):
        with tick.Control(address) as control:
            control.head()
    assert plant.status()["rows"] == rows and plant.status()["refusals"] > 50 and chain.status()["healthy"]


def test_mistakes_of_address_key_port_and_directory_are_prompt(plant):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(tick.Error, match=f"port {port} is in use"):
            tick.ChainedTickerplant(port, tickerplant=plant.address).start()
    with pytest.raises(tick.Unreachable, match=f"nobody is listening at 127.0.0.1:{port}"):
        tick.Publisher(f"127.0.0.1:{port}")
    with pytest.raises(tick.NotAuthorised, match="not authorised"):
        tick.Subscriber(plant.address, key=tick.Key.new())
    with pytest.raises(tick.Error, match="in use by another tickerplant"):
        tick.Tickerplant(0, tables=TABLES, log_directory=plant._options["directory"]).start()
    assert {c.laddr.ip for c in psutil.Process(plant.pid).net_connections() if c.status == "LISTEN"} == {
        "127.0.0.1"
    }


def test_a_kill_loses_and_repeats_nothing_and_close_names_what_is_unacknowledged(tmp_path):
    with tick.Tickerplant(0, tables=TABLES, log_directory=tmp_path) as plant:
        subscriber, feed, doomed = (
            tick.Subscriber(plant.address),
            tick.Publisher(plant.address),
            tick.Publisher(plant.address),
        )
        feed.publish("trade", trades(0, 10))
        os.kill(plant.pid, signal.SIGKILL)
        wait_until(lambda: not plant.status()["running"])
        feed.publish("trade", trades(10, 20))
        doomed.publish("trade", trades(0, 7))
        with pytest.raises(tick.Unacknowledged, match="7 rows were unacknowledged") as error:
            doomed.close(timeout=0.2)
        assert error.value.count == 7
        plant.restart()
        with feed, subscriber:
            assert sizes(read_until(subscriber, feed.flush())) == list(range(20))
    assert repair.verify(tmp_path) == []


def test_tables_and_columns_are_added_while_publishers_go_on(plant, chain):
    plant.alter({"grows": TABLES["trade"]})
    with (
        tick.Publisher(plant.address) as old,
        tick.Publisher(plant.address) as new,
        tick.Subscriber(chain.address, start="now") as live,
    ):
        start = plant.head()
        old.publish("grows", ("A", 1.0, 1))
        old.flush()
        plant.alter(
            {"grows": TABLES["trade"].append(tick.schema(venue="string")[0]), "fresh": TABLES["trade"]}
        )
        new.publish("fresh", ("A", 1.0, 2))
        for row in [
            ("A", 1.0, 3, "X"),
            (NOON, "A", 1.0, 4),
            ("2026-01-05T12:00Z", "A", 1.0, 5),
            ("A", 1.0, 6),
        ]:
            new.publish("grows", row)
        new.flush()
        old.publish("grows", ("A", 1.0, 7))
        end = old.flush()
        assert sizes(read_until(live, end)) == list(range(1, 8))
    with tick.Subscriber(plant.address, "grows", start=start) as late:
        assert [venue for _, batch in read_until(late, end) for venue in batch["venue"]] == [
            None,
            "X",
            None,
            None,
            None,
            None,
        ]


def test_processes_end_with_their_parent_and_tick_imports_no_heavy_library(plant):
    script = f"""
import os, sys, tick
with tick.Publisher({plant.address!r}) as feed:
    feed.publish("trade", ("A", 1.0, 1))
chain = tick.ChainedTickerplant(0, tickerplant={plant.address!r}).start()
print(chain.pid, {{"numba", "duckdb"}} & set(sys.modules), flush=True)
os._exit(0)"""
    pid, heavy = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert heavy == "set()"
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_until(lambda: psutil.Process(int(pid)).status() == "zombie")
