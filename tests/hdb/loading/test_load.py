import datetime as dt
import gzip
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.csv
import pytest

import tick
from hdb.loading import storing

TRADE = tick.schema(time="timestamp", sym="symbol", price="float64", size="int64")


@pytest.fixture
def csv_of(write):
    def csv_of(*tables, name="file.csv"):
        out = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.concat_tables(tables), out)
        return write(out.getvalue().to_pybytes(), name)

    return csv_of


def test_a_file_goes_parted_into_its_dates_in_chunks(
    db, csv_of, trades, plain, parted, small_blocks, monkeypatch
):
    monkeypatch.setattr(storing, "CHUNK_BYTES", 4_000)
    monday, tuesday = trades("2026-01-05"), trades("2026-01-06", seed=1)
    assert db.load(csv_of(tuesday[:90], monday, tuesday[90:]), "trade", TRADE) == 400
    assert plain(db.select("trade")) == parted(monday) + parted(tuesday)
    assert db.schema("trade") == TRADE
    assert min(db.describe("trade")["parts"].to_pylist()) > 1


def test_the_same_file_adds_nothing_until_its_date_is_removed(db, csv_of, trades, write):
    path = csv_of(trades("2026-01-05"), trades("2026-01-06"))
    copy = write(gzip.compress(path.read_bytes()), "copy.gz")
    assert db.load([path, copy], "trade", TRADE) == 400
    assert db.load(copy, "trade") == db.load(copy, "trade", date="2026-01-05") == 0
    db.remove("trade", "2026-01-06")
    assert db.load(path, "trade") == 200
    assert len(db.select("trade")) == 400


def test_equal_files_for_other_symbols_are_other_rows(db, write):
    path, schema = write("time,price\n09:30,1\n"), {"time": "timestamp", "sym": "symbol", "price": "float64"}
    loads = [("A", "2026-01-05"), ("B", "2026-01-05"), ("A", "2026-01-06"), ("A", "2026-01-05")]
    assert [db.load(path, "t", schema, constants={"sym": sym}, date=date) for sym, date in loads] == [
        1,
        1,
        1,
        0,
    ]


def test_a_correction_is_neither_ignored_nor_paid_for_with_other_symbols(db, write):
    path, schema = (
        write("time,price\n09:30,150\n"),
        {"time": "timestamp", "sym": "symbol", "price": "float64"},
    )

    def load(sym, **options):
        return db.load(path, "t", schema, constants={"sym": sym}, date="2026-01-05", **options)

    load("A")
    with pytest.raises(tick.DataError, match="loaded already, with other options"):
        load("A", scale={"price": 0.01})
    assert load("A", scale={"price": 0.01}, mode="replace") == load("B") == 1
    with pytest.raises(tick.DataError, match="would also drop the rows of 'B'"):
        load("A", mode="replace")
    assert db.select("t")["price"].to_pylist() == [1.5, 150]


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ({"decimal": ","}, {"decimal": "."}),
        ({"time_format": "%Y-%d-%m %H:%M"}, {"time_format": "%Y-%m-%d %H:%M"}),
        ({"rename": {"bid": "ask", "ask": "bid"}}, {"rename": None}),
    ],
)
def test_a_file_read_another_way_is_not_passed_over_as_loaded(db, write, wrong, right):
    path = write("time,bid,ask\n2026-01-05 09:30,1.250,1.500\n")
    schema = {"time": "timestamp", "bid": "float64", "ask": "float64"}
    assert [db.load(path, "t", schema, **wrong) for _ in range(2)] == [1, 0]
    with pytest.raises(tick.DataError, match="loaded already, with other options"):
        db.load(path, "t", schema, **right)


def test_one_of_taqs_split_files_does_not_replace_the_others(db, write):
    header = (
        "Time|Exchange|Symbol|Bid_Price|Bid_Size|Offer_Price|Offer_Size|Quote_Condition|Sequence_Number"
        "|Participant_Timestamp"
    )

    def split(sym, bid):
        row = f"093000000000000|N|{sym}|{bid}|1|9|1|R|1|093000000000000"
        return write(f"{header}\n{row}\n", f"SPLITS_US_ALL_BBO_{sym[0]}_20250701")

    def replace(*paths):
        return db.load(paths, "quote", preset="nyse_taq", mode="replace")

    assert replace(split("AAPL", 1), split("BA", 2)) == 2
    with pytest.raises(tick.DataError, match="would also drop the rows of 'BA' from 2025-07-01"):
        replace(split("AAPL", 3))
    assert db.select("quote")["bid"].to_pylist() == [1, 2]
    assert replace(split("AAPL", 3), split("BA", 2)) == 2
    assert db.select("quote")["bid"].to_pylist() == [3, 2]


def test_racing_loads_add_a_file_once(db, csv_of, trades):
    path = csv_of(trades())
    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(lambda _: db.load(path, "trade", TRADE), range(4))) == [0, 0, 0, 200]


def test_a_file_that_has_grown_is_refused_and_can_replace_its_dates(db, csv_of, trades, plain, parted):
    rows = trades()
    db.load(csv_of(rows[:120]), "trade", TRADE)
    with pytest.raises(tick.DataError, match="begins with a file that is loaded already"):
        db.load(csv_of(rows), "trade")
    assert db.load(csv_of(rows), "trade", mode="replace") == 200
    assert db.load(csv_of(rows), "trade") == 0
    assert plain(db.select("trade")) == parted(rows)


def test_a_late_file_merges_into_a_date_that_is_being_captured(db, csv_of, trades, capture, plain, parted):
    morning, late, afternoon = (trades(seed=seed) for seed in range(3))
    capture(db, "2026-01-05", spill=True, trade=morning)
    db.load(csv_of(late), "trade")
    capture(db, "2026-01-05", trade=afternoon)
    assert plain(db.select("trade")) == parted(morning, late, afternoon)


@pytest.mark.parametrize(
    ("options", "days"),
    [({}, [5, 6]), ({"zone": "America/New_York"}, [5]), ({"roll_at": "17:00 America/New_York"}, [6])],
)
def test_dates_end_at_the_roll_or_at_midnight_in_the_zone(db, write, options, days):
    db.load(write("time\n2026-01-05T22:00Z\n2026-01-06T01:00Z\n"), "t", {"time": "timestamp"}, **options)
    assert [date.day for date in db.dates("t")] == days


def test_a_date_column_partitions_and_a_file_with_no_dates_is_splayed(db, write):
    path = write("date,n\n2026-01-06,1\n2026-01-05,2\n")
    db.load(path, "daily", {"date": "date", "n": "int64"})
    db.load(path, "undated", {"n": "int64"})
    assert db.select("daily", date=dt.date(2026, 1, 5))["n"].to_pylist() == [2]
    assert db.describe()["method"].to_pylist() == ["partitioned", "splayed"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2026-01-05,A,oops,1", "line 202, column 'price': 'oops'"),
        (",A,1,1", "line 202, column 'time': the value is missing"),
    ],
)
def test_a_bad_last_line_stores_nothing(db, csv_of, trades, write, small_blocks, monkeypatch, line, message):
    monkeypatch.setattr(storing, "CHUNK_BYTES", 1_000)
    good = csv_of(trades(seed=1), name="good.csv")
    bad = write(csv_of(trades()).read_text() + line + "\n", "bad.csv")
    with pytest.raises(tick.DataError, match=f"bad.csv, {message}"):
        db.load([good, bad], "trade", TRADE)
    assert db.tables() == []
    assert not list(db.path.rglob("*.arrow"))


def test_metrics_have_a_row_for_every_load(db, csv_of, trades):
    path = csv_of(trades())
    db.load(path, "trade", TRADE)
    db.load(path, "trade")
    with pytest.raises(tick.DataError):
        db.load("absent.csv", "trade")
    done, repeat, failed = db.load_metrics().to_pylist()
    assert [row["status"] for row in (done, repeat, failed)] == ["completed", "empty", "failed"]
    assert (done["filenames"], done["bytes"]) == (str(path), path.stat().st_size)
    assert (done["rows_received"], done["rows_added"], repeat["rows_added"], failed["total_rows"]) == (
        200,
        200,
        0,
        200,
    )
    assert done["size_on_disk"] == sum(file.stat().st_size for file in db.files("trade"))
    assert done["source_last_updated"].value == path.stat().st_mtime_ns
    assert done["start_time"] + done["time_elapsed"] == done["last_updated"] == failed["last_updated"]
    assert failed["error"] == "cannot read absent.csv: there is no such file"
    assert len(db.load_metrics("other")) == 0
    assert stat.S_IMODE((db.path / ".loads.sqlite").stat().st_mode) == 0o600


def test_a_killed_load_turns_from_running_to_failed(db):
    script = (
        "import sys, hdb\n"
        "from hdb.loading.metrics import recorded\n"
        "with recorded(hdb.Database(sys.argv[1]), 'trade', 'slow.csv'):\n"
        "    print(flush=True)\n"
        "    sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, db.path], **pipes) as child:
        child.stdout.readline()
        assert db.load_metrics()["status"].to_pylist() == ["running"]
        os.kill(child.pid, signal.SIGKILL)
    assert db.load_metrics()["status"].to_pylist() == ["failed"]
