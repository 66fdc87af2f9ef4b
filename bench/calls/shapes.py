"""A long history, a wide catalog and an options feed."""

import datetime as dt
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

LAST = dt.date(2025, 12, 31)
_OPEN, _SESSION = np.timedelta64(870, "m"), 23_400 * 10**9


class Call(NamedTuple):
    name: str
    ours: Callable
    peer: Callable | None = None
    once: bool = False  # it changes the data


class Shape(NamedTuple):
    dates: int
    other_tables: int
    symbols: int
    rows: int  # of quotes, on each date

    @property
    def days(self):
        return np.busday_offset(LAST, np.arange(1 - self.dates, 1))

    def table(self, kind, rows=None):
        """In order of time, with symbols as long as options' and evenly drawn."""
        rows = rows or (self.rows if kind == "quote" else self.rows // 5)
        random, count = np.random.default_rng([rows, kind == "quote"]), rows * self.dates
        offsets = np.cumsum(random.integers(1, _SESSION // rows, (self.dates, rows)), axis=1)
        times = (self.days + _OPEN).astype("M8[ns]")[:, None] + offsets
        codes = random.integers(0, self.symbols, count, np.int32)
        prices = 1 + random.integers(0, 10_000, count) / 100
        values = {"bid": prices, "ask": prices + 0.05}
        if kind != "quote":
            remarks = pa.array(["regular", "odd lot", "late report", "opening auction"])
            values = {"price": prices, "size": random.integers(1, 500, count)}
            values["remark"] = remarks.take(random.integers(0, len(remarks), count))
        return pa.table(
            {
                "date": np.repeat(self.days, rows),
                "time": pa.array(times.ravel(), pa.timestamp("ns", "UTC")),
                "sym": pa.array([symbol(n) for n in range(self.symbols)]).take(codes),
                **values,
            }
        )


def symbol(number):
    return f"R{number // 1_000:<5}260116C{number % 1_000 * 500:08}"


def dates(share):
    """2,500 dates"""
    return Shape(max(2, int(2_500 * share)), 0, 50, 5_000)


def tables(share):
    """200 tables"""
    return Shape(10, int(198 * share), 50, 5_000)


def symbols(share):
    """1M symbols"""
    return Shape(1, 0, int(1_000_000 * share), int(10_000_000 * share))


ALL = (dates, tables, symbols)


def command(*arguments, once=False, cwd=None):
    def run():
        done = subprocess.run(
            [sys.executable, "-m", "tickplant", *map(str, arguments)], capture_output=True, cwd=cwd
        )
        assert done.returncode == 0, done

    words = [word for word in arguments[:2] if isinstance(word, str) and word.isalpha()]
    return Call(f"tickplant {' '.join(words)}", run, once=once)
