"""The client of an RDB or an RTP."""

from __future__ import annotations

import functools
import io
import threading
from collections.abc import Iterator
from typing import Any, Self

import pyarrow as pa

from rtp.queries import values
from tick.errors import DataError
from tick.net import wire
from tick.net.connection import Connection
from tick.net.keys import Key, KeyPath
from tick.net.link import Link
from tick.values.position import Position
from tick.values.times import seconds

_DEFAULT: Any = object()
_GRACE_S = 1  # so that the server's own timeout, which knows the cause, comes first


class QueryLink(Link):
    service = "query server"


def _query(method: str) -> Any:
    def query(self: Client, *arguments: Any, timeout: Any = _DEFAULT, **options: Any) -> Any:
        return self._whole(self._ask(method, arguments, options, timeout), timeout)

    query.__name__, query.__doc__ = (
        method,
        f"As `hdb.Database.{method}`, over today and history, in the server.",
    )
    return query


class Client:
    """Each query sees one snapshot, and takes a `timeout`. Threads may share a client, and take turns."""

    def __init__(self, address: str, *, key: Key | KeyPath | None = None, timeout: Any = 120) -> None:
        self.address, self._timeout = address, timeout
        self._connection = Connection(address, key, QueryLink)
        self._lock = threading.RLock()

    describe = _query("describe")
    select, last, sql = _query("select"), _query("last"), _query("sql")
    tables, dates, schema = _query("tables"), _query("dates"), _query("schema")
    asof_join, window_join, markouts = _query("asof_join"), _query("window_join"), _query("markouts")
    bars, quote_stats = _query("bars"), _query("quote_stats")
    contains, find = _query("contains"), _query("find")

    def stream(
        self, method: str, *arguments: Any, timeout: Any = _DEFAULT, **options: Any
    ) -> pa.RecordBatchReader:
        """A query's rows a batch at a time, as in `stream("sql", text)`, for a result too large to hold."""
        first = self._ask(method, arguments, options, timeout)
        if "chunk" not in first:
            raise DataError(f"{method} does not give a table")
        return pa.ipc.open_stream(io.BufferedReader(_ChunkFile(self._chunks(first, timeout))))

    def call(self, name: str, /, *arguments: Any, timeout: Any = _DEFAULT, **options: Any) -> Any:
        """Runs a function given to `register_api`, at most once."""
        with self._lock:
            session = self._connection.call("session", self._seconds(timeout))
            return self._whole(
                self._ask("call", (name, *arguments), options, timeout, session=session), timeout
            )

    def wait(self, position: Position | str, timeout: Any = _DEFAULT) -> None:
        """Returns once that position is applied, and each end of day up to it is written."""
        self._ask("wait", (Position.parse(position),), {}, timeout)

    def drain(self, timeout: Any = _DEFAULT) -> Position:
        """As `RTP.drain`."""
        return self._whole(self._ask("drain", (), {}, timeout), timeout)

    def status(self, timeout: Any = 10) -> dict[str, Any]:
        return self._whole(self._ask("status", (), {}, timeout), timeout)

    def _seconds(self, timeout: Any) -> float:
        return seconds(self._timeout if timeout is _DEFAULT else timeout)

    def _ask(self, method: str, arguments: Any, options: Any, timeout: Any, **more: Any) -> dict[str, Any]:
        packed, limit_s = values.pack([arguments, options]), self._seconds(timeout)
        if len(packed) > wire.MAX_CONTROL_BYTES - 1_024:
            raise DataError(
                f"the arguments of {method} are over the limit of {wire.MAX_CONTROL_BYTES >> 20} MiB"
            )
        with self._lock:
            request = self._connection.link.request(
                "query", method=method, arguments=packed, timeout=limit_s, **more
            )
            return self._connection.answer(request, limit_s + _GRACE_S, method)

    def _chunks(self, reply: dict[str, Any], timeout: Any) -> Iterator[bytes]:
        try:
            yield reply["chunk"]
            while reply["result"] is not None:
                with self._lock:
                    reply = self._connection.call("more", self._seconds(timeout), result=reply["result"])
                yield reply["chunk"]
        finally:
            with self._lock:
                if reply["result"] is not None and self._connection.link.ready:
                    self._connection.dealer.send(wire.pack("drop", result=reply["result"]))

    def _whole(self, first: dict[str, Any], timeout: Any) -> Any:
        if "chunk" not in first:
            return values.unpack(first["value"])
        return pa.ipc.open_stream(b"".join(self._chunks(first, timeout))).read_all()

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _ChunkFile(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(filter(None, self._chunks), b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


class AsyncClient:
    """Every method of `Client`, to be awaited. Queries that overlap each get a connection of their own."""

    def __init__(self, address: str, **options: Any) -> None:
        self._connect = functools.partial(Client, address, **options)
        self._idle: list[Client] = []
        self._closed = False

    def _run(self, method: str, /, *arguments: Any, **options: Any) -> Any:
        try:
            client = self._idle.pop()
        except IndexError:
            client = self._connect()
        try:
            return getattr(client, method)(*arguments, **options)
        finally:
            client.close() if self._closed else self._idle.append(client)

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_") or not callable(getattr(Client, method, None)):
            raise AttributeError(method)
        import asyncio

        return functools.partial(asyncio.to_thread, self._run, method)

    async def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()

    async def __aenter__(self) -> Self:
        await self.status()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


connect, connect_async = Client, AsyncClient
