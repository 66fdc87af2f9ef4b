"""The application: a whole stack, its configuration, command line, scheduler and console."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tickplant.market import Market as Market
    from tickplant.stack import Stack as Stack

# Loaded on first use, so that `tickplant --help` does not wait for numba.
_MODULES = {
    "Market": "tickplant.market",
    "Stack": "tickplant.stack",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tickplant' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
