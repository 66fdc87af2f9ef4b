"""Subscribing: every wanted row once, in log order, whether it is replayed or live."""

from __future__ import annotations

import datetime as dt
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import Any, Self

from tick.client.conflation import Item, Pair, conflated
from tick.client.stream import Stream
from tick.errors import DataError
from tick.net.keys import Key, KeyPath
from tick.record import decode, layout
from tick.record.tables import Tables
from tick.values import times
from tick.values.position import Position

_CATCH_UP_S = 1.0
_unpack_header = layout.HEADER.unpack_from


def listed(names: str | Iterable[str] | None, what: str) -> list[str] | None:
    if names is None:
        return None
    found = [names] if isinstance(names, str) else list(names) if isinstance(names, Iterable) else [names]
    if not all(isinstance(name, str) for name in found):
        raise DataError(f"{what} must be a name or a list of names, not {names!r:.60}")
    return [str(name) for name in found]


class Subscriber:
    """Iterate it, plainly or with `async for`, for `(table, batch)`. It reconnects by itself.

    `start` is "day", "now", "log" (the oldest row kept) or a saved `position`. `conflate=True` keeps only
    the latest row of each table and symbol among those waiting. `direct=False` never reads the log's files.
    """

    def __init__(
        self,
        address: str,
        tables: str | Iterable[str] | None = None,
        syms: str | Iterable[str] | None = None,
        start: str | Position = "day",
        *,
        on_end_of_day: Callable[[dt.date], Any] | None = None,
        on_caught_up: Callable[[], Any] | None = None,
        conflate: bool = False,
        direct: bool = True,
        name: str | None = None,
        key: Key | KeyPath | None = None,
    ) -> None:
        if start not in ("day", "now", "log"):
            start = str(Position.parse(start))
        self._names = listed(tables, "tables")
        want = {
            "tables": self._names,
            "syms": listed(syms, "syms"),
            "kinds": layout.ROWS | layout.DERIVED | layout.DAY,
        }
        self._stream = Stream(
            address, key, want, start, name or f"pid {os.getpid()}", direct, polls=not conflate
        )
        self._cursor = self._stream.cursor
        self._on_end_of_day, self._on_caught_up, self._conflate = on_end_of_day, on_caught_up, conflate
        self._index, self._head_at_start = self._cursor.position, self._cursor.head
        self.caught_up = False  # whether all that was logged before subscribing has been returned
        self._items: deque[Item] = deque()
        self._known = self._wanted = Tables()
        self._lock = threading.Lock()
        self._closed = False

    @property
    def position(self) -> Position:
        """Pass it as `start` to resume just after the last pair returned."""
        return self._cursor.at(self._index)

    @property
    def schemas(self) -> dict[str, Any]:
        return self._tables().schemas()

    def _tables(self) -> Tables:
        if self._cursor.tables is not self._known:
            self._known = self._cursor.tables
            self._wanted = self._known.only(self._names)
        return self._wanted

    def poll(self, timeout: Any = 0) -> Pair | None:
        """The next pair, or None if there is none within `timeout` seconds."""
        deadline = monotonic() + times.seconds(timeout)
        pair = self._next_pair() if self._items or not self.caught_up else None
        while pair is None and self._fill(deadline):
            pair = self._next_pair()
            if pair is None and monotonic() >= deadline and self._cursor.position >= self._cursor.head:
                break
        return pair

    def _next_pair(self) -> Pair | None:
        while True:
            if not self.caught_up and self._index >= self._head_at_start:
                self.caught_up = True
                if self._on_caught_up:
                    self._on_caught_up()
            if not self._items:
                return None
            self._index, item = self._items.popleft()
            if type(item) is tuple:
                return item
            if item and self._on_end_of_day:
                self._on_end_of_day(item)  # type: ignore[arg-type]

    def _fill(self, deadline: float) -> bool:
        """Reads one stretch of the log into `_items`; False if there was none in time."""
        while True:
            with self._lock:
                if self._closed:
                    return False
                if self._items:
                    return True
                # In slices, so that another thread's close() gets its turn.
                if stretch := self._stream.read(min(deadline - monotonic(), 0.1)):
                    if self._conflate:
                        self._items.extend(conflated(self._all_waiting(stretch), stretch[0]))
                    else:
                        self._decode(stretch, self._items)
                    return True
            if monotonic() >= deadline:
                return False

    def _decode(self, stretch: tuple[int, int, memoryview], items: deque[Item]) -> None:
        _, end, records = stretch
        tables = self._tables()
        while records:
            fields = _unpack_header(records)
            record, records = records[: fields[1]], records[fields[1] or len(records) :]
            after = fields[4] + fields[5]
            if fields[2] == layout.DAY:
                note = layout.note(record)
                if note["op"] == "roll" or note.get("by_hand"):
                    items.append((after, times.date_of(note["date"])))
            elif len(found := decode.sections(record, tables, fields)) == 1:
                items.append((after, (found[0].table.name, found[0])))
            else:
                items += [
                    (at, (s.table.name, s.cut(start, stop))) for s, start, stop, at in decode.runs(found)
                ]
        if not items or items[-1][0] < end:
            items.append((end, None))

    def _all_waiting(self, first: tuple[int, int, memoryview]) -> Iterator[Item]:
        """Items up to the head as it is now: `first` may have waited in the socket for long."""
        stretch: tuple[int, int, memoryview] | None = first
        head = None
        while stretch:
            for record in layout.split(stretch[2]):
                header = layout.header(record)
                if header.kind == layout.DAY:
                    self._decode((header.position, header.end, record), items := deque[Item]())
                    yield from items
                for section in decode.sections(record, self._tables()):
                    yield header.end, (section.table.name, section)
            yield stretch[1], None
            head = self._stream.current_head(_CATCH_UP_S) if head is None else head
            stretch = self._stream.read(_CATCH_UP_S) if stretch[1] < head else None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Pair:
        if pair := self.poll(None):
            return pair
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Pair:
        import asyncio

        while (pair := self._next_pair()) is None:
            if self._closed:
                raise StopAsyncIteration
            await asyncio.to_thread(self._fill, monotonic() + 0.1)  # only fills, so a cancel loses nothing
        return pair

    def close(self) -> None:
        """Ends iteration, also in another thread."""
        self._closed = True
        with self._lock:
            self._items.clear()
            self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
