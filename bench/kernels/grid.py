"""The as-of join in every combination of size, symbol count, row order, input form and shape.

Here every engine starts from the same frames in the user's hands, so converting them is part of its time.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import pyarrow as pa

from bench.kernels import market
from bench.kernels.cases import ASOF_SQL, pandas_asof, polars_asof
from bench.kernels.peers import to_rayforce
from bench.kernels.timing import best_ms, check_same, chosen, fingerprint
from bench.report import Result
from hdb.kernels import asof_join
from hdb.kernels.runtime.pool import threads
from tick.values.tables import to_arrow

SYMBOLS = (1, 2_000, 500_000)
SHAPES = ("few trades", "few quotes")
FORMS = tuple(
    f"{library} {symbols}" for symbols in ("symbols", "text") for library in ("pyarrow", "pandas", "polars")
)
_SECONDS = 0.05
_CONTENDING = 1.25  # times the fastest peer
Cell = tuple[int, str, str, str]


def _as_form(table: pa.Table, form: str) -> Any:
    import polars as pl

    library, symbols = form.split()
    if symbols == "text":
        table = table.set_column(1, "sym", table["sym"].cast(pa.large_string()))
    if library == "pandas":
        return table.to_pandas(split_blocks=True)
    return pl.from_arrow(table) if library == "polars" else table


def _polars(engine: str, trade: Any, quote: Any, order: str) -> Any:
    import polars as pl

    sides = [pl.DataFrame(side).lazy() for side in (trade, quote)]
    return polars_asof(*(side.sort("time") if order == "shuffled" else side for side in sides)).collect(
        engine=engine
    )


def _pandas(trade: Any, quote: Any, order: str) -> Any:
    import pandas as pd

    trade, quote = (side if isinstance(side, pd.DataFrame) else side.to_pandas() for side in (trade, quote))
    if trade["sym"].dtype != quote["sym"].dtype:  # merge_asof refuses categories that differ
        trade = trade.assign(sym=trade["sym"].cat.set_categories(quote["sym"].cat.categories))
    return pandas_asof(pd, trade, quote)


@functools.cache
def _duckdb_connection() -> Any:
    import duckdb

    connection = duckdb.connect(config={"threads": threads()})
    connection.execute("set enable_progress_bar = false; set TimeZone = 'UTC'")
    return connection


def _duckdb(trade: Any, quote: Any, order: str) -> Any:
    trade, quote = (
        to_arrow(s) if hasattr(s, "iloc") else s for s in (trade, quote)
    )  # or it drops nanoseconds
    return _duckdb_connection().sql(ASOF_SQL).to_arrow_table()  # it finds the frames by their names


def _rayforce(trade: Any, quote: Any, order: str) -> Any:
    return to_rayforce(to_arrow(trade)).asof_join(to_rayforce(to_arrow(quote)), on=["sym", "time"]).execute()


PEERS: dict[str, Callable[[Any, Any, str], Any]] = {
    "polars": functools.partial(_polars, "in-memory"),
    "polars streaming": functools.partial(_polars, "streaming"),
    "pandas": _pandas,
    "DuckDB": _duckdb,
    "Rayforce": _rayforce,
}


def _cell(work: str, trade: Any, quote: Any, order: str, peers: Iterable[str]) -> Result:
    ms, answer = best_ms(lambda: asof_join(trade, quote), _SECONDS)
    expected, result = fingerprint(answer, ("bid", "ask")), Result("grid", work, "ms", ms, {}, 1)
    for peer in peers:
        del answer
        try:
            result.peers[peer], answer = best_ms(
                functools.partial(PEERS[peer], trade, quote, order), _SECONDS
            )
        except ImportError:
            result.peers[peer] = answer = None
        else:
            check_same(peer, fingerprint(answer, ("bid", "ask")), expected)
    return result


def _contenders(smaller: Result) -> list[str]:
    times = {peer: ms for peer, ms in smaller.peers.items() if ms}
    return [peer for peer, ms in times.items() if ms <= _CONTENDING * min(times.values())]


def group(rows: int, data: tuple[int, str, str], peers: dict[str, list[str]]) -> list[tuple[Cell, Result]]:
    """The cells of one pair of tables, with each form's peers. The smaller table has a tenth of `rows`."""
    symbols, order, shape = data
    sizes = (rows // 10, rows) if shape == SHAPES[0] else (rows, rows // 10)
    tables = [
        market.ticks(kind, size, symbols, order) for kind, size in zip(("trade", "quote"), sizes, strict=True)
    ]
    work = f"{rows:,} rows, {symbols:,} symbols, {order}, {shape}"
    return [
        ((*data, form), _cell(f"{work}, {form}", *(_as_form(t, form) for t in tables), order, peers[form]))
        for form in peers
    ]


def cells(rows: int, smaller: dict[Cell, Result] | None = None) -> Iterator[tuple[Cell, Result]]:
    """Given the results of a `smaller` size, each cell runs only the peers at or near the front there.

    Each then has a process of its own, since the engines keep the memory that they have used.
    """
    for data in itertools.product(SYMBOLS, market.ORDERS, SHAPES):
        if not smaller:
            yield from group(rows, data, {form: chosen(PEERS) for form in FORMS})
            continue
        for form in FORMS:
            yield from alone(rows, data, {form: _contenders(smaller[*data, form])})


def alone(*arguments: Any) -> list[tuple[Cell, Result]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(group, 1_000, *arguments[1:]).result()  # loads kernels and libraries
        return process.submit(group, *arguments).result()


def job(scale: float) -> Iterator[Result]:
    """Every cell, then the worst of each size again. `scale` shrinks only the largest size."""
    worst, results = [], {}
    for rows in sorted({1_000, 1_000_000, max(int(100_000_000 * scale), 1_000)}):
        smaller, results = results if rows > 1_000_000 else None, {}
        for cell, result in cells(rows, smaller):
            results[cell] = result
            yield result
        ranked = sorted(results.values(), key=lambda result: result.ratio or float("inf"))
        note = f"the worst of {len(ranked)} cells; the median is {ranked[len(ranked) // 2].ratio or 0:.1f}x"
        worst.append(dataclasses.replace(ranked[0], note=note))
    yield from worst
