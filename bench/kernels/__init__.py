"""Benchmarks of the analytics kernels."""

from bench.kernels import grid, targets

JOBS = {**targets.JOBS, "grid": grid.job}
