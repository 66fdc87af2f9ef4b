"""Two hosts: a pair of network namespaces joined only to each other."""

import json
import os
import shutil
import subprocess

import pytest

from tests.tickplant.operations.sites import ENVIRONMENT, NODE_EXAMPLE, cli, command
from tickplant.config import load, sections, users
from tickplant.supervisor import records
from tickplant.testing import wait_until

SERVER, CLIENT = "192.0.2.1", "192.0.2.2"
CONFIG = f"""
[tables]
trade = {{ time = "timestamp", sym = "symbol", price = "float64", size = "int64" }}
[plant]
host = "0.0.0.0"
[chain]
host = "{SERVER}"
[gateway]
host = "{SERVER}"
"""
# Runs on the client's side, and sees every packet between the two.
EAVESDROP = """
import socket, sys, tick
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
tap.bind(("wire", 0))
tap.setblocking(False)
plant, chain, key = sys.argv[1:]
with tick.Subscriber(plant, key=key) as direct, tick.Subscriber(chain, key=key) as chained:
    with tick.Publisher(plant, key=key) as feed:
        feed.publish("trade", ("PRIVATE", 1.5, 7))
    print([each.poll(60)[1]["sym"].tolist() for each in (direct, chained)])
heard = b""
try:
    while True:
        heard += tap.recv(1 << 16)
except BlockingIOError:
    print(b"CURVE" in heard, b"PRIVATE" in heard, b"trade" in heard)
for address in (plant, chain):
    try:
        tick.Subscriber(address, key=tick.Key.new(tick.Key.find(key).server))
    except tick.NotAuthorised as error:
        print(error)
"""


@pytest.fixture
def hosts():
    names = [f"tickplant-{os.getpid()}-{side}" for side in ("server", "client")]
    if os.geteuid() or not shutil.which("ip") or subprocess.call(["ip", "netns", "add", names[0]]):
        pytest.skip("needs root, and network namespaces")
    try:
        steps = [
            f"netns add {names[1]}",
            f"link add wire netns {names[0]} type veth peer wire netns {names[1]}",
        ]
        for name, address in zip(names, (SERVER, CLIENT), strict=True):
            steps += [
                f"-n {name} {step}"
                for step in (f"addr add {address}/24 dev wire", "link set wire up", "link set lo up")
            ]
        for step in steps:
            subprocess.check_call(["ip", *step.split()])
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.call(["ip", "netns", "delete", name])


def test_between_hosts_rows_are_encrypted_and_keys_are_checked(hosts, tmp_path, monkeypatch):
    server, client = hosts
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tickplant.toml").write_text(CONFIG)
    project = load()
    users.add(project, "ann", key := tmp_path / "ann.key", sections.Rights(read=["trade"], publish=["trade"]))
    plant, chain, gateway = (
        f"{SERVER}:{project.listener(name).port}" for name in ("plant", "chain", "gateway")
    )

    def on_client(*arguments, **options):
        elsewhere = os.environ | ENVIRONMENT | {"TICKPLANT_HOME": str(tmp_path / "elsewhere")}
        return subprocess.check_output(
            [*client, *arguments], text=True, env=elsewhere, timeout=120, **options
        )

    with subprocess.Popen(
        [*server, *command("up", "plant", "chain", "gateway")], env=os.environ | ENVIRONMENT
    ) as up:
        try:
            wait_until(lambda: records.read(project, records.SUPERVISOR).get("ready"), 120)
            assert on_client(command()[0], "-c", EAVESDROP, plant, chain, key).splitlines() == [
                "[['PRIVATE'], ['PRIVATE']]",
                "True False False",
                *(f"not authorised: {address} does not accept this key" for address in (plant, chain)),
            ]
            if shutil.which("node") and (NODE_EXAMPLE / "node_modules").is_dir():
                (tmp_path / "curve.json").write_text(cli("keys", "curve", "--key", key))
                output = on_client(
                    "node", NODE_EXAMPLE / "main.mjs", gateway, key, "curve.json", input="1 1\n1 2\n"
                )
                assert output.startswith("2 trades, volume 3")
            tail = ("tail", "--address", plant, "--key", key, "--start", "day", "-n", 1)
            assert json.loads(cli(*tail, prefix=client))["sym"] == "PRIVATE"
            cli("keys", "revoke", "ann")
            assert "not authorised" in cli(*tail, prefix=client, code=1)
        finally:
            up.terminate()
    assert up.returncode == 0
