"""Processors, with real processes."""

import datetime as dt
import itertools
import os
import sys
import time

import numpy as np
import pytest

import rtp
import tick
from tickplant.testing import ManualClock, temporary_stack, wait_until

COUNTS = tick.schema(time="timestamp", sym="symbol", n="int64")
_names = (f"t{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def clock():
    return ManualClock()


@pytest.fixture(scope="module")
def shared(clock):
    with temporary_stack({"unused": COUNTS}, clock=clock, close_timeout=60) as started:
        yield started


class Scene:
    """A new date, three new tables, and processors that stop with the test."""

    def __init__(self, stack, clock):
        self.stack, self.clock = stack, clock
        self.source, self.output, self.further = names = [next(_names) for _ in range(3)]
        stack.plant.alter(dict.fromkeys(names, COUNTS))
        self.roll()
        self.date = dt.date.fromisoformat(stack.plant.status()["date"])

    def processor(self, name=None, **options):
        return self.stack.processor(name or self.source, **{"subscriptions": [self.source], **options})

    def publish(self, *numbers):
        with self.stack.publisher() as feed:
            feed.publish(self.source, [("A", number) for number in numbers])

    def roll(self):
        self.clock.advance("1d")
        with self.stack.connect() as client:
            client.wait(self.stack.plant.head())

    def emitted(self, table=None, days=0):
        self.stack.drain()
        with self.stack.connect() as client:
            rows = client.select(
                table or self.output, date=self.date + dt.timedelta(days), columns=["n", "seq"]
            )
        return rows.sort_by("seq")["n"].to_pylist()


@pytest.fixture
def scene(shared, clock):
    yield Scene(shared, clock)
    while shared.processors:
        processor = shared.processors.pop()
        processor.stop()
        wait_until(lambda: not shared.plant.status()["processors"][processor.name]["running"])  # noqa: B023
        shared.plant.forget(processor.name)


def totals(output, fail_on=()):
    """Emits, for each batch, 100 times its number plus the sum so far: this shows the batch cuts."""

    def post(table, data, ctx):
        state = ctx.state
        state["batches"], state["sum"] = (
            state.get("batches", 0) + 1,
            state.get("sum", 0) + int(data["n"].sum()),
        )
        ctx.emit(output, ("A", 100 * state["batches"] + state["sum"]))
        if set(fail_on) & set(data["n"]):
            raise ValueError("a bad tick")

    return post


def test_a_restart_replays_silently_with_the_same_cuts(scene):
    processor = scene.processor(post_processor=totals(scene.output))
    for numbers in ([1, 2], [3], [4]):
        scene.publish(*numbers)
        processor.drain()
    processor.kill()
    scene.publish(5)
    assert "not running" in processor.status()["error"]
    processor.restart()
    assert scene.emitted() == [103, 206, 310, 415]
    with rtp.connect(processor.address) as client:
        assert client.select(scene.source)["n"].to_pylist() == [1, 2, 3, 4, 5]


def test_pre_and_post_processors_libraries_and_functions_change_while_it_runs(scene):
    output = scene.output
    processor = scene.processor(pre_processor=lambda table, data, least=2: data[data["n"] >= least])
    processor.libraries({"numeric": "numpy"}).register_api("seen", lambda ctx: ctx.state["seen"])

    def post(table, data, ctx):
        ctx.state["seen"] = len(ctx.table(table))
        ctx.emit(output, {"sym": ["A"], "n": [numeric.sum(ctx.table(table)["n"])]})  # noqa: F821

    processor.post_processor(post)
    scene.publish(1, 2, 3)
    assert scene.emitted() == [5]
    processor.pre_processor(
        lambda table, data: {"sym": data["sym"], "n": data["n"] * 10} if data["n"][0] else None
    )
    for number in (0, 4):
        scene.publish(number)
        processor.drain()
    processor.restart()
    assert scene.emitted() == [5, 45]
    with rtp.connect(processor.address) as client, scene.stack.connect() as rdb:
        assert client.call("seen") == 3
        assert rdb.last(output)["time"] == rdb.last(scene.source)["time"]


def test_a_kill_after_new_code_changes_no_state_unless_the_old_code_fails(scene, tmp_path):
    output = scene.output
    (needed := tmp_path / "factor").write_text("1")

    def adding(factor):
        def post(table, data, ctx):
            ctx.state["sum"] = ctx.state.get("sum", 0) + factor() * int(data["n"].sum())
            ctx.emit(output, ("A", ctx.state["sum"]))

        return post

    def step(number):
        scene.publish(number)
        return scene.emitted()[-1]

    processor = scene.processor(post_processor=adding(lambda: int(needed.read_text())))
    assert step(3) == 3
    processor.post_processor(adding(lambda: 100))
    assert step(2) == 203
    processor.kill()
    processor.start()
    assert step(1) == 303
    assert processor.status()["rebuilt"] is None
    needed.unlink()
    processor.restart()
    assert step(1) == 700
    rebuilt = processor.status()["rebuilt"]
    assert "newest code" in rebuilt and "FileNotFoundError" in rebuilt


def test_old_code_that_no_longer_loads_does_not_stop_a_restart(scene, tmp_path):
    (needed := tmp_path / "model").write_text("")

    class Model:
        def __reduce__(self):
            return needed.read_text, ()

    processor = scene.processor(
        pre_processor=lambda table, data, model=Model(): data,  # noqa: B008
        post_processor=totals(scene.output),
    )
    scene.publish(1)
    processor.drain()
    processor.pre_processor(None)
    needed.unlink()
    processor.restart()
    scene.publish(2)
    assert scene.emitted() == [101, 203]
    assert "FileNotFoundError" in processor.status()["rebuilt"]


def test_end_of_day_drains_the_processors_after_a_halted_one(scene):
    output = scene.output

    def copy_slowly(table, data, ctx):
        time.sleep(1)
        ctx.emit(output, data)

    scene.processor(post_processor=lambda table, data: 1 / 0)
    scene.processor("slow", post_processor=copy_slowly)
    scene.publish(1)
    with pytest.raises(tick.Halted, match="ZeroDivisionError"):
        scene.stack.end_of_day()
    assert scene.stack.database().select(output)["n"].to_pylist() == [1]


def test_a_stack_replaces_a_processor_by_name_and_writes_its_day_past_a_halted_one(scene):
    old = scene.processor(post_processor=lambda table, data: 1 / 0)
    scene.publish(1)
    with pytest.raises(tick.Halted, match=f"processor '{scene.source}' failed"):
        scene.stack.end_of_day()
    assert scene.stack.database().select(scene.source)["n"].to_pylist() == [1]
    scene.processor(post_processor=totals(scene.output))
    assert scene.emitted() == [101] and not old.running


@pytest.mark.parametrize("fault", ["raises", "exits", "wrong schema", "cycle"])
def test_a_fault_halts_it_visibly_and_new_code_resumes_it(scene, fault):
    good, source, output = totals(scene.output, [2] * (fault == "raises")), scene.source, scene.output

    def post(table, data, ctx):
        good(table, data, ctx)
        if 2 in data["n"]:
            {"exits": sys.exit, "cycle": lambda: ctx.emit(source, data)}.get(
                fault, lambda: ctx.emit(output, ("A", 0.5))
            )()

    processor = scene.processor(post_processor=post, keep=False)
    scene.publish(1)
    processor.drain()
    scene.publish(2)
    message = {"raises": "a bad tick", "exits": "SystemExit", "wrong schema": "column 'n'", "cycle": "cycle"}[
        fault
    ]
    for _ in range(1 + (fault == "raises")):
        with pytest.raises(tick.Halted, match=message):
            processor.drain()
        status = processor.status()
        assert not status["healthy"] and "Traceback" in status["error"] and "at position" in status["error"]
        if fault == "raises":
            assert 'raise ValueError("a bad tick")' in status["error"]
            processor.restart()
    processor.post_processor(totals(output))
    assert scene.emitted() == [101, 203]


def test_a_skipped_batch_leaves_no_trace_in_state_table_or_output(scene):
    processor = scene.processor(post_processor=totals(scene.output, fail_on=[2]), on_error="skip")
    for number in (1, 2, 3):
        scene.publish(number)
        processor.drain()
    assert "a bad tick" in processor.status()["last_skipped"][0]
    processor.post_processor(totals(scene.output)).restart()
    scene.publish(4)
    assert scene.emitted() == [101, 204, 308]
    with rtp.connect(processor.address) as client:
        assert client.select(scene.source)["n"].to_pylist() == [1, 3, 4]


def test_a_hung_processor_shows_where_and_capture_goes_on(scene):
    def stuck_here(table, data):
        sys.modules["rtp.processing.service"]._STUCK_AFTER_S = 0
        time.sleep(600)

    processor = scene.processor(post_processor=stuck_here)
    scene.publish(1)
    wait_until(lambda: "in stuck_here" in (processor.status()["error"] or ""))
    with pytest.raises(tick.Timeout):
        processor.drain(timeout=0.1)
    scene.publish(2)
    with scene.stack.connect() as client:
        client.wait(scene.stack.plant.head())
        assert len(client.select(scene.source)) == 2
    processor.kill()


def test_closing_rows_flow_down_a_chain_of_processors_into_their_own_date(scene):
    def add(table, data, ctx):
        ctx.state["sum"] = ctx.state.get("sum", 0) + int(data["n"].sum())

    def closing(output):
        return lambda ctx: ctx.emit(output, ("A", ctx.state.get("sum", 0)))

    first = {
        "post_processor": totals(scene.output),
        "on_end_of_day": closing(scene.output),
    }
    scene.processor(**first)
    scene.processor(
        "second", subscriptions=[scene.output], post_processor=add, on_end_of_day=closing(scene.further)
    )
    scene.publish(1, 2)
    scene.stack.end_of_day()  # by hand: it resets nothing
    scene.publish(3)
    scene.roll()
    db = scene.stack.database()
    assert db.select(scene.output, date=scene.date)["n"].to_pylist() == [103, 206, 6]
    assert db.select(scene.further, date=scene.date)["n"].to_pylist() == [315]
    scene.publish(7)
    assert scene.emitted(days=1) == [107]

    source = scene.source
    third = scene.processor(
        "third", subscriptions=[scene.further], post_processor=lambda t, d, ctx: ctx.emit(source, d)
    )
    with scene.stack.publisher() as feed:
        feed.publish(scene.further, ("A", 1))
    with pytest.raises(tick.Halted, match="cycle"):
        third.drain()


def test_a_processor_that_was_down_adds_its_rows_to_the_closed_date(scene):
    processor = scene.processor(post_processor=totals(scene.output))
    scene.publish(1)
    processor.stop()
    scene.publish(2)
    scene.roll()
    scene.publish(5)
    processor.start()
    assert scene.emitted(days=1) == [105]
    stored = lambda: scene.stack.database().select(scene.output, date=scene.date)["n"].to_pylist()  # noqa: E731
    wait_until(lambda: stored() == [101, 203])


def test_timers_follow_the_logs_clock_and_do_not_fire_twice(scene):
    output = scene.output

    def on_minute(ctx):
        ctx.state["fired"] = ctx.state.get("fired", 0) + 1
        ctx.emit(output, (ctx.time, "A", ctx.state["fired"]))

    processor = scene.processor(timers={"1m": on_minute})
    for step in ("30s", "30s", "5m", "restart", "59s", "1s"):
        processor.drain()
        processor.restart() if step == "restart" else scene.clock.advance(step)
    assert scene.emitted() == [1, 2, 3]
    scene.roll()
    with scene.stack.connect() as client:
        assert client.last(output, date=scene.date)["time"].to_numpy()[0] == np.datetime64(
            scene.date + dt.timedelta(1)
        )


def test_state_can_outlive_the_roll_and_a_restart(scene):
    processor = scene.processor(post_processor=totals(scene.output), reset="never", keep=False)
    for day in range(3):
        scene.publish(day + 1)
        assert scene.emitted(days=day) == [[101], [203], [306]][day]
        scene.roll()
        if day == 1:
            processor.kill()
            processor.restart()
    assert os.listdir(scene.stack.directory / "state")


def test_at_its_memory_budget_it_pauses_and_says_so(scene):
    processor = scene.processor(memory="100kB")
    scene.publish(*range(10_000))
    assert "memory budget" in wait_until(lambda: processor.status()["error"])
    assert processor.status()["paused"]


def test_mistakes_are_named_before_anything_runs(shared):
    with pytest.raises(tick.DataError, match=r"post_processor must be a function of \(table, data\)"):
        rtp.RTP("x", tickerplant=shared.address, post_processor=lambda data: None)
    with pytest.raises(tick.DataError, match=r"a timer must be a function of \(ctx\)"):
        rtp.RTP("x", timers={"1s": lambda: None})

    async def never_awaited(table, data): ...

    with pytest.raises(tick.DataError, match="neither async nor a generator"):
        rtp.RTP("x", post_processor=never_awaited)
    with pytest.raises(tick.DataError, match="on_error='ignore' must be 'halt' or 'skip'"):
        rtp.RTP("x", tickerplant=shared.address, on_error="ignore")
    with pytest.raises(tick.DataError, match="did you mean 'unused'"):
        rtp.RTP("x", tickerplant=shared.address, subscriptions="unusd").start()
