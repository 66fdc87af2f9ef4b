"""Each user against each right, on every interface."""

import itertools
import urllib.error
import urllib.request

import kola.exceptions
import pytest
from websockets.exceptions import ConnectionClosed

import hdb
import rtp
import tick
from tests.tickplant.operations.sites import GatewayClient, console_page, kdb_login
from tickplant.config import load, users
from tickplant.gateways.logins import password
from tickplant.testing import wait_until

BOTH = {"open", "secret"}
MAY = {  # read, publish, administer
    "owner": (BOTH, BOTH, True),
    "admin": (BOTH, BOTH, True),
    "everything": (BOTH, BOTH, False),
    "reader": ({"open"}, set(), False),
    "writer": (set(), {"open"}, False),
    "nothing": (set(), set(), False),
    "revoked": (set(), set(), False),
    "stranger": (set(), set(), False),
}
REFUSALS = (tick.NotAuthorised, tick.DataError, tick.Refused, kola.exceptions.KolaError, ConnectionClosed)
REFUSALS += (kola.exceptions.KolaAuthError, kola.exceptions.KolaIOError)
names = (f"row{number}" for number in itertools.count())


def allowed(attempt, *arguments):
    try:
        return bool(attempt(*arguments))
    except REFUSALS:
        return False


@pytest.fixture(scope="module")
def feed(site, logged):
    with tick.Publisher(site.address("plant")) as publisher:
        for table in sorted(BOTH):
            publisher.publish(table, ("SEED", 1))
            hdb.Database(site.database_path).save(f"saved_{table}", {"n": [1]}, method="flat")
        publisher.flush()
        logged("open", "SEED")
        with rtp.connect(site.address("watcher")) as watcher:
            watcher.drain()
        yield publisher


def subscribing(process):
    def read(site, name, key, table, feed):
        with tick.Subscriber(site.address(process), table, "SEED", key=key) as subscriber:
            return subscriber.poll(60)

    return read


def querying(process, query):
    def read(site, name, key, table, feed):
        with rtp.connect(site.address(process), key=key) as client:
            return len(query(client, table))

    return read


def read_by_gateway(site, name, key, table, feed):
    with GatewayClient(site.address("gateway"), key) as client:
        return (
            client.greeting["op"] == "welcome"
            and client.ask("subscribe", tables=[table], syms=["SEED"])["op"] == "subscribed"
            and client.next_rows()["table"] == table
        )


def read_by_kdb(site, name, key, table, feed):
    client = kdb_login(site, name, key)
    client.connect()
    try:
        client.sync(".u.sub", table, "")
        feed.publish(table, ("LIVE", 2))
        return client.receive()[1] == table
    finally:
        client.disconnect()


def viewing(view, arguments):
    def read(site, name, key, table, feed):
        with console_page(site, key) as ask:
            return "result" in ask(view, **arguments(table))

    return read


READERS = {
    "plant": subscribing("plant"),
    "chain": subscribing("chain"),
    "select": querying("rdb", lambda client, table: client.select(table)),
    "last": querying("rdb", lambda client, table: client.last(table)),
    "kernel": querying("rdb", lambda client, table: client.asof_join(table, table)),
    "sql": querying("rdb", lambda client, table: client.sql(f'SELECT * FROM "{table}"')),
    "saved table": querying("rdb", lambda client, table: client.select(f"saved_{table}")),
    "processor": querying("watcher", lambda client, table: client.select(table)),
    "gateway": read_by_gateway,
    "kdb": read_by_kdb,
    "console sql": viewing("sql", lambda table: {"text": f'SELECT * FROM "{table}"'}),
    "console table": viewing("table", lambda table: {"name": f"saved_{table}"}),
    "console live": viewing("live", lambda table: {"table": table}),
}


@pytest.mark.parametrize("interface", READERS)
def test_each_user_reads_exactly_their_tables(site, key_of, feed, interface):
    found = {
        name: {table for table in BOTH if allowed(READERS[interface], site, name, key_of(name), table, feed)}
        for name in MAY
    }
    assert found == {name: rights[0] for name, rights in MAY.items()}


def publishing(process):
    def publish(site, name, key, table, sym):
        with tick.Publisher(site.address(process), key=key) as publisher:
            publisher.publish(table, (sym, 1))
        return True

    return publish


def publish_by_gateway(site, name, key, table, sym):
    with GatewayClient(site.address("gateway"), key) as client:
        return (
            client.greeting["op"] == "welcome"
            and client.ask("feed", name=sym)["op"] == "feeding"
            and client.ask("publish", sequence=1, table=table, data=[sym, 1])["op"] == "ack"
        )


def publish_by_kdb(site, name, key, table, sym):
    client = kdb_login(site, name, key)
    client.connect()
    try:
        client.sync(".u.upd", table, [sym, 1])
        return True
    finally:
        client.disconnect()


WRITERS = {
    "plant": publishing("plant"),
    "chain": publishing("chain"),
    "gateway": publish_by_gateway,
    "kdb": publish_by_kdb,
}


@pytest.mark.parametrize("interface", WRITERS)
def test_each_user_publishes_exactly_their_tables(site, key_of, logged, interface):
    for name, table in itertools.product(MAY, BOTH):
        told = allowed(WRITERS[interface], site, name, key_of(name), table, sym := next(names))
        assert told == len(logged(table, sym)) == (table in MAY[name][1]), (name, table)


def controlling(process, action):
    def administer(site, key):
        with tick.Control(site.address(process), key=key) as control:
            return action(control)

    return administer


def sees_rdb_counters(site, key):
    with rtp.connect(site.address("rdb"), key=key) as client:
        return "database" in client.status()


def sees_console_counters(site, key):
    with console_page(site, key) as ask:
        return any({"subscribers", "pid", "error"} & status.keys() for status in ask("status")["result"])


def scrapes(site, key):
    bearer = {"Authorization": f"Bearer {password(key, 'metrics')}"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(f"{site.url('metrics')}/metrics", headers=bearer)) as reply:
            return b"tickplant_healthy" in reply.read()
    except urllib.error.HTTPError as error:
        assert error.code == 401
        return False


def altering(control):
    return control.alter({"open": tick.schema(time="timestamp", sym="symbol", n="int64")})


ADMINISTRATION = {
    "end of day": controlling("plant", tick.Control.end_of_day),
    "end of day by the chain": controlling("chain", tick.Control.end_of_day),
    "alter": controlling("plant", altering),
    "alter by the chain": controlling("chain", altering),
    "plant's counters": controlling("plant", lambda control: "subscribers" in control.status()),
    "RDB's counters": sees_rdb_counters,
    "console's counters": sees_console_counters,
    "metrics": scrapes,
}


@pytest.mark.parametrize("action", ADMINISTRATION)
def test_only_administrators_administer(site, key_of, action):
    found = {name: allowed(ADMINISTRATION[action], site, key_of(name)) for name in MAY}
    assert found == {name: rights[2] for name, rights in MAY.items()}


@pytest.mark.parametrize("process", ["plant", "chain"])
def test_a_subscriber_to_everything_gets_only_its_tables(site, key_of, feed, process):
    with tick.Subscriber(site.address(process), start="now", key=key_of("reader")) as subscriber:
        for table in ("secret", "open", "secret", "open"):  # these may share a record
            feed.publish(table, ("MIXED", 3))
        feed.flush()
        seen = []
        while sum(len(batch) for _, batch in seen) < 2:
            seen.append(subscriber.poll(60))
        assert {table for table, _ in seen} == set(subscriber.schemas) == {"open"}


def test_other_tables_are_not_even_named(site, key_of, feed):
    with rtp.connect(site.address("rdb"), key=key_of("reader")) as client:
        assert (
            client.tables()
            == client.stream("describe").read_all()["table"].to_pylist()
            == ["open", "saved_open"]
        )
        with pytest.raises(tick.DataError) as refusal:
            client.sql("SELECT * FROM secre")
        assert "secret" not in str(refusal.value)
    with console_page(site, key_of("reader")) as ask:
        assert [table["name"] for table in ask("tables")["result"]] == ["open", "saved_open"]
        assert ask("live")["result"]["tables"] == ["open"]


@pytest.mark.parametrize("name", ["stranger", "revoked"])
def test_a_wrong_key_is_told_so(site, key_of, name):
    doors = {"plant": tick.Publisher, "chain": tick.Subscriber, "rdb": rtp.connect, "watcher": rtp.connect}
    for process, door in doors.items():
        with pytest.raises(tick.NotAuthorised, match="not authorised"):
            door(site.address(process), key=key_of(name))
    with GatewayClient(site.address("gateway"), key_of(name)) as client:
        assert client.greeting["message"].startswith("not authorised")


def test_a_password_opens_one_kind_of_door(site, key_of):
    token = password(key_of("admin"), "kdb", dated=True)
    with pytest.raises(ConnectionClosed, match="not authorised"), console_page(site, token=token):
        pass
    with pytest.raises(kola.exceptions.KolaAuthError):
        kdb_login(site, "admin", key_of("reader")).connect()


def test_revoking_ends_connections_that_are_open(site, feed):
    name, config = "leaver", site.path.read_text()
    site.path.write_text(f'{config}{name} = {{ read = ["open"], publish = ["open"] }}\n')
    users.add(load(site.path), name, site.root / "leaver.key")
    key = tick.Key.find(site.root / "leaver.key")
    kdb = kdb_login(site, name, key)
    kdb.sync(".u.sub", "open", "NONE")
    with (
        tick.Subscriber(site.address("plant"), start="now", key=key) as direct,
        tick.Subscriber(site.address("chain"), start="now", key=key) as chained,
        rtp.connect(site.address("rdb"), key=key) as client,
        GatewayClient(site.address("gateway"), key) as gateway,
        console_page(site, key) as ask,
    ):
        publisher = tick.Publisher(site.address("plant"), key=key)
        ask("live")
        users.revoke(load(site.path), name)
        for subscriber in (direct, chained):
            with pytest.raises(tick.NotAuthorised):
                subscriber.poll(60)
        with pytest.raises(tick.Refused, match="not authorised"):
            publisher.publish("open", ("LATE", 1))
            publisher.flush()
        wait_until(lambda: not allowed(client.tables))
        assert gateway.receive()["error"] == "NotAuthorised"
        with pytest.raises(ConnectionClosed, match="revoked"):
            while True:
                ask.next()
        with pytest.raises(REFUSALS):
            kdb.receive()


def test_narrowed_rights_reach_a_subscriber_that_is_open(site, feed):
    config = site.path.read_text()
    site.path.write_text(f'{config}mover = {{ read = ["open", "secret"] }}\n')
    users.add(load(site.path), "mover", site.root / "mover.key")
    with tick.Subscriber(
        site.address("chain"), "secret", start="now", key=site.root / "mover.key"
    ) as subscriber:
        site.path.write_text(f'{config}mover = {{ read = ["open"] }}\n')
        users.apply(load(site.path))
        with pytest.raises(tick.NotAuthorised, match="may not read table 'secret'"):
            subscriber.poll(60)
