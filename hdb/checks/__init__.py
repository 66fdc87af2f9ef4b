"""Quality checks: measure a day, and judge it against limits and earlier days."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from hdb.database import Database


def check(
    db: Database, rules: Any, date: Any = None, calendar: str = "XNYS", closures: Iterable[Any] = ()
) -> pa.Table:
    """Checks a date, or each of an inclusive pair's, and gives the results that it stores in `check_results`.

    `rules` is a list of dicts or the path of a TOML file. `date` defaults to their tables' latest.
    A rule that cannot run has the status "error", and the rest go on.
    """
    from hdb.checks.running import check_days  # not every process that imports hdb should load pydantic

    return check_days(db, rules, date, calendar, closures)
