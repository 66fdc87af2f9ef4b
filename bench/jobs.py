"""Quality checks over a large day, and how soon a job starts after its slot."""

from __future__ import annotations

import datetime as dt
import itertools
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.report import Result

DAY = dt.date(2026, 1, 2)
LOOKBACK = 10
_MEAN_BY_SYMBOL = 36
_METRICS = ("sum", "mean", "median", "min", "max", "last", "nulls")
_CHECKS = (">= 0", "within 90% of median", "within 6 std", "within 90% of mean")


def hundred_rules() -> list[dict]:
    """Every metric of both columns, by symbol and overall, each under three or four checks."""
    metrics = [*itertools.product(_METRICS, ("price", "size")), ("count", None), ("duplicates", None)]
    rules = (
        {"table": "trade", "metric": metric, "column": column, "by": by, "check": check, "lookback": LOOKBACK}
        for check, (metric, column), by in itertools.product(_CHECKS, metrics, ("sym", None))
    )
    return list(itertools.islice(rules, 100))


def _command_ms(database: str, rules: list[dict]) -> float:
    """In a new process, as the scheduler runs them."""
    from bench.kernels.timing import best_ms

    blocks = ("[[checks]]\n" + "".join(f"{k} = {v!r}\n" for k, v in rule.items() if v) for rule in rules)
    (path := Path(database, "checks.toml")).write_text("".join(blocks))
    command = [sys.executable, "-m", "tickplant", "check", path, f"--db={database}", f"--date={DAY}"]
    ms, done = best_ms(lambda: subprocess.run(command, capture_output=True, text=True), 4)
    assert f"{DAY}: " in done.stdout and not done.stderr, done
    return ms


def checks(scale: float) -> list[Result]:
    import duckdb

    import hdb
    from bench.kernels.market import ticks
    from bench.kernels.timing import best_ms

    rows, rules = int(100_000_000 * scale), hundred_rules()
    with tempfile.TemporaryDirectory() as folder:
        db, first = hdb.Database(folder, create=True), DAY - dt.timedelta(days=2 * LOOKBACK)
        earlier = ticks("trade", 200_000)
        for days in range(2 * LOOKBACK):
            db.save("trade", earlier, date=first + dt.timedelta(days))
        hdb.check(db, rules, (first, DAY - dt.timedelta(days=1)))
        db.save("trade", ticks("trade", rows), date=DAY)

        def timed(chosen: list[dict], seconds: float) -> float:
            ms, found = best_ms(lambda: hdb.check(db, chosen, DAY), seconds)
            assert "error" not in found["status"].unique().to_pylist()
            return ms

        alone = {
            (rule["metric"], rule["column"], rule["by"]): timed([rule], 0.3)
            for rule in rules
            if rule["check"] == _CHECKS[1]
        }
        together = timed(rules, 3)
        simple = timed([rule for rule in rules if rule["metric"] != "median"], 1)
        by_command = [_command_ms(folder, chosen) for chosen in (rules, [rules[_MEAN_BY_SYMBOL]])]
        trade = db.select("trade", date=DAY)
        totals = [
            f"{f}({c})" for f in ("sum", "avg", "median", "min", "max", "count") for c in ("price", "size")
        ]
        query = f"SELECT sym, {', '.join(totals)}, arg_max(price, time), arg_max(size, time) FROM trade"
        peer = duckdb.from_arrow(trade)
        duck, _ = best_ms(lambda: peer.query("trade", f"{query} GROUP BY ROLLUP (sym)").fetchall(), 1e-9)
    typical = statistics.mean(alone[rule["metric"], rule["column"], rule["by"]] for rule in rules)
    plain, work = alone["mean", "price", "sym"], f"100 checks over {rows:,} trades"

    def against_one(work: str, ms: float, one: str, one_ms: float) -> Result:
        return Result("checks", work, "ms", ms, {f"3x {one}": 3 * one_ms}, 1, note=f"{ms / one_ms:.1f}x one")

    return [
        against_one(f"{work}, by `tickplant check`", by_command[0], "one mean by symbol", by_command[1]),
        against_one(f"{work}, by `hdb.check`", together, "one mean by symbol", plain),
        against_one(f"{work}, by `hdb.check`", together, "the average check alone", typical),
        against_one("the same, less the medians", simple, "one mean by symbol", plain),
        Result("checks", work, "ms", together, {"DuckDB": duck}, 2, note="its metrics, less duplicates"),
    ]


def job_start(scale: float) -> list[Result]:
    import tickplant
    from tickplant.testing import wait_until

    script = (
        "import time; began = time.time()\n"
        "import tickplant; job = tickplant.job()\n"
        "job.db.tables()\n"
        "print(began - job.slot.timestamp(), time.time() - job.slot.timestamp(), file=open('delays', 'a'))\n"
    )
    runs = max(3, int(10 * scale))
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "jobs")).mkdir()
        (folder / "a.py").write_text(script)
        (folder / "schedule.txt").write_text("a.py|0/2 * * * * ?")
        (folder / "delays").touch()
        with tickplant.Scheduler(0, directory=f"{name}/scheduler", jobs={"bench": folder}):
            wait_until(lambda: (folder / "delays").read_text().count("\n") > runs, timeout=300)
        lines = (folder / "delays").read_text().splitlines()[1:]  # the first may be due before it is up
    delays = [[1e3 * float(seconds) for seconds in line.split()] for line in lines]
    first_line, database = zip(*delays, strict=True)
    return [
        Result(
            "job-start",
            f"from a slot to {what}, the worst of {len(ms)}",
            "ms",
            max(ms),
            {"the limit": 1_000} if goal else {},
            goal,
            note=f"median {statistics.median(ms):.0f} ms",
        )
        for what, ms, goal in (("the script's first line", first_line, 1), ("an open job.db", database, 0))
    ]


JOBS = {"checks": checks, "job-start": job_start}
