import json

import pytest
from typer.testing import CliRunner

import hdb
import tick
from tickplant.cli import build

CONFIG = """
[tables.trade]
time = "timestamp"
sym = "symbol"
price = "float64"

[jobs.alice]
folder = "alice"

[[checks]]
table = "trade"
metric = "max"
column = "price"
by = "sym"
lookback = 1
check = "within 10% of median"
"""


@pytest.fixture
def tickplant(tmp_path, monkeypatch):
    (tmp_path / "tickplant.toml").write_text(CONFIG)
    (tmp_path / "alice").mkdir()
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(build(), line.split(), catch_exceptions=False)


def test_jobs_are_listed_run_and_read_back_with_no_scheduler_running(tickplant, tmp_path):
    script = "import tickplant; day = tickplant.job().date; print('\\x1b[2J', day); exit(day.day == 12)"
    (tmp_path / "alice" / "make.py").write_text(script)
    (tmp_path / "alice" / "schedule.txt").write_text("make.py|0 0 17 ? * THU|Thursdays\nmake.py|soon")
    listed = tickplant("jobs list")
    assert (listed.exit_code, "Thursdays" in listed.stdout, "line 2" in listed.stderr) == (1, True, True)
    coming = json.loads(tickplant("jobs next -n 2 --format json").stdout)
    assert [(row["local"][:3], row["local"][-12:]) for row in coming] == [("Thu", "17:00:00 UTC")] * 2
    assert tickplant("jobs run make.py --date 2026-03-02").exit_code == 0
    backfill = tickplant("jobs run alice/make.py --date 2026-03-01 --through 2026-03-14")
    assert (backfill.exit_code, backfill.stdout) == (1, "\\x1b[2J 2026-03-05\n\\x1b[2J 2026-03-12\n")
    assert tickplant("jobs logs 1").stdout.endswith("2026-03-02\n")
    assert [line.split()[0] for line in tickplant("jobs history").stdout.splitlines() if "succ" in line] == [
        "2",
        "1",
    ]
    with pytest.raises(tick.DataError, match=r"did you mean 'make\.py'"):
        tickplant("jobs run mkae.py")


def test_check_prints_the_value_and_its_bounds_and_exits_by_the_outcome(tickplant, tmp_path):
    db, done = hdb.Database(tmp_path / "data" / "db", create=True), []
    for day, price in enumerate([100.0, 100.0, 10_000.0], 2):
        db.save("trade", {"sym": ["AAPL"], "price": [price]}, date=f"2026-03-0{day}")
        done.append(tickplant("check"))
    assert [result.exit_code for result in done] == [3, 0, 1]
    assert "too little history" in done[0].stdout
    assert "[AAPL]: failed; value 10,000; bounds 90 to 110" in done[2].stdout
    assert db.tables() == ["trade"]
    assert (
        tickplant("check tickplant.toml --db data/db --date 2026-03-02 --through 2026-03-04").exit_code == 1
    )


def test_a_mistake_in_another_users_schedule_cannot_drive_the_terminal(tickplant, tmp_path):
    (tmp_path / "alice" / "schedule.txt").write_text("a.py|\x1b[2J * * * *")
    said = tickplant("jobs list").stderr
    assert "is not a schedule" in said and "\x1b" not in said


def test_closures_apply_only_to_the_schedulers_own_calendar(tickplant, tmp_path):
    (tmp_path / "tickplant.toml").write_text(CONFIG + '[scheduler]\nclosures = ["2026-03-03"]')
    db = hdb.Database(tmp_path / "data" / "db", create=True)
    db.save("trade", {"sym": ["VOD"], "price": [100.0]}, date="2026-03-03")
    assert "closed" in tickplant("check --date 2026-03-03").stdout
    assert "closed" not in tickplant("check --date 2026-03-03 --calendar XLON").stdout
