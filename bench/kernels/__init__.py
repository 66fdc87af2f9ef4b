"""Benchmarks of the analytics kernels."""

from bench.kernels import targets

JOBS = {**targets.JOBS}
