import pytest

import tick
from tests.tickplant.operations.sites import free_ports
from tickplant.config import load, users
from tickplant.supervisor import supervisor

CONFIG = """
[plant]
port = {port}
[chain]
interval = "5ms"
[tables]
trade = {{ time = "timestamp", sym = "symbol", price = "float64", size = "int64" }}
open = {{ time = "timestamp", sym = "symbol", n = "int64" }}
secret = {{ time = "timestamp", sym = "symbol", n = "int64" }}
[tables.every]
time = "timestamp"
sym = "symbol"
at = "timestamp"
day = "date"
span = "duration"
venue = "symbol"
text = "string"
flag = "bool"
i8 = "int8"
i16 = "int16"
i32 = "int32"
i64 = "int64"
f32 = "float32"
f64 = "float64"
[processors.watcher]
[gateway]
[kdb]
[console]
[metrics]
[users]
reader = {{ read = ["open", "saved_open"] }}
writer = {{ publish = ["open"] }}
everything = {{ read = ["*"], publish = ["*"] }}
nothing = {{}}
admin = {{ admin = true }}
revoked = {{ admin = true }}
"""


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A running project with every kind of door, and a key file for each user beside its config."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "tickplant.toml").write_text(CONFIG.format(port=free_ports()))
    project = load(folder)
    for name in project.users:
        users.add(project, name, folder / f"{name}.key")
    users.revoke(project, "revoked")
    tick.Key.new().save(folder / "stranger.key")
    project.key().save(folder / "owner.key")
    with supervisor.running(project):
        yield project


@pytest.fixture(scope="session")
def key_of(site):
    return lambda name: tick.Key.find(site.root / f"{name}.key")


@pytest.fixture(scope="session")
def logged(site):
    """One symbol's rows, once the RDB has all that the log has."""
    with tick.Control(site.address("plant")) as plant, site.connect() as rdb:

        def rows(table, sym):
            rdb.wait(plant.head())
            return rdb.select(table, syms=[sym])

        yield rows
