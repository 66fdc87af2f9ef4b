"""The command line, as an operator uses it."""

import contextlib
import json
import os
import signal
import socket
import subprocess

import psutil
import pyarrow.parquet as pq
import pytest

import tick
from tests.tickplant.operations.sites import ENVIRONMENT, cli, command, free_ports
from tickplant.config import load, template
from tickplant.metrics.monitor import Monitor
from tickplant.supervisor import background, records
from tickplant.testing import wait_until


def healthy(project):
    with contextlib.closing(Monitor(project, project.key())) as monitor:
        statuses = {status["name"]: status for status in monitor.sample()}
    return statuses if all(status["healthy"] for status in statuses.values()) else None


def test_from_init_to_down_nothing_is_lost_and_nothing_is_left(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    cli("init", "--port", free_ports())
    project = load()
    request.addfinalizer(lambda: background.stop(project, 60))
    cli("up", "--detach")
    supervisor = records.process_of(records.read(project, records.SUPERVISOR))
    everyone = {supervisor, *supervisor.children(recursive=True)}
    assert "already up" in cli("up", code=1)

    (tmp_path / "trades.csv").write_text("Time;Sym;Price;Size\n2026-01-05T14:30:00Z;AAPL;1,5;1\n")
    assert "1 rows" in cli("publish", "trade", "trades.csv")
    with tick.Publisher(project.address("plant"), timeout=120) as feed:
        feed.publish("trade", ("AAPL", 2.5, 2))
        killed = {name: records.read(project, name)["pid"] for name in ("plant", "rdb", "ranges")}
        for pid in killed.values():
            os.kill(pid, signal.SIGKILL)
        feed.publish("trade", ("AAPL", 3.5, 4))
    wait_until(
        lambda: all(records.read(project, name)["restarts"] for name in killed) and healthy(project), 120
    )
    statuses = json.loads(cli("status", "--json"))
    assert all(statuses[name]["restarts"] and statuses[name]["pid"] != pid for name, pid in killed.items())
    assert statuses["chain"]["restarts"] == 0

    assert "line 3" in cli("publish", "trade", input="sym,price,size\nBAD,1,1\nBAD,x,1\n", code=1)
    cli("publish", "trade", input='{"sym": "MSFT", "price": 4.5, "size": 8}\n')
    summary = "SELECT sym, sum(size) AS size FROM trade GROUP BY sym ORDER BY sym"
    assert cli("query", summary, "--format", "csv").split() == ['"sym","size"', '"AAPL",7', '"MSFT",8']
    lines = cli("tail", "trade", "--sym", "AAPL", "--start", "day", "-n", 3).splitlines()
    assert [json.loads(line)["size"] for line in lines] == [1, 2, 4]

    cli("eod")
    everyone |= set(supervisor.children(recursive=True))
    assert not any(project.key().secret.hex() in " ".join(p.cmdline()) for p in supervisor.children())
    cli("down")
    assert not [p for p in everyone if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    assert "plant: not running" in cli("status", code=1)
    cli("query", "trade", "--history", "-o", "trades.parquet")
    assert pq.read_table("trades.parquet")["size"].to_pylist() == [1, 2, 4, 8]
    assert project.database().last("aggregate")["spread_px"].to_pylist() == [2.0, 0.0]
    assert project.key().secret.hex() not in background.output_file(project).read_text()


def test_when_one_process_cannot_start_up_says_why_and_leaves_none(tmp_path):
    template.write(tmp_path, port := free_ports())
    with socket.create_server(("127.0.0.1", port + 3)):
        message = cli("up", "plant", "chain", "--detach", "--config", tmp_path, code=1)
    assert message == f"tickplant: chain did not start: port {port + 3} is in use\n"
    with pytest.raises(tick.Unreachable):
        tick.Control(f"127.0.0.1:{port}")


def test_run_serves_in_its_own_process_and_a_frozen_one_turns_red_with_its_lag(site):
    (config := site.root / "replica.toml").write_text(site.path.read_text() + "\n[replicas.spare]\n")
    project = load(config)
    with subprocess.Popen(command("run", "spare", "-c", config), env=os.environ | ENVIRONMENT) as spare:
        try:
            wait_until(lambda: records.read(project, "spare"), 120)
            assert wait_until(lambda: healthy(project))["spare"]["pid"] == spare.pid
            spare.send_signal(signal.SIGSTOP)
            with tick.Publisher(project.address("plant")) as feed:
                for _ in range(2):  # the first may be sent on its way before the plant knows
                    feed.publish("open", {"sym": ["FROZEN"] * 500, "n": [1] * 500})
                    feed.flush()
            frozen = json.loads(cli("status", "--json", "-c", config, code=1))["spare"]
            assert not frozen["healthy"] and frozen["lag"] >= 500
        finally:
            spare.send_signal(signal.SIGCONT)
            spare.terminate()
    assert spare.returncode == 0


def test_a_users_mistake_is_one_line(site, tmp_path):
    assert "tickplant init" in cli("status", cwd=tmp_path, code=1)
    assert "did you mean 'plant'" in cli("run", "plnt", cwd=site.root, code=1)
    assert cli("eod", "--key", "reader.key", cwd=site.root, code=1).startswith("tickplant: not authorised")
    misnamed = "when,sym,n\n2026-01-05T14:30:00Z,A,1\n"
    assert "stdin has no column 'time'" in cli("publish", "open", input=misnamed, cwd=site.root, code=1)
    listing = cli("keys", "list", cwd=site.root).splitlines()
    assert [line.split()[-2:] for line in listing if line.startswith("re")] == [
        ["in", "force"],
        ["no", "key"],
    ]
