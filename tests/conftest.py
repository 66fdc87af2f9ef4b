import os
import subprocess
import sys
import sysconfig
import tempfile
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


@pytest.fixture
def open_folder():
    """A folder that other users can enter, with a `python` that they can run."""
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    paths = os.pathsep.join([str(Path(__file__).parents[1]), sysconfig.get_path("purelib")])
    with tempfile.TemporaryDirectory() as name:
        (root := Path(name)).chmod(0o755)
        for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
            (root / "python").write_text(f'#!/bin/sh\nPYTHONPATH={paths} exec {python} "$@"\n')
            (root / "python").chmod(0o755)
            if not subprocess.run(
                [root / "python", "-c", "import tickplant, psutil"], user=61_001
            ).returncode:
                break
        else:
            pytest.skip("other users can run no Python that has Tickplant")
        yield root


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
