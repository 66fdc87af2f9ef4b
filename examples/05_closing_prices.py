"""Alice's job saves closing prices at 16:01, Bob's reads them, and her checks find an orphaned option.

Their drop folders are in 05_closing_prices/. A manual clock plays a half day in a few seconds.
"""

import shutil
import tempfile
from pathlib import Path

import rtp
import tick
import tickplant
from tickplant.testing import ManualClock, wait_until

NEW_YORK = "America/New_York"
SIDES = {"bid": "float64", "ask": "float64", "bid_size": "int32", "ask_size": "int32"}
TABLES = {
    "quote": tick.schema(time="timestamp", sym="symbol", **SIDES),
    "option_quote": tick.schema(time="timestamp", sym="symbol", underlying="symbol", **SIDES),
}
QUOTES = [  # the market closes at 13:00 on this date
    ("12:59:00", "quote", ("AAPL", 189.0, 190.0, 100, 100)),
    ("12:59:00", "option_quote", ("AAPL261218C190", "AAPL", 4.0, 4.5, 10, 10)),
    ("12:59:00", "option_quote", ("IBM261218P200", "IBM", 1.0, 2.0, 10, 30)),
    ("12:59:30", "quote", ("MSFT", 411.0, 412.0, 100, 300)),
    ("12:59:58", "quote", ("AAPL", 190.0, 191.0, 300, 100)),
    ("12:59:59", "quote", ("AAPL", 150.0, 191.0, 0, 100)),
    ("13:00:01", "quote", ("MSFT", 400.0, 420.0, 100, 100)),
]
clock = ManualClock("2026-11-27T09:00:00-05:00")


def finished(scheduler, job):
    """Waits for the job's run, and prints how it went."""
    query = "SELECT * FROM job_runs WHERE job = ? AND ended IS NOT NULL"
    [run] = wait_until(lambda: scheduler.sql(query, [job]).to_pylist(), timeout=200)
    print(f"{run['user']}/{job} for {run['date']}: {run['status']}\n{run['output']}")


with tempfile.TemporaryDirectory() as name:
    root = Path(shutil.copytree(Path(__file__).with_suffix(""), f"{name}/jobs"))
    users = {"alice": root / "alice", "bob": {"folder": root / "bob", "mounts": [root / "alice" / "db"]}}
    with (
        tickplant.Stack(TABLES, name, roll_at=f"17:00 {NEW_YORK}", clock=clock) as stack,
        tickplant.Scheduler(
            port=0,
            directory=f"{name}/scheduler",
            jobs=users,
            tickerplant=stack.address,
            rdb=stack.rdb.address,
            zone=NEW_YORK,
            clock=clock,
        ) as scheduler,
        stack.publisher() as feed,
        rtp.connect(scheduler.address) as history,
    ):
        for time, table, row in QUOTES:
            clock.set(f"2026-11-27T{time}", NEW_YORK)
            feed.publish(table, row)
            feed.flush()
        stack.drain()
        clock.set("2026-11-27T16:01:00", NEW_YORK)
        finished(history, "closing_prices.py")
        clock.set("2026-11-27T17:00:00", NEW_YORK)
        finished(history, "report.py")
        finished(history, "checks.toml")
