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


@pytest.fixture(scope="session")
def lean_ticks(market_data):
    """Reads one day's trades or quotes with pandas alone, in order of symbol and then of the file."""
    import pandas as pd

    def read(day, kind):
        names = {"trade": {1: "price", 2: "size"}, "quote": {1: "bid", 3: "ask"}}[kind]
        frames = []
        for path in sorted((market_data / "lean" / "tick").glob(f"*/{day}_{kind}.zip")):
            raw = pd.read_csv(path, header=None, usecols=[0, *names])
            local = pd.Timestamp(day, tz="America/New_York") + pd.to_timedelta(raw[0], unit="ms")
            frame = pd.DataFrame({"time": local.dt.tz_convert("UTC").dt.as_unit("ns")})
            frame["sym"] = path.parent.name.upper()
            for number, name in names.items():
                frame[name] = raw[number] if name == "size" else (raw[number] / 10_000).where(raw[number] > 0)
            frames.append(frame)
        return pd.concat(frames, ignore_index=True)

    return read
