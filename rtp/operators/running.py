"""Running aggregates by key, at the cost of the batch and not of the day."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtp.intraday.codes import at
from rtp.operators.groups import Groups, Numbers, floats_of, grown, kind_of, parse_aggregate
from tick.errors import DataError
from tick.jit import kernel
from tick.values.batch import Batch
from tick.values.cells import Cells

FUNCTIONS = ("min", "max", "first", "last", "count", "sum", "mean", "weighted_mean")
_MIN, _MAX, _FIRST, _LAST, _COUNT, _SUM, _MEAN, _WEIGHTED_MEAN = range(len(FUNCTIONS))
_NO_WEIGHTS = np.frombuffer(b"", np.float64)


@kernel(_nrt=False)
def _accumulate(
    function: int,
    codes: np.ndarray,
    values: np.ndarray,
    valid: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
    counts: np.ndarray,
    row_totals: np.ndarray,
    row_counts: np.ndarray,
) -> bool:
    """Row by row, so that no answer depends on where a batch was cut. False if an integer sum overflowed."""
    for number in range(len(codes)):
        row = at(number)
        group, value = at(codes[row]), values[row]
        weight = weights[row] if len(weights) else 1.0
        if value == value and weight == weight and (not len(valid) or valid[row]):
            total, is_first = totals[group], counts[group] == 0
            if function == _MIN:
                totals[group] = value if is_first else min(total, value)
            elif function == _MAX:
                totals[group] = value if is_first else max(total, value)
            elif function == _LAST or (function == _FIRST and is_first):
                totals[group] = value
            elif function == _WEIGHTED_MEAN:
                totals[group] = total + value * weight
            elif function >= _SUM:
                if isinstance(value, np.int64) and (
                    total > 2**63 - 1 - value if value > 0 else total < -(2**63) - value
                ):
                    return False
                totals[group] = total + value
            counts[group] += weight
        if len(row_totals):
            row_totals[row], row_counts[row] = totals[group], counts[group]
    return True


class Aggregate:
    def __init__(self, name: str, spec: Any) -> None:
        self._name = name
        self._function, self._columns = parse_aggregate(name, spec, FUNCTIONS)
        self._inputs: list[Numbers] = []
        self._output = Numbers(name, "int64" if self._function == _COUNT else "float64")
        self._totals: np.ndarray = np.zeros(0)
        self._counts = np.zeros(0)  # for a weighted mean, the sum of weights

    @property
    def kind(self) -> str:
        return self._output.kind

    def _begin(self, batch: Batch) -> None:
        inputs = [Numbers(name, kind_of(batch, name)) for name in self._columns]
        for column in inputs:
            is_number = column.kind.startswith(("int", "float", "bool"))
            is_text = column.kind in ("symbol", "string")
            if (self._function >= _SUM and not is_number) or (self._function <= _MAX and is_text):
                raise DataError(
                    f"{self._name}: cannot take the {FUNCTIONS[self._function]} "
                    f"of {column.kind} {column.name!r}"
                )
        if self._function < _COUNT:
            self._output = inputs[0]
        elif self._function == _SUM:
            self._output = Numbers(self._name, inputs[0].dtype.name)
        self._totals = np.zeros(0, np.float64 if self._function > _SUM else inputs[0].dtype)
        self._inputs = inputs

    def read(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Values, validity and weights. It changes no total, so that a bad batch leaves none half done."""
        if not self._columns:
            return np.frombuffer(bytes(8 * len(batch))), np.frombuffer(b"", np.uint8), _NO_WEIGHTS
        if not self._inputs:
            self._begin(batch)
        values, valid = self._inputs[0].read(batch)
        weights = floats_of(batch, self._columns[1]) if self._function == _WEIGHTED_MEAN else _NO_WEIGHTS
        values = values.astype(self._totals.dtype, copy=False)
        values.flags.writeable = False
        return values, valid, weights

    def add(
        self, codes: np.ndarray, groups: int, read: tuple[np.ndarray, ...], scan_rows: int = 0
    ) -> Cells | None:
        self._totals, self._counts = grown(self._totals, groups), grown(self._counts, groups)
        by_row = np.empty(scan_rows, self._totals.dtype), np.empty(scan_rows)
        if not _accumulate(self._function, codes, *read, self._totals, self._counts, *by_row):
            raise DataError(f"{self._name}: the sum of {self._columns[0]!r} overflows int64")
        return self._finished(*by_row) if scan_rows else None

    def of(self, groups: np.ndarray) -> Cells:
        return self._finished(self._totals.take(groups), self._counts.take(groups))

    def _finished(self, totals: np.ndarray, counts: np.ndarray) -> Cells:
        if self._function == _COUNT:
            return self._output.write(counts)
        if self._function >= _MEAN:
            totals = totals / np.where(counts == 0, 1, counts)
        return self._output.write(totals, counts)


class Running:
    """`Running(by="sym", high=("max", "price"), vwap=("weighted_mean", "price", "size"), n="count")`.

    Nulls and NaN are skipped; a group with nothing to aggregate gives null. Results are batches.
    """

    def __init__(self, by: str | Sequence[str] | None = "sym", **aggregates: Any) -> None:
        self._groups = Groups(by, aggregates)
        self._aggregates = {name: Aggregate(name, spec) for name, spec in aggregates.items()}

    def _add(self, data: Any, scan: bool) -> tuple[np.ndarray, list[Any]]:
        batch = Batch.from_table(data)
        inputs = [(aggregate, aggregate.read(batch)) for aggregate in self._aggregates.values()]
        codes = self._groups.encode(batch)
        return codes, [one.add(codes, self._groups.count, read, len(batch) * scan) for one, read in inputs]

    def _rows(self, groups: np.ndarray, columns: list[Cells] | None = None) -> Batch:
        columns = columns or [aggregate.of(groups) for aggregate in self._aggregates.values()]
        named = zip(self._aggregates.items(), columns, strict=True)
        return Batch.named(
            **self._groups.columns(groups), **{name: (one.kind, c) for (name, one), c in named}
        )

    def update(self, data: Any) -> Batch:
        """Adds rows, and gives a row for each group that they touched."""
        return self._rows(self._groups.touched(self._add(data, scan=False)[0]))

    def scan(self, data: Any) -> Batch:
        """Adds rows, and gives for each its group's aggregates up to and including it."""
        codes, columns = self._add(data, scan=True)
        return self._rows(codes, columns if len(codes) else None)

    def table(self) -> Batch:
        """Every group, in order of first appearance."""
        return self._rows(np.arange(self._groups.count))


def compile_kernels() -> None:
    columns = [Cells(bytes(8), 8)] * 3
    Running(a=("min", "i"), b=("min", "f")).update(
        Batch.of({"sym": "symbol", "i": "int64", "f": "float64"}, columns)
    )
