"""Each kernel beside its peers. The tests, `python -m bench` and the pytest-benchmark suite all read CASES.

pandas' answer is the independent reference.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from bench.kernels import market
from hdb import kernels
from tick.values.times import SECOND

Tables = dict[str, pa.Table]
Queries = dict[str, Any]
HORIZONS = {"-1s": -SECOND, "10s": 10 * SECOND}
MINUTE = 60 * SECOND


@dataclass(frozen=True)
class Case:
    """`data` makes the tables for a row count. `answers` are the columns that every peer must match."""

    target: str
    work: str
    goal: float
    data: Callable[[int], Tables]
    ours: Callable[[Tables], Any]
    answers: tuple[str, ...]
    queries: Queries
    streamed: tuple[str, ...] = ()  # the columns that one pass must read, where memory is the limit


def day(order: str) -> Callable[[int], Tables]:
    return lambda rows: {
        "trade": market.ticks("trade", rows // 10, order=order),
        "quote": market.ticks("quote", rows, order=order),
    }


def only(kind: str, order: str) -> Callable[[int], Tables]:
    return lambda rows: {kind: market.ticks(kind, rows, order=order)}


def queries(polars: Any, **others: Any) -> Queries:
    return {"polars": polars, "polars streaming": polars, **others}


def polars_asof(left: Any, right: Any, on: str = "time") -> Any:
    return left.join_asof(right, left_on=on, right_on="time", by="sym", check_sortedness=False)


def pandas_asof(pd: Any, left: Any, right: Any) -> Any:
    """merge_asof needs both sides in order of time, whatever their order by symbol."""
    left, right = (
        side if side["time"].is_monotonic_increasing else side.sort_values("time") for side in (left, right)
    )
    return pd.merge_asof(left, right, on="time", by="sym")


ASOF_SQL = "select t.*, bid, ask from trade t asof left join quote q on t.sym = q.sym and t.time >= q.time"
ASOF = queries(
    lambda pl, t: polars_asof(t.trade, t.quote),
    pandas=lambda pd, t: pandas_asof(pd, t.trade, t.quote),
    DuckDB=ASOF_SQL,
    ClickHouse=ASOF_SQL,
    Rayforce=lambda rf, t: t.trade.asof_join(t.quote, on=["sym", "time"]),
)

ENDS = [(f"{end}_{side}", end, side) for end in ("first", "last") for side in ("bid", "ask")]
STATISTICS = ("max_bid", "min_ask", "avg_mid", "avg_spread", *(name for name, _, _ in ENDS), "count")


def statistics(by: list[str], in_order: bool) -> Queries:
    """`in_order` lets an engine take first and last by position, without reading the times."""

    def expressions(column: Any, count: Any, end_of: Any) -> dict[str, Any]:
        bid, ask = column("bid"), column("ask")
        return {
            "max_bid": bid.max(),
            "min_ask": ask.min(),
            "avg_mid": ((bid + ask) / 2).mean(),
            "avg_spread": (ask - bid).mean(),
            **{name: end_of(column(side), end) for name, end, side in ENDS},
            "count": count,
        }

    def by_position(column: Any, end: str) -> Any:
        return getattr(column, end)()

    def polars(pl: Any, t: Any) -> Any:
        def by_time(column: Any, end: str) -> Any:
            return column.min_by("time") if end == "first" else column.max_by("time")

        columns = expressions(pl.col, pl.len(), by_position if in_order else by_time)
        return t.quote.group_by(by).agg(**columns) if by else t.quote.select(**columns)

    def rayforce(rf: Any, t: Any) -> Any:
        query = t.quote.select(**expressions(rf.Column, rf.Column("bid").count(), by_position))
        return query.by(*by) if by else query.execute().take(1)

    def pandas(pd: Any, t: Any) -> Any:
        quote = t.quote if in_order else t.quote.sort_values("time")
        quote = quote.assign(mid=(quote.bid + quote.ask) / 2, spread=quote.ask - quote.bid, all=0)
        return quote.groupby(by or "all").agg(
            max_bid=("bid", "max"),
            min_ask=("ask", "min"),
            avg_mid=("mid", "mean"),
            avg_spread=("spread", "mean"),
            **{name: (side, end) for name, end, side in ENDS},
            count=("bid", "size"),
        )

    # A parallel SQL engine has no row order, so it needs the times either way.
    ends = ", ".join(
        f"arg{'Min' if end == 'first' else 'Max'}({side}, time) {name}" for name, end, side in ENDS
    )
    sql = (
        f"select {'sym, ' * len(by)} max(bid) max_bid, min(ask) min_ask, avg((bid + ask) / 2) avg_mid,"
        f" avg(ask - bid) avg_spread, {ends}, count(*) count from quote {'group by sym' * len(by)}"
    )
    return queries(polars, pandas=pandas, DuckDB=sql, ClickHouse=sql) | (
        {"Rayforce": rayforce} if in_order else {}
    )


def statistics_case(target: str, work: str, goal: float, order: str, by: list[str], in_order: bool) -> Case:
    return Case(
        target,
        f"{work}, first and last by {'position' if in_order else 'time'}",
        goal,
        only("quote", order),
        lambda t: kernels.quote_stats(t["quote"], by, on=None if in_order else "time"),
        STATISTICS,
        statistics(by, in_order),
        ("bid", "ask", *by, *(() if in_order else ("time",))),
    )


def search_case(name: str, goal: float) -> Case:
    needle = market.NEEDLES[name]
    return Case(
        "K4",
        f"Substring search, {name} needle",
        goal,
        lambda rows: {"news": market.headlines(rows)},
        lambda t: {"found": kernels.contains(t["news"]["text"], needle)},
        ("found",),
        queries(
            lambda pl, t: t.news.select(found=pl.col("text").str.contains(needle, literal=True)),
            pandas=lambda pd, t: {"found": t.news["text"].str.contains(needle, regex=False)},
            DuckDB=f"select contains(text, '{needle}') as found from news",
            # Only the count, which spares ClickHouse from handing over a mask.
            ClickHouse=f"select countIf(text like '%{needle}%') as found from news",
        ),
        ("text",),
    )


def _bar_expressions(column: Any) -> dict[str, Any]:
    price, size = column("price"), column("size")
    ohlc = {"open": price.first(), "high": price.max(), "low": price.min(), "close": price.last()}
    return {**ohlc, "volume": size.sum(), "value": (price * size).sum(), "count": price.count()}


def _polars_bars(pl: Any, t: Any) -> Any:
    bars = t.trade.group_by("sym", pl.col("time").dt.truncate("1m")).agg(**_bar_expressions(pl.col))
    return bars.with_columns(vwap=pl.col("value") / pl.col("volume"))


def _rayforce_bars(rf: Any, t: Any) -> Any:
    bars = t.trade.select(**_bar_expressions(rf.Column))
    bars = bars.by("sym", bar=rf.Expression(rf.Operation.XBAR, rf.Column("time"), MINUTE)).execute()
    return bars.select("*", vwap=rf.Column("value") / rf.Column("volume"))


def _pandas_bars(pd: Any, t: Any) -> Any:
    trade = t.trade.assign(value=t.trade["price"] * t.trade["size"])
    prices = {"open": "first", "high": "max", "low": "min", "close": "last", "count": "size"}
    bars = trade.groupby(["sym", trade["time"].dt.floor("1min")]).agg(
        **{name: ("price", function) for name, function in prices.items()},
        volume=("size", "sum"),
        value=("value", "sum"),
    )
    return bars.assign(vwap=bars["value"] / bars["volume"])


_BARS_SQL = (
    f"select sym, time - time % {MINUTE} as bar, argMin(price, time) as open, max(price) high,"
    " min(price) low, argMax(price, time) as close, sum(size) volume, sum(price * size) / sum(size) vwap,"
    " count(*) count from trade group by sym, bar"
)
BARS = queries(
    _polars_bars, pandas=_pandas_bars, DuckDB=_BARS_SQL, ClickHouse=_BARS_SQL, Rayforce=_rayforce_bars
)


# Engines without a window join put each trade among the quotes at its window's end, and roll back 3 s.
def _polars_window(pl: Any, t: Any) -> Any:
    marks = t.trade.with_columns(pl.col("time") + pl.duration(nanoseconds=SECOND), bid=None, ask=None)
    marks = marks.cast({"bid": pl.Float64, "ask": pl.Float64})
    quotes = t.quote.with_columns(price=pl.lit(None, pl.Float64), size=pl.lit(None, pl.Int64))
    rows = quotes.select("time", "sym", "price", "size", "bid", "ask").merge_sorted(marks, "time")
    return rows.with_columns(
        high=pl.col("ask").fill_null(0).rolling_max_by("time", "3s", closed="both").over("sym"),
        low=pl.col("bid").fill_null(1e9).rolling_min_by("time", "3s", closed="both").over("sym"),
    ).filter(pl.col("price").is_not_null(), pl.col("high") > 0)


def _pandas_window(pd: Any, t: Any) -> Any:
    marks = t.trade.assign(time=t.trade["time"] + pd.Timedelta("1s"))
    rows = pd.concat([t.quote, marks]).sort_values(["sym", "time"], ignore_index=True)
    rolling = rows.groupby("sym").rolling("3s", on="time", closed="both")
    rows = rows.assign(high=rolling["ask"].max().to_numpy(), low=rolling["bid"].min().to_numpy())
    return rows[rows["price"].notna()]


def _rayforce_window(rf: Any, t: Any) -> Any:
    window = rf.TableColumnInterval(-2 * SECOND, SECOND, t.trade, "time")
    high, low = rf.Column("ask").max(), rf.Column("bid").min()
    return t.trade.window_join1(["sym", "time"], [t.quote], window, high=high, low=low)


WINDOW = queries(
    _polars_window,
    pandas=_pandas_window,
    DuckDB=(
        "select time, sym, price, size, max(ask) over w as high, min(bid) over w as low"
        " from (from quote union all by name from trade) window w as (partition by sym order by time"
        f" range between {2 * SECOND} preceding and {SECOND} following) qualify price is not null"
    ),
    Rayforce=_rayforce_window,
)


def _polars_markouts(pl: Any, t: Any) -> Any:
    rows, end = t.trade.join(t.quote.select(end=pl.col("time").max()), how="cross"), pl.col("end")
    for name, offset in HORIZONS.items():
        rows = polars_asof(
            rows.with_columns(at=pl.col("time") + pl.duration(nanoseconds=offset)), t.quote, "at"
        )
        mid = pl.when(pl.col("at") <= end).then((pl.col("bid") + pl.col("ask")) / 2)
        rows = rows.with_columns(mid.alias(f"mid_{name}")).drop("at", "bid", "ask", "time_right")
    return rows


def _pandas_markouts(pd: Any, t: Any) -> Any:
    mids, end = {}, t.quote["time"].max()
    for name, offset in HORIZONS.items():
        rows = pandas_asof(pd, t.trade.assign(time=t.trade["time"] + pd.Timedelta(offset)), t.quote)
        mids[f"mid_{name}"] = ((rows["bid"] + rows["ask"]) / 2).where(rows["time"] <= end)
    return t.trade.assign(**mids)


def _rayforce_markouts(rf: Any, t: Any) -> Any:
    mids, end = {}, t.quote.at_column("time")[len(t.quote) - 1].value
    for name, offset in HORIZONS.items():
        moved = t.trade.select("sym", time=rf.Column("time") + offset).execute()
        rows = moved.asof_join(t.quote, on=["sym", "time"]).execute()
        rows = rows.select(mid=(rf.Column("bid") + rf.Column("ask")) / 2).where(rf.Column("time") <= end)
        mids[f"mid_{name}"] = rows.execute().at_column("mid")
    return mids


_MARKOUTS_SQL = "select t.*, {} from trade t {}".format(
    ", ".join(
        f"case when t.time + {offset} <= (select max(time) from quote) then (q{i}.bid + q{i}.ask) / 2 end"
        f' as "mid_{name}"'
        for i, (name, offset) in enumerate(HORIZONS.items())
    ),
    " ".join(
        f"asof left join quote q{i} on t.sym = q{i}.sym and t.time + {offset} >= q{i}.time"
        for i, offset in enumerate(HORIZONS.values())
    ),
)
MARKOUTS = queries(
    _polars_markouts, pandas=_pandas_markouts, DuckDB=_MARKOUTS_SQL, Rayforce=_rayforce_markouts
)

CASES = [
    *(
        Case(
            "K1",
            f"As-of join, {order}",
            8,
            day(order),
            lambda t: kernels.asof_join(t["trade"], t["quote"]),
            ("bid", "ask"),
            ASOF,
        )
        for order in ("time-ordered", "parted")
    ),
    *(
        statistics_case(target, work, goal, order, by, in_order)
        for target, work, goal, order, by in [
            ("K2", "Quote statistics", 2, "time-ordered", []),
            ("K3", "By symbol, time-ordered", 3, "time-ordered", ["sym"]),
            ("K3", "By symbol, parted", 8, "parted", ["sym"]),
        ]
        for in_order in (False, True)
    ),
    search_case("absent", 1),
    search_case("rare", 1),
    search_case("common", 2),
    Case(
        "K7",
        "One-minute bars",
        4,
        only("trade", "time-ordered"),
        lambda t: kernels.bars(t["trade"], "1m"),
        ("open", "high", "low", "close", "volume", "vwap", "count"),
        BARS,
    ),
    Case(
        "K7",
        "Window join, -2 s to 1 s",
        4,
        day("time-ordered"),
        lambda t: kernels.window_join(
            t["trade"], t["quote"], ("-2s", "1s"), {"high": ("max", "ask"), "low": ("min", "bid")}
        ),
        ("high", "low"),
        WINDOW,
    ),
    Case(
        "K7",
        "Markouts, two horizons",
        4,
        day("time-ordered"),
        lambda t: kernels.markouts(t["trade"], t["quote"], list(HORIZONS)),
        tuple(f"mid_{name}" for name in HORIZONS),
        MARKOUTS,
    ),
]
