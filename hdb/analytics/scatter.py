"""Runs a function for each date, here or on a cluster."""

from __future__ import annotations

import datetime as dt
import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from hdb.kernels.runtime.progress import track
from tick.errors import DataError

T = TypeVar("T")
Date = TypeVar("Date")


def for_each_date(task: Callable[[Date], T], dates: Sequence[Date], executor: Any, label: str) -> list[T]:
    """`task` of each date, in order. A snapshot inside `task` reopens on a worker at the same version."""
    if executor is None:
        return [task(date) for date in track(dates, label)]
    if hasattr(executor, "get_executor"):  # a Dask client, which would otherwise reuse older answers
        executor = executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise DataError(
            f"executor is a dask.distributed client or a concurrent.futures executor, not {executor!r}"
        )
    import cloudpickle

    # As bytes, so that only workers need to reach the files, and not a scheduler too.
    send = functools.partial(executor.submit, _run, cloudpickle.dumps(task))
    futures = [send(date) for date in dates]
    try:
        return [future.result() for future in track(futures, label)]
    finally:
        for future in futures:
            future.cancel()


def _run(task: bytes, date: dt.date | None) -> Any:
    return pickle.loads(task)(date)
