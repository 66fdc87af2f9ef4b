import os
import shutil
import signal
import subprocess

import pytest

import tick
import tickplant
from tests.tickplant.operations.sites import NODE_EXAMPLE, GatewayClient
from tickplant.testing import wait_until

OPEN_NS = 1_767_623_400_000_000_001


@pytest.fixture
def client(site):
    with GatewayClient(site.address("gateway"), site.key()) as connected:
        yield connected


def acknowledged(client, sequence):
    while (message := client.receive())["sequence"] < sequence:
        assert message["op"] == "ack"
    return message


def test_every_type_and_null_goes_both_ways(site, client):
    columns = {
        "time": [OPEN_NS, OPEN_NS + 1],
        "sym": ["TYPES", "TYPES"],
        **{"at": [1, None], "day": ["2026-01-02", None], "span": [-5, None], "venue": ["é", None]},
        **{"text": ["<b>", None], "flag": [True, None], "i8": [-128, None], "i16": [7, None]},
        **{"i32": [7, None], "i64": [2**63 - 1, None], "f32": [0.5, None], "f64": [0.1, None]},
    }
    assert client.ask("feed", name="types")["tables"] == site.tables
    assert client.ask("publish", sequence=1, table="every", data=columns)["op"] == "ack"
    with GatewayClient(site.address("gateway"), site.key()) as reader:
        reader.ask("subscribe", tables=["every"], syms=["TYPES"])
        assert reader.next_rows() == {"table": "every", "columns": columns}


def test_rows_sent_again_are_not_logged_again(site, client, logged):
    forms = [
        ["FORMS", 1],
        {"sym": "FORMS", "n": 2},
        [["FORMS", 3], ["FORMS", 4]],
        {"sym": ["FORMS"], "n": [5]},
    ]
    assert client.ask("feed", name="forms")["sequence"] == 0
    for sequence, data in enumerate(forms[:3], 1):
        client.send("publish", sequence=sequence, table="open", data=data)
    position = tick.Position.parse(acknowledged(client, 3)["position"])
    with tick.Control(site.address("plant")) as plant:
        status = plant.status()
        assert tick.Position.parse(status["position"]).index - status["unsynced"] >= position.index
    with GatewayClient(site.address("gateway"), site.key()) as restarted:
        assert restarted.ask("feed", name="forms")["sequence"] == 3
        for sequence, data in enumerate(forms, 1):
            restarted.send("publish", sequence=sequence, table="open", data=data)
        acknowledged(restarted, 4)
    assert logged("open", "FORMS")["n"].to_pylist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"sequence": 3}, "sequence 3 came where 2 was due"),
        ({"data": ["BAD", 1.5]}, "column 'n' takes int64"),
        ({"data": [1_767_623_400_000, "BAD", 1]}, "looks like milliseconds"),
        ({"data": {"sym": [], "n": []}}, "no rows"),
        ({"data": 7}, "table 'open'"),
        ({"table": "opne"}, "did you mean 'open'"),
    ],
)
def test_a_refusal_names_its_cause_and_nothing_after_it_is_logged(client, logged, request, bad, cause):
    sym = request.node.callspec.id[:4]
    client.ask("feed", name=sym)
    good = {"table": "open", "data": [sym, 1]}
    for message in ({**good, "sequence": 1}, {**good, "sequence": 2, **bad}, {**good, "sequence": 2}):
        client.send("publish", **message)
    assert client.receive()["sequence"] == 1
    assert cause in client.receive()["message"]
    assert len(logged("open", sym)) == 1


def test_a_subscriber_resumes_from_its_position_and_hears_the_end_of_day(site, client):
    with tick.Publisher(site.address("plant")) as feed, tick.Control(site.address("plant")) as plant:
        client.ask("subscribe", tables=["open"], syms=["RESUME"], start="now")
        feed.publish("open", ("RESUME", 1))
        feed.flush()
        first = client.ask("next")
        feed.publish("open", ("RESUME", 2))
        feed.flush()
        plant.end_of_day()
        today = plant.status()["date"]
    with GatewayClient(site.address("gateway"), site.key()) as again:
        again.ask("subscribe", tables=["open"], syms=["RESUME"], start=first["position"])
        events = first["events"]
        while len(events) < 3:
            events += again.ask("next")["events"]
    assert [e["columns"]["n"] if "table" in e else e for e in events] == [[1], [2], {"end_of_day": today}]


@pytest.mark.skipif(
    not (shutil.which("node") and (NODE_EXAMPLE / "node_modules").is_dir()),
    reason="needs Node.js, and `npm install` in examples/node",
)
def test_a_node_feed_logs_each_row_once_though_the_gateway_is_killed(site, logged):
    count, options = 900, {"tickerplant": site.address("plant"), "users": site.users_file}
    lines = [f"{100 + n / 4} {n}\n" for n in range(count)]
    with tickplant.Gateway(site.plant.port + 14, **options) as gateway:
        arguments = ["node", NODE_EXAMPLE / "main.mjs", gateway.address, site.root / "everything.key"]
        with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:
            try:
                print(*lines[:300], sep="", end="", file=node.stdin, flush=True)
                wait_until(lambda: len(logged("trade", "NODE")))
                os.kill(gateway.pid, signal.SIGSTOP)  # these go into its socket, and die with it
                print(*lines[300:600], sep="", end="", file=node.stdin, flush=True)
                assert len(logged("trade", "NODE")) <= 300
                gateway.kill()
                gateway.start()
                output = node.communicate("".join(lines[600:]), timeout=120)[0]
            finally:
                node.kill()
    rows = logged("trade", "NODE")
    assert output == f"{count} trades, volume {sum(range(count))}, the last at {rows['time'][-1].value}\n"
    assert rows["size"].to_pylist() == list(range(count))
    assert rows["price"].to_pylist() == [100 + n / 4 for n in range(count)]
