"""The one way that kernels are compiled. Importing this module loads numba."""

from __future__ import annotations

from typing import Any

import numba


def kernel(*args: Any, **options: Any) -> Any:
    """`numba.njit`, without the GIL, and cached wherever a cache directory is writable."""
    if args and callable(args[0]):
        return kernel()(args[0])

    def compile_lazily(function: Any) -> Any:
        try:
            return numba.njit(*args, **{"nogil": True, "cache": True, **options})(function)
        except RuntimeError:
            return numba.njit(*args, **{"nogil": True, **options, "cache": False})(function)

    return compile_lazily
