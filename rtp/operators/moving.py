"""An exponentially weighted moving average and variance by key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtp.intraday.codes import at
from rtp.operators.groups import Groups, floats_of, grown, times_of
from tick.errors import DataError
from tick.jit import kernel
from tick.values.batch import Batch
from tick.values.cells import Cells
from tick.values.times import nanoseconds

_STATE = np.dtype([("mean", "f8"), ("variance", "f8"), ("time", "i8"), ("seen", "i8")])


@kernel(_nrt=False, error_model="numpy")
def _smooth(
    rate: float,
    groups: np.ndarray,
    times: np.ndarray,
    values: np.ndarray,
    states: np.ndarray,
    out: np.ndarray,
) -> None:
    for number in range(len(groups)):
        row = at(number)
        state, value = states[at(groups[row])], values[row]
        if value == value:
            alpha = rate
            if len(times):
                alpha = -np.expm1(-rate * max(0, times[row] - state.time))
                state.time = max(state.time, times[row])
            if state.seen:
                gap = value - state.mean
                state.mean += alpha * gap
                state.variance = (1 - alpha) * (state.variance + alpha * gap * gap)
            else:
                state.mean, state.seen = value, 1
        out[0, row], out[1, row] = (state.mean, state.variance) if state.seen else (np.nan, np.nan)


class Moving:
    """`Moving("price", alpha=0.1)`, or by time, `Moving("price", half_life="30s")`.

    Each value moves the mean by `alpha` of the way to it. Nulls and NaN change nothing.
    """

    def __init__(
        self,
        column: str,
        *,
        alpha: float | None = None,
        half_life: Any = None,
        by: str | Sequence[str] | None = "sym",
    ) -> None:
        if (alpha is None) == (half_life is None) or not (
            0 < alpha <= 1 if alpha is not None else nanoseconds(half_life) > 0
        ):
            raise DataError("Moving needs alpha= above 0 and up to 1, or a half_life= such as '30s'")
        self._column, self._by_time = column, alpha is None
        self._rate = float(np.log(2) / nanoseconds(half_life) if alpha is None else alpha)
        self._groups, self._states = Groups(by, ("mean", "variance")), np.zeros(0, _STATE)

    def scan(self, data: Any) -> Batch:
        """Adds rows, and gives for each its keys, `mean` and `variance`."""
        batch = Batch.from_table(data)
        values, out = floats_of(batch, self._column), np.empty((2, len(batch)))
        times = times_of(batch) if self._by_time else np.frombuffer(b"", np.int64)
        groups = self._groups.encode(batch)
        self._states = grown(self._states, self._groups.count)
        _smooth(self._rate, groups, times, values, self._states, out)
        valid = out[0] == out[0]
        mean, variance = (
            ("float64", Cells(row.tobytes(), 8, None if valid.all() else valid.tobytes())) for row in out
        )
        return Batch.named(**self._groups.columns_in(batch), mean=mean, variance=variance)
