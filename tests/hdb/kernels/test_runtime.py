import io
import multiprocessing
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bench.kernels import market
from hdb.kernels import asof_join
from hdb.kernels.runtime import pool, progress


@pytest.fixture(scope="module")
def join():
    trades, quotes = market.ticks("trade", 150_000), market.ticks("quote", 300_000)
    expected = asof_join(trades, quotes)
    return lambda *_: asof_join(trades, quotes) == expected


def test_kernels_run_from_several_threads_at_once(join):
    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(join, range(24)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_working_threads(join, split):
    def child():
        together = threading.Barrier(2, timeout=60)
        pool.run(lambda _: together.wait(), range(2))
        sys.exit(not join())

    with split(2, span_rows=65_536):
        assert join()
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
    assert process.exitcode == 0


def test_tasks_may_nest_and_their_errors_reach_the_caller(split):
    with split(2):
        assert pool.run(lambda n: sum(pool.run(abs, range(n))), range(5)) == [0, 0, 1, 3, 6]
        with pytest.raises(ZeroDivisionError):
            pool.run(lambda n: 1 / n, [3, 2, 1, 0])


def test_a_second_process_compiles_nothing(join):
    script = """
from numba.core import event
from bench.kernels import market
from hdb.kernels import asof_join
with event.install_recorder("numba:compile") as compiles:
    asof_join(market.ticks("trade", 150_000), market.ticks("quote", 300_000))
print(len(compiles.buffer))
"""
    root = market.__file__.rsplit("/", 3)[0]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True) == "0\n"


def test_a_read_only_install_works_for_a_user_with_no_home(open_folder):
    for package in ("tick", "hdb"):
        source = Path(market.__file__).parents[2] / package
        shutil.copytree(source, open_folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    script = """
import hdb
joined = hdb.asof_join({"time": [2], "sym": ["A"]}, {"time": [1, 3], "sym": ["A", "A"], "bid": [7, 8]})
print(hdb.__file__, joined["bid"][0])
"""
    printed = subprocess.check_output(
        [open_folder / "python", "-c", script], user=61_001, cwd=open_folder, env={"HOME": "/nonexistent"}
    )
    assert printed.decode() == f"{open_folder}/hdb/__init__.py 7\n"


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_runs_show_progress_only_on_a_terminal(join, monkeypatch, split, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with split(1, span_rows=65_536):
        join()
        assert ("as-of join: 1/" in screen.getvalue()) == is_terminal
        for _ in progress.track(["Monday", "Tuesday"], "dates"):
            join()
    assert ("dates: 1/2" in screen.getvalue()) == is_terminal
    assert screen.getvalue().endswith("\r\x1b[K") == is_terminal
