"""A dataset's rows as a history: each security and date has a first value, then its revisions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels.columns.gather import Selection, gather, take
from hdb.kernels.columns.keys import Keys, encode
from hdb.kernels.columns.ordering import order_by
from hdb.kernels.columns.views import decoded, numbers
from tick.errors import DataError
from tick.values.schema import schema

STAMPS = schema(sid="symbol", asof_date="date", timestamp="timestamp")
WITHDRAWN = "withdrawn"


class History(NamedTuple):
    """First values, then deltas, each in order of arrival. `withdrawn` marks the deltas that end a value."""

    rows: pa.Table
    withdrawn: np.ndarray

    @classmethod
    def of(cls, base: pa.Table, deltas: pa.Table) -> History:
        withdrawn = np.zeros(len(base) + len(deltas), np.bool_)
        if not len(deltas):
            return cls(base, withdrawn)
        withdrawn[len(base) :] = deltas[WITHDRAWN].to_numpy()
        return cls(pa.concat_tables([base, deltas.select(base.column_names)]), withdrawn)

    def where(self, mask: pa.ChunkedArray) -> History:
        return History(self.rows.filter(mask), self.withdrawn[mask.to_numpy()])

    def standing(self) -> pa.Table:
        """The last word on each security and date, in their order."""
        if not len(self.rows):
            return self.rows
        order, repeats = in_key_order(self.rows)
        last = order[~np.append(repeats[1:], False)]
        return pick(self.rows, last[~self.withdrawn[last]])


def pick(table: pa.Table, rows: np.ndarray) -> pa.Table:
    selection = Selection(rows.astype(np.int32, copy=False), len(table))
    return pa.table([selection.of(column) for column in table.columns], names=table.column_names)


def alphabetical(sids: pa.ChunkedArray) -> Keys:
    """Codes that ascend with the sid."""
    codes, labels = encode(sids)
    order = numbers(pc.sort_indices(labels))
    if np.all(order[1:] > order[:-1]):
        return Keys(codes, labels)
    return Keys(take(np.argsort(order).astype(np.int32), codes), labels.take(order))


def in_key_order(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers by sid, date and arrival, and whether each has the sid and date of the one before."""
    codes, labels = alphabetical(rows["sid"])
    days = numbers(rows["asof_date"]).astype(np.int64)
    ordering = order_by(codes, len(labels), days, np.arange(len(labels), dtype=np.int32))
    repeats = np.append(False, ordering.times[1:] == ordering.times[:-1])
    repeats[ordering.edges[:-1]] = False
    return np.arange(len(rows), dtype=np.int32) if ordering.rows is None else ordering.rows, repeats


def _differ(rows: pa.Table, names: Sequence[str], these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """Null and NaN both mean no value, and so are equal."""
    differ = np.zeros(len(these), np.bool_)
    for name in names if len(these) else ():
        this, that = (decoded(gather(rows[name], each)) for each in (these, those))
        neither = pc.and_(this.is_null(nan_is_null=True), that.is_null(nan_is_null=True))
        differ |= ~np.asarray(pc.or_(pc.equal(this, that).fill_null(False), neither))
    return differ


class Changes(NamedTuple):
    """What an upload adds. `returned` of the deltas bring back a value that had been withdrawn."""

    new: pa.Table
    deltas: pa.Table
    returned: int
    withdrawn: int


def compare(
    history: History, upload: pa.Table, values: Sequence[str], asset: str, withdraw_at: int | None
) -> Changes:
    """With `withdraw_at`, the upload is complete, and what it lacks is withdrawn at that time."""
    known, rows = len(history.rows), pa.concat_tables([history.rows, upload])
    order, repeats = in_key_order(rows)
    arrived, withdrawn = order >= known, np.append(history.withdrawn, np.zeros(len(upload), np.bool_))
    places = np.flatnonzero(arrived & repeats)
    later, earlier = order[places], order[places - 1]
    differ = _differ(rows, values, later, earlier)

    def refuse(wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            row = later[wrong.argmax()]
            raise DataError(f"{rows[asset][row]} on {rows['asof_date'][row]} {cause}")

    refuse(differ & (earlier >= known), "has two different values in this upload; keep one")
    revised = (earlier < known) & (differ | withdrawn[earlier])
    stamps = numbers(rows["timestamp"])
    refuse(
        revised & (stamps[later] <= stamps[earlier]),
        "already has a value known at this time; give a later known_at",
    )

    deltas = pick(rows, later[revised])
    deltas = deltas.append_column(WITHDRAWN, pa.repeat(False, len(deltas)))
    gone = order[:0]
    if withdraw_at is not None:
        gone = order[~np.append(repeats[1:], False) & ~arrived & ~withdrawn[order]]
        if np.any(stamps[gone] >= withdraw_at):
            raise DataError(
                "this upload withdraws rows that became known at the same time; give a later known_at"
            )
        ends = pick(rows, gone).append_column(WITHDRAWN, pa.repeat(True, len(gone)))
        stamp = pa.repeat(pa.scalar(withdraw_at, STAMPS.field("timestamp").type), len(gone))
        deltas = pa.concat_tables(
            [deltas, ends.set_column(ends.column_names.index("timestamp"), "timestamp", stamp)]
        )

    # By date and then sid, which is the order that a panel reads them in.
    fresh = order[arrived & ~repeats]
    days = encode(gather(rows["asof_date"], fresh))
    ranks = np.argsort(np.argsort(numbers(days.labels))).astype(np.int32)
    by_date = (
        order_by(days.codes, len(ranks), np.zeros(len(fresh), np.int64), ranks).arrange(fresh)
        if len(fresh)
        else fresh
    )
    return Changes(pick(rows, by_date), deltas, int(withdrawn[earlier[revised]].sum()), len(gone))
