"""Analytics on tables in memory, in numba, on all cores."""
