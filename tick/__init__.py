"""Ticks in motion: schemas, batches, the tickerplant, its chain, publishers and subscribers."""

from tick.errors import (
    Corrupt,
    DataError,
    Error,
    Halted,
    NotAuthorised,
    PositionLost,
    Refused,
    Timeout,
    Unacknowledged,
    Unreachable,
)
from tick.values.position import Position
from tick.values.schema import schema

__all__ = [
    "Corrupt",
    "DataError",
    "Error",
    "Halted",
    "NotAuthorised",
    "Position",
    "PositionLost",
    "Refused",
    "Timeout",
    "Unacknowledged",
    "Unreachable",
    "schema",
]
