import datetime as dt
import decimal
import multiprocessing
import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tick
from hdb.writing import transaction

MONDAY, TUESDAY, WEDNESDAY = (dt.date(2026, 1, day) for day in (5, 6, 7))
NAMES = {"sym": ["MSFT", "007", "AAPL"], "lot": [100, None, 1]}


@pytest.mark.parametrize("method", ["flat", "splayed"])
@pytest.mark.parametrize("form", [dict, pa.table, pl.DataFrame])
def test_a_table_without_dates_comes_back_in_its_order(db, method, form):
    assert db.save("names", form(NAMES), method) == 3
    assert db.select("names").to_pydict() == NAMES
    db.save("names", {"sym": ["007"], "lot": [5]}, method, mode="append")
    assert db.select("names", syms="007", columns=["lot", "seq"]).to_pydict() == {
        "lot": [None, 5],
        "seq": [1, 3],
    }
    assert db.last("names")["lot"].to_pylist() == [5, 1, 100]
    db.save("names", {"other": [1.5]}, method)
    assert (db.select("names").to_pydict(), db.dates()) == ({"other": [1.5]}, [])
    db.remove("names")
    assert (db.tables(), list(db.path.rglob("*.arrow"))) == ([], [])


def test_a_save_touches_only_its_own_dates(db):
    frame = pd.DataFrame({"date": pd.to_datetime([TUESDAY, MONDAY, WEDNESDAY, MONDAY]), "x": [1, 2, 3, 4]})
    db.save("daily", frame)
    db.save("daily", {"x": [5]}, date=TUESDAY)
    db.save("daily", {"date": ["2026-01-07"], "x": [6]}, mode="append")
    assert db.select("daily").to_pydict() == {
        "date": [MONDAY, MONDAY, TUESDAY, WEDNESDAY, WEDNESDAY],
        "x": [2, 4, 5, 3, 6],
    }
    db.remove("daily", (MONDAY, TUESDAY))
    assert db.dates("daily") == [WEDNESDAY]
    for arguments, message in [
        ({}, "all_dates=True"),
        ({"date": MONDAY}, "no rows"),
        ({"date": [None] * 2}, "all_"),
    ]:
        with pytest.raises(tick.DataError, match=message):
            db.remove("daily", **arguments)
    db.remove("daily", all_dates=True)
    assert db.tables() == []


def test_types_are_stored_with_no_value_changed(db, plain):
    columns = {
        "when": pa.array([1], pa.timestamp("us", "Asia/Tokyo")),
        "count": pa.array([2**32 - 1], pa.uint32()),
        "total": [decimal.Decimal(2**62 + 1)],
        "px": [decimal.Decimal("0.00000010")],
        "held": pa.array([3], pa.duration("s")),
        "kind": pa.DictionaryArray.from_arrays(pa.array([0], pa.int8()), pa.array([None], pa.string())),
    }
    db.save("odd", columns, "flat")
    assert plain(db.select("odd")) == [
        {"when": 1000, "count": 2**32 - 1, "total": 2**62 + 1, "px": 1e-7, "held": 3 * 10**9, "kind": None}
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methd": "flat"}, "no argument 'methd'; did you mean 'method'"),
        ({"method": "splay"}, "unknown method 'splay'; did you mean 'splayed'"),
        ({"mode": "w"}, "unknown mode"),
        ({"force": "no"}, "True or False"),
        ({"method": "flat", "date": None}, "it is partitioned, not flat"),
        ({"name": "new", "method": "flat"}, "has no dates"),
        ({"name": "../up"}, "letters, digits"),
        ({"name": "Bars"}, "only by case"),
        ({"data": {"sym": [], "px": []}}, "no rows"),
        ({"data": 7}, "expected a table"),
        ({"date": None}, "needs date= or a column called date"),
        ({"date": "9999-01-01"}, "outside the years"),
        (
            {"data": {"sym": ["A"], "px": [1.0], "date": [MONDAY]}},
            "date=2026-01-06 disagrees with 2026-01-05",
        ),
        ({"data": {"sym": ["A", "B"], "date": [TUESDAY, None]}}, "'date' has nulls"),
        ({"attr": "partd", "attr_column": "sym"}, "did you mean 'parted'"),
        ({"attr": "parted"}, "add attr_column="),
        ({"attr_column": "sym"}, "add attr="),
        ({"attr": "parted", "attr_column": "symb"}, "not a column; did you mean 'sym'"),
        ({"attr": "grouped", "attr_column": "sym"}, "its other rows are parted by 'sym'"),
        ({"name": "new", "attr": "grouped", "attr_column": "px"}, "needs symbols, integers or times"),
        ({"data": {"sym": ["A"], "px": ["1.0"]}}, "column 'px' is stored as float64, not string"),
        ({"data": {"sym": ["A"], "px": [2**60 + 1]}}, "column 'px' takes float64"),
        ({"data": {"sym": ["A"], "PX": [1.0]}}, "'PX' is new while 'px' is missing"),
        ({"data": {"sym": ["A"], "px": [1.0], "PX": [1.0]}}, "ignores case"),
        ({"data": {"sym": ["A"], "px": [1.0], "seq": [1]}}, "'seq' would hide"),
        ({"data": {"sym": ["A", None], "px": [1.0, 2.0]}}, "'sym' has nulls"),
        ({"data": {"px": [1.0]}}, "every row needs that column"),
        ({"name": "new", "data": {"last price": [1.0]}}, "'last price' must be letters"),
        ({"name": "new", "data": {"px": [decimal.Decimal("0.12345678901234567891")]}}, "more digits"),
        ({"name": "new", "data": {"levels": [[1.0]]}}, "cannot be stored"),
        ({"name": "new", "data": pa.table([[1], [2]], names=["x", "x"])}, "have one name"),
    ],
)
def test_a_bad_save_says_how_to_mend_it_and_stores_nothing(db, arguments, message):
    bar = {"sym": ["A"], "px": [1.0]}
    db.save("bars", bar, date=MONDAY)
    with pytest.raises(tick.DataError, match=message):
        db.save(**{"name": "bars", "data": bar, "date": TUESDAY, **arguments})
    assert (db.tables(), db.select("bars").to_pydict()) == (["bars"], bar)
    assert len(list(db.path.rglob("*.arrow"))) == 1


def test_large_tables_without_dates_need_force(db, monkeypatch):
    for method, count in [("flat", 10_000_001), ("splayed", 100_000_001)]:
        with pytest.raises(tick.DataError, match="force=True"):
            db.save("big", {"x": np.zeros(count, np.int8)}, method)
    monkeypatch.setitem(transaction.MAX_ROWS, "flat", 3)
    db.save("big", {"x": [1, 2]}, "flat")
    with pytest.raises(tick.DataError, match="4 rows are over"):
        db.save("big", {"x": [1, 2]}, "flat", mode="append")
    assert db.save("big", {"x": [1, 2]}, "flat", mode="append", force=True) == 2


def test_sorted_and_unique_are_verified_across_appends(db):
    db.save("up", {"x": [1, 3, 3]}, "flat", attr="sorted", attr_column="x")
    db.save("once", {"id": ["b", "a"]}, "flat", attr="unique", attr_column="id")
    for name, rows, message in [
        ("up", {"x": [5, 4]}, "4 follows 5"),
        ("up", {"x": [2]}, "2 follows 3"),
        ("once", {"id": ["c", "c"]}, "c occurs 2 times"),
        ("once", {"id": ["c", "a"]}, "a occurs 2 times"),
    ]:
        with pytest.raises(tick.DataError, match=message):
            db.save(name, rows, "flat", mode="append")
    db.save("up", {"x": [3, 4]}, "flat", mode="append")
    db.save("once", {"id": ["c"]}, "flat", mode="append")
    assert db.select("once", syms=["c", "a"])["id"].to_pylist() == ["a", "c"]


@pytest.mark.parametrize(
    ("attr", "column"), [("grouped", "sym"), ("sorted", "time"), ("unique", "size"), ("parted", "size")]
)
def test_attributes_change_no_answer(db, trades, plain, attr, column):
    rows = trades(late=False)
    db.save("trade", rows, date=MONDAY, attr=attr, attr_column=column)
    start, end = rows["time"][40].value, rows["time"][150].value
    assert plain(db.select("trade", syms=["NA", "AAPL"], start=start, end=end)) == [
        row for row in plain(rows) if row["sym"] in ("NA", "AAPL") and start <= row["time"] < end
    ]
    assert plain(db.last("trade", "NA", end=end)) == plain(db.select("trade", syms="NA", end=end))[-1:]


def test_a_late_file_merges_into_a_date_being_captured(db, capture, trades, plain, parted):
    capture(db, MONDAY, spill=True, trade=trades(seed=1))
    db.save("trade", trades(seed=2).append_column("date", pa.repeat(MONDAY, 200)), mode="append")
    for refused in (lambda: db.save("trade", trades(), date=MONDAY), lambda: db.remove("trade", MONDAY)):
        with pytest.raises(tick.DataError, match="still capturing"):
            refused()
    capture(db, MONDAY, trade=trades(seed=3))
    assert plain(db.select("trade")) == parted(*(trades(seed=seed) for seed in (1, 2, 3)))


def test_a_transaction_shows_whole_or_not_at_all(db):
    with pytest.raises(ZeroDivisionError), db.transaction() as failing:
        failing.save("a", {"x": [1]}, "flat")
        _ = 1 / 0
    with db.transaction() as both:
        both.save("a", {"x": [2]}, "flat")
        both.save("b", {"x": [3]}, date=MONDAY)
        assert db.tables() == []
    assert (db.select("a")["x"].to_pylist(), both.added) == ([2], {"a": 1, "b": 1})


def test_a_table_is_created_empty_only_once(db):
    for _ in range(2):
        with db.transaction() as tx:
            tx.create("log", tick.schema(x="float64"), "flat")
        db.save("log", {"x": [1]}, "flat", mode="append")
    assert (db.schema("log"), len(db.select("log"))) == (tick.schema(x="float64"), 2)


def test_rows_saved_under_a_key_are_added_once(db):
    def load(meanwhile=lambda: None):
        with db.transaction() as chunks:
            for x in (1, 2):
                chunks.save("t", {"date": [MONDAY, TUESDAY], "x": [x, x]}, mode="append", key="file")
            meanwhile()
        return chunks.added["t"]

    assert (load(meanwhile=load), db.has_key("t", "file"), load()) == (0, True, 0)
    db.remove("t", MONDAY)
    assert (db.has_key("t", "file"), load(), db.has_key("t", "file")) == (False, 2, True)
    assert db.select("t")["x"].to_pylist() == [1, 2, 1, 2]


def keep_saving(db, writer, reports):
    for turn in range(8 if writer % 2 else 1000):
        batch = writer * 1000 + turn
        rows = {"sym": [f"W{writer}", f"T{turn}"] * 500, "batch": np.full(1000, batch)}
        with db.transaction() as both:
            both.save("appended", rows, date=MONDAY, mode="append")
            both.save("twin", rows, "splayed", mode="append")
            both.save("replaced", rows, date=MONDAY)
        os.write(reports, b"%d\n" % batch)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_eight_writers_of_which_half_are_killed_leave_every_table_whole(db):
    db.save("warm", {"sym": ["A"], "x": [1]}, date=MONDAY)  # compiles once what each writer would
    reader, reports = os.pipe()
    fork = multiprocessing.get_context("fork")
    writers = [fork.Process(target=keep_saving, args=(db, n, reports), daemon=True) for n in range(8)]
    for writer in writers:
        writer.start()
    os.close(reports)
    acknowledged = []
    with open(reader) as lines:
        for batch in map(int, lines):
            acknowledged.append(batch)
            if len(acknowledged) in (5, 11, 18, 26):  # as another commits, the victim is at any step
                writers[2 * (5, 11, 18, 26).index(len(acknowledged))].kill()
    assert [writer.join() or writer.exitcode for writer in writers] == [-9, 0] * 4
    appended, twin, replaced = (db.select(name).to_pandas() for name in ("appended", "twin", "replaced"))
    counts = appended["batch"].value_counts().to_dict()
    assert counts == twin["batch"].value_counts().to_dict()
    assert set(counts.values()) == {1000} and set(acknowledged) <= set(counts)
    assert len(replaced) == 1000 and replaced["batch"].nunique() == 1
    for rows in (appended, twin, replaced):
        symbols = rows["sym"].astype(str)
        writer, turn = (part.astype(str) for part in divmod(rows["batch"], 1000))
        assert ((symbols == "W" + writer) | (symbols == "T" + turn)).all()
    db.clean()
    assert db.verify() == []
    assert set(db.path.rglob("*.arrow")) == {path for name in db.tables() for path in db.files(name)}
