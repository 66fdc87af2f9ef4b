"""Real processes are killed and frozen at random, under load and across ends of day."""

import contextlib
import os
import random
import signal
import threading
import time

import numpy as np
import pytest

import rtp
import tick
from tick.log import repair
from tickplant.testing import ManualClock, temporary_stack, wait_until

TABLES = {
    "trade": tick.schema(time="timestamp", sym="symbol", id="int64"),
    "counted": tick.schema(time="timestamp", sym="symbol", id="int64", rows="int64"),
}


def count(table, data, ctx):
    ctx.emit("counted", {**data.columns(), **ctx.state.scan(data).columns("rows")})


class Load:
    """A feed, a subscriber on the chain, and a client that counts rows over today and history."""

    def __init__(self, stack):
        self.stack, self.done, self.errors = stack, threading.Event(), []
        self.feed, self.subscriber, self.client = (
            stack.publisher(timeout=200),
            stack.subscriber("trade"),
            stack.connect(),
        )
        self.published = self.received = self.counted = self.counts = 0
        self.threads = [
            threading.Thread(target=self.repeat, args=(step,))
            for step in (self.publish, self.receive, self.query)
        ]
        [thread.start() for thread in self.threads]

    def repeat(self, step):
        try:
            while not self.done.wait(0.005):
                step()
        except BaseException as error:
            self.errors.append(error)

    def publish(self):
        start, self.published = self.published, self.published + 20
        self.feed.publish("trade", ("A", start))
        self.feed.publish("trade", {"sym": ["A"] * 19, "id": np.arange(start + 1, self.published)})

    def receive(self):
        while pair := self.subscriber.poll(0):
            assert np.array_equal(pair[1]["id"], np.arange(self.received, self.received + len(pair[1])))
            self.received += len(pair[1])

    def query(self):
        with contextlib.suppress(tick.Unreachable, tick.Timeout):
            ids = self.client.select("trade", columns=["id"], timeout=5)["id"].to_numpy()
            assert len(ids) >= self.counted and np.array_equal(ids, np.arange(len(ids)))
            self.counted, self.counts = len(ids), self.counts + 1
        self.done.wait(0.05)

    def finish(self):
        self.done.set()
        [thread.join() for thread in self.threads]
        assert not self.errors
        self.feed.close()
        wait_until(lambda: self.receive() or self.received == self.published)
        self.subscriber.close()
        self.client.close()


def chaos(seed, kills):
    choice, clock = random.Random(seed), ManualClock()
    with temporary_stack(TABLES, clock=clock, memory="2MB", close_timeout=2) as stack:
        state = lambda: rtp.Running(None, rows="count")  # noqa: E731
        processor = stack.processor("counter", subscriptions="trade", state=state, post_processor=count)
        load, victims = Load(stack), [stack.plant, stack.chain, processor, stack.rdb]
        try:
            for number in range(kills):
                victim = victims[number % 4] if number < 4 else choice.choice(victims)
                if choice.random() < 0.6:
                    clock.advance("1d") if choice.random() < 0.6 else stack.plant.end_of_day()
                time.sleep(choice.choice((0.003, 0.03, 0.2)))  # picks the moment; nothing is awaited
                frozen = choice.choice(victims)
                os.kill(frozen.pid, signal.SIGSTOP)
                time.sleep(choice.random() * 0.1)
                victim.kill()
                if frozen is not victim:
                    os.kill(frozen.pid, signal.SIGCONT)
                victim.restart()
        finally:
            load.finish()
        clock.advance("1d")
        stack.end_of_day()
        db = stack.database()
        assert load.counts and db.verify() == repair.verify(stack.directory / "log") == []
        assert np.array_equal(db.select("trade")["id"], np.arange(load.published))
        for date in db.dates():
            trades, counted = db.select("trade", date=date), db.select("counted", date=date)
            assert np.array_equal(counted["id"], trades["id"])
            assert np.array_equal(counted["rows"], np.arange(len(trades)) + 1)


def test_nothing_is_lost_or_repeated_through_kills_and_freezes():
    chaos(seed=0, kills=8)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 16))
def test_three_hundred_kills(seed):
    chaos(seed, kills=20)
