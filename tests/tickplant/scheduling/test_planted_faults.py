import datetime as dt

import pandas as pd
import pytest

import hdb
import tickplant
from hdb.checks import results
from tests.tickplant.alerts.servers import PASSWORD, MailServer
from tickplant.alerts.config import AlertsConfig
from tickplant.alerts.outbox import Outbox
from tickplant.testing import ManualClock, wait_until

RULES = {
    "null prices": 'metric = "nulls"\ncolumn = "price"',
    "repeats": 'metric = "duplicates"',
    "rows": 'metric = "count"\nby = "sym"\nlookback = 5\ncheck = "within 40% of mean"',
    "prices": 'metric = "max"\ncolumn = "price"\nby = "sym"\nlookback = 5\n'
    'check = "within 10% of ema"\nalpha = 0.5',
    "silence": 'metric = "gap"\ncheck = "< 5m"',
}
HOLIDAY, HALF_DAY = dt.date(2026, 11, 26), dt.date(2026, 11, 27)
DAYS = [day.date() for day in pd.bdate_range("2026-11-02", periods=31) if day.date() != HOLIDAY]
FAULTS = {  # how to plant each, and what its email must say
    DAYS[7]: (lambda rows: rows.assign(price=float("nan")), "null prices: failed; value 1; bounds 0 to 0"),
    DAYS[12]: (lambda rows: pd.concat([rows, rows]), "repeats: failed; value 3,000"),
    DAYS[19]: (lambda rows: rows.assign(price=rows.price * ([1] * 2_999 + [100])), "prices ["),
    DAYS[25]: (lambda rows: rows[rows.sym != "NVDA"], "rows [NVDA]: vanished"),
}


@pytest.fixture
def month(tmp_path, monkeypatch):
    """Thirty trading days in a database, their rules, and a mail server."""
    db, market = hdb.Database(tmp_path / "db", create=True), tickplant.Market(symbols=5)
    with db.transaction() as transaction:
        for day in DAYS:
            close, count = ("13:00", 1_200) if day == HALF_DAY else ("16:00", 3_000)
            rows = pd.DataFrame(market.step(count, trade_share=1)["trade"])
            rows["time"] = pd.date_range(f"{day} 09:30", f"{day} {close}", count, tz="America/New_York")
            transaction.save("trade", FAULTS[day][0](rows) if day in FAULTS else rows, date=day)
    rules = (f'[[checks]]\nname = "{name}"\ntable = "trade"\n{text}\n' for name, text in RULES.items())
    (tmp_path / "checks.toml").write_text("".join(rules))
    monkeypatch.setenv("TICKPLANT_SMTP_PASSWORD", PASSWORD)
    with MailServer(tmp_path) as mail:
        yield db, tmp_path / "checks.toml", mail


def assert_only_the_faults_were_flagged(found, mail):
    assert set(results.having(found, results.FAILURES)["date"].to_pylist()) == set(FAULTS)
    assert set(results.having(found, results.UNDECIDED)["date"].to_pylist()) == set(DAYS[:5])
    assert HALF_DAY in found["date"].to_pylist()
    assert [subject[-10:] for subject in mail.subjects] == list(map(str, FAULTS))
    for message, (day, (_, words)) in zip(mail.messages, FAULTS.items(), strict=True):
        assert f"{day} {words}" in message.get_content()


def test_each_planted_fault_is_flagged_on_its_day_and_no_clean_day_is(month, tmp_path):
    db, rules, mail = month
    outbox = Outbox(tmp_path / "alerts.sqlite", AlertsConfig(email="ops@example.com", smtp=mail.smtp))
    for day in DAYS:
        outbox.report("checks", results.causes(hdb.check(db, rules, day)), str(day))
        outbox.deliver()
    assert_only_the_faults_were_flagged(db.select("check_results"), mail)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_scheduler_checks_each_day_by_itself_and_emails_each_fault(month, tmp_path):
    db, rules, mail = month
    clock, alerts = ManualClock(f"{DAYS[0]}T23:00:00Z"), {"email": "ops@example.com", "smtp": mail.smtp}
    with tickplant.Scheduler(
        0, directory=tmp_path / "state", database=db.path, checks=rules, alerts=alerts, clock=clock
    ) as scheduler:
        for day in DAYS:
            clock.set(f"{day + dt.timedelta(days=1)}T00:00:00Z")
            done = {"written": None, "workers": 0, "queued": 0, "alerts_waiting": 0}
            stored = tmp_path / "state" / "db" / str(day)
            wait_until(lambda: stored.exists() and done.items() <= scheduler.status().items(), 200)  # noqa: B023
    assert_only_the_faults_were_flagged(hdb.Database(tmp_path / "state" / "db").select("check_results"), mail)
