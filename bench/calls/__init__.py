"""Every call that users make, on data shapes that no other job uses, to find the worst gaps.

Each shape is built small, at its usual size and at ten times that. Rows come worst first.
"""

import contextlib
import functools
import os
import re
import tempfile
from pathlib import Path

from bench.calls import live, shapes, stored
from bench.kernels.timing import best_ms
from bench.report import Result, figure

SHARES = (0.001, 0.1, 1)
_SECONDS, _LONG_MS = 0.02, 300


def _ms(call, once):
    first = best_ms(call, 1e-9)[0]
    return first if once or first > _LONG_MS else min(first, best_ms(call, _SECONDS)[0])


def _timed(shape, share, source):
    """Each call's time, and its alternative's at the largest size. TICKPLANT_BENCH_CALLS picks by pattern."""
    wanted = re.compile(os.environ.get("TICKPLANT_BENCH_CALLS", ""))
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(source(shape(share), Path(folder))) as calls,
    ):
        for call in calls:
            if call.once or wanted.search(call.name):  # later calls may need what those change
                yield call.name, _ms(call.ours, call.once), call.peer and _ms(call.peer, call.once)


def _sweep(shape, source, scale):
    for _ in _timed(shape, SHARES[0], source):  # loads the kernels
        pass
    runs = [list(_timed(shape, share * scale, source)) for share in SHARES]
    results = []
    for (name, small, small_peer), (_, usual, _), (_, large, peer) in zip(*runs, strict=True):
        against = f" against {figure(small_peer)}" if small_peer else ""
        note = f"{large / usual:.1f}x the time of a tenth; small: {figure(small)} ms{against}"
        peers = {"polars on Parquet": peer} if peer else {}
        results.append(Result("calls", f"{shape.__doc__}: `{name}`", "ms", large, peers, note=note))
    return sorted(results, key=lambda result: (result.ratio or float("inf"), -result.ours))


JOBS = {
    f"calls-{kind}-{shape.__name__}": functools.partial(_sweep, shape, source)
    for kind, source, chosen in [("stored", stored.calls, shapes.ALL), ("live", live.calls, shapes.ALL[1:])]
    for shape in chosen
}
