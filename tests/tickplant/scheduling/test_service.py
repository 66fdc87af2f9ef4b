"""A real scheduler beside a real stack."""

import types

import pytest

import hdb
import rtp
import tick
import tickplant
from tests.tickplant.alerts.servers import PASSWORD, MailServer
from tick.net.keys import Key, KeyRing, User
from tickplant.scheduling.engine import Engine
from tickplant.testing import ManualClock, wait_until

TABLES = {name: tick.schema(time="timestamp", sym="symbol", price="float64") for name in ("trade", "secret")}
SERVE = """
import time, tickplant
job = tickplant.job()
job.serve("visible", {"name": job.db.tables()})
job.serve("prices", job.db.select("trade", date=job.date, columns=["sym", "price"]))
time.sleep(600)
"""


def halt(table, data):
    raise ValueError("a bad price")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root, clock = tmp_path_factory.mktemp("site"), ManualClock("2026-03-02T14:29:00Z")
    owner, users = Key.find(), root / "users.json"
    keys = {name: Key.new(owner.public) for name in ("alice", "bob", "eve")}
    reads = {"alice": ["trade"], "bob": [], "eve": ["*"]}
    KeyRing(owner, users).save([User(name, k.verifier, k.public, reads[name]) for name, k in keys.items()])
    keys["alice"].save(root / "alice" / "user.key")
    (root / "alice" / "live.py").write_text(SERVE)
    (root / "alice" / "_fails.py").write_text("raise SystemExit('no quotes')")
    (root / "alice" / "schedule.txt").write_text(
        "live.py|30 14 * * *||stop=21:00 readers=bob\n_fails.py|30 14 * * *"
    )
    (root / "checks.toml").write_text('[[checks]]\ntable = "trade"\nmetric = "stale"\ncheck = "< 30s"')
    with (
        pytest.MonkeyPatch.context() as patch,
        MailServer(root) as mail,
        tickplant.Stack(TABLES, root, clock=clock, users=users) as stack,
    ):
        patch.setenv("TICKPLANT_SMTP_PASSWORD", PASSWORD)
        processor = stack.processor("ranges", subscriptions=["trade"], post_processor=halt)
        with stack.publisher() as feed:
            feed.publish("trade", ("AAPL", 189.5))
        with pytest.raises(tick.DataError):
            stack.database().load(root / "checks.toml", "vendor", TABLES["trade"])
        with tickplant.Scheduler(
            port=0,
            directory=root / "state",
            jobs={"alice": {"folder": root / "alice", "email": "alice@example.com"}},
            checks=root / "checks.toml",
            alerts={"email": "ops@example.com", "smtp": mail.smtp},
            database=root / "db",
            tickerplant=stack.address,
            rdb=stack.rdb.address,
            watch={"ranges": processor.address},
            clock=clock,
            users=users,
        ) as scheduler:
            clock.advance("2m")

            def connect(name=None):
                return rtp.connect(scheduler.address, key=keys.get(name))

            yield types.SimpleNamespace(root=root, mail=mail, connect=connect, scheduler=scheduler)


def test_a_continuous_query_serves_todays_ticks_to_its_owner_and_readers_alone(site):
    with site.connect("alice") as alice, site.connect("bob") as bob, site.connect("eve") as eve:
        wait_until(lambda: "alice_prices" in alice.tables(), 200)
        assert bob.select("alice_prices").to_pylist() == [{"sym": "AAPL", "price": 189.5}]
        assert bob.sql("SELECT name FROM alice_visible").to_pylist() == [{"name": "trade"}]
        assert eve.tables() == ["job_runs"]
        with pytest.raises(tick.DataError, match="no table"):
            eve.select("alice_prices")


def test_a_user_sees_and_runs_only_their_own_jobs(site):
    with site.connect("alice") as alice, site.connect("bob") as bob, site.connect() as owner:
        query = "SELECT id FROM job_runs WHERE status = 'failed'"
        [run] = wait_until(lambda: alice.sql(query)["id"].to_pylist())
        assert alice.call("logs", run) == owner.call("logs", "alice/_fails.py") == "no quotes\n"
        assert len(bob.sql(query)) == len(bob.call("runs")) == len(bob.call("jobs")) == 0
        for call in [("logs", run), ("logs", "alice/_fails.py"), ("request", "alice/_fails.py")]:
            with pytest.raises(tick.DataError, match="there is no"):
                bob.call(*call)
        with pytest.raises(tick.NotAuthorised):
            bob.call("logs", run, "alice")


def test_a_failed_job_and_load_a_halted_processor_and_a_stale_feed_each_send_one_email(site):
    wait_until(lambda: len(site.mail.messages) >= 4)
    told = dict(zip(site.mail.subjects, site.mail.messages, strict=True))
    assert len(told) == len(site.mail.messages)
    for subject, (reader, words) in {
        "alice/_fails.py: failed": ("alice", "no quotes"),
        "a load failed": ("ops", "vendor"),
        "ranges has halted": ("ops", "a bad price"),
        "a feed is stale": ("ops", "value 60; bounds upper 30"),
    }.items():
        assert (told[subject]["To"], words in told[subject].get_content()) == (f"{reader}@example.com", True)


def test_a_second_scheduler_on_the_directory_is_refused(site):
    with pytest.raises(tick.Error, match="another scheduler"):
        Engine(site.scheduler.setup)


def test_a_dataset_refreshes_on_its_schedule(bench):
    (source := bench.root / "incoming").mkdir()
    dataset = hdb.Database(bench.folder / "db", create=True).dataset(
        "gdp", date="date", asset="country", source=source
    )
    (source / "first.csv").write_text("date,country,value\n2025-01-01,FR,1.5\n")
    bench.schedule("dataset:gdp|0 * * * *|hourly")
    assert bench.settle("1h") == ["succeeded"], bench.runs
    assert dataset.as_of("2026-01-01T00:00:00Z")["value"].to_pylist() == [1.5]
