import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import hdb

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_main_job_joins_its_trade_and_leaves_no_process(tmp_path):
    # Any free ports, since a stack may be running on the usual ones.
    (script := tmp_path / "main_job.py").write_text(
        re.sub(r"port=\d+", "port=0", (EXAMPLES / "01_main_job.py").read_text())
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for expected in ("min_px: [[189.5]]", "spread_px: [[0]]", "bid: [[189.4]]", "ask: [[189.6]]"):
        assert expected in done.stdout
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(tmp_path)]


def test_the_demo_shows_its_results_and_leaves_no_process(tmp_path):
    command = [sys.executable, "-m", "tickplant", "demo", "--quotes", "100000"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for expected in ("to 100,000 quotes", "avg_spread", "agrees a merger", "End of day written"):
        assert expected in done.stdout
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(tmp_path)]


def frame(table):
    return table.to_pandas().astype({"sym": str}).reset_index(drop=True)


def test_a_real_day_through_the_pipeline_equals_pandas(
    tmp_path, monkeypatch, market_data, lean_ticks, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", str(market_data / "lean" / "tick")])
    runpy.run_path(str(EXAMPLES / "02_real_day.py"))
    assert "1,803,673 rows replayed" in capsys.readouterr().out

    trades, sides = lean_ticks("20131007", "trade"), lean_ticks("20131007", "quote")
    quotes = sides.assign(**sides.groupby("sym")[["bid", "ask"]].ffill())
    db = hdb.Database("db")
    for name, expected in (("trade", trades), ("side", sides), ("quote", quotes)):
        pd.testing.assert_frame_equal(frame(db.select(name)), expected, check_exact=True)

    ranges, last = trades.groupby("sym")["price"].agg(["min", "max"]), frame(db.last("aggregate"))
    np.testing.assert_array_equal(last[["min_px", "max_px"]], ranges)
    np.testing.assert_array_equal(last["spread_px"], ranges["max"] - ranges["min"])

    in_time = [rows.sort_values("time", kind="stable") for rows in (trades, quotes)]
    expected = pd.merge_asof(*in_time, on="time", by="sym").sort_values("sym", kind="stable")
    joined = frame(hdb.asof_join(db.select("trade"), db.select("quote")))
    pd.testing.assert_frame_equal(joined, expected.reset_index(drop=True), check_exact=True)
