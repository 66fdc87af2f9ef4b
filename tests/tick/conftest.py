import pytest

import tick
from tests.tick.streams import TABLES


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """Shared by a module, so its tests subscribe with start="now"."""
    with tick.Tickerplant(0, tables=TABLES, log_directory=tmp_path_factory.mktemp("log")) as started:
        yield started


@pytest.fixture(scope="module")
def chain(plant):
    with tick.ChainedTickerplant(0, tickerplant=plant.address, interval="20ms") as started:
        yield started
