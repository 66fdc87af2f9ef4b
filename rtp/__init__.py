"""Processes that consume the stream: the RDB, real-time processors, and their client."""

from rtp.handles import RDB, RTP
from rtp.operators.running import Running
from rtp.processing.engine import Context
from rtp.queries.client import AsyncClient, Client, connect, connect_async

__all__ = ["RDB", "RTP", "AsyncClient", "Client", "Context", "Running", "connect", "connect_async"]
