"""What an RTP is told at its start, apart from its code."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    name: str
    tickerplant: str
    subscriptions: list[str] | None
    keep: bool
    reset: str
    on_error: str
    budget_bytes: int
    state_directory: str
