import datetime as dt

import polars as pl
import pytest

import tick
from hdb.writing import maintenance

MONDAY, TUESDAY = dt.date(2026, 1, 5), dt.date(2026, 1, 6)


@pytest.fixture
def everything(db, plain):
    return lambda table="trade": plain(db.select(table, columns=[*db.schema(table).names, "date", "seq"]))


@pytest.fixture
def rows(db, capture, trades, everything):
    """Monday is compressed; Tuesday has two parts."""
    for seed, date in enumerate([MONDAY, TUESDAY, TUESDAY]):
        capture(db, date, trade=trades(date, 40, seed))
    before = everything()
    db.compress("trade", MONDAY)
    assert everything() == before
    yield before
    assert db.verify() == []
    assert {*db.path.rglob("*.arrow"), *db.path.rglob("*.parquet")} == set(db.files(db.tables()[0]))


def test_columns_are_added_renamed_cast_and_dropped(db, rows, everything):
    db.add_column("trade", "venue", "symbol", default="N")
    db.add_column("trade", "note", "string")
    db.rename_column("trade", "price", "px")
    db.cast_column("trade", "size", "float64")
    assert str(db.schema("trade").field("size").type) == "double"
    expected = [{"px" if name == "price" else name: value for name, value in row.items()} for row in rows]
    assert everything() == [{**row, "venue": "N", "note": None} for row in expected]
    db.drop_column("trade", "venue")
    db.add_column("trade", "venue", "int8")
    assert everything() == [{**row, "venue": None, "note": None} for row in expected]


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add_column", ("price", "int64"), "already"),
        ("add_column", ("x", "integer"), "unknown type"),
        ("add_column", ("x", "int8", 1000), "default"),
        ("add_column", ("date", "date"), "partition"),
        ("rename_column", ("price", "Size"), "ignores case"),
        ("rename_column", ("prize", "px"), "did you mean 'price'"),
        ("drop_column", ("time",), "must stay"),
        ("cast_column", ("size", "int16"), "column 'size' takes int16"),
        ("rename_table", ("a b",), "letters"),
        ("delete", ({"sym": "NA"},), "which date="),
        ("delete", ({}, MONDAY), "where is"),
        ("update", ({"size": 1.5}, {"sym": "NA"}, MONDAY), "column 'size' takes int64"),
        ("update", ({"sym": None}, {"sym": "NA"}, MONDAY), "'sym' has nulls"),
    ],
)
def test_a_refused_step_changes_nothing(db, rows, everything, method, arguments, message):
    with pytest.raises(tick.DataError, match=message):
        getattr(db, method)("trade", *arguments)
    assert everything() == rows


def test_a_table_is_renamed_with_its_files(db, rows, everything):
    db.rename_table("trade", "fills")
    assert (db.tables(), everything("fills")) == (["fills"], rows)
    assert {path.parent.name for path in db.files("fills")} == {"fills"}


def test_merging_and_compressing_keep_order_and_seq(db, rows, everything):
    db.merge("trade")
    assert [path.suffix for path in db.files("trade")] == [".parquet", ".arrow"]
    assert everything() == rows
    old, new = db.files("trade")
    outside = [*pl.read_parquet(old)["size"], *pl.read_ipc(new)["size"]]
    assert sorted(outside) == sorted(row["size"] for row in rows)
    assert db.describe("trade").select(["date", "rows", "parts", "compressed"]).to_pydict() == {
        "date": [MONDAY, TUESDAY],
        "rows": [40, 80],
        "parts": [1, 1],
        "compressed": [True, False],
    }
    db.decompress("trade")
    assert (everything(), db.files("trade", MONDAY)[0].suffix) == (rows, ".arrow")
    [summary] = db.describe().to_pylist()
    assert (summary["table"], summary["rows"], summary["last_date"]) == ("trade", 120, TUESDAY)


def test_rows_of_a_date_are_corrected_and_deleted(db, rows, everything):
    def view(rows):
        return sorted((row["size"], row["sym"], row["price"]) for row in rows)

    wrong = [row for row in rows if row["sym"] == "NA" and row["date"] == TUESDAY]
    assert db.update("trade", {"sym": "AAA", "price": 0}, {"sym": "NA"}, TUESDAY) == len(wrong) > 0
    assert db.delete("trade", {"size": [1, 2, 10**9]}, MONDAY) == 2
    fixed = [{**row, "sym": "AAA", "price": 0} if row in wrong else row for row in rows]
    assert view(everything()) == view(row for row in fixed if row["size"] not in (1, 2))
    assert len(db.select("trade", syms="AAA")) == len(wrong)


@pytest.mark.parametrize("step", ["merge", "rename"])
def test_rows_that_arrive_during_maintenance_are_kept(db, rows, capture, trades, monkeypatch, step):
    rewrite, late = maintenance._rewritten, [trades(TUESDAY, 7, seed=9)]

    def rewrite_slowly(*arguments):
        if late:
            capture(db, TUESDAY, trade=late.pop())
        return rewrite(*arguments)

    monkeypatch.setattr(maintenance, "_rewritten", rewrite_slowly)
    db.merge("trade") if step == "merge" else db.rename_column("trade", "size", "shares")
    sizes = db.select("trade").column(3)
    assert (len(sizes), sizes.null_count) == (127, 0)
