"""The project that `tickplant init` writes."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

from tick.errors import DataError
from tickplant.config.loading import FILE_NAME

_CONFIG = """\
format = 1
directory = "data"           # the log, the database and the users' key hashes
# mounts = ["../research/db"]

[plant]
port = {port}                  # the other ports follow from this one
roll_at = "00:00 UTC"        # or "17:00 America/New_York"
# host = "0.0.0.0"           # in any section: serve other hosts too, encrypted

[tables.trade]
time = "timestamp"
sym = "symbol"
price = "float64"
size = "int64"

[tables.quote]
time = "timestamp"
sym = "symbol"
bid = "float64"
ask = "float64"
bid_size = "int32"
ask_size = "int32"

[tables.aggregate]
time = "timestamp"
sym = "symbol"
min_px = "float64"
max_px = "float64"
spread_px = "float64"

[processors.ranges]
subscriptions = ["trade"]
state = "processors:price_ranges"
post_processor = "processors:aggregate"

# Each of these sections adds a process.
{console}
# [metrics]                  # for Prometheus
# [gateway]                  # feeds and subscribers in other languages
# [kdb]                      # kdb+ feed handlers and subscribers; needs tickplant[kdb]

# [users.alice]              # then: tickplant keys add alice
# read = ["trade", "quote"]

# [jobs.alice]
# folder = "jobs/alice"

# [[checks]]
# table = "trade"
# metric = "count"
# lookback = 5
# check = "within 50% of median"
"""
_PROCESSORS = '''\
"""Each symbol's running price range. tickplant.toml names these functions."""

import rtp


def price_ranges():
    return rtp.Running(by="sym", min_px=("min", "price"), max_px=("max", "price"))


def aggregate(table, data, ctx):
    px = ctx.state.update(data)
    low, high = px["min_px"], px["max_px"]
    ctx.emit("aggregate", {"sym": px["sym"], "min_px": low, "max_px": high, "spread_px": high - low})
'''


def write(folder: Path, port: int) -> list[Path]:
    console = "[console]" if find_spec("bokeh") else "# [console]                  # needs tickplant[console]"
    files = {FILE_NAME: _CONFIG.format(port=port, console=console), "processors.py": _PROCESSORS}
    for name in files:
        if (folder / name).exists():
            raise DataError(f"{folder / name} exists; nothing was written")
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / ".gitignore").exists():
        files[".gitignore"] = "data/\n*.key\n"
    for name, text in files.items():
        (folder / name).write_text(text)
    return [folder / name for name in files]
