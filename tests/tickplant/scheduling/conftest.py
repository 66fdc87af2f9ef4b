import textwrap

import pytest

from tickplant.scheduling.config import FolderConfig, SchedulerConfig
from tickplant.scheduling.engine import Engine
from tickplant.scheduling.jobs import Jobs
from tickplant.scheduling.setup import Setup
from tickplant.testing import ManualClock, wait_until

NOTE_SLOT = """
    import tickplant
    with open("ran", "a") as file:
        print(tickplant.job().slot.isoformat(), file=file)
"""


class Bench:
    """An engine that the test steps by hand, with a drop folder for each user."""

    def __init__(self, root, users=("alice",), start="2026-03-02T12:00:00Z", **settings):
        self.clock, self.root = ManualClock(start), root
        self.folder = root / users[0]
        for user in users:
            (root / user).mkdir()
        jobs = {user: FolderConfig(folder=root / user) for user in users}
        self.setup = Setup(root / "state", SchedulerConfig(**settings), jobs, clock=self.clock)
        self.jobs, self.engine = Jobs(self.setup), None

    def write(self, name, text=NOTE_SLOT, user=None):
        path = (self.root / user if user else self.folder) / name
        path.write_text(textwrap.dedent(text))
        return path

    def schedule(self, *lines, user=None):
        self.write("schedule.txt", "\n".join(lines), user)
        self.step()

    def step(self, advance=0):
        if advance:  # in a forked scheduler, even adding nothing could undo the test's own advance
            self.clock.advance(advance)
        self.engine = self.engine or Engine(self.setup)
        self.engine.scan()
        self.engine.step()

    def until(self, condition):
        return wait_until(lambda: self.step() or condition())

    def settle(self, advance=0):
        self.step(advance)
        self.until(lambda: not self.engine.workers)
        return self.statuses

    def stop(self):
        if self.engine:
            self.engine.close()
        self.engine = None

    @property
    def runs(self):
        return self.jobs.runs(limit=10_000).to_pylist()[::-1]

    @property
    def statuses(self):
        return [run["status"] for run in self.runs]

    def lines(self, name="ran"):
        path = self.folder / name
        return path.read_text().split() if path.exists() else []

    @property
    def causes(self):
        return sorted(map(tuple, self.engine.outbox._records.ask("SELECT * FROM causes")))


@pytest.fixture
def new_bench(tmp_path):
    made = []

    def make(root=tmp_path, **options):
        made.append(Bench(root, **options))
        return made[-1]

    yield make
    for bench in made:
        bench.stop()


@pytest.fixture
def bench(new_bench):
    return new_bench()
