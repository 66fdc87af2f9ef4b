"""Loops that are compiled once, on first use, for the types in their annotations.

Left to itself numba compiles again for each mix of read-only (mapped) and writable arrays.
"""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from tick import jit

Outcome = TypeVar("Outcome")


def array_of(element: types.Type, writable: bool = False, dimensions: int = 1) -> types.Array:
    return types.Array(element, dimensions, "C", readonly=not writable)


Bytes = Annotated[np.ndarray, array_of(types.uint8)]
Int32s = Annotated[np.ndarray, array_of(types.int32)]
Int64s = Annotated[np.ndarray, array_of(types.int64)]
Floats = Annotated[np.ndarray, array_of(types.float64)]
OutBytes = Annotated[np.ndarray, array_of(types.uint8, writable=True)]
OutInt32s = Annotated[np.ndarray, array_of(types.int32, writable=True)]
OutInt64s = Annotated[np.ndarray, array_of(types.int64, writable=True)]
OutFloats = Annotated[np.ndarray, array_of(types.float64, writable=True)]
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}

# Indexing with an unsigned number skips numba's test for a negative index.
at: Any = np.uint64
EARLIEST, LATEST = -(2**63), 2**63 - 1


def step(function: Any) -> Any:
    """A function for loops to call, always inlined, so that a constant argument costs nothing."""
    dispatcher = jit.step(function)
    dispatcher.targetoptions["forceinline"] = True
    return dispatcher


def loop(function: Callable[..., Outcome]) -> Callable[..., Outcome]:
    """A kernel for Python to call. It allocates nothing and checks no index."""
    dispatcher = jit.kernel(_nrt=False, error_model="numpy", no_cfunc_wrapper=True)(function)
    compiled = False

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        nonlocal compiled
        if not compiled:
            with global_compiler_lock:
                if not compiled:
                    dispatcher.compile(_annotated(function))
                    dispatcher.disable_compile()
                    compiled = True
        return dispatcher(*args)

    return call


def _annotated(function: Callable[..., Any]) -> tuple[types.Type, ...]:
    hints = typing.get_type_hints(function, include_extras=True)
    del hints["return"]
    return tuple(_SCALARS[hint] if hint in _SCALARS else hint.__metadata__[0] for hint in hints.values())


def clamped(number: int) -> int:
    """The nearest int64."""
    return min(max(number, EARLIEST), LATEST)
