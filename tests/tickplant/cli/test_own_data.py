"""`tickplant load`, `db` and `dataset`."""

import json
import shlex
import sys
from pathlib import Path

import pytest

import hdb
from tickplant import cli

TRADES = """Timestamp,Symbol,Last Price
2026-01-05T09:30Z,IBM,1.5
2026-01-05T09:31Z,NA,2
2026-01-06T23:30Z,IBM,3
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that has trades.csv, and gives all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TICKPLANT_DB", "db")
    monkeypatch.delenv("TICKPLANT_CONFIG", raising=False)
    Path("trades.csv").write_text(TRADES)

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["tickplant", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        printed = "".join(capsys.readouterr())
        assert ended.value.code == status, printed
        return printed

    return run


@pytest.fixture
def db(run):
    run("load trades.csv --table trade --accept-guess")
    return hdb.Database("db")


def test_with_no_schema_the_guess_is_shown_and_can_be_pasted(run):
    shown = run("load trades.csv --table trade", status=1)
    assert hdb.Database("db").tables() == []
    flags = shown.splitlines()[1]
    assert "time=timestamp,sym=symbol,last_price=float64" in flags
    assert "Added 3 rows to trade" in run(f"load trades.csv --table trade {flags}")
    assert "loaded already" in run(f"load trades.csv --table trade {flags}")
    assert [row["status"] for row in json.loads(run("loads --format json"))] == ["completed", "empty"]


def test_a_file_is_read_with_options_from_the_command_line(run):
    Path("ticks.csv").write_text("34200000,1820100,0\n")
    line = (
        "load ticks.csv --names time,bid,ask --schema time=timestamp,bid=float64,ask=float64,lot=int64 "
        "--constant lot=100 --scale bid=0.0001 --null-if ask=0 --time-format ms --date 2013-10-07 "
        "--zone America/New_York --format json"
    )
    assert json.loads(run(line)) == [
        {"time": "2013-10-07T13:30:00.000000000Z", "bid": 182.01, "ask": None, "lot": 100}
    ]
    assert run("load trades.csv --schema symbol=int64", status=1) == (
        "tickplant: trades.csv, line 2, column 'Symbol': 'IBM' is not a number\n"
    )


def test_a_project_gives_the_database_the_schema_and_the_roll(run, monkeypatch):
    monkeypatch.delenv("TICKPLANT_DB")
    assert "no tickplant.toml" in " ".join(run("db list", status=2).replace("│", "").split())
    Path("tickplant.toml").write_text(
        '[plant]\nroll_at = "17:00 America/New_York"\n[tables.trade]\ntime = "timestamp"\nsym = "symbol"\n'
    )
    run("load trades.csv -t trade --rename Timestamp=time --rename Symbol=sym")
    assert [date.day for date in hdb.Database("data/db").dates("trade")] == [5, 7]


def test_columns_and_rows_are_maintained(run, db):
    run("db add-column trade lot int32 --default 100")
    run("db cast-column trade lot int64")
    run("db rename-column trade last_price price")
    assert "Changed 1 row." in run(
        """db update trade --date 2026-01-05 --set price=9.5 --set lot= --where "sym = 'NA'" """
    )
    assert "Deleted 1 row." in run("db delete trade --date 2026-01-05..2026-01-06 --where 'price < 2'")
    assert db.select("trade", columns=["price", "lot"]).to_pydict() == {"price": [9.5, 3], "lot": [None, 100]}
    run("db drop-column trade lot")
    run("db rename trade old")
    assert run("db describe old").startswith("time timestamp, sym symbol, price float64\n")
    assert "give date=" in run("db remove old", status=1)
    run("db remove old --date 2026-01-05")
    assert len(db.select("old")) == 1
    run("db remove old --all-dates")
    assert "(0 rows)" in run("db list")


def test_dates_are_merged_compressed_and_verified(run, db):
    db.save("trade", db.select("trade", "2026-01-05"), date="2026-01-05", mode="append")
    run("db merge trade")
    run("db compress trade --date ..2026-01-05")
    assert [Path(line).suffix for line in run("db files trade").splitlines()] == [".parquet", ".arrow"]
    run("db decompress trade")
    run("db clean")
    assert run("db adopt db/2026-01-05 --db copy") == "Added 4 rows to trade.\n"
    assert run("db verify") == "Found 0 problems.\n"
    db.files("trade")[0].unlink()
    assert "is missing" in run("db verify", status=1)


def test_a_query_over_a_mount_is_saved_and_shared(run, db):
    run(
        "db save highs --db mine --mount db:trade --method flat "
        "--sql 'SELECT sym, max(last_price) AS high FROM trade GROUP BY 1'"
    )
    run("db sql --db mine 'FROM highs ORDER BY high' -o highs.parquet")
    run("db save highs highs.parquet --date 2026-01-06 --attr unique --attr-column sym")
    assert db.select("highs", "2026-01-06")["high"].to_pylist() == [2, 3]
    assert "read-only" in run("db save trade highs.parquet --db mine --mount db --method flat", status=1)
    run("db share highs trade")
    run("db unshare trade")
    assert [row["shared"] for row in json.loads(run("db list --format json"))] == [True, False]


def test_a_dataset_is_fed_and_queried(run):
    Path("master.csv").write_text(
        "SID,Ticker,Start Date,End Date\n7,FB,2012-05-18,2022-06-08\n7,META,2022-06-09,\n"
    )
    Path("first.csv").write_text("Day,Ticker,EPS\n2022-06-08,FB,1\n2022-06-09,META,2\n")
    Path("drop").mkdir()
    Path("drop/second.csv").write_text("Day,Ticker,EPS\n2022-06-09,META,2.5\n")
    run("dataset securities master.csv")
    assert "2 new, 0 changed" in run("dataset upload eps first.csv --date-column Day --asset-column Ticker")
    run("dataset define eps --source drop")
    assert "0 new, 1 changed" in run("dataset refresh eps")
    assert "nothing new" in run("dataset refresh eps")

    def values(line):
        return [(row["sid"], row["eps"]) for row in json.loads(run(f"dataset {line} --format json"))]

    assert values("as-of eps 2022-06-09") == [("7", 1)]
    assert values("deltas eps") == [("7", 2.5)]
    assert values("panel eps 2022-06-08 2022-06-10") == [("7", None), ("7", 1), ("7", 2)]
    run("dataset share eps")
    assert run("dataset list") == "eps\n"
    run("dataset remove eps --yes")
    assert run("dataset list") == ""
