import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bench.kernels import market
from hdb.kernels import Parted, bars, quote_stats
from tick import DataError


def steady(first, last, every="5min"):
    times = pd.date_range(first, last, freq=every, tz="UTC")
    return pd.DataFrame({"time": times, "sym": "A", "price": np.arange(len(times)) / 8, "size": 1})


@pytest.mark.parametrize(
    "zone", ["America/New_York", "America/Santiago", "America/Havana", "Australia/Lord_Howe"]
)
def test_daily_bars_follow_the_zones_calendar_through_a_year(zone):
    trades = steady("2025-01-01", "2026-01-01", "15min")
    expected = trades.groupby(trades["time"].dt.tz_convert(zone).dt.date).agg(
        time=("time", "min"), n=("size", "sum")
    )
    daily = bars(trades, "1d", zone).to_pandas()
    assert daily["count"].tolist() == expected["n"].tolist()
    assert daily["time"].tolist()[1:] == daily["end"].tolist()[:-1] == expected["time"].tolist()[1:]


@pytest.mark.parametrize(
    ("first", "every", "hours"),
    [
        ("2025-11-02T04:00", "1h", [1, 1, 1, 1]),
        ("2025-11-02T04:00", "4h", [5, 4, 4, 4]),
        ("2025-03-09T05:00", "4h", [3, 4, 4, 4]),
        ("2025-03-09T05:00", "2h", [2, 1, 2, 2]),
    ],
)
def test_bars_keep_to_the_wall_clock_when_it_changes(first, every, hours):
    trades = steady(first, pd.Timestamp(first) + pd.Timedelta("24h"))
    result = bars(trades, every, "America/New_York").to_pandas()[:4]
    assert ((result["end"] - result["time"]) / pd.Timedelta("1h")).tolist() == hours
    assert result["count"].tolist() == [12 * length for length in hours]


def test_hours_start_at_half_past_in_india_and_weeks_on_monday():
    trades = steady("2026-01-02T10:00", "2026-01-02T10:00")
    assert bars(trades, "1h", "Asia/Kolkata")["time"][0].as_py() == pd.Timestamp("2026-01-02T09:30Z")
    assert bars(trades, "7d")["time"][0].as_py() == pd.Timestamp("2025-12-29T00:00Z")


def test_bars_may_be_narrower_than_the_time_unit():
    trades = {"time": pa.array([2], pa.timestamp("s")), "sym": ["A"], "price": [1], "size": [1]}
    assert bars(trades, "300ms")["time"][0].value == 1_800_000_000


@pytest.mark.parametrize("order", market.ORDERS)
@pytest.mark.parametrize("symbols", [1, 40])
def test_large_bars_with_gaps_agree_with_pandas_on_any_thread_count(split, order, symbols):
    trades = market.ticks("trade", 300_000, symbols, order).to_pandas()
    trades.loc[::1_001, "price"] = np.nan
    ordered = trades.sort_values("time")
    grouped = ordered.groupby(["sym", ordered["time"].dt.floor("10min")])
    expected = (
        grouped["price"].ohlc().assign(volume=grouped["size"].sum(), count=grouped.size()).reset_index()
    )
    results = []
    for threads in (1, 3):
        with split(threads, span_rows=65_536):
            results.append(bars(trades, "10m"))
    assert results[0] == results[1]
    pd.testing.assert_frame_equal(results[0].to_pandas()[expected.columns], expected)


def test_more_bars_than_are_tallied_at_once_lose_no_trade():
    times = np.arange(600_000)
    result = bars({"time": times, "price": times, "size": np.ones_like(times)}, 3, by=None)
    assert np.array_equal(result["open"], times[::3]) and np.array_equal(result["high"], times[2::3])
    assert result["volume"].unique().to_pylist() == [3]


def test_integer_prices_stay_integers():
    quotes = {"time": [1, 2], "bid": pa.array([10, 12], pa.int32()), "ask": [11, 2**53]}
    stats = quote_stats(quotes)
    assert (stats["max_bid"].type, stats["min_ask"].type) == (pa.int32(), pa.int64())
    assert (stats["max_bid"][0].as_py(), stats["last_ask"][0].as_py()) == (12, 2**53)


def test_no_quotes_give_one_row_of_nulls_or_no_groups():
    nothing = {"time": [], "sym": [], "bid": [], "ask": []}
    (row,) = quote_stats(nothing, time_weighted=True).to_pylist()
    assert row.pop("count") == 0 and set(row.values()) == {None}
    assert quote_stats(nothing, "sym").num_rows == quote_stats(nothing, every="1m").num_rows == 0


def test_without_times_first_and_last_go_by_arrival():
    quotes = {"time": [2, 1], "bid": [1.0, 2.0], "ask": [3.0, 4.0]}
    assert quote_stats(quotes)["first_bid"].to_pylist() == [2.0]
    assert quote_stats(quotes, on=None)["first_bid"].to_pylist() == [1.0]
    assert quote_stats(pa.table(quotes).drop_columns("time"))["first_bid"].to_pylist() == [1.0]


@pytest.mark.parametrize("by", [None, "sym"])
def test_vouching_for_a_parted_table_changes_no_answer(by):
    quotes = market.ticks("quote", 5_000, 4, "parted")
    offsets = quotes["sym"].chunk(0).indices.to_numpy().searchsorted(range(5))
    assert quote_stats(Parted(quotes, offsets), by) == quote_stats(quotes, by)


TRADES = {"time": [0, 10**12], "sym": ["A", "A"], "price": [1.0, 2.0], "size": [1, 2]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bars(TRADES, "0s"), "width must be more than nothing"),
        (lambda: bars(TRADES, "1m", "Mars/Olympus"), "unknown time zone"),
        (lambda: bars(TRADES, "1m", price="px"), "no column 'px'"),
        (lambda: bars(TRADES, "1ns", fill=True), "fill=True would make over"),
        (lambda: bars({**TRADES, "time": [1, None]}, "1m"), "'time' of the trades table has nulls"),
        (lambda: bars({**TRADES, "price": ["1", "2"]}, "1m"), "'price'.* not a number"),
        (lambda: bars({**TRADES, "price": [1, 2**53 + 1]}, "1m"), "'price'.* beyond 2"),
        (lambda: bars({**TRADES, "size": [2**53 - 1, 2]}, "1d"), "'size'.* beyond 2"),
        (lambda: quote_stats(TRADES), "no column 'bid'"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(DataError, match=message):
        call()
