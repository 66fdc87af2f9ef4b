"""A publisher for asyncio feed handlers."""

from __future__ import annotations

import asyncio
from typing import Any, Self

from tick.client.publisher import Publisher
from tick.values.position import Position


class AsyncPublisher:
    """Takes the arguments of `Publisher`. Whatever would wait runs off the event loop."""

    def __init__(self, address: str, name: str | None = None, **options: Any) -> None:
        self._publisher = Publisher(address, name, **options)
        self._turn = asyncio.Lock()  # keeps call order among tasks while one waits for room

    @property
    def sequence(self) -> int | None:
        return self._publisher.sequence

    async def publish(self, table: str, data: Any, sequence: int | None = None) -> None:
        """If it raises or is cancelled, none of `data` was taken."""
        if self._turn.locked() or self._publisher.is_full:
            async with self._turn:
                await asyncio.to_thread(self._publisher.wait_for_room)
                self._publisher.publish(table, data, sequence)
        else:
            self._publisher.publish(table, data, sequence)

    async def flush(self, *timeout: Any, **options: Any) -> Position:
        return await asyncio.to_thread(self._publisher.flush, *timeout, **options)

    async def close(self, *timeout: Any, **options: Any) -> None:
        await asyncio.to_thread(self._publisher.close, *timeout, **options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
