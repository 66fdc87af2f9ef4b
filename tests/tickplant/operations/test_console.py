"""The console's and the metrics endpoint's servers, with no browser."""

import http.client
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed, InvalidStatus

import tick
from tests.tickplant.operations.sites import console_page
from tickplant.console.sessions import Sessions
from tickplant.gateways.logins import Gate, password


def get(address, path, **headers):
    connection = http.client.HTTPConnection(address, timeout=60)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_other_hosts_and_origins_are_refused(site):
    address = site.address("console")
    assert get(address, "/")[0] == get(address, "/bokeh/bokeh.min.js")[0] == 200
    assert get(address, "/", Host="other.example")[0] == get(address, "/../server.py")[0] == 403
    for origin in ("http://other.example", "http://127.0.0.1:1", "null"):
        with pytest.raises(InvalidStatus, match="403"), console_page(site, origin=origin):
            pass
    with console_page(site, site.key(), origin=f"http://{address}") as ask:
        assert "result" in ask("tables")


def test_nothing_is_answered_before_a_login_or_after_a_logout(site):
    with pytest.raises(ConnectionClosed, match="not logged in"), console_page(site) as ask:
        ask("tables")
    token = password(site.key(), "console", dated=True)
    with pytest.raises(ConnectionClosed, match="not logged in"), console_page(site, token=token) as ask:
        ask("logout")
    with pytest.raises(ConnectionClosed, match="has been used"), console_page(site, token=token):
        pass


def test_tokens_and_sessions_expire(monkeypatch):
    key, now = tick.Key.new(), time.time_ns
    earlier = password(key, "console", dated=True)
    sessions = Sessions(Gate(key))
    session, unused = (
        sessions.open(password(key, "console", dated=True)),
        password(key, "console", dated=True),
    )
    with pytest.raises(tick.NotAuthorised):
        sessions.open(earlier)
    monkeypatch.setattr(time, "time_ns", lambda: now() + 601 * 10**9)
    with pytest.raises(tick.NotAuthorised, match="expired"):
        sessions.open(unused)
    assert sessions.find(session).user.name == "owner"
    monkeypatch.setattr(time, "time_ns", lambda: now() + 13 * 3_600 * 10**9)
    with pytest.raises(tick.NotAuthorised):
        sessions.find(session)


def test_sql_is_cut_short_keeps_numbers_exact_and_only_reads(site):
    with console_page(site, site.key()) as ask:
        many = ask("sql", text="SELECT * FROM range(100000000)")["result"]
        assert (many["rows"], many["more"]) == (1_000, True)
        odd = ask("sql", text="SELECT 9007199254740993, 'nan'::double, 0.1::float, NULL, [1], 1.50")["result"]
        assert [column["values"][0] for column in odd["columns"]] == [
            "9007199254740993",
            "nan",
            0.1,
            None,
            "[1]",
            "1.50",
        ]
        assert "error" in ask("sql", text=f"SELECT * FROM read_text('{site.path}')")
        assert "error" in ask("table", name='open" --')


def test_the_live_page_gets_only_each_symbols_latest_row(site):
    with console_page(site, site.key()) as ask, tick.Publisher(site.address("plant")) as feed:
        ask("live", table="open", sym="CONF1", prefix="conf")
        feed.publish("open", {"sym": ["CONF1", "CONF2"] * 50_000, "n": range(100_000)})
        seen = []
        while 99_999 not in seen:
            seen += ask.next()["result"]["latest"]["columns"][2]["values"]
        assert 99_998 in seen and len(seen) < 20


def test_prometheus_reads_the_counters_that_status_has(site):
    address, name = site.address("metrics"), 'odd "name"\n'
    assert get(address, "/metrics")[0] == 401
    with (
        tick.Subscriber(site.address("plant"), start="now", name=name),
        tick.Control(site.address("plant")) as plant,
    ):
        rows_before = plant.status()["rows"]
        with tick.Publisher(site.address("plant")) as feed:
            feed.publish("open", {"sym": ["METRIC"] * 100, "n": [1] * 100})
        _, text = get(address, "/metrics", Authorization=f"Bearer {password(site.key(), 'metrics')}")
        rows = plant.status()["rows"]
    families = text_string_to_metric_families(text)
    found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert rows_before + 100 <= found["tickplant_rows_total", "plant"] <= rows
    assert found["tickplant_subscriber_lag", name, "owner"] >= 100
    assert all(found["tickplant_healthy", process] == 1 for process in site.listeners)
    assert (
        found["tickplant_resident_bytes", "rdb"] > 1e7 and found["tickplant_sync_seconds_total", "plant"] > 0
    )
