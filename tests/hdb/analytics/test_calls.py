import datetime as dt
import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hdb
import tick
from hdb.storage.part import Part

DATES = [dt.date(2026, 1, day) for day in range(5, 10)]
SYMS = ["A", "B", "C", "D", "E", "F"]
TIME = pa.timestamp("ns", "UTC")


def ticks(seed, start, count, syms):
    random = np.random.default_rng(seed)
    values = random.integers(1, 1000, count) / 8
    return pa.table(
        {
            "time": pa.array(start + random.integers(0, 60, count), TIME),
            "sym": pa.array(random.choice(syms, count)).dictionary_encode(),
            "venue": pa.array(random.choice(["N", "Q"], count)).dictionary_encode(),
            "bid": pa.array(values, mask=random.random(count) < 0.1),
            "ask": values + 1,
            "size": seed * 1000 + np.arange(count),
            "text": pa.array([f"note {number}" for number in range(count)], pa.large_string()),
        }
    )


@pytest.fixture(scope="module", params=[0, 250], ids=["a date at a time", "dates together"])
def run_rows(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hdb.analytics.calls._RUN_ROWS", request.param)
        yield


@pytest.fixture(scope="module", params=[100, 55], ids=["dates apart", "dates overlap"])
def market(request, tmp_path_factory, capture, run_rows):
    """Quotes skip a date and some symbols. One date has two parts, one is Parquet, and one is live."""
    db, live = hdb.Database(tmp_path_factory.mktemp("db"), create=True), []
    for day, date in enumerate(DATES):
        start = day * request.param
        trades = ticks(day, start, 40, SYMS).drop_columns(["ask", "text"]).rename_columns({"bid": "price"})
        quotes = ticks(10 + day, start, 60, SYMS[day % 3 : 5 - day % 2]) if day != 2 else None
        if day == 4:
            live = [hdb.LiveRows(date, "trade", trades), hdb.LiveRows(date, "quote", quotes)]
        else:
            capture(db, date, trade=trades, **({"quote": quotes} if quotes else {}))
    capture(db, DATES[3], quote=ticks(20, 3 * request.param, 20, SYMS[:2]))
    db.compress("quote", DATES[1])
    db.save("fills", db.select("trade"), "flat")
    return db.snapshot(lambda position: live)


def same(ours, expected):
    assert ours.column_names == expected.column_names
    for name in ours.column_names:
        found, wanted = (
            column.cast(pa.int64()) if column.type == TIME else column
            for column in (ours[name], expected[name])
        )
        assert found.to_pylist() == pytest.approx(wanted.to_pylist()), name


selections = st.fixed_dictionaries(
    {},
    optional={
        "date": st.lists(st.sampled_from(DATES), min_size=2, max_size=2).map(sorted),
        "syms": st.lists(st.sampled_from(SYMS), max_size=3),
        "start": st.integers(0, 200),
    },
)
quickly = settings(derandomize=True, deadline=None, max_examples=40)
tolerances = st.none() | st.integers(0, 150)
keys = st.sampled_from(["sym", "sym", ["venue", "sym"], None])


@quickly
@given(selections, st.sampled_from(["backward", "forward", "nearest"]), st.booleans(), tolerances, keys)
def test_asof_join_sees_all_of_history(market, chosen, direction, strict, tolerance, by):
    options = {
        "direction": direction,
        "strict": strict,
        "tolerance": tolerance,
        "right_time": "quoted",
        "by": by,
    }
    expected = hdb.asof_join(market.select("trade", **chosen), market.select("quote"), **options)
    same(market.asof_join("trade", "quote", **chosen, **options), expected)


@quickly
@given(selections, st.lists(st.integers(-250, 250), min_size=2, max_size=2).map(sorted), st.booleans(), keys)
def test_windows_reach_into_other_dates(market, chosen, window, prevailing, by):
    aggs = {"n": ("count", "ask"), "opening": ("first", "size"), "mean": ("weighted_mean", "bid", "size")}
    expected = hdb.window_join(
        market.select("trade", **chosen), market.select("quote"), window, aggs, prevailing, by=by
    )
    same(market.window_join("trade", "quote", window, aggs, prevailing=prevailing, by=by, **chosen), expected)


@quickly
@given(st.lists(st.integers(-70, 70), min_size=1, max_size=3), tolerances)
def test_markouts_equal_those_of_the_whole_tables(market, horizons, tolerance):
    expected = hdb.markouts(market.select("trade"), market.select("quote"), horizons, tolerance)
    same(market.markouts("trade", "quote", horizons, tolerance=tolerance), expected)


@quickly
@given(selections, st.sampled_from([7, 50, 1000]), st.sampled_from(["sym", None, ["sym", "venue"]]))
def test_a_bar_that_spans_dates_is_one_bar(market, chosen, width, by):
    expected = hdb.bars(market.select("trade", **chosen), width, by=by)
    same(market.bars("trade", width, by=by, **chosen), expected)


def test_the_first_trade_sees_the_last_quote_of_the_day_before(db, capture):
    def rows(times, **columns):
        return pa.table(
            {
                "time": pa.array(times, TIME),
                "sym": pa.array(["A"] * len(times)).dictionary_encode(),
                **columns,
            }
        )

    capture(db, DATES[0], quote=rows([1, 2, 2], bid=[1.0, 2.0, 3.0], ask=[1.0, 2.0, 3.0]))
    capture(db, DATES[1], quote=rows([105], bid=[4.0], ask=[4.0]), trade=rows([100, 105]))
    capture(db, DATES[2], quote=rows([200], bid=[5.0], ask=[5.0]))
    assert db.asof_join("trade", "quote", date=DATES[1])["bid"].to_pylist() == [3.0, 4.0]
    assert db.markouts("trade", "quote", [1], date=DATES[1])["mid_1"].to_pylist() == [3.0, None]
    assert db.markouts("trade", "quote", [99], date=DATES[1])["mid_99"].to_pylist() == [4.0, None]


def test_joins_take_other_keys_flat_tables_and_chosen_columns(market):
    trades, quotes = market.select("trade", DATES[1]), market.select("quote", DATES[:2])
    by = ["sym", "venue"]
    same(market.asof_join("trade", "quote", date=DATES[1], by=by), hdb.asof_join(trades, quotes, by=by))
    same(market.asof_join("fills", "quote"), hdb.asof_join(market.select("fills"), market.select("quote")))
    same(market.asof_join("trade", "fills"), hdb.asof_join(market.select("trade"), market.select("fills")))
    narrow = market.asof_join("trade", "quote", columns=["date"], right_columns=["bid"], syms="none")
    assert (narrow.column_names, len(narrow)) == (["time", "sym", "date", "bid"], 0)


def test_a_join_on_another_clock_finds_a_row_from_many_dates_before(db):
    for day, date in enumerate(DATES):
        db.save("rate", pa.table({"at": [day * 10], "id": [day], "rate": [day / 2]}), date=date)
    db.save("deal", pa.table({"at": [25] * 4, "id": [0, 2, 4, 9]}), date=DATES[2])
    options = {"on": "at", "by": "id"}
    assert db.asof_join("deal", "rate", **options)["rate"].to_pylist() == [0, 1, None, None]
    assert db.asof_join("deal", "rate", direction="forward", **options)["rate"].to_pylist() == [
        None,
        None,
        2,
        None,
    ]
    counted = db.window_join("deal", "rate", (-25, 15), {"n": ("count", "rate")}, **options)
    assert counted["n"].to_pylist() == [1, 1, 1, 0]


@pytest.mark.parametrize(("clock", "by"), [(pa.duration("ns"), "sym"), (pa.int64(), ["sym", "date"])])
def test_a_time_of_day_matches_no_row_of_another_date(db, clock, by):
    def rows(times, **columns):
        return pa.table({"date": DATES[:2], "time": pa.array(times, clock), "sym": ["A", "A"], **columns})

    db.save("quote", rows([9, 5], bid=[1.0, 2.0]))
    db.save("trade", rows([8, 10]))
    assert db.asof_join("trade", "quote", by=by)["bid"].to_pylist() == [None, 2.0]


def test_a_key_that_is_never_quoted_costs_no_search_of_all_history_for_each_date(db, monkeypatch):
    def rows(ticks, venue):
        days, syms = zip(*ticks, strict=True)
        dates = [DATES[0] + dt.timedelta(day) for day in days]
        venues = pa.array([venue] * len(days)).dictionary_encode()
        return pa.table(
            {"date": dates, "time": pa.array(days, TIME), "sym": syms, "venue": venues, "day": days}
        )

    db.save("quote", rows([*((day, "A") for day in range(30)), (10, "LATE")], "N"))
    db.save("trade", rows(itertools.product(range(30), ["A", "LATE", "NEVER"]), "D"))
    monkeypatch.setattr("hdb.analytics.calls._RUN_ROWS", 0)
    matched = db.asof_join("trade", "quote")["day_right"].to_pylist()
    assert matched == [found for day in range(30) for found in (day, 10 if day >= 10 else None, None)]
    with mock.patch.object(Part, "edges", autospec=True, side_effect=Part.edges) as searches:
        db.asof_join("trade", "quote", syms="NEVER")
    assert searches.call_count < 60
    with mock.patch.object(Part, "_runs", autospec=True, side_effect=Part._runs) as reads:
        assert db.asof_join("trade", "quote", by=["sym", "venue"])["day_right"].null_count == 90
    assert not reads.called


def test_quote_statistics_are_given_for_each_date(market):
    stats = market.quote_stats("quote", by="sym", time_weighted=True)
    days = [
        hdb.quote_stats(market.select("quote", date), "sym", time_weighted=True)
        for date in market.dates("quote")
    ]
    same(stats.drop_columns("date"), pa.concat_tables(days))
    assert stats["date"].unique().to_pylist() == market.dates("quote")
    assert len(market.quote_stats("quote", date=DATES[2])) == 0


def test_small_dates_of_a_table_with_a_date_column_keep_their_own_statistics(db):
    db.save(
        "quote",
        pa.table({"date": DATES[:2] * 2, "sym": ["B", "B", "A", "B"], "bid": [1, 2, 3, 4], "ask": [5] * 4}),
    )
    stats = db.quote_stats("quote", by="sym").select(["date", "sym", "max_bid"])
    assert [tuple(row.values()) for row in stats.to_pylist()] == [
        (DATES[0], "A", 3),
        (DATES[0], "B", 1),
        (DATES[1], "B", 4),
    ]


def test_text_search_gives_the_matching_rows(market):
    quotes = market.select("quote", syms="B").to_pandas()
    expected = quotes[quotes["text"].str.contains("e 1")]
    assert market.contains("quote", "text", "E 1", syms="B", ignore_case=True)["size"].to_pylist() == list(
        expected["size"]
    )
    found = market.find("quote", "text", "e 1", syms="B", columns=["size"])
    assert found.to_pydict() == {"size": list(expected["size"]), "positions": [[3]] * len(expected)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda db: db.asof_join("trade", "quote", tolerence=1), "did you mean 'tolerance'"),
        (lambda db: db.asof_join("trade", "quote", tolerance=-1), "negative"),
        (lambda db: db.asof_join("trade", "quote", by="ticker"), "no column 'ticker'"),
        (lambda db: db.asof_join("trade", "quote", executor="dask"), "executor is"),
        (lambda db: db.window_join("trade", "quote", "1s", {}), "not a pair"),
        (lambda db: db.markouts("trade", "trade", ["1s"]), "no column 'bid'"),
        (lambda db: db.bars("quote", "1m"), "no column 'price'"),
    ],
)
def test_bad_arguments_name_the_cause(market, call, message):
    with pytest.raises(tick.DataError, match=message):
        call(market)


def test_every_date_is_mapped_on_one_snapshot(db, capture):
    for day, date in enumerate(DATES[:3]):
        capture(db, date, trade=ticks(day, 0, 10 + day, SYMS))

    def count(snapshot, date):
        hdb.Database(path).save("trade", ticks(0, 0, 1, SYMS), date=DATES[2])
        return len(snapshot.select("trade", date))

    path = db.path
    with ThreadPoolExecutor(1) as threads:
        assert db.map_dates(count, date=(DATES[1], None), executor=threads) == {DATES[1]: 11, DATES[2]: 12}
    assert db.map_dates(count, "trade") == dict(zip(DATES, [10, 11, 1], strict=False))


@pytest.mark.slow
def test_a_month_of_joins_on_a_cluster_survives_a_killed_worker(db, tmp_path):
    distributed = pytest.importorskip("distributed")
    month = [dt.date(2026, 3, day) for day in range(1, 32)]
    with db.transaction() as saves:
        for day, date in enumerate(month):
            saves.save("trade", ticks(day, day * 100, 200, SYMS).select(["time", "sym"]), date=date)
            saves.save("quote", ticks(50 + day, day * 100, 300, SYMS[day % 2 :]), date=date)
    local = db.asof_join("trade", "quote")
    trades, quotes = (db.select(name).to_pandas().astype({"sym": str}) for name in ("trade", "quote"))
    expected = pd.merge_asof(
        *(rows.sort_values("time", kind="stable") for rows in (trades, quotes)), on="time", by="sym"
    )
    assert (
        local.to_pandas().sort_values("time", kind="stable")["size"].fillna(-1).tolist()
        == expected["size"].fillna(-1).tolist()
    )

    def join_or_die(snapshot, date):
        if date == month[15] and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return os.getpid(), snapshot.asof_join("trade", "quote", date=date)

    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": str(tmp_path),
        "silence_logs": 50,
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, scheduler_port=0, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        same(db.asof_join("trade", "quote", executor=client), local)
        workers, tables = zip(*db.map_dates(join_or_die, executor=client).values(), strict=True)
    assert (tmp_path / "died").exists() and os.getpid() not in workers
    same(pa.concat_tables(tables), local)
