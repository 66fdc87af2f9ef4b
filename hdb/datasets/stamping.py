"""What an upload's rows gain: their security, their date, and when they became known."""

from __future__ import annotations

import contextlib
import datetime as dt
import time
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hdb.datasets import securities
from hdb.datasets.definition import Definition
from hdb.datasets.intake import Intake
from tick.errors import DataError
from tick.values.schema import TYPES
from tick.values.tables import cast_exactly
from tick.values.times import as_date, as_datetime, instant, time_zone


def moment(when: Any, zone: str | None) -> int:
    if not isinstance(when, dt.datetime | int):
        with contextlib.suppress(DataError):
            when, zone = dt.datetime.combine(as_date(when), dt.time()), zone or "UTC"
    if abs(moment := instant(when, zone)) >= 2**63:
        raise DataError(f"{when} is outside the years that a timestamp can hold")
    return moment


def known_time(known_at: Any, definition: Definition, intake: Intake) -> int:
    """When the upload became known, which is never before an earlier one, nor before its own dates."""
    now, latest = time.time_ns(), definition.known_at
    when = max(now, (latest or 0) + 1) if known_at is None else moment(known_at, intake.zone)
    if known_at is not None and when > now:
        raise DataError(f"known_at is {as_datetime(when)}, which is in the future")
    if latest is not None and when < latest:
        raise DataError(
            f"known_at is {as_datetime(when)}, before the last upload's {as_datetime(latest)}; "
            "it never goes backwards"
        )
    today, last = (
        as_datetime(when).astimezone(time_zone(intake.zone or "UTC")).date(),
        pc.max(intake.dates).as_py(),
    )
    if last > today:
        asset = intake.rows[intake.asset][pc.index(intake.dates, last).as_py()]
        raise DataError(f"{asset} has the date {last}, which is in the future for an upload known on {today}")
    return when


def stamped(intake: Intake, spells: pa.Table | None, when: int, lag: int | None) -> pa.Table:
    """With a `lag`, rows are history, each known that long after its date began, or at the latest, `when`."""
    assets = intake.rows[intake.asset]
    if assets.type != TYPES["symbol"]:
        assets = assets.cast(pa.string()).dictionary_encode()
    stamp = pa.scalar(when, TYPES["timestamp"])
    if lag is None:
        stamps = pa.repeat(stamp, len(assets))
    else:
        midnights = cast_exactly(intake.dates.cast(pa.timestamp("s")), pa.timestamp("ns"), "the dates")
        if intake.zone:
            midnights = pc.assume_timezone(midnights, intake.zone, ambiguous="latest", nonexistent="latest")
        stamps = pc.min_element_wise(pc.add(midnights.cast(pa.int64()), lag), when).cast(stamp.type)
    sids = assets if spells is None else securities.sids_of(spells, assets, intake.dates)
    own = {name: intake.rows[name] for name in intake.rows.column_names if name != "asof_date"}
    return pa.table({"sid": sids, "asof_date": intake.dates, "timestamp": stamps, **own})
