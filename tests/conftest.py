import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def market_data():
    """The folder of real market data files."""
    folder = os.environ.get("TICKPLANT_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("TICKPLANT_TEST_DATA does not name a folder of market data")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def private_key_folder(tmp_path_factory):
    """Tests never touch the key of whoever runs them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TICKPLANT_HOME", str(tmp_path_factory.mktemp("home")))
        yield
