"""The kernels against their peers at 100 million rows."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import signal
from collections.abc import Iterator
from pathlib import Path

from bench.kernels.cases import CASES, Case, Tables
from bench.kernels.peers import ENGINES
from bench.kernels.timing import best_ms, check_same, chosen, fingerprint, memory_gb_per_s
from bench.report import Result

ROWS = 100_000_000
_PATIENCE_S = 60


def time_peer(peer: str, case: Case, tables: Tables, expected: list[float]) -> float | str | None:
    """Its time, or why it has none. It runs in a process of its own, since some exhaust the memory."""
    ours, theirs = multiprocessing.Pipe()

    def run() -> None:
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        try:
            with ENGINES[peer](tables) as answer:
                ms, rows = best_ms(lambda: answer(case.queries[peer]))
                theirs.send((ms, fingerprint(rows, case.answers)))
        except ImportError:
            theirs.send((None, expected))

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    theirs.close()
    try:
        if not ours.poll(_PATIENCE_S):
            return f"over {_PATIENCE_S} s"
        ms, found = ours.recv()
    except EOFError:
        child.join()
        return "out of memory" if child.exitcode == -signal.SIGKILL else "failed"
    finally:
        child.kill()
        child.join()
    check_same(peer, found, expected)
    return ms


def streamed_bytes(case: Case, tables: Tables) -> int:
    """Text is searched without reading its offsets, unless it has many matches."""
    (table,) = tables.values()
    return sum(
        table[name].chunk(0).buffers()[2].size if name == "text" else table[name].nbytes
        for name in case.streamed
    )


def measure(case: Case, rows: int) -> Result:
    tables = case.data(rows)
    expected = fingerprint(case.ours(tables), case.answers)  # also compiles
    ms = best_ms(lambda: case.ours(tables))[0]
    note = ""
    if case.streamed:
        rate, limit = streamed_bytes(case, tables) / ms / 1e6, memory_gb_per_s()
        note = f"{rate:.1f} GB/s, {rate / limit:.0%} of memory's {limit:.1f}"
    peers = {peer: time_peer(peer, case, tables, expected) for peer in chosen(case.queries)}
    return Result(case.target, f"{case.work}, {rows:,} rows", "ms", ms, peers, case.goal, note=note)


def job(target: str, scale: float) -> Iterator[Result]:
    return (measure(case, int(ROWS * scale)) for case in CASES if case.target == target)


JOBS = {case.target: functools.partial(job, case.target) for case in CASES}
