"""Faults that leave a project unhealthy, so each has one of its own."""

import contextlib
import json
import os
import struct
import subprocess

import pytest
from kola.exceptions import KolaError
from typer.testing import CliRunner

import tick
import tickplant
from tests.tickplant.alerts.servers import PASSWORD, MailServer
from tests.tickplant.operations.sites import ENVIRONMENT, RawKdb, cli, command, free_ports, kdb_login
from tickplant.cli import build
from tickplant.config import load
from tickplant.gateways.kdb import service
from tickplant.supervisor import records, supervisor
from tickplant.testing import wait_until

CONFIG = """
[plant]
port = {port}
[tables]
given = {{ time = "timestamp", sym = "symbol", n = "int64" }}
copied = {{ time = "timestamp", sym = "symbol", n = "int64" }}
"""
PROCESSORS = """
import time

def halt(table, data):
    raise ValueError("a bad tick")

def copy_slowly(table, data, ctx):
    time.sleep(2)
    ctx.emit("copied", data)
"""


def project_in(folder, sections):
    (folder / "tickplant.toml").write_text(CONFIG.format(port=free_ports()) + sections)
    return load(folder)


@contextlib.contextmanager
def run_alone(project, name):
    with subprocess.Popen(command("run", name, "-c", project.path), env=os.environ | ENVIRONMENT) as process:
        try:
            wait_until(lambda: records.read(project, name), 120)
            yield
        finally:
            process.terminate()


@pytest.mark.parametrize("start", [run_alone, lambda project, name: supervisor.running(project, [name])])
def test_a_dropped_async_update_reaches_the_feed_the_status_and_an_alert(tmp_path, monkeypatch, start):
    monkeypatch.setenv("TICKPLANT_SMTP_PASSWORD", PASSWORD)
    with MailServer(tmp_path) as mail:
        smtp = "".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in mail.smtp.items())
        project = project_in(tmp_path, f'[kdb]\n[alerts]\nemail = ["ops@example.com"]\n[alerts.smtp]\n{smtp}')
        with (
            tickplant.Stack(project.schemas, project.data, port=project.plant.port) as stack,
            start(project, "kdb"),
        ):
            feed = kdb_login(project, "owner", project.key())
            for value in (1, 1.5, 2):
                feed.asyn(".u.upd", "given", ["A", value])
            with pytest.raises(KolaError, match=r"1 earlier async.*takes int64"):
                feed.sync("::")
            feed.sync("::")
            feed.disconnect()
            stack.end_of_day()
            assert stack.database().select("given")["n"].to_pylist() == [1, 2]

            with tickplant.Scheduler.of(project):
                wait_until(lambda: "kdb has dropped updates" in mail.subjects)
            assert (
                "takes int64" in mail.messages[mail.subjects.index("kdb has dropped updates")].get_content()
            )
            status = json.loads(cli("status", "--json", "-c", project.path, code=1))["kdb"]
            assert (status["healthy"], status["dropped"]) == (False, 1) and "takes int64" in status["error"]


def test_an_async_message_over_the_limit_is_a_fault_too(site):
    with tickplant.KdbListener(0, tickerplant=site.address("plant"), users={"q": "word"}) as listener:
        for message_type, healthy in [(1, True), (0, False)]:
            with RawKdb(listener.address, "q:word") as feed:
                assert feed.ask(struct.pack("<BBHI", 1, message_type, 0, 1 << 30)) == b""
            assert listener.status()["healthy"] == healthy


def test_the_listener_is_healthy_an_hour_after_its_last_drop():
    drops = service.Drops()
    assert drops.fault(0) is None
    drops.note("feed: a bad row", 100)
    assert "a bad row" in drops.fault(3_699)
    assert (drops.fault(3_700), drops.count) == (None, 1)


def test_eod_drains_the_processors_after_a_halted_one(tmp_path):
    (tmp_path / "uneven.py").write_text(PROCESSORS)
    section = '[processors.{0}]\nsubscriptions = ["given"]\npost_processor = "uneven:{0}"\n'
    project = project_in(tmp_path, section.format("halt") + section.format("copy_slowly"))
    with supervisor.running(project):
        with tick.Publisher(project.address("plant")) as feed:
            feed.publish("given", ("A", 1))
        result = CliRunner().invoke(build(), ["eod", "-c", str(project.path)])
        assert "not all that processor 'halt' makes of them" in str(result.exception)
        assert project.database().select("copied")["n"].to_pylist() == [1]
