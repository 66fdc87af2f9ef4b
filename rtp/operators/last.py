"""The last row of each key, and a live as-of join on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtp.intraday.codes import at
from rtp.operators.groups import Groups, Named, grown, kind_of, times_of, validity
from tick.errors import DataError
from tick.jit import kernel
from tick.record import scalars
from tick.values import cells
from tick.values.batch import Batch
from tick.values.cells import Cells
from tick.values.schema import schema, type_name


@kernel(_nrt=False)
def _pick(groups: np.ndarray, times: np.ndarray, latest: np.ndarray, rows: np.ndarray) -> None:
    for number in range(len(groups)):
        group, time = at(groups[at(number)]), times[at(number)] if len(times) else 0
        if time >= latest[group]:
            latest[group], rows[group] = time, number


class _Slots:
    """One column, with a slot for each group. A slot never written is null."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._values = np.zeros(0, object if kind == "string" else f"S{cells.DTYPES[kind].itemsize}")
        self._valid = np.zeros(0, np.uint8)

    def _make_room(self, count: int) -> None:
        self._values, self._valid = grown(self._values, count), grown(self._valid, count)

    def put(self, groups: np.ndarray, count: int, column: Cells) -> None:
        self._make_room(count)
        if self.kind == "string":
            self._values[groups] = cells.to_numpy(column, "string")
        else:
            if column.width > self._values.itemsize:
                self._values = self._values.astype(f"S{column.width}")
            self._values[groups] = np.frombuffer(column.values, f"S{column.width}")
        self._valid[groups] = validity(column) if column.valid else 1

    def take(self, groups: np.ndarray, count: int) -> Cells:
        self._make_room(count)
        values, valid = self._values.take(groups), self._valid.take(groups)
        flags = None if valid.all() else valid.tobytes()
        if self.kind == "string":
            return scalars.pack("string", [(text or "").encode() for text in values])._replace(valid=flags)
        return Cells(values.tobytes(), values.itemsize, flags)


class Last:
    """Whole rows, nulls and all, so that a withdrawn bid is gone.

    The last is the one with the greatest time, then the last to arrive; with `on=None`, just the latter.
    """

    def __init__(self, by: str | Sequence[str] | None = "sym", *, on: str | None = "time") -> None:
        self._groups, self._on = Groups(by), on
        self._latest, self._rows = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._slots: dict[str, _Slots] = {}

    def _add(self, batch: Batch) -> np.ndarray:
        times = times_of(batch, self._on) if self._on else np.frombuffer(b"", np.int64)
        groups, count = self._groups.encode(batch), self._groups.count
        self._latest, self._rows = (
            grown(self._latest, count, np.iinfo(np.int64).min),
            grown(self._rows, count),
        )
        touched = self._groups.touched(groups)
        self._rows[touched] = -1
        _pick(groups, times, self._latest, self._rows)
        changed = touched[self._rows[touched] >= 0]
        for name, kind in batch.kinds.items():
            slots = self._slots.get(name) or self._slots.setdefault(name, _Slots(kind))
            if len(changed):
                slots.put(changed, count, batch.cells(name).take(self._rows[changed]))
        return touched

    def _of(self, groups: np.ndarray, names: Sequence[str] | None = None) -> Named:
        chosen = self._slots if names is None else {name: self._slots[name] for name in names}
        return {name: (slots.kind, slots.take(groups, self._groups.count)) for name, slots in chosen.items()}

    def update(self, data: Any) -> Batch:
        """Adds rows, and gives the last row of each key that they touched."""
        return Batch.named(**self._of(self._add(Batch.from_table(data))))

    def table(self) -> Batch:
        """Every key's last row, in order of first appearance."""
        return Batch.named(**self._of(np.arange(self._groups.count)) or self._groups.columns(np.arange(0)))


class Enrich:
    """Gives each trade the last quote logged before it. `Enrich(bid="float64", ask="float64")` names the
    quotes' columns and types, so that a trade before any quote gets nulls of the right type."""

    def __init__(self, by: str | Sequence[str] | None = "sym", **columns: str) -> None:
        self._last = Last(by, on=None)
        self._kinds = {field.name: type_name(field.type) for field in schema(**columns)}
        self._last._slots = {name: _Slots(kind) for name, kind in self._kinds.items()}

    def update(self, quotes: Any) -> None:
        batch = Batch.from_table(quotes)
        for name, kind in self._kinds.items():
            if kind_of(batch, name) != kind:
                raise DataError(f"column {name!r} is {batch.kinds[name]}, not {kind}")
        wanted = {name: kind_of(batch, name) for name in (*self._last._groups.by, *self._kinds)}
        self._last._add(Batch(wanted, len(batch), batch.cells))

    def join(self, trades: Any) -> Batch:
        """The trades with the quotes' columns added. A name that clashes gets `_right`."""
        batch = Batch.from_table(trades)
        found = self._last._of(self._last._groups.encode(batch), list(self._kinds))
        own = {name: (kind, batch.cells(name)) for name, kind in batch.kinds.items()}
        return Batch.named(
            **own, **{f"{name}_right" if name in own else name: one for name, one in found.items()}
        )
