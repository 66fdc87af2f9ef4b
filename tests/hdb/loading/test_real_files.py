"""Vendors' files as they come, against pandas."""

import zipfile

import pandas as pd
import pyarrow as pa
import pytest

import hdb
import tick
from hdb.loading.files import files_at
from hdb.loading.guessing import guess
from hdb.loading.options import Options

NEW_YORK = "America/New_York"
LEAN_NAMES = {
    "tick trade": "time price size exchange condition suspicious",
    "tick quote": "time bid bid_size ask ask_size exchange condition suspicious",
    "minute trade": "time open high low close volume",
}


def options_of(path):
    folder = path.parts[-2]
    if path.suffix == ".zip" and "lean" in path.parts:
        date, kind = path.stem.split("_")
        names = LEAN_NAMES[f"{path.parts[-3]} {kind}"].split()
        scale = {
            name: 1e-4 for name in names if name in ("price", "bid", "ask", "open", "high", "low", "close")
        }
        return {
            "names": names,
            "scale": scale,
            "constants": {"sym": folder.upper()},
            "time_format": "ms",
            "date": date,
            "zone": NEW_YORK,
        }
    if folder == "map_files":
        return {"names": ["listed_date", "ticker", "exchange"][: 2 if path.stem == "fb.1" else 3]}
    if folder == "histdata":
        return {
            "names": ["time", "bid", "ask", "volume"],
            "time_format": "%Y%m%d %H%M%S%f",
            "zone": "Etc/GMT+5",
        }
    return (
        {"preset": "nyse_taq"} if "taq" in folder else {"time_format": "ns"} if "flint" in path.parts else {}
    )


def test_every_file_loads_with_the_rows_that_its_readme_lists(market_data, db):
    rows = [line.split("|") for line in (market_data / "README.md").read_text().splitlines()]
    listed = {
        row[1].strip(" `"): int(row[4].replace(",", "")) for row in rows if len(row) > 8 and "`" in row[1]
    }
    listed = {name: count for name, count in listed.items() if not name.startswith("qpython")}
    assert len(listed) > 50
    for number, (name, count) in enumerate(listed.items()):
        options = options_of(market_data / name)
        schema, guessed = guess(files_at(market_data / name)[0], Options.of(options))
        method = "splayed" if "date" in schema.names else None
        added = db.load(market_data / name, f"t{number}", schema, method, **options, rename=guessed.rename)
        assert (name, added, len(db.select(f"t{number}"))) == (name, count, count)


def test_lean_ticks_have_exact_times_and_prices(market_data, lean_ticks):
    path = market_data / "lean/tick/ibm/20131007_quote.zip"
    schema = tick.schema(time="timestamp", sym="symbol", bid="float64", ask="float64")
    ours = hdb.read(path, schema, **options_of(path), null_if={"bid": 0, "ask": 0}).to_pandas()
    theirs = lean_ticks("20131007", "quote").query("sym == 'IBM'").reset_index(drop=True)
    pd.testing.assert_frame_equal(ours.astype({"sym": str}), theirs, check_exact=True)


def taq_times(texts, date):
    local = pd.to_datetime(date + texts.str[:6], format="%Y%m%d%H%M%S").dt.as_unit("ns")
    local += pd.to_timedelta(texts.str[6:].str.ljust(9, "0").astype(int), unit="ns")
    return local.dt.tz_localize(NEW_YORK).tolist()


def test_taq_trades_keep_nanoseconds_spaces_and_zeros(market_data, write):
    path = market_data / "nyse_taq/EQY_US_ALL_TRADE_20250701.psv"
    ours, theirs = hdb.read(path, preset="nyse_taq"), pd.read_csv(path, sep="|", dtype=str)
    assert ours["time"].to_pylist() == taq_times(theirs["Time"], "20250701")
    assert ours["price"].to_pylist() == list(map(float, theirs["Trade Price"]))
    assert ours["condition"].to_pylist() == theirs["Sale Condition"].tolist()
    assert ours["correction"].to_pylist() == theirs["Trade Correction Indicator"].tolist()
    ended = write(path.read_text().rstrip("\n") + "\nEND|20250701|113" + "|" * 12 + "\n", path.name)
    assert hdb.read(ended, preset="nyse_taq").to_pylist() == ours.to_pylist()
    with pytest.raises(tick.DataError, match="no column 'sym'"):
        hdb.read(write(path.read_text().replace("Symbol", "Other"), path.name), preset="nyse_taq")
    with pytest.raises(tick.DataError, match="no date like 20250701 in its name"):
        hdb.read(write(path.read_text(), "trades.psv"), preset="nyse_taq")


def test_a_taq_price_of_zero_is_no_quote(market_data):
    path = next(market_data.glob("nyse_taq/SPLITS*"))
    bids = pd.read_csv(path, sep="|")["Bid_Price"]
    assert hdb.read(path, preset="nyse_taq")["bid"].to_pylist() == [bid or None for bid in bids]


def test_fixed_width_taq_is_read_and_its_count_checked(market_data, write):
    path = market_data / "taq_fixed_width/small_test_data_public.zip"
    with zipfile.ZipFile(path) as archive:
        title, *lines = archive.read(archive.namelist()[0]).decode().splitlines(keepends=True)
    ours = hdb.read(path, preset="nyse_taq")
    assert ours["time"].to_pylist() == taq_times(pd.Series([line[:9] for line in lines]), "20140206")
    assert ours["ask"].to_pylist() == [int(line[44:55]) / 10_000 or None for line in lines]
    assert ours["sym"].cast(pa.string()).to_pylist() == [
        " ".join(f"{line[10:16]} {line[16:26]}".split()) for line in lines
    ]
    for encoding, option in (("utf-8-sig", None), ("utf-16", "utf-16")):
        saved = write((title + "".join(lines)).encode(encoding))
        assert hdb.read(saved, preset="nyse_taq", encoding=option) == ours
    with pytest.raises(tick.DataError, match="promises 9,994 records, but there are 100"):
        hdb.read(write(title + "".join(lines[:100])), preset="nyse_taq")


def test_iso_times_with_and_without_fractions(market_data):
    path = market_data / "truefx/usdjpy-ticks.csv"
    expected = pd.to_datetime(pd.read_csv(path)["timestamp"], format="ISO8601").tolist()
    assert hdb.read(path, {"timestamp": "timestamp"})[0].to_pylist() == expected
    assert hdb.read(path, {"timestamp": "timestamp"}, time_format="%F %T.%f%z")[0].to_pylist() == expected
