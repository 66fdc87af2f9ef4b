"""The kernels on stored tables, a date at a time."""
