"""One thread pool for all kernels.

numba's own `parallel=True` is not used: its back ends die after a fork or abort on concurrent calls.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from hdb.kernels.runtime.progress import reporter
from tick.errors import DataError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Span = tuple[int, int]

# Waking a thread costs about as much as this many rows of the lightest loop.
SPAN_ROWS = 65_536


def threads() -> int:
    return _threads


def set_threads(count: int) -> None:
    """Use this many threads, the caller's among them, from the next call on."""
    global _threads, _helpers
    if count < 1:
        raise DataError(f"kernels need at least one thread, not {count}")
    _threads, _helpers = count, ThreadPoolExecutor(max(count - 1, 1), "kernel")


def spans(rows: int, parts: int | None = None) -> list[Span]:
    """`range(rows)` cut evenly into at most `parts` (default: a few for each thread); never no span."""
    parts = min(parts or 4 * _threads, rows // SPAN_ROWS)
    if parts < 2:
        return [(0, rows)]
    return list(itertools.pairwise(rows * part // parts for part in range(parts + 1)))


def run(task: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """`task` of each item, in order. The caller works too, so a task may call `run` without deadlock."""
    work = list(items)
    if len(work) == 1:
        return [task(work[0])]
    outcomes: list[Any] = [None] * len(work)
    unclaimed = iter(range(len(work)))

    def drain(report: Callable[[int, int], None] | None = None) -> None:
        try:
            for index in unclaimed:
                outcomes[index] = task(work[index])
                if report:
                    report(index + 1, len(work))
        finally:
            for _ in unclaimed:  # after a failure or Ctrl-C, nobody starts another item
                pass

    helping = [_helpers.submit(drain) for _ in range(min(_threads, len(work)) - 1)]
    try:
        drain(reporter())
    finally:
        for helper in helping:
            if not helper.cancel():
                helper.result()
    return outcomes


def over(rows: int, task: Callable[[int, int], Outcome], parts: int | None = None) -> list[Outcome]:
    """`task(start, stop)` for each of `spans(rows, parts)`."""
    if rows < 2 * SPAN_ROWS:
        return [task(0, rows)]
    return run(lambda span: task(*span), spans(rows, parts))


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("TICKPLANT_THREADS") or cores or 1)


_threads: int
_helpers: ThreadPoolExecutor
set_threads(_default_threads())
os.register_at_fork(after_in_child=lambda: set_threads(_threads))
