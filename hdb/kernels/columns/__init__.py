"""Arrow columns in the forms that kernels read and write."""
