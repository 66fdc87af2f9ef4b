"""A supervisor in the background: starting it, and stopping it from another shell."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import tick
from tickplant.config import Project
from tickplant.supervisor import records

_POLL_S = 0.05


def output_file(project: Project) -> Path:
    return project.data / "supervisor.log"


def start(project: Project, names: Sequence[str]) -> int:
    """Its process id, once all is serving."""
    project.data.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-P", "-m", "tickplant", "up", "--config", str(project.path), *names]
    with open(output_file(project), "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as output:
        said_before = output.tell()
        supervisor = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        while supervisor.poll() is None:
            record = records.read(project, records.SUPERVISOR)
            if record.get("pid") == supervisor.pid and record["ready"]:
                return supervisor.pid
            time.sleep(_POLL_S)
        output.seek(said_before)
        raise tick.Error(output.read().rpartition("tickplant: ")[2].strip() or "the supervisor ended")


def stop(project: Project, timeout_s: float) -> bool:
    """Whether there was a supervisor. It has ended, after its processes, when this returns."""
    record = records.read(project, records.SUPERVISOR)
    if not (supervisor := records.process_of(record)):
        return False
    os.kill(supervisor.pid, signal.SIGTERM)
    deadline = time.monotonic() + timeout_s
    while records.process_of(record):
        if time.monotonic() > deadline:
            raise tick.Timeout(f"process {supervisor.pid} is still stopping after {timeout_s:g} s")
        time.sleep(_POLL_S)
    return True
