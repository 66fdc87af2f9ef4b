"""How kernels are compiled and spread over the cores."""
