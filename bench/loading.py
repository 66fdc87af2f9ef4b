"""Loading a CSV file into a parted date, and a dataset's panel, beside polars."""

from __future__ import annotations

import datetime as dt
import itertools
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from bench.report import Result

SYMBOLS = 2_000
SCHEMA = {"time": "timestamp", "sym": "symbol", "price": "float64", "size": "int64"}
OPEN_NS = 1_767_623_400 * 10**9  # 2026-01-05 14:30 UTC


def load(scale: float) -> list[Result]:
    import polars as pl

    rows, random = int(20_000_000 * scale), np.random.default_rng(0)
    names = pl.Series([f"S{number:04}" for number in range(SYMBOLS)])
    weights = 1 / np.arange(1, SYMBOLS + 1)
    trades = pl.DataFrame(
        {
            "time": OPEN_NS + np.sort(random.integers(0, 23_400 * 10**9, rows)),
            "sym": names.gather(random.choice(SYMBOLS, rows, p=weights / weights.sum())),
            "price": random.integers(1_000, 50_000, rows) / 100,
            "size": random.integers(1, 1_000, rows),
        }
    )
    return [_load(trades, iso) for iso in (False, True)]


def _load(trades, iso: bool) -> Result:
    import polars as pl

    import hdb
    from bench.kernels.timing import best_ms

    with tempfile.TemporaryDirectory(prefix="tickplant-bench-") as folder:
        path, numbers = Path(folder, "trades.csv"), itertools.count()
        with path.open("wb") as file:
            (trades.cast({"time": pl.Datetime("ns")}) if iso else trades).write_csv(file)
            os.fsync(file.fileno())

        def ours():
            db = hdb.Database(Path(folder, f"db{next(numbers)}"), create=True)
            db.load(path, "trade", SCHEMA, time_format=None if iso else "ns")
            return db

        def theirs(symbols):
            types = {
                "time": pl.String if iso else pl.Int64,
                "sym": symbols,
                "price": pl.Float64,
                "size": pl.Int64,
            }
            time = (
                pl.col("time").str.to_datetime("%Y-%m-%dT%H:%M:%S%.9f", time_unit="ns", cache=False)
                if iso
                else pl.col("time")
            )
            # The file is in order of time, so a stable sort by symbol is enough.
            frame = (
                pl.scan_csv(path, schema=types).with_columns(time).sort("sym", maintain_order=True).collect()
            )
            with Path(folder, f"{next(numbers)}.arrow").open("wb") as file:
                frame.write_ipc(file)
                os.fsync(file.fileno())
            return frame

        ms, db = best_ms(ours, 4)
        peers = {}
        for name, symbols in (("polars", pl.Categorical), ("polars, text symbols", pl.String)):
            peers[name], frame = best_ms(partial(theirs, symbols), 3)
            for column in ("time", "price", "size"):
                if not np.array_equal(
                    db.select("trade")[column].to_numpy().view(np.int64),
                    frame[column].to_numpy().view(np.int64),
                ):
                    raise AssertionError(f"{name} gives another column {column!r}")
        work = (
            f"Load a CSV file of {len(trades):,} trades into a parted date, {'ISO' if iso else 'epoch'} times"
        )
        return Result(
            "load", work, "ms", ms, peers, goal=1, note=f"{path.stat().st_size / 1e6:.0f} MB; both sync"
        )


def panel(scale: float) -> list[Result]:
    """Daily values and quarterly ones, each with a few gaps."""
    return [_panel(max(int(5_000 * scale), 10), every) for every in (1, 63)]


def _panel(securities: int, every: int) -> Result:
    import polars as pl

    import hdb
    from bench.kernels.timing import best_ms
    from hdb.datasets.panel import sessions

    first, last, random = dt.date(2015, 1, 1), dt.date(2024, 12, 31), np.random.default_rng(0)
    days, opens = sessions("XNYS", first, last)
    calendar = pl.DataFrame({"date": days, "open": opens}).cast(
        {"date": pl.Date, "open": pl.Datetime("ns", "UTC")}
    )
    tickers = pl.DataFrame({"ticker": [f"S{number:04}" for number in range(securities)]})
    rows = calendar.select(day="date").gather_every(every).join(tickers, how="cross")
    rows = rows.with_columns(value=random.random(len(rows))).filter(random.random(len(rows)) < 0.98)
    with tempfile.TemporaryDirectory(prefix="tickplant-bench-") as folder:
        db = hdb.Database(folder, create=True)
        data = db.dataset("signal", date="day", asset="ticker")
        data.upload(rows)
        ms, ours = best_ms(lambda: data.panel(first, last))

        # polars starts with its rows in memory and sorted, and with the trading days worked out.
        stored = pl.from_arrow(db.select("signal"))
        sids = stored.select(pl.col("sid").unique().sort())

        def theirs(outer, inner, known):
            grid = outer.lazy().join(inner.lazy(), how="cross", maintain_order="left_right")
            options = {
                "by": "sid",
                "allow_exact_matches": False,
                "check_sortedness": False,
                "coalesce": False,
            }
            return (
                grid.join_asof(known.lazy(), left_on="open", right_on="timestamp", **options)
                .drop("open")
                .collect()
            )

        peers, values = {}, ours["value"].to_numpy().reshape(len(days), securities)
        for name, sides, order, expected in (
            ("polars by day", (calendar, sids), ["timestamp"], values),
            ("polars by security", (sids, calendar), ["sid", "timestamp"], values.T),
        ):
            peers[name], frame = best_ms(partial(theirs, *sides, stored.sort(order).rechunk()), 3)
            np.testing.assert_array_equal(frame["value"].to_numpy(), expected.ravel())
    work = (
        f"Panel of {securities:,} securities over 10 years, {'daily' if every == 1 else 'quarterly'} values"
    )
    return Result("panel", work, "ms", ms, peers, goal=2, note=f"{len(ours):,} rows")


JOBS = {"load": load, "panel": panel}
