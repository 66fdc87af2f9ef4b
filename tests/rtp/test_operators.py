"""Each live operator against pandas or brute force, however the stream is cut."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hdb
import rtp
import tick

START = pd.Timestamp("2026-11-01T04:00Z").value  # New York's clocks go back two hours later
seeds = pytest.mark.parametrize("seed", range(3))


def ticks(seed, rows=600, late=0.0, gap_s=30):
    random = np.random.default_rng(seed)
    times = (
        START + (np.cumsum(random.integers(0, gap_s, rows)) - (random.random(rows) < late) * 4_000) * 10**9
    )
    return pa.table(
        {
            "time": pa.array(times, pa.timestamp("ns", "UTC")),
            "sym": random.choice(["A", "B", "A LONG SYMBOL"], rows, p=[0.7, 0.2, 0.1]),
            "price": pa.array(1e6 + random.integers(-99, 99, rows) / 4, mask=random.random(rows) < 0.15),
            "size": pa.array(random.integers(0, 9, rows), mask=random.random(rows) < 0.1),
            "note": pa.array(
                random.choice(["", "é", "text"], rows), pa.large_string(), mask=random.random(rows) < 0.3
            ),
        }
    )


def pieces(table, seed):
    cuts = [0, *np.sort(np.random.default_rng(seed).integers(0, len(table), 40)), len(table)]
    return [table[start:stop] for start, stop in itertools.pairwise(cuts)]


def scanned(make, table, seed):
    """The answer in one batch, which any other cut must match bit for bit."""
    whole, operator = make().scan(table).to_arrow(), make()
    cut = [row for piece in pieces(table, seed) for row in operator.scan(piece).to_arrow().to_pylist()]
    assert cut == whole.to_pylist()
    return whole.to_pandas()


@seeds
@pytest.mark.parametrize("window", ["0s", "5m", 1, 7, 1_000])
def test_rolling_windows_equal_pandas(seed, window):
    table = ticks(seed)
    functions = {
        "min": "min",
        "max": "max",
        "sum": "sum",
        "mean": "mean",
        "count": "count",
        "variance": "var",
        "std": "std",
    }
    specs = {name: (name, "price") for name in [*functions, "first", "last"]}
    specs |= {"volume": ("sum", "size"), "vwap": ("weighted_mean", "price", "size")}
    width = {"rows": window} if isinstance(window, int) else {"window": window}
    got, frame = scanned(lambda: rtp.Rolling(**width, **specs), table, seed), table.to_pandas()
    for number in range(0, len(frame), 13):
        row = frame.iloc[number]
        earlier = frame[: number + 1].loc[lambda rows: rows["sym"] == row["sym"]]  # noqa: B023
        inside = (
            earlier.tail(window)
            if "rows" in width
            else earlier[earlier["time"] >= row["time"] - pd.Timedelta(window.replace("m", "min"))]
        )
        prices, both = inside["price"].dropna(), inside.dropna(subset=["price", "size"])
        expected = {
            name: getattr(prices, method)() if len(prices) or name == "count" else np.nan
            for name, method in functions.items()
        }
        expected |= (
            {"first": prices.iloc[0], "last": prices.iloc[-1]}
            if len(prices)
            else {"first": np.nan, "last": np.nan}
        )
        expected["volume"] = inside["size"].sum(min_count=1)
        expected["vwap"] = np.average(both["price"], weights=both["size"]) if both["size"].sum() else np.nan
        assert got.iloc[number].drop("sym").to_dict() == pytest.approx(expected, nan_ok=True, rel=1e-9)


def test_a_huge_value_leaves_no_trace_in_a_rolling_sum():
    rolling = rtp.Rolling(rows=2, by=None, total=("sum", "x"))
    assert rolling.scan({"x": [1e300, np.inf, 1.0, 2.0, 3.0]})["total"][3:].tolist() == [3.0, 5.0]


@seeds
def test_moving_averages_equal_pandas(seed):
    table = ticks(seed)
    frame, got = table.to_pandas(), scanned(lambda: rtp.Moving("price", alpha=0.2), table, seed)
    smoothed = frame.groupby("sym")["price"].ewm(alpha=0.2, adjust=False, ignore_na=True)
    np.testing.assert_allclose(got["mean"], smoothed.mean().droplevel(0).sort_index())
    np.testing.assert_allclose(got["variance"], smoothed.var(bias=True).droplevel(0).sort_index(), rtol=1e-6)
    halved = rtp.Moving("x", half_life="1s", by=None).scan(
        {"time": [START, START + 2 * 10**9], "x": [0.0, 8.0]}
    )
    assert halved["mean"].tolist() == [0, 6]


@seeds
@pytest.mark.parametrize(
    ("every", "zone"), [("1m", "UTC"), ("1h", "America/New_York"), ("1d", "America/New_York")]
)
def test_the_last_revision_of_each_live_bar_equals_the_stored_kernel(seed, every, zone):
    table, bars, released = ticks(seed, late=0.05), rtp.Bars(every, zone), {}
    for piece in filter(len, pieces(table, seed)):
        bars.update(piece)
        now = piece["time"].to_numpy().max()
        closed = bars.close(now)
        assert (closed["end"] <= now).all() and not len(bars.close(now))
        released |= {(row["sym"], row["time"]): row for row in closed.to_arrow().to_pylist()}
    released |= {(row["sym"], row["time"]): row for row in bars.close().to_arrow().to_pylist()}
    expected = {(row["sym"], row["time"]): row for row in hdb.bars(table, every, zone).to_pylist()}
    assert released == expected
    assert bars.table().schema == rtp.Bars.schema and len(rtp.Bars(every).close()) == 0


@seeds
def test_last_keeps_nulls_and_goes_by_time(seed):
    table, last = ticks(seed, late=0.3), rtp.Last()
    for piece in pieces(table, seed):
        assert set(last.update(piece)["sym"]) == set(piece["sym"].to_pylist())
    expected = {row["sym"]: row for row in table.sort_by("time").to_pylist()}
    assert {row["sym"]: row for row in last.table().to_arrow().to_pylist()} == expected


@seeds
def test_each_trade_gets_the_last_quote_before_it(seed):
    enrich, standing = rtp.Enrich(price="float64", note="string", time="timestamp"), {}
    for number, piece in enumerate(pieces(ticks(seed, 200, late=0.3), seed)):
        if number % 2:
            enrich.update(piece)
            standing |= {row["sym"]: row for row in piece.to_pylist()}
            continue
        trades = piece.select(["time", "sym"])
        quotes = [standing.get(sym, {}) for sym in trades["sym"].to_pylist()]
        added = [
            {"price": q.get("price"), "note": q.get("note"), "time_right": q.get("time")} for q in quotes
        ]
        assert enrich.join(trades).to_arrow().to_pylist() == [
            t | q for t, q in zip(trades.to_pylist(), added, strict=True)
        ]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: rtp.Rolling(high=("max", "price")), "needs a window"),
        (lambda: rtp.Rolling("-1s", high=("max", "price")), "out of range"),
        (lambda: rtp.Rolling("1s", high=("max", "note")).scan(ticks(0)), "'note' must be numbers"),
        (lambda: rtp.Moving("price", alpha=2), "needs alpha"),
        (lambda: rtp.Bars("1m", price="px").update(ticks(0)), "no column 'px'"),
        (lambda: rtp.Enrich(size="float64").update(ticks(0)), "'size' is int64, not float64"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(tick.DataError, match=message):
        mistake()
