"""Ticks in motion: schemas, batches, the tickerplant, its chain, publishers and subscribers."""

from tick.client.async_publisher import AsyncPublisher
from tick.client.control import Control
from tick.client.publisher import Publisher
from tick.client.subscriber import Subscriber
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
from tick.net.keys import Key
from tick.plant.handles import ChainedTickerplant, Tickerplant
from tick.values.batch import Batch
from tick.values.position import Position
from tick.values.schema import schema

__all__ = [
    "AsyncPublisher",
    "Batch",
    "ChainedTickerplant",
    "Control",
    "Corrupt",
    "DataError",
    "Error",
    "Halted",
    "Key",
    "NotAuthorised",
    "Position",
    "PositionLost",
    "Publisher",
    "Refused",
    "Subscriber",
    "Tickerplant",
    "Timeout",
    "Unacknowledged",
    "Unreachable",
    "schema",
]
