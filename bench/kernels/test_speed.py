"""The cases for pytest-benchmark: `pytest bench/kernels`. TICKPLANT_BENCH_ROWS sets their size."""

import functools
import os

import pytest

from bench.kernels.cases import CASES
from bench.kernels.peers import ENGINES
from bench.kernels.timing import check_same, chosen, fingerprint

ROWS = int(os.environ.get("TICKPLANT_BENCH_ROWS", 1_000_000))
RUNS = [
    pytest.param(case, engine, id=f"{case.work}-{engine}", marks=pytest.mark.benchmark(group=case.work))
    for case in CASES
    for engine in ("Tickplant", *chosen(case.queries))
]


@pytest.mark.parametrize(("case", "engine"), RUNS)
def test_speed(benchmark, case, engine):
    tables = case.data(ROWS)
    expected = fingerprint(case.ours(tables), case.answers)
    if engine == "Tickplant":
        answer = benchmark(case.ours, tables)
    else:
        with ENGINES[engine](tables) as run:
            answer = benchmark(functools.partial(run, case.queries[engine]))
    check_same(engine, fingerprint(answer, case.answers), expected)
