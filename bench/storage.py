"""Writing a day, opening it, and asking it questions in SQL."""

from __future__ import annotations

import datetime as dt
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

import hdb
import tick
from bench.kernels.market import ticks
from bench.kernels.timing import best_ms, check_same, fingerprint
from bench.report import Result
from hdb.storage.parting import Parting

DATE = dt.date(2026, 1, 2)
ROWS = 100_000_000


def end_of_day(folder: Path, quotes: pa.Table) -> hdb.Database:
    db = hdb.Database(folder, create=True)
    db.capture({(DATE, "quote"): quotes}, {"quote": quotes.schema}, None, tick.Position("bench", 1, 1), DATE)
    return db


def plain_write_ms(path: Path, size_bytes: int) -> float:
    """The disk's own rate: the same number of ready-made bytes, written and synced."""
    block = np.random.default_rng(0).bytes(1 << 20)
    began = time.perf_counter()
    with open(path, "wb", buffering=0) as file:
        for _ in range(size_bytes // len(block)):
            file.write(block)
        os.fsync(file.fileno())
    elapsed = time.perf_counter() - began
    path.unlink()
    return elapsed * 1e3


def as_polars(quotes: pa.Table) -> pl.DataFrame:
    """An Enum sorts by its codes, which is polars' quickest."""
    return pl.from_arrow(quotes).with_columns(
        pl.col("sym").cast(pl.Enum(quotes["sym"].chunk(0).dictionary.to_pylist()))
    )


def twice(call: Callable[[], Any]) -> tuple[float, float, Any]:
    """The first run's time, which includes getting fresh memory from the system, the best, and the answer."""
    first_ms = best_ms(call, 1e-9)[0]
    later_ms, answer = best_ms(call)
    return first_ms, min(first_ms, later_ms), answer


def k5(scale: float) -> list[Result]:
    quotes = ticks("quote", int(ROWS * scale))
    work = f"{len(quotes):,} quotes"
    Parting(quotes[:1000], "sym", "time").table(quotes.column_names)
    ours_first, ours_ms, ours = twice(lambda: Parting(quotes, "sym", "time").table(quotes.column_names))
    frame = as_polars(quotes)
    polars_first, polars_ms, theirs = twice(lambda frame=frame: frame.sort("sym", maintain_order=True))
    if not np.array_equal(theirs["bid"].to_numpy(), ours["bid"].to_numpy()):
        raise AssertionError("polars orders the quotes differently")
    del ours, theirs, frame

    writes, plain = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for _ in range(2):
            os.sync()
            began = time.perf_counter()
            db = end_of_day(folder / "db", quotes)
            writes.append((time.perf_counter() - began) * 1e3)
            size_bytes = db.files("quote")[0].stat().st_size
            shutil.rmtree(db.path)
            os.sync()
            plain.append(plain_write_ms(folder / "plain", size_bytes))
    first = f"first run {ours_first:,.0f} ms, polars {polars_first:,.0f}"
    rate = f"{size_bytes / min(writes) / 1e3:,.0f} MB/s, ordered, checksummed and committed"
    return [
        Result("K5", f"Order {work} by symbol", "ms", ours_ms, {"polars": polars_ms}, 5, note=first),
        Result("K5", f"Write {work}", "ms", min(writes), {"the disk alone": min(plain)}, 0.8, note=rate),
    ]


def stored_day(folder: Path, scale: float) -> tuple[hdb.Database, Path, dict[str, str]]:
    """A database; its rows as Parquet, sorted so that row groups can be skipped; and symbols to ask for."""
    db = end_of_day(folder / "db", ticks("quote", int(ROWS * scale)))
    parquet = folder / f"date={DATE}" / "quote.parquet"
    parquet.parent.mkdir()
    pl.from_arrow(db.select("quote")).lazy().with_columns(pl.col("sym").cast(pl.String)).sink_parquet(
        parquet, compression="snappy", row_group_size=122_880
    )
    counts = db.quote_stats("quote", by="sym").sort_by([("count", "descending")])["sym"].to_pylist()
    return db, parquet, {"a median symbol": counts[len(counts) // 2], "the 10th busiest symbol": counts[9]}


def k6(scale: float) -> list[Result]:
    results = []
    with tempfile.TemporaryDirectory() as name:
        db, parquet, symbols = stored_day(Path(name), scale)
        path = str(db.path)
        for which, sym in symbols.items():
            ours_ms, ours = best_ms(lambda sym=sym: hdb.Database(path).select("quote", DATE, [sym]))
            polars_ms, theirs = best_ms(
                lambda sym=sym: pl.scan_parquet(parquet).filter(pl.col("sym") == sym).collect()
            )
            check_same("polars", fingerprint(theirs, ["bid", "ask"]), fingerprint(ours, ["bid", "ask"]))
            open_ms, _ = best_ms(lambda sym=sym: db.select("quote", DATE, [sym]))
            work = f"Open a stored day and read {which}, {len(ours):,} rows"
            note = f"{open_ms:.3f} ms once open"
            results.append(Result("K6", work, "ms", ours_ms, {"polars on Parquet": polars_ms}, 10, note=note))
    return results


def sql(scale: float) -> list[Result]:
    results = []
    with tempfile.TemporaryDirectory() as name:
        db, parquet, symbols = stored_day(Path(name), scale)
        peer = duckdb.connect()
        peer.execute(f"CREATE VIEW quote AS FROM read_parquet('{parquet}', hive_partitioning = true)")
        one = f"SELECT count(*) AS n, avg(ask - bid) AS x FROM quote WHERE date = '{DATE}' AND sym = "
        queries = {f"SQL for one day of {which}": (f"{one}'{sym}'", 2) for which, sym in symbols.items()}
        queries |= {
            "SQL full scan": ("SELECT count(*) AS n, avg(ask - bid) AS x FROM quote", 1),
            "SQL full scan by symbol": (
                "SELECT sym, count(*) AS n, max(bid) AS x FROM quote GROUP BY sym",
                1,
            ),
            "SQL full scan with a filter": (
                "SELECT count(*) AS n, max(bid) AS x FROM quote WHERE ask > 100.9",
                1,
            ),
        }
        for work, (text, goal) in queries.items():
            turns = itertools.count()  # a new text each time, so that no plan is reused
            ours_ms, ours = best_ms(lambda text=text, turns=turns: db.sql(f"{text} -- {next(turns)}"))
            peer_ms, theirs = best_ms(lambda text=text: peer.sql(text).to_arrow_table())
            check_same("DuckDB", fingerprint(theirs, "nx"), fingerprint(ours, "nx"))
            results.append(Result("SQL", work, "ms", ours_ms, {"DuckDB on Parquet": peer_ms}, goal))
    return results


JOBS = {"K5": k5, "K6": k6, "SQL": sql}
