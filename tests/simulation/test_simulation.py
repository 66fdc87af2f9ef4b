"""The production state machines on a fake clock, network and disk. SEED=n runs that seed alone."""

import os
from collections import Counter

import pytest

import tick
from rtp.processing.run import Run
from tests.simulation.world import FAULTS, World
from tick.plant.intake import Intake


def run(seeds):
    fired = Counter()
    for seed in seeds:
        try:
            fired += World(seed).run()
        except Exception as error:
            error.add_note(f"repeat it with SEED={seed}")
            raise
    return fired


def test_every_acknowledged_and_derived_row_arrives_once_and_in_order():
    if "SEED" in os.environ:
        run([int(os.environ["SEED"])])
        return
    effects = {
        "short write",
        "full disk",
        "failed sync",
        "torn tail",
        "subscriber raised",
        "spill",
        "replay",
        "rebuild",
    }
    assert set(run(range(200))) >= {*FAULTS, *effects}


@pytest.mark.slow
@pytest.mark.parametrize("thousand", range(10))
def test_ten_thousand_seeds(thousand):
    assert run(range(1_000 * thousand, 1_000 * (thousand + 1)))["power loss"]


def test_a_seed_repeats_its_run():
    first, second = World(7), World(7)
    assert first.run() == second.run()
    assert first.readers[0].rows == second.readers[0].rows


def log_repeats_again(self, session, sequence, message):
    if sequence <= session.source.sequence and not session.source.is_processor:
        self._sequencer.append(message, session.source, session.allowed)
        session.source.sequence -= 1


def acknowledge_before_the_sync(self, acknowledge=Intake.acknowledge):
    synced, self._log.synced = self._log.synced, self._log.head
    acknowledge(self)
    self._log.synced = synced


def emit_while_replaying(self, date, table, batch, end, on_batch=Run._on_batch):
    if end <= self._replay_until and date >= self._first_date:
        self._keep(date, self.engine.on_batch(date, table, batch))
    else:
        on_batch(self, date, table, batch, end)


def forget_the_cuts(self, end, records, note_cuts=Run._note_cuts):
    note_cuts(self, end, records[:0])


@pytest.mark.parametrize(
    ("owner", "method", "broken", "failure"),
    [
        (Intake, "_on_out_of_turn", log_repeats_again, AssertionError),
        (Intake, "acknowledge", acknowledge_before_the_sync, AssertionError),
        (Run, "_on_batch", emit_while_replaying, tick.DataError),  # the plant refuses the repeats
        (Run, "_note_cuts", forget_the_cuts, AssertionError),
    ],
)
def test_the_simulation_fails_without_each_safeguard(monkeypatch, owner, method, broken, failure):
    monkeypatch.setattr(owner, method, broken)
    with pytest.raises(failure):
        run(range(100))
