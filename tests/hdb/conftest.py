import datetime as dt

import numpy as np
import pyarrow as pa
import pytest

import hdb
import tick
from tick.values.times import DAY, day_number

TRADE = tick.schema(time="timestamp", sym="symbol", price="float64", size="int64")


@pytest.fixture
def db(tmp_path):
    return hdb.Database(tmp_path / "db", create=True)


@pytest.fixture(scope="session")
def trades():
    """Makes a date's trades in arrival order. `size` numbers them, times tie often, and some come late."""

    def make(date="2026-01-05", count=200, seed=0, late=True, syms=("MSFT", "AAPL", "NA", "Ünï", "a/b")):
        random = np.random.default_rng(seed)
        times = np.sort(random.integers(0, count // 4 + 1, count))
        if late:
            times = np.maximum(times - random.integers(0, 9, count) * (random.random(count) < 0.2), 0)
        columns = [
            times + day_number(dt.date.fromisoformat(str(date))) * DAY,
            pa.DictionaryArray.from_arrays(random.integers(0, len(syms), count, np.int32), [*syms, "UNUSED"]),
            random.integers(100, 200, count) / 4,
            np.arange(count) + seed * 1_000_000,
        ]
        return pa.table(columns, schema=TRADE)

    return make


@pytest.fixture(scope="session")
def plain():
    """A table as a list of dicts, with times as integers, to compare with brute force."""

    def rows(table):
        exact = [
            column.cast(pa.int64())
            if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type)
            else column
            for column in table.columns
        ]
        return pa.table(exact, names=table.column_names).to_pylist()

    return rows


@pytest.fixture(scope="session")
def parted(plain):
    """What a select of one date gives for these rows."""
    return lambda *tables: sorted(
        (row for table in tables for row in plain(table)), key=lambda row: (row["sym"], row["time"])
    )


@pytest.fixture(scope="session")
def capture():
    """Captures `{table: rows}` on a date as an RDB would, one position further on."""

    def write(db, date, spill=False, **tables):
        date, start = dt.date.fromisoformat(str(date)), db.captured()
        db.capture(
            {(date, name): rows for name, rows in tables.items()},
            {name: rows.schema for name, rows in tables.items()},
            start,
            tick.Position("log", 1, start.index + 1 if start else 1),
            None if spill else date,
        )

    return write
