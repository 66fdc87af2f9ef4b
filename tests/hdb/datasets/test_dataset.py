import datetime as dt
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pandas as pd
import pytest

import hdb
import tick


def utc(*parts):
    return dt.datetime(*parts, tzinfo=dt.UTC)


def rows(*triples):
    return [dict(zip(("day", "ticker", "value"), triple, strict=True)) for triple in triples]


def listed(table, *names):
    return [tuple(row.values()) for row in table.select(names).to_pylist()]


@pytest.fixture
def scores(db):
    return db.dataset("scores", date="day", asset="ticker")


def test_history_is_known_a_lag_after_its_date_and_later_uploads_on_arrival(db, scores):
    scores.upload(rows(("2024-01-02", "A", 1.0), ("2024-01-03", "A", 2.0)))
    assert scores.as_of()["timestamp"].to_pylist() == [utc(2024, 1, 3), utc(2024, 1, 4)]
    assert listed(scores.as_of("2024-01-03T23:59:59Z"), "sid", "asof_date", "value") == [
        ("A", dt.date(2024, 1, 2), 1.0)
    ]
    before = time.time_ns()
    scores.upload(rows(("2024-01-01", "A", 0.0)))
    assert before <= scores.as_of()["timestamp"][0].value <= time.time_ns()
    slow = db.dataset("slow", date="day", asset="ticker", lag="30d")
    slow.upload(rows(("2024-01-01", "A", 1.0)), zone="America/New_York")
    assert slow.as_of()["timestamp"].to_pylist() == [utc(2024, 1, 31, 5)]


def test_a_change_goes_to_the_deltas_and_a_repeat_adds_nothing(db, scores):
    scores.upload(rows(("2024-01-02", "A", 1.0), ("2024-01-02", "B", None)))
    assert db.sql("SELECT count(*) FROM scores_deltas")[0][0].as_py() == 0
    again = rows(("2024-01-02", "A", 5.0), ("2024-01-02", "B", float("nan")), ("2024-01-02", "A", 5.0))
    assert scores.upload(again, known_at="2024-02-01")[:4] == (3, 0, 1, 0)
    assert scores.upload(again, known_at="2024-02-01")[:4] == (3, 0, 0, 0)
    assert listed(scores.deltas(), "sid", "timestamp", "value") == [("A", utc(2024, 2, 1), 5.0)]
    joined = db.sql(
        "SELECT s.value AS old, d.value FROM scores s JOIN scores_deltas d USING (sid, asof_date)"
    )
    assert joined.to_pylist() == [{"old": 1.0, "value": 5.0}]
    metrics = listed(
        db.load_metrics("scores"),
        "status",
        "rows_added",
        "total_rows",
        "delta_rows_added",
        "total_delta_rows",
    )
    assert metrics == [("completed", 2, 2, 0, 0), ("completed", 0, 2, 1, 1), ("empty", 0, 2, 0, 1)]


@pytest.mark.parametrize(
    ("upload", "known_at", "message"),
    [
        (rows(("2200-01-01", "B", 1.0)), None, "B has the date 2200-01-01, which is in the future"),
        (rows(("2024-03-02", "B", 1.0)), "2024-03-01", "in the future for an upload known on 2024-03-01"),
        (
            rows(("2024-01-05", "B", 1.0), ("2024-01-05", "B", 2.0)),
            None,
            "B on 2024-01-05 has two different values",
        ),
        (rows(("2024-01-05", "B", 1.0)), "2024-01-31", "never goes backwards"),
        (rows(("2024-01-05", "B", 1.0)), "2200-01-01", "known_at is .* in the future"),
        (rows(("2024-01-02", "A", 2.0)), "2024-02-01", "already has a value known at this time"),
        (rows(("2024-01-05", None, 1.0)), None, "row 1, column 'ticker': the value is missing"),
        ([{"day": "2024-01-05", "ticker": "B"}], None, "no column 'value'"),
        (
            [{"day": "2024-01-05", "ticker": "B", "value": 1, "more": 2}],
            None,
            "column 'more' that the dataset lacks",
        ),
    ],
)
def test_a_refused_upload_changes_nothing(db, scores, upload, known_at, message):
    scores.upload(rows(("2024-01-02", "A", 1.0)), known_at="2024-02-01")
    before = scores.as_of().to_pylist()
    with pytest.raises(tick.DataError, match=message):
        scores.upload(upload, known_at)
    assert scores.as_of().to_pylist() == before
    assert db.load_metrics()["status"].to_pylist() == ["completed", "failed"]


def test_an_upload_that_changes_nothing_still_holds_known_at_forward(scores):
    for known_at in ("2024-02-01", "2024-03-01"):
        scores.upload(rows(("2024-01-02", "A", 1.0)), known_at)
    with pytest.raises(tick.DataError, match="never goes backwards"):
        scores.upload(rows(("2024-01-02", "A", 2.0)), "2024-02-15")


def test_names_and_settings_are_checked(db, scores):
    scores.upload(rows(("2024-01-02", "A", 1.0)))
    db.save("plain", {"n": [1]}, method="flat")
    for arguments, message in [
        ({"name": "score"}, "no dataset 'score'; did you mean 'scores'"),
        ({"name": "scores", "asset": "value"}, "made with asset='ticker'"),
        ({"name": "scores", "lag": 2}, "lag is how long"),
        ({"name": "plain", "date": "a", "asset": "b"}, "'plain' is not a dataset"),
    ]:
        with pytest.raises(tick.DataError, match=message):
            db.dataset(**arguments)
    with pytest.raises(tick.DataError, match="adds a column 'timestamp' itself"):
        db.dataset("x", date="day", asset="ticker").upload(
            [{"day": "2024-01-02", "ticker": "A", "timestamp": 1}]
        )
    scores.remove()
    assert db.tables() == ["plain"]


def test_one_new_option_leaves_the_stored_ones(db):
    upload = rows(("2024-01-02", "A", 150))
    db.dataset("cents", date="day", asset="ticker", scale={"value": 0.01}).upload(upload)
    assert db.dataset("cents", day_first=True).upload(upload).changed == 0
    assert db.dataset("cents", scale=None).upload(upload).changed == 1


def test_copies_as_people_save_them_add_nothing(scores, tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text("day,ticker,value,cusip\n2024-01-15,NA,1,037833100\n2024-01-16,0700,2,594918104\n")
    scores.upload(path)
    assert listed(scores.as_of(), "sid", "cusip") == [("0700", "594918104"), ("NA", "037833100")]
    path.write_text(
        "\ufeffScores\r\n\r\nDay; TICKER ;Value;CUSIP\r\n"
        "15.01.2024;NA;1,0;037833100\r\n;;;\r\n16 Jan 2024;0700;2,5;594918104\r\n2 rows\r\n"
    )
    assert scores.upload(path)[:3] == (2, 0, 1)


def test_a_zoned_date_is_the_date_in_its_own_zone(scores):
    scores.upload(pd.DataFrame({"day": [pd.Timestamp("2024-01-02", tz="Asia/Tokyo")], "ticker": ["7203"]}))
    assert scores.as_of()["asof_date"].to_pylist() == [dt.date(2024, 1, 2)]


def test_racing_uploads_take_turns(db, scores):
    def upload(value):
        return db.dataset("scores", date="day", asset="ticker").upload(
            rows(("2024-01-02", "A", float(value)))
        )

    with ThreadPoolExecutor(4) as threads:
        assert sorted(done[1:3] for done in threads.map(upload, range(4))) == [(0, 1)] * 3 + [(1, 0)]


def test_a_shared_dataset_is_read_through_a_mount(db, tmp_path):
    scores = db.dataset("scores", date="day", asset="ticker", source="memory://secret")
    scores.upload(rows(("2024-01-02", "A", 1.0)))
    scores.share()
    assert listed(db.describe(), "table", "shared")[-1] == ("scores_source", False)
    other = hdb.Database(tmp_path / "other", create=True, mounts=[db.path]).dataset("scores")
    assert other.as_of().to_pylist() == scores.as_of().to_pylist()
    with pytest.raises(tick.DataError, match="read-only"):
        other.upload(rows(("2024-01-03", "A", 1.0)))


def test_refresh_takes_new_and_changed_files_oldest_first(db, tmp_path):
    folder = tmp_path / "drop"
    folder.mkdir()

    def drop(name, value, age):
        (folder / name).write_text(f"day,ticker,value\n2024-01-02,A,{value}\n")
        os.utime(folder / name, (age, age))

    db.dataset("scores", date="day", asset="ticker", source=folder)
    scores = hdb.Database(db.path).dataset("scores")
    for name, value, age in [
        ("b.csv", 1, 10),
        ("a.csv", 2, 20),
        (".hidden", "x", 30),
        ("c.csv.part", "x", 30),
    ]:
        drop(name, value, age)
    assert [done[1:3] for done in scores.refresh()] == [(1, 0), (0, 1)]
    assert scores.refresh() == []
    drop("c.csv", "oops", 40)
    drop("d.csv", 4, 50)
    with pytest.raises(tick.DataError, match=r"c\.csv, line 2, column 'value'"):
        scores.refresh()
    drop("c.csv", 3, 41)
    scores.refresh()
    assert scores.deltas()["value"].to_pylist() == [2, 3, 4]
    assert (
        db.load_metrics()["status"].to_pylist() == ["completed"] * 2 + ["empty", "failed"] + ["completed"] * 2
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a file is open for writing")
def test_refresh_takes_nothing_from_a_file_that_is_open_for_writing(db, tmp_path):
    (folder := tmp_path / "drop").mkdir()
    scores = db.dataset("scores", date="day", asset="ticker", source=folder)
    with open(folder / "a.csv", "wb", buffering=0) as file:
        for piece in (b"day,tic", b"ker,value\n2024-01-02,A,12"):
            file.write(piece)
            with pytest.raises(tick.DataError, match=r"a\.csv is still being written"):
                scores.refresh()
        file.write(b"34\n")
    scores.refresh()
    assert scores.as_of()["value"].to_pylist() == [1234]
    assert not len(scores.deltas())


def test_refresh_polls_a_url(db):
    scores = db.dataset(
        "scores", date="d", asset="t", source="memory://polled/now.csv", names=["d", "t", "v"]
    )
    for value in (1, 2):
        fsspec.filesystem("memory").pipe("/polled/now.csv", f"2024-01-02,A,{value}\n".encode())
        assert len(scores.refresh()) == 1
    assert scores.as_of()["v"].to_pylist() == [2]


def test_gdp_vintages_are_each_known_from_their_publication(db, market_data):
    gdp = db.dataset("gdp", date="Year", asset="Country Code", complete=True)
    paths = sorted(market_data.glob("gdp_vintages/*.csv"))
    schema = tick.schema(country_code="symbol", year="date", value="float64")
    counts = [gdp.upload(path, path.stem[4:], schema)[1:4] for path in paths]
    assert counts == [(11_542, 0, 0), (26, 3_663, 61), (2_793, 10_713, 321)]
    for path in paths:
        vintage = pd.read_csv(path, dtype=str)
        expected = zip(
            vintage["Country Code"], map(int, vintage["Year"]), map(float, vintage["Value"]), strict=True
        )
        known = listed(gdp.as_of(path.stem[4:]), "sid", "asof_date", "value")
        assert [(sid, date.year, value) for sid, date, value in known] == sorted(expected)
    assert len(gdp.as_of("2017-07-11")) == 0


def test_daily_snapshots_take_their_date_from_the_upload(db, market_data):
    financials = db.dataset("financials", date="date", asset="Symbol")
    for path in sorted(market_data.glob("sp500_financials/*.csv")):
        date = path.stem[-10:]
        assert financials.upload(path, f"{date}T22:00Z", date=date).new == 503
    monday = financials.panel("2026-08-24", "2026-08-24").to_pandas().set_index("sid")["price_earnings"]
    assert monday["MMM"] == pd.read_csv(path, index_col="Symbol")["Price/Earnings"]["MMM"]


def test_renamed_and_reused_tickers_map_by_date(db, scores, market_data):
    db.load_securities(market_data / "lean/map_files", preset="lean")
    cases = [
        ("2014-04-02", "GOOG", "GOOGL"),
        ("2014-04-03", "GOOG", "GOOG"),
        ("2014-04-02", "GOOCV", "GOOG"),
        ("2014-04-03", "googl", "GOOGL"),
        ("2003-03-28", "FB", "FB.1"),
        ("2012-05-18", "FB", "FB"),
        ("2011-03-22", "QQQQ", "QQQ"),
        ("2011-03-23", "QQQ", "QQQ"),
        ("2003-03-29", "FB", None),
        ("2014-04-02", "GOOGL", None),
        ("2014-04-02", "NOPE", None),
    ]
    with pytest.warns(UserWarning, match="3 rows were left out.*FB, GOOGL, NOPE"):
        done = scores.upload(rows(*((day, ticker, value) for value, (day, ticker, _) in enumerate(cases))))
    assert (done.unmapped, done.unmapped_assets) == (3, ["FB", "GOOGL", "NOPE"])
    assert dict(listed(scores.as_of(), "value", "sid")) == {
        n: sid for n, (*_, sid) in enumerate(cases) if sid
    }
    assert db.load_metrics("scores")["rows_unmapped"].to_pylist() == [3]
    new_company = [
        row for row in listed(scores.panel("2012-05-18", "2012-05-21"), "sid", "value") if row[0] == "FB"
    ]
    assert new_company == [("FB", None), ("FB", 5)]


def test_the_master_replaces_by_sid_and_refuses_a_ticker_in_two_places(db, scores):
    def spell(sid, ticker, start, end=None):
        return {"sid": sid, "ticker": ticker, "start_date": start, "end_date": end}

    db.load_securities([spell(1, "FB", "2012-05-18"), spell(2, "X", "2000-01-03")])
    with pytest.raises(tick.DataError, match="on 2025-06-26 ticker 'FB' is both '1' and '3'"):
        db.load_securities([spell(3, "FB", "2025-06-26")])
    db.load_securities([spell(1, "FB", "2012-05-18", "2022-06-08"), spell(1, "META", "2022-06-09")])
    with pytest.raises(tick.DataError, match=r"lists none of the assets \(USA\).*master=False"):
        scores.upload(rows(("2022-06-08", "USA", 1)))
    scores.upload(rows(("2022-06-08", "FB", 1), ("2022-06-09", "META", 2), ("2022-06-09", "X", 3)))
    assert listed(scores.as_of(), "sid", "value") == [("1", 1), ("1", 2), ("2", 3)]
