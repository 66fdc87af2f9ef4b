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


def step(function: Any) -> Any:
    """A function for kernels to call. It cannot allocate, so it need not count references to arrays."""
    options = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**options)(function)  # type: ignore[call-overload]
    typed_call = dispatcher.get_call_template
    # Left to itself numba compiles again for each constant that is passed.
    dispatcher.get_call_template = lambda args, kws: typed_call([numba.types.unliteral(a) for a in args], kws)
    return dispatcher
