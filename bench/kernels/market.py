"""A seeded day of trades, quotes and headlines, of any size and in any row order."""

from __future__ import annotations

import functools
import itertools
import string

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.gather import gather, take
from hdb.kernels.columns.ordering import order_by
from tick.values.times import SECOND, instant

OPEN, SESSION = instant("2026-01-02T14:30:00Z"), 23_400 * SECOND
ORDERS = ("time-ordered", "parted", "shuffled")
NEEDLES = {"absent": "bankruptcy", "rare": "takeover", "common": "profit"}
_WORDS = (
    "profit shares rise fall bank oil tech rates fed cuts beats misses outlook deal talks stock bond yield "
    "china euro sales jobs data gains slips"
)


@functools.cache
def tickers(count: int) -> pa.Array:
    names = (
        "".join(name) for size in (3, 4, 5) for name in itertools.product(string.ascii_uppercase, repeat=size)
    )
    return pa.array(sorted(itertools.islice(names, count)))


@functools.cache
def _urn(symbols: int) -> np.ndarray:
    weights = np.cumsum(1 / np.arange(1, symbols + 1))
    ranks = weights.searchsorted(
        np.linspace(0, weights[-1], 1 << 23 if symbols > 10_000 else 1 << 19, endpoint=False)
    )
    return np.random.default_rng(0).permutation(symbols).astype(np.int32)[ranks]


def ticks(kind: str, rows: int, symbols: int = 2_000, order: str = "time-ordered") -> pa.Table:
    """Trades or quotes with Zipf-distributed symbols. No two times tie, since the peers differ over ties."""
    random = np.random.default_rng([rows, kind == "trade"])
    urn = _urn(symbols)
    codes = take(urn, random.integers(0, len(urn), rows, np.int32))
    times = random.integers(1, 2 * SESSION // rows, rows)
    times[0] += OPEN
    np.cumsum(times, out=times)
    prices = random.random(rows)
    prices += 100
    if kind == "trade":
        values = {"price": prices, "size": random.integers(1, 1_000, rows)}
    else:
        values = {"bid": prices, "ask": prices + random.random(rows, np.float32) / 16}
    sym = pa.DictionaryArray.from_arrays(codes, tickers(symbols), safe=False)
    table = pa.table({"time": pa.array(times).view(pa.timestamp("ns", "UTC")), "sym": sym, **values})
    if order == "time-ordered":
        return table
    if order == "parted":
        moved = order_by(codes, symbols, times).rows
    else:
        moved = order_by(np.zeros(rows, np.int32), 1, random.integers(0, 2**40, rows)).rows
    return table if moved is None else pa.table([gather(c, moved) for c in table.columns], table.column_names)


def headlines(rows: int) -> pa.Table:
    """About 26 bytes each. The common needle is in one row of six, the rare one in one of 10,000."""
    random = np.random.default_rng(rows)
    words = np.array(_WORDS.split())[random.integers(0, 25, (100_000, 5))].astype(object)
    words[::10_000, 2] = NEEDLES["rare"]
    pool = pa.array([" ".join(row) for row in words], pa.large_string())
    return pa.table({"text": pool.take(random.integers(0, len(pool), rows, np.int32))})
