"""Timing a call, and checking that two engines gave the same answer."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from hdb.kernels.runtime.pool import over

_ENOUGH_SECONDS = 1.5
_MOST_RUNS = 200


def best_ms(call: Callable[[], Any], seconds: float = _ENOUGH_SECONDS) -> tuple[float, Any]:
    """The fastest of as many runs as fit in `seconds`, at least one, and the answer."""
    runs: list[float] = []
    while sum(runs) < seconds and len(runs) < _MOST_RUNS:
        answer = None
        began = time.perf_counter()
        answer = call()
        runs.append(time.perf_counter() - began)
    return min(runs) * 1e3, answer


def chosen(peers: Iterable[str]) -> list[str]:
    """All the peers, or those that TICKPLANT_BENCH_PEERS lists with commas."""
    wanted = os.environ.get("TICKPLANT_BENCH_PEERS")
    return [peer for peer in peers if wanted is None or peer in wanted.split(",")]


def column_of(answer: Any, name: str) -> np.ndarray:
    column = answer.at_column(name) if hasattr(answer, "at_column") else answer[name]
    return np.asarray(column if isinstance(column, np.ndarray) else column.to_numpy())


def fingerprint(answer: Any, names: Iterable[str]) -> list[float]:
    """Each column's sum, since engines return rows in different orders."""
    return [float(np.nansum(column_of(answer, name), dtype=np.float64)) for name in names]


def check_same(peer: str, theirs: list[float], ours: list[float]) -> None:
    if not np.allclose(theirs, ours, rtol=1e-11, atol=0):
        raise AssertionError(f"{peer} gives {theirs}, but Tickplant gives {ours}")


def memory_gb_per_s() -> float:
    """How fast all cores together can read memory."""
    words = np.ones(1 << 27, np.int64)
    ms, _ = best_ms(lambda: over(len(words), lambda a, b: np.bitwise_or.reduce(words[a:b])), 0.3)
    return words.nbytes / ms / 1e6
