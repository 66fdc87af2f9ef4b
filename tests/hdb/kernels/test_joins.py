import datetime as dt
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bench.kernels import market
from hdb.kernels import Parted, asof_join, markouts, window_join
from tick import DataError

TRADES = {"time": [5], "sym": ["A"]}
QUOTES = {"time": [1], "sym": ["A"], "bid": [1.0], "ask": [2.0]}


def parted(table):
    codes = table["sym"].chunk(0).indices.to_numpy()
    return Parted(table, codes.searchsorted(np.arange(len(table["sym"].chunk(0).dictionary) + 1)))


@pytest.mark.parametrize(
    ("expected", "left", "right", "options"),
    [
        ("JoinOnTime", "Price", "Volume", {"by": "id", "tolerance": 0}),
        ("JoinOnTimeWithTolerance", "Price", "Volume", {"by": "id", "strict": True, "tolerance": "1000s"}),
        ("JoinOnTimeWithMissingMatching", "Price", "VolumeWithMissingMatching", {"by": "id", "tolerance": 0}),
        (
            "JoinOnTimeAndMultipleKeys",
            "PriceWithIndustryGroup",
            "VolumeWithIndustryGroup",
            {"by": ["id", "group"], "tolerance": 0},
        ),
    ],
)
def test_flints_left_joins_reproduce(market_data, expected, left, right, options):
    folder = market_data / "flint" / "leftjoin"
    joined = asof_join(pd.read_csv(folder / f"{left}.csv"), pd.read_csv(folder / f"{right}.csv"), **options)
    pd.testing.assert_frame_equal(
        joined.to_pandas(), pd.read_csv(folder / f"{expected}.results"), check_dtype=False
    )


@pytest.mark.parametrize(
    ("expected", "source", "by"),
    [
        ("SummarizeSingleColumn", "Volume", None),
        ("SummarizeSingleColumnPerKey", "Volume", "id"),
        ("SummarizeSingleColumnPerSeqOfKeys", "VolumeWithIndustryGroup", ["id", "group"]),
    ],
)
def test_flints_window_summaries_reproduce(market_data, expected, source, by):
    folder = market_data / "flint" / "summarizewindows"
    volume = pd.read_csv(folder / f"{source}.csv")
    joined = window_join(volume, volume, ("-100s", "0s"), {"volume_sum": ("sum", "volume")}, by=by)
    pd.testing.assert_frame_equal(
        joined.to_pandas(), pd.read_csv(folder / f"{expected}.results"), check_dtype=False
    )


@pytest.mark.parametrize("trades", [1, 63, 64, 1_000])
@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("symbols", ["BABAA", "AAABB"])
def test_of_tied_quotes_the_last_to_arrive_wins(split, trades, threads, symbols):
    quotes = {"time": [10] * 5, "sym": list(symbols), "arrival": list(range(5))}
    left = {"time": [10] * trades, "sym": ["A"] * trades}
    with split(threads, span_rows=1):
        assert asof_join(left, quotes)["arrival"].to_pylist() == [symbols.rindex("A")] * trades
        assert (
            asof_join(left, quotes, direction="forward")["arrival"].to_pylist()
            == [symbols.index("A")] * trades
        )


def test_a_null_in_the_latest_quote_is_not_filled_from_an_older_one():
    quotes = {"time": [1, 2], "sym": ["A", "A"], "bid": [1.0, None]}
    assert asof_join(TRADES, quotes)["bid"].to_pylist() == [None]


def test_a_trade_before_its_symbols_first_quote_gets_null():
    quotes = {"time": [1, 9], "sym": ["B", "A"], "bid": [1.0, 2.0]}
    assert asof_join(TRADES, quotes)["bid"].to_pylist() == [None]


def test_null_keys_and_times_match_nothing():
    left = {"time": [5, None, 5], "sym": [None, "A", "A"]}
    right = {"time": [1, 2, None], "sym": ["A", None, "A"], "bid": [1, 2, 3]}
    assert asof_join(left, right)["bid"].to_pylist() == [None, None, 1]


@pytest.mark.parametrize("nothing", [{"time": [], "sym": [], "bid": []}, pa.table(QUOTES)[:0]])
def test_an_empty_side_is_no_error(nothing):
    assert asof_join(TRADES, nothing)["bid"].to_pylist() == [None]
    assert asof_join(nothing, QUOTES).num_rows == 0


def test_every_column_type_is_carried_over():
    values = {
        "flag": pa.array([False, True]),
        "tiny": pa.array([1, -2], pa.int8()),
        "short": pa.array([1, -2], pa.int16()),
        "huge": pa.array([1, 2**64 - 1], pa.uint64()),
        "single": pa.array([1, 2.5], pa.float32()),
        "text": pa.array(["a", "é"]),
        "wide": pa.array(["a", "b"], pa.large_string()),
        "venue": pa.array(["N", "Q"]).dictionary_encode(),
        "date": pa.array([dt.date(2020, 1, 1), dt.date(2026, 1, 2)]),
        "span": pa.array([1, 2], pa.duration("ms")),
        "money": pa.array([decimal.Decimal("1.10"), decimal.Decimal("2.25")]),
        "levels": pa.array([[1], [2, 3]]),
        "book": pa.array([{"a": 1}, {"a": 2}]),
        "nothing": pa.nulls(2),
    }
    right = pa.table({"time": [0, 3], "sym": ["A", "A"], **values})[1:]
    joined = asof_join({"time": [5, 1], "sym": ["A", "A"]}, right)
    joined.validate(full=True)
    for name, column in values.items():
        assert joined[name].to_pylist() == [column[1].as_py(), None]
        assert joined[name].type == column.type


def test_times_of_different_units_are_compared_exactly():
    left = {"time": pa.array([999_999_999, 1_000_000_000], pa.timestamp("ns", "America/New_York"))}
    right = {"time": pa.array([1], pa.timestamp("s")), "bid": [7]}
    assert asof_join(left, right, by=None)["bid"].to_pylist() == [None, 7]


def test_durations_finer_than_the_time_unit_are_not_rounded_outward():
    rows = {
        "time": pa.array([0, 1, 2, 3, 4], pa.timestamp("s")),
        "bid": [0, 1, 2, 3, 4],
        "ask": [0, 1, 2, 3, 4],
    }
    window = window_join(rows, rows, ("-1500ms", "1500ms"), {"n": ("count", "bid")}, by=None)
    assert window["n"].to_pylist() == [2, 3, 3, 3, 2]
    assert markouts(rows, rows, ["-500ms"], "500ms", by=None)["mid_-500ms"].to_pylist() == [None, 0, 1, 2, 3]
    assert markouts(rows, rows, ["500ms"], by=None)["mid_500ms"].to_pylist() == [0, 1, 2, 3, None]
    assert markouts(rows, rows, ["500ms"], "499ms", by=None)["mid_500ms"].null_count == 5


def test_until_moves_the_end_of_the_data():
    assert markouts(TRADES, QUOTES, [1, 2], until=6).select(["mid_1", "mid_2"]).to_pylist() == [
        {"mid_1": 1.5, "mid_2": None}
    ]


def test_a_window_far_wider_than_time_itself_holds_everything():
    joined = window_join(TRADES, QUOTES, ("-1000000d", "1000000d"), {"n": ("count", "bid")})
    assert joined["n"].to_pylist() == [1]


def test_a_huge_value_leaves_no_trace_in_later_windows():
    rows = {"time": [1, 2, 3, 4], "x": [np.inf, 1e300, 0.25, 0.5]}
    assert window_join(rows, rows, (-1, 0), {"sum": ("sum", "x")}, by=None)["sum"][3].as_py() == 0.75


def test_integer_sums_are_exact_or_refused():
    rows = {"time": [1, 2, 3], "x": [2**62, 1, 2**62]}
    assert window_join(rows, rows, (-1, 0), {"sum": ("sum", "x")}, by=None)["sum"][2].as_py() == 2**62 + 1
    with pytest.raises(DataError, match=r"'x'.*too large"):
        window_join(rows, rows, (-2, 0), {"sum": ("sum", "x")}, by=None)


@pytest.mark.parametrize("left_order", market.ORDERS)
@pytest.mark.parametrize("right_order", market.ORDERS)
@pytest.mark.parametrize("direction", ["backward", "nearest"])
def test_large_tables_in_any_order_agree_with_pandas(left_order, right_order, direction):
    trades, quotes = (
        market.ticks("trade", 40_000, 50, left_order),
        market.ticks("quote", 200_000, 50, right_order),
    )
    sides = [table.to_pandas().sort_values("time") for table in (trades, quotes)]
    expected = pd.merge_asof(*sides, on="time", by="sym", direction=direction).set_axis(sides[0].index)
    joined = asof_join(trades, quotes, direction=direction).to_pandas()
    pd.testing.assert_frame_equal(joined, expected.sort_index())


@pytest.mark.parametrize("late_row", [1, 99_999, 100_000, 199_999])
@pytest.mark.parametrize("order", ["time-ordered", "parted"])
@pytest.mark.parametrize("symbols", [1, 3])
def test_one_late_quote_among_many_is_noticed(late_row, order, symbols):
    quotes = market.ticks("quote", 200_000, symbols, order).to_pandas()
    quotes.loc[late_row, "time"] = quotes["time"].min() - pd.Timedelta("1s")
    trades = quotes.loc[[late_row], ["time", "sym"]]
    assert asof_join(trades, quotes)["bid"].to_pylist() == [quotes["bid"][late_row]]


def test_pandas_polars_text_and_vouched_input_give_one_answer():
    trades, quotes = market.ticks("trade", 500, 300), market.ticks("quote", 5_000, 200, "parted")
    expected = asof_join(trades, quotes)["bid"]
    text = quotes.set_column(1, "sym", quotes["sym"].cast(pa.string()))
    for right in (
        quotes.to_pandas(),
        pl.from_arrow(quotes),
        text.to_pandas(),
        pl.from_arrow(text),
        parted(quotes),
    ):
        assert asof_join(trades, right)["bid"] == expected


@pytest.mark.parametrize("symbols", [30, 20_000])
@pytest.mark.parametrize("gaps", [False, True])
def test_large_polars_categoricals_keep_their_symbols(symbols, gaps):
    quotes = pl.from_arrow(market.ticks("quote", 70_000, symbols))
    if gaps:
        quotes = quotes.with_columns(sym=pl.when(pl.col("bid") > 100.1).then("sym"))
    own_categories = pl.Categorical(pl.Categories.random(physical=pl.UInt16))
    joined = asof_join(quotes, quotes.cast({"sym": pl.String}).cast({"sym": own_categories}))
    assert joined["sym"].to_pylist() == quotes["sym"].to_list()
    assert joined == asof_join(joined.select(quotes.columns), quotes.to_arrow())


@pytest.mark.parametrize("direction", ["backward", "forward"])
def test_vouching_for_a_large_parted_table_changes_no_answer(direction):
    trades, quotes = market.ticks("trade", 9_000, 300), market.ticks("quote", 20_000, 200, "parted")
    assert asof_join(trades, parted(quotes), direction=direction) == asof_join(
        trades, quotes, direction=direction
    )


def test_damaged_symbol_codes_and_offsets_cannot_lead_a_loop_astray():
    codes = pa.array([0, 2**31 - 1, -7], pa.int32())
    symbols = pa.DictionaryArray.from_arrays(codes, ["A", "B"], safe=False)
    quotes = pa.table({"time": [1, 2, 3], "sym": symbols, "bid": [1, 2, 3]})
    assert asof_join(quotes, quotes)["bid_right"].to_pylist() == [1, None, None]
    with pytest.raises(DataError, match="offsets"):
        asof_join({"time": [5, 1], "sym": ["A", "B"]}, Parted(quotes, [0, 9, 3]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: asof_join(TRADES, {"time": [1]}), "right table has no column 'sym'"),
        (lambda: asof_join(TRADES, QUOTES, on="ts"), "left table has no column 'ts'"),
        (lambda: asof_join(TRADES, {**QUOTES, "sym": [1]}), "'sym' is string in the left table but int64"),
        (lambda: asof_join(TRADES, {**QUOTES, "time": [dt.datetime.now()]}), "'time' is int64 in the left"),
        (lambda: asof_join(TRADES, {**QUOTES, "time": [1.5]}), "'time' of the right table is float64"),
        (lambda: asof_join(TRADES, {**QUOTES, "sym": [1.5]}), "'sym' of the right table is float64"),
        (lambda: asof_join(TRADES, QUOTES, tolerance="-1s"), "tolerance on 'time' is negative"),
        (lambda: asof_join(TRADES, QUOTES, direction="back"), "direction is 'back'"),
        (lambda: asof_join(TRADES, QUOTES, right_time="bid"), "'bid' is already"),
        (lambda: window_join(TRADES, QUOTES, ("1s", "-1s"), {}), "ends before it starts"),
        (lambda: window_join(TRADES, QUOTES, "1s", {}), "not a pair"),
        (lambda: window_join(TRADES, QUOTES, (0, 1), {"m": ("median", "bid")}), "aggregate 'm'"),
        (lambda: window_join(TRADES, QUOTES, (0, 1), {"m": ("max", "px")}), "no column 'px'"),
        (lambda: window_join(TRADES, QUOTES, (0, 1), {"m": ("sum", "sym")}), "'sym'.* not a number"),
        (lambda: markouts(TRADES, QUOTES, ["soon"]), "horizon: 'soon'"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(DataError, match=message):
        call()
