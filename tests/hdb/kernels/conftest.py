import contextlib

import pytest

from hdb.kernels.runtime import pool


@pytest.fixture(scope="session")
def split():
    """`with split(threads):` makes kernels cut even a few rows into pieces, so small tests have seams."""

    @contextlib.contextmanager
    def splitting(threads, span_rows=2):
        before = pool.threads()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(pool, "SPAN_ROWS", span_rows)
            pool.set_threads(threads)
            try:
                yield
            finally:
                pool.set_threads(before)

    return splitting
