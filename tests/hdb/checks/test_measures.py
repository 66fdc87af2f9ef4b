import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hdb
from hdb.checks import scans
from hdb.checks.medians import medians

DAY = dt.date(2026, 3, 3)
OPEN, CLOSE = (pd.Timestamp(f"{DAY} {time}", tz="America/New_York") for time in ("09:30", "16:00"))
METRICS = ("count", "sum", "mean", "median", "min", "max", "last", "nulls")


def quotes(rows=20_000):
    random = np.random.default_rng(1)
    offsets = random.choice(7 * 3_600_000, rows, replace=False) - 900_000
    frame = pd.DataFrame(
        {
            "time": OPEN + pd.to_timedelta(offsets, unit="ms"),
            "sym": random.choice(["A", "B", "C", "RARE", "EMPTY"], rows, p=[0.6, 0.3, 0.098, 0.001, 0.001]),
            "venue": random.choice(["X", "Y", None], rows),
            "bid": random.normal(100, 1, rows).round(2),
            "ask": random.normal(102, 1, rows).round(2),
            "size": pd.array(random.integers(0, 9, rows), "Int32"),
        }
    )
    frame.loc[(random.random(rows) < 0.05) | (frame.sym == "EMPTY"), "bid"] = np.nan
    frame.loc[random.random(rows) < 0.05, "size"] = None
    return pd.concat([frame, frame[:700], frame[:30]], ignore_index=True)


def expected(rows, metric, column):
    values = rows[column].astype(float) if column else None
    if metric == "gap":
        times = pd.Series([OPEN, *rows.time.clip(OPEN, CLOSE).sort_values(), CLOSE])
        return times.diff().max().total_seconds()
    return {
        "count": lambda: values.count() if column else len(rows),
        "sum": lambda: values.sum(min_count=1),
        "last": lambda: values.dropna().iloc[-1] if values.count() else np.nan,
        "nulls": lambda: values.isna().mean(),
        "duplicates": lambda: rows.duplicated(subset=column).sum(),
        "crossed": lambda: (rows.bid > rows.ask).sum(),
    }.get(metric, lambda: values.dropna().agg(metric))()


def measured(db, **rule):
    rows = hdb.check(db, [{"table": "quote", "check": ">= 0", **rule}], DAY).to_pylist()
    assert all(row["status"] != "error" for row in rows), rows
    return {row["key"]: row["value"] for row in rows}


@pytest.mark.parametrize("layout", ["two parts", pytest.param("flat", marks=pytest.mark.slow)])
def test_every_metric_agrees_with_pandas(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(scans, "PIECE_ROWS", 7_001)
    frame, db = quotes(), hdb.Database(tmp_path, create=True)
    if layout == "flat":
        db.save("quote", frame, method="flat")
    for part in [] if layout == "flat" else [frame[:999], frame[999:]]:
        db.save("quote", part, date=DAY, mode="append")
    asked = [(metric, column) for metric in METRICS for column in ("bid", "size")]
    asked += [("count", None), ("duplicates", None), ("duplicates", "size"), ("crossed", None), ("gap", None)]
    rules = {
        f"{metric} {column} {by} {where}": {"metric": metric, "column": column, "by": by, "where": where}
        for metric, column in asked
        for by in ([], ["sym"], ["venue", "sym"])
        for where in (None, "ask > 101")
    }
    named = [{"table": "quote", "name": name, "check": ">= 0", **rule} for name, rule in rules.items()]
    found = hdb.check(db, named, DAY).to_pandas()
    frame = frame.sort_values("time", kind="stable").fillna({"venue": "(null)"})
    groups = {
        (len(by), where): {", ".join(key): part for key, part in rows.groupby(by)} if by else {"": rows}
        for by in ([], ["sym"], ["venue", "sym"])
        for where, rows in {None: frame, "ask > 101": frame[frame.ask > 101]}.items()
    }
    for name, rule in rules.items():
        parts = groups[len(rule["by"]), rule["where"]]
        wanted = {key: float(expected(part, rule["metric"], rule["column"])) for key, part in parts.items()}
        ours = found[found.rule == name]
        assert dict(zip(ours.key, ours.value, strict=True)) == pytest.approx(wanted, nan_ok=True), name


@pytest.mark.parametrize("shape", ["random", "rising", "constant", "two values", "periodic", "mostly nan"])
@pytest.mark.parametrize("rows", [2, 20_000, 1_100_001])
def test_the_median_is_exact_whatever_the_sample_sees(shape, rows):
    random, places = np.random.default_rng(rows), np.arange(rows)
    values = {
        "random": random.normal(size=rows),
        "rising": places * 1.0,
        "constant": np.ones(rows),
        "two values": 1.0 * (places < rows // 2),
        "periodic": np.where(places % (int(rows ** (1 / 3)) | 1), places, -1.0),
        "mostly nan": np.where(places % 5_003 == 1, places, np.nan),
    }[shape]
    assert medians(pa.array(values), np.array([0, rows])) == [np.nanmedian(values)]


def test_a_symbol_with_no_bad_rows_counts_zero_and_has_not_vanished(tmp_path):
    db = hdb.Database(tmp_path, create=True)
    db.save("quote", {"sym": ["A", "B"], "bid": [-1.0, 1.0]}, date=DAY)
    assert measured(db, metric="count", by="sym", where="bid < 0") == {"A": 1, "B": 0}
    assert measured(db, metric="mean", column="bid", by="sym", where="bid < 0") == {"A": -1}


def test_a_lunch_break_is_no_gap_and_an_empty_side_is_not_crossed(tmp_path):
    minutes = pd.date_range(f"{DAY} 09:30", f"{DAY} 16:00", freq="min", tz="Asia/Hong_Kong")
    times = minutes[minutes.hour != 12]
    db = hdb.Database(tmp_path, create=True)
    db.save("quote", pd.DataFrame({"time": times, "sym": "A", "bid": 1.0, "ask": 0.0}), date=DAY)
    rules = [{"table": "quote", "metric": "gap", "check": "<= 1m"}, {"table": "quote", "metric": "crossed"}]
    found = hdb.check(db, rules, DAY, calendar="XHKG")
    assert (found["value"].to_pylist(), found["status"].to_pylist()) == ([60, 0], ["passed"] * 2)


def test_rules_share_one_scan_of_a_column(tmp_path, monkeypatch):
    db, scanned, tally = hdb.Database(tmp_path, create=True), [], scans.tally
    db.save("quote", quotes(1_000), date=DAY)
    monkeypatch.setattr(scans, "tally", lambda *arguments: scanned.append(1) or tally(*arguments))
    rules = [
        {"table": "quote", "metric": metric, "column": "ask", "by": by, "check": ">= 0"}
        for metric in METRICS
        for by in ("sym", None)
    ]
    assert set(hdb.check(db, rules, DAY)["status"].to_pylist()) == {"passed"}
    assert len(scanned) == 1
