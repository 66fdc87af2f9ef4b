import collections
import gc
import multiprocessing
import random
import time

import psutil
import pytest

from tick.values.times import SECOND, instant
from tickplant.testing import wait_until

HOLD = """
    import os, time
    print(os.getpid(), file=open("pids", "a"), flush=True)
    while not os.path.exists("go"):
        time.sleep(0.01)
"""
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def fork_scheduler(bench):
    def serve():
        gc.disable()  # the garbage is the parent's
        while True:
            bench.step()
            time.sleep(0.001)

    child = multiprocessing.get_context("fork").Process(target=serve)
    child.start()
    return child


def test_a_slot_runs_once_even_if_the_clock_steps_back(bench):
    bench.write("a.py")
    bench.schedule("a.py|0 15 12 ? * *|daily at 12:15")
    assert bench.settle("14m59s") == []
    assert bench.settle("1s") == ["succeeded"]
    bench.stop()
    assert bench.settle("-1h") == bench.settle("2h") == ["succeeded"]
    assert bench.lines() == ["2026-03-02T12:15:00+00:00"]


@pytest.mark.parametrize(
    ("option", "statuses"), [("", ["missed", "missed", "succeeded"]), ("missed=each", ["succeeded"] * 3)]
)
def test_slots_missed_while_down_are_recorded_and_made_up_once(bench, option, statuses):
    bench.write("a.py")
    bench.schedule(f"a.py|0 * * * *||{option}")
    bench.stop()
    assert bench.settle("3h30m") == statuses
    assert [run["slot"].hour for run in bench.runs] == [13, 14, 15]
    assert len(bench.lines()) == statuses.count("succeeded")
    assert bench.causes == [("alice slots a.py", "lost")] * ("missed" in statuses)


def test_a_long_outage_of_a_quick_schedule_still_gives_each_slot_one_row(bench):
    bench.write("a.py")
    bench.schedule("a.py|* * * * * ?")
    bench.step("2500s")
    bench.until(lambda: bench.lines())
    assert collections.Counter(bench.settle()) == {"missed": 2_499, "succeeded": 1}


def test_a_run_that_overruns_makes_the_next_slot_skip(bench):
    bench.write("a.py", HOLD)
    bench.schedule("a.py|* * * * *")
    bench.step("1m")
    bench.step("1m")
    bench.write("go")
    bench.settle()
    assert bench.settle("1m") == ["succeeded", "skipped", "succeeded"]


def test_a_crash_in_mid_job_ends_the_job_and_never_runs_the_slot_again(bench):
    bench.write("a.py", HOLD)
    bench.schedule("a.py|* * * * *||retries=3")
    bench.stop()
    bench.clock.advance("1m")
    child = fork_scheduler(bench)
    wait_until(lambda: bench.lines("pids"))
    child.kill()
    child.join()
    bench.step("1m")
    bench.until(lambda: len(bench.lines("pids")) == 2)
    assert not psutil.pid_exists(int(bench.lines("pids")[0]))
    bench.write("go")
    assert bench.settle() == ["interrupted", "succeeded"]


@pytest.mark.parametrize("kills", [15, pytest.param(300, marks=pytest.mark.slow)])
def test_a_scheduler_killed_at_random_never_runs_a_slot_twice(bench, kills):
    chance = random.Random(kills)
    bench.write("a.py")
    bench.schedule("a.py|* * * * *||missed=each retries=2")
    bench.stop()
    for _ in range(kills):
        child = fork_scheduler(bench)
        bench.clock.advance("1m")
        time.sleep(0.4 * chance.random() ** 2)  # not a wait: it picks the moment of the kill
        child.kill()
        child.join()
    bench.until(lambda: len(bench.statuses) == kills and not {"queued", "running"} & set(bench.statuses))
    first = instant("2026-03-02T12:01:00Z")
    assert [instant(run["slot"]) for run in bench.runs] == [first + 60 * SECOND * n for n in range(kills)]
    assert max(collections.Counter(bench.lines()).values()) == 1
    assert {run["slot"].isoformat() for run in bench.runs if run["status"] == "succeeded"} <= set(
        bench.lines()
    )
    assert "interrupted" in bench.statuses and set(bench.statuses) <= {"succeeded", "interrupted"}


def test_trading_days_skip_a_holiday_and_a_closure_and_know_an_early_close(new_bench):
    bench = new_bench(start="2026-11-24T12:00:00Z", zone="America/New_York", closures=["2026-11-25"])
    bench.write("a.py", "import tickplant; job = tickplant.job(); print(job.date, job.session_close)")
    bench.schedule("a.py|0 1 16 ? * *|closing prices|days=trading")
    for _ in range(6):
        bench.settle("1d")
    assert [run["output"] for run in bench.runs] == [
        "2026-11-24 2026-11-24 16:00:00-05:00\n",
        "2026-11-27 2026-11-27 13:00:00-05:00\n",
    ]


def test_a_failed_run_is_retried_in_its_own_row_and_alerts_only_after_the_last_try(bench):
    bench.write("a.py", "raise SystemExit('no quotes')")
    bench.schedule("a.py|0 13 * * *||retries=1 retry_delay=5m")
    assert (bench.settle("1h"), bench.settle("4m"), bench.causes) == (["queued"], ["queued"], [])
    assert (bench.settle("1m"), bench.causes) == (["failed"], [("alice job a.py", "failed")])
    assert [bench.runs[0][name] for name in ("attempts", "exit_code", "output")] == [2, 1, "no quotes\n" * 2]
    bench.write("a.py")
    assert (bench.settle("1d"), bench.causes) == (["failed", "succeeded"], [])


def test_a_backfill_runs_each_scheduled_date_in_order(bench):
    bench.write("a.py", "import tickplant; print(tickplant.job().date)")
    bench.schedule("a.py|0 0 17 ? * THU||calendar=XNYS")
    bench.jobs.request("a.py", ("2025-11-15", "2025-12-04"))
    assert bench.settle() == ["succeeded"] * 2
    assert [run["output"] for run in bench.runs] == ["2025-11-20\n", "2025-12-04\n"]


def test_workers_are_capped_overall_and_for_each_user(new_bench):
    bench = new_bench(users=("alice", "bob"), workers=3, workers_per_user=2)
    for user in ("alice", "bob"):
        bench.schedule(*(f"{bench.write(f'{n}.py', HOLD, user).name}|* * * * *" for n in "abc"), user=user)
    bench.step("1m")
    assert [run["user"] for run in bench.runs if run["status"] == "running"] == ["alice", "alice", "bob"]
    for user in ("alice", "bob"):
        bench.write("go", user=user)
    assert bench.settle() == ["succeeded"] * 6


def test_a_continuous_query_is_up_between_its_times_and_restarts_on_failure_or_edit(bench):
    script = HOLD + "    os.remove('go'); raise SystemExit(1)"
    bench.write("q.py", script)
    bench.schedule("q.py|0 30 9 ? * MON|joins a window under way|stop=16:00")
    bench.until(lambda: bench.lines("pids"))
    bench.write("go")
    assert bench.settle() == ["queued"]
    bench.step("1s")
    bench.until(lambda: len(bench.lines("pids")) == 2)
    bench.write("q.py", script + "  # edited")
    bench.until(lambda: len(bench.lines("pids")) == 3)
    bench.stop()
    bench.step("3h")  # past the limit of a discrete job
    bench.until(lambda: len(bench.lines("pids")) == 4)
    assert bench.settle("1h") == bench.settle("1d") == ["succeeded"]
    bench.step("5d17h30m")
    assert bench.statuses == ["succeeded", "running"]
    bench.schedule("# q.py is paused")
    assert bench.settle() == ["succeeded", "interrupted"]


@pytest.mark.parametrize(
    "edits",
    [
        ["q.py|0 10 * * *||stop=16:00"],
        ["q.py|30 9 * * MON-FRI||stop=16:00"],
        ["# q.py is paused", "q.py|30 9 * * *||stop=16:00"],
        ["q.py|30 9 * * *||stpo=16:00", "q.py|30 9 * * *||stop=16:00"],
    ],
)
def test_a_continuous_query_is_up_again_after_any_edit_of_its_line(bench, edits):
    bench.write("q.py", HOLD)
    bench.schedule("q.py|30 9 * * *||stop=16:00")
    bench.until(lambda: bench.lines("pids"))
    for line in edits[:-1]:
        bench.schedule(line)
        assert bench.settle() == ["interrupted"]
    bench.schedule(edits[-1])
    bench.until(lambda: len(bench.lines("pids")) == 2)
    assert bench.statuses[-1] == "running" and bench.causes == []


def test_a_continuous_query_that_fails_before_its_new_stop_time_starts_again(bench):
    bench.write("q.py", HOLD + "    raise SystemExit(1)")
    bench.schedule("q.py|30 9 * * *||stop=13:00")
    bench.until(lambda: bench.lines("pids"))
    bench.schedule("q.py|30 9 * * *||stop=16:00")
    bench.until(lambda: len(bench.lines("pids")) == 2)
    bench.step("2h")
    bench.write("go")
    assert bench.settle() == ["queued"]


def test_old_runs_and_their_logs_are_deleted(new_bench):
    bench = new_bench(keep_days=3)
    bench.write("a.py")
    bench.schedule("a.py|0 13 * * MON")
    for wait in ("1h", "7d", "2d"):
        bench.settle(wait)
    assert [run["id"] for run in bench.runs] == [2]
    assert [log.name for log in (bench.root / "state" / "logs").iterdir()] == ["2.log"]
