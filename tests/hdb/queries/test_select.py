import datetime as dt
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hdb
import tick
from tick.values.times import DAY, day_number

DATES = [dt.date(2026, 1, day) for day in (5, 6, 7, 8)]
SYMS = ["MSFT", "AAPL", "NA", "Ünï", "a/b", *(f"S{number}" for number in range(40))]
START = day_number(DATES[0]) * DAY


def last_rows(rows):
    last = np.full(len(rows["sym"].chunk(0).dictionary), -1)
    order = np.argsort(rows["time"].to_numpy(), kind="stable")
    for row, code in zip(order, rows["sym"].chunk(0).indices.to_numpy()[order], strict=True):
        last[code] = row
    return last


@pytest.fixture(scope="module")
def history(tmp_path_factory, trades, capture, plain):
    """A date of one part, one of three, a compressed one, and today: spilled and live. Times overlap."""
    db = hdb.Database(tmp_path_factory.mktemp("db"), create=True)
    expected, live, seen = [], [], Counter()
    for seed, day in enumerate([0, 1, 1, 1, 2, 3, 3, 3]):
        rows = trades(
            DATES[0], 300 - 20 * seed, seed, late=seed != 2, syms=SYMS[seed * 2 % 5 : 45 - seed * 3]
        )
        if seed < 6:
            capture(db, DATES[day], spill=day == 3, trade=rows)
        else:
            chunked = pa.concat_tables([rows[:50], rows[50:]])
            live.append(hdb.LiveRows(DATES[day], "trade", chunked, last_rows(rows) if seed == 6 else None))
        for row in plain(rows):
            expected.append({**row, "date": DATES[day], "seq": seen[day, row["sym"]]})
            seen[day, row["sym"]] += 1
    db.compress("trade", DATES[2])
    return db.snapshot(lambda position: live), expected


spans = st.none() | st.lists(st.sampled_from(DATES), min_size=2, max_size=2).map(sorted)
symbols = st.none() | st.lists(st.sampled_from([*SYMS, "", "ZZZ", "UNUSED"]), max_size=40)
times = st.none() | st.integers(START - 2, START + 80)


def matching(rows, span, syms, start, end):
    return [
        row
        for row in rows
        if (span is None or span[0] <= row["date"] <= span[1])
        and (syms is None or row["sym"] in syms)
        and (start is None or start <= row["time"])
        and (end is None or row["time"] < end)
    ]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    spans, symbols, times, times, st.sets(st.sampled_from(["time", "sym", "size", "date", "seq"]), min_size=1)
)
def test_select_agrees_with_brute_force(history, plain, span, syms, start, end, columns):
    snapshot, rows = history
    rows = sorted(
        matching(rows, span, syms, start, end), key=lambda row: (row["date"], row["sym"], row["time"])
    )
    answer = snapshot.select("trade", span, syms, start, end, sorted(columns))
    answer.validate(full=True)
    assert answer.column_names == sorted(columns)
    assert plain(answer) == [{name: row[name] for name in columns} for row in rows]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(spans, symbols, times)
def test_last_is_the_greatest_time_and_then_the_last_to_arrive(history, span, syms, end):
    snapshot, rows = history
    by_time = sorted(matching(rows, span, syms, None, end), key=lambda row: row["time"])
    answer = snapshot.last("trade", syms, span, end)
    assert answer.schema == snapshot.schema("trade")
    assert list(zip(answer["sym"].to_pylist(), answer["size"].to_pylist(), strict=True)) == sorted(
        {row["sym"]: row["size"] for row in by_time}.items()
    )


def test_a_snapshot_serves_many_threads(history):
    snapshot, rows = history
    with ThreadPoolExecutor(4) as threads:
        counts = threads.map(lambda sym: len(snapshot.select("trade", syms=sym)), SYMS)
    assert dict(zip(SYMS, counts, strict=True)) == Counter(row["sym"] for row in rows)


def test_dates_and_times_may_be_text_or_integers(history):
    snapshot, _ = history
    expected = snapshot.select("trade", DATES[1], start=START + 7)
    for date in ("2026-01-06", "2026.01.06", 20260106, day_number(DATES[1]), ["2026-01-06", 20260106]):
        assert snapshot.select("trade", date, start="2026-01-05T00:00:00.000000007Z").equals(expected)
    local = snapshot.select("trade", DATES[1], start="2026-01-04 19:00:00.000000007", zone="America/New_York")
    assert local.equals(expected)
    assert snapshot.select("trade", (None, DATES[0])).equals(snapshot.select("trade", DATES[0]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table": "trades"}, "no table 'trades'; did you mean 'trade'"),
        ({"table": ["trade"]}, "no table"),
        ({"columns": ["prize"]}, "no column 'prize'; did you mean 'price'"),
        ({"columns": []}, "no column"),
        ({"date": "yesterday"}, "not a date"),
        ({"date": DATES}, "pair"),
        ({"date": (DATES[1], DATES[0])}, "is after the last"),
        ({"start": "2026-01-05 10:00"}, "no zone"),
        ({"syms": [1]}, "not text"),
        ({"syms": 1}, "a list of names"),
    ],
)
def test_bad_arguments_name_the_cause(history, arguments, message):
    with pytest.raises(tick.DataError, match=message):
        history[0].select(**{"table": "trade", **arguments})


def test_rows_in_memory_need_no_database(trades, plain, parted):
    rows = trades()
    snapshot = hdb.Snapshot.of(
        {"trade": rows.schema, "idle": rows.schema}, [hdb.LiveRows(DATES[0], "trade", rows)]
    )
    assert (snapshot.tables(), snapshot.dates(), snapshot.position) == (["idle", "trade"], DATES[:1], None)
    assert plain(snapshot.select("trade")) == parted(rows)
    assert snapshot.last("idle").schema == rows.schema


def test_tables_outside_only_do_not_exist(db, capture, trades):
    capture(db, DATES[0], trade=trades())
    capture(db, DATES[1], secret=trades())
    snapshot = db.snapshot(only={"trade"})
    assert (snapshot.tables(), snapshot.dates(), len(snapshot.describe())) == (["trade"], DATES[:1], 1)
    for query in (snapshot.select, snapshot.last, snapshot.schema, snapshot.dates, snapshot.describe):
        with pytest.raises(tick.DataError, match=r"there is no table 'secret'; there is trade$"):
            query("secret")


def test_last_looks_in_every_part_of_a_table_with_no_times(db):
    for date, syms in (("2026-01-05", ["A", "B"]), ("2026-01-06", ["B"])):
        db.save("rating", pa.table({"sym": syms, "given": [date] * len(syms)}), date=date)
    assert db.last("rating")["given"].to_pylist() == ["2026-01-05", "2026-01-06"]
