"""Processes that consume the stream: the RDB, real-time processors, their operators and their client."""

from rtp.handles import RDB, RTP
from rtp.operators.bars import Bars
from rtp.operators.last import Enrich, Last
from rtp.operators.moving import Moving
from rtp.operators.rolling import Rolling
from rtp.operators.running import Running
from rtp.processing.backtest import backtest
from rtp.processing.engine import Context
from rtp.queries.client import AsyncClient, Client, connect, connect_async

__all__ = [
    "RDB",
    "RTP",
    "AsyncClient",
    "Bars",
    "Client",
    "Context",
    "Enrich",
    "Last",
    "Moving",
    "Rolling",
    "Running",
    "backtest",
    "connect",
    "connect_async",
]
