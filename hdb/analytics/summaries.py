"""Puts the bars of several dates together."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.storage.parting import recode, used_labels


def combined_bars(
    days: list[pa.Table], keys: list[str], on: str, bars_between: Callable[[int, int], pa.Table]
) -> pa.Table:
    """One bar for each key and bucket, in that order, also where a bucket has trades on two dates."""
    days = [bars for bars in days if len(bars)] or days[:1]
    if len(days) == 1:
        return days[0]
    shared, reached = set(), None
    if pa.types.is_timestamp(days[0][on].type):
        for start, end in sorted((pc.min(bars[on]).value, pc.max(bars["end"]).value) for bars in days):
            if reached is not None and start < reached:
                shared.add((start, min(end, reached)))
            reached = end if reached is None else max(end, reached)
    bars = pa.concat_tables([*days, *(bars_between(*times) for times in sorted(shared))])
    plain = [_comparable(bars[name]) for name in keys]
    names = [str(place) for place in range(len(keys) + 1)]
    identities = pa.table([*plain, bars[on], np.arange(len(bars))], names=[*names, "row"])
    if shared:  # the bars made afresh come last
        identities = identities.group_by(names).aggregate([("row", "max")]).rename_columns({"row_max": "row"})
    return bars.take(identities.sort_by([(name, "ascending") for name in names])["row"])


def _comparable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Symbols as their alphabetical ranks, since Arrow sorts no dictionary."""
    return recode(column, used_labels(column)) if pa.types.is_dictionary(column.type) else column
