import numpy as np
import pytest

from bench.kernels.cases import CASES
from bench.kernels.peers import ENGINES
from bench.kernels.timing import column_of


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.work)
def test_each_benchmarked_call_gives_pandas_values(case):
    tables = case.data(150_000)
    with ENGINES["pandas"](tables) as answer:
        ours, expected = case.ours(tables), answer(case.queries["pandas"])
    for name in case.answers:
        np.testing.assert_allclose(
            np.sort(column_of(ours, name)), np.sort(column_of(expected, name)), rtol=1e-12
        )
