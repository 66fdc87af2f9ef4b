"""The application: a whole stack, its configuration, command line, scheduler and console."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tickplant.gateways.handles import Gateway as Gateway
    from tickplant.gateways.handles import KdbListener as KdbListener
    from tickplant.market import Market as Market
    from tickplant.scheduling.context import job as job
    from tickplant.scheduling.cron import Schedule as Schedule
    from tickplant.scheduling.handle import Scheduler as Scheduler
    from tickplant.stack import Stack as Stack

# Loaded on first use, so that `tickplant --help` does not wait for numba.
_MODULES = {
    "Gateway": "tickplant.gateways.handles",
    "KdbListener": "tickplant.gateways.handles",
    "Market": "tickplant.market",
    "Schedule": "tickplant.scheduling.cron",
    "Scheduler": "tickplant.scheduling.handle",
    "Stack": "tickplant.stack",
    "job": "tickplant.scheduling.context",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tickplant' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
