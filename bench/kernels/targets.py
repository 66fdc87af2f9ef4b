"""The kernels against their peers at 100 million rows."""

from __future__ import annotations

import functools

from bench.kernels.cases import CASES, Case, Tables
from bench.kernels.peers import ENGINES
from bench.kernels.timing import best_ms, check_same, chosen, fingerprint, memory_gb_per_s
from bench.report import Result

ROWS = 100_000_000


def time_peer(peer: str, case: Case, tables: Tables, expected: list[float]) -> float | None:
    try:
        with ENGINES[peer](tables) as answer:
            ms, theirs = best_ms(lambda: answer(case.queries[peer]))
            check_same(peer, fingerprint(theirs, case.answers), expected)
            return ms
    except ImportError:
        return None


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


def job(target: str, scale: float) -> list[Result]:
    return [measure(case, int(ROWS * scale)) for case in CASES if case.target == target]


JOBS = {case.target: functools.partial(job, case.target) for case in CASES}
