"""A seeded market simulator, for demos, tests and benchmarks."""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterator
from typing import Any

import numpy as np

import tick
from tick.values.times import instant

TABLES = {
    "quote": tick.schema(
        time="timestamp", sym="symbol", bid="float64", ask="float64", bid_size="int32", ask_size="int32"
    ),
    "trade": tick.schema(time="timestamp", sym="symbol", price="float64", size="int64"),
    "news": tick.schema(time="timestamp", sym="symbol", headline="string"),
}
_FAMILIAR = ("AAPL", "MSFT", "NVDA", "AMZN", "GOOG", "META", "TSLA", "JPM", "XOM", "IBM")
_EVENTS = (
    "beats estimates on strong demand",
    "misses estimates as costs rise",
    "raises its dividend",
    "names a new chief executive",
    "agrees a merger with a rival",
    "faces a regulator's inquiry",
    "cuts its outlook for the year",
    "announces a share buyback",
)
Columns = dict[str, np.ndarray]


def symbol_names(count: int) -> np.ndarray:
    invented = (
        "".join(word)
        for size in range(3, 8)
        for word in itertools.product(string.ascii_uppercase, repeat=size)
    )
    names = itertools.chain(_FAMILIAR, (name for name in invented if name not in _FAMILIAR))
    return np.array(list(itertools.islice(names, count)))


class Market:
    """Symbols trade at Zipf-skewed rates, and each one's price is a random walk in cents.

    With a `start` time, rows carry times that rise by about `1 / rate` seconds a quote. Without, they
    have none, and the plant stamps them.
    """

    tables = TABLES

    def __init__(self, symbols: int = 2_000, seed: int = 0, start: Any = None, rate: float = 100_000) -> None:
        self._random = np.random.default_rng(seed)
        self.symbols = symbol_names(symbols)
        self._shares = np.cumsum(1 / np.arange(1, symbols + 1))
        self._log_cents = np.log(self._random.uniform(2_000, 50_000, symbols))
        self._time_ns = None if start is None else instant(start)
        self._gap_ns = max(2, int(1e9 / rate))

    def step(self, quotes: int, trade_share: float = 0.1, news_share: float = 0.002) -> dict[str, Columns]:
        """The next `quotes` quotes, with the trades and news among them, as columns by table."""
        random = self._random
        codes = self._shares.searchsorted(random.uniform(0, self._shares[-1], quotes))
        bid_cents = np.maximum(1, np.exp(self._walk(codes)).round())
        quote = {
            "sym": self.symbols[codes],
            "bid": bid_cents / 100,
            "ask": (bid_cents + random.integers(1, 6, quotes)) / 100,
            "bid_size": 100 * random.integers(1, 20, quotes, np.int32),
            "ask_size": 100 * random.integers(1, 20, quotes, np.int32),
        }
        hit, told = (np.flatnonzero(random.random(quotes) < share) for share in (trade_share, news_share))
        prices = np.where(random.random(len(hit)) < 0.5, quote["bid"][hit], quote["ask"][hit])
        trade = {"sym": quote["sym"][hit], "price": prices, "size": 100 * random.geometric(0.4, len(hit))}
        events = np.array(_EVENTS)[random.integers(len(_EVENTS), size=len(told))]
        news = {"sym": quote["sym"][told], "headline": quote["sym"][told] + " " + events}
        if self._time_ns is not None and quotes:
            times = self._time_ns + np.cumsum(random.integers(2, 2 * self._gap_ns - 1, quotes))
            self._time_ns = int(times[-1])
            quote, trade, news = (
                {"time": times, **quote},
                {"time": times[hit] + 1, **trade},
                {"time": times[told], **news},
            )
        return {"quote": quote, "trade": trade, "news": news}

    def _walk(self, codes: np.ndarray) -> np.ndarray:
        """Each row's log price: one running sum over the rows sorted by symbol, restarted at each symbol."""
        order = np.argsort(codes.astype(np.min_scalar_type(len(self.symbols))), kind="stable")
        grouped, moves = codes[order], self._random.normal(0, 5e-5, len(codes))
        walked, counts = np.cumsum(moves), np.bincount(codes)
        firsts = (np.cumsum(counts) - counts)[grouped]
        prices = np.empty(len(codes))
        prices[order] = self._log_cents[grouped] + walked - (walked - moves)[firsts]
        self._log_cents[codes] = prices  # of a symbol's rows, the last is assigned last
        return prices

    def batches(self, quotes: int, batch: int = 10_000) -> Iterator[tuple[str, Columns]]:
        """`(table, columns)` pairs for `publish`, until there have been `quotes` quotes."""
        for done in range(0, quotes, batch):
            yield from self.step(min(batch, quotes - done)).items()
