"""A cursor with its sources of bytes: the plant, and for the owner on the same host, the log's files."""

from __future__ import annotations

import contextlib
from time import monotonic
from typing import Any

from tick.client.cursor import Cursor
from tick.errors import Error
from tick.log.files import EPOCH, HEAD, TABLES_VERSION
from tick.log.tail import LARGE_RECORD_BYTES, Tail
from tick.net.connection import Connection
from tick.net.keys import Key, KeyPath
from tick.net.sockets import yield_core

# Waking a sleeper costs more than all the rest of a tick's way. So while small records come this often, poll.
POLL_S = 1e-3
_PUMP_EVERY_S = 0.25
_NOTHING = memoryview(b"")


class Stream:
    """Gives `(start, end, records)` for each stretch of the log in turn.

    Records from the files are not filtered by table: the reader skips the sections that it does not want.
    """

    def __init__(
        self,
        address: str,
        key: Key | KeyPath | None,
        want: dict[str, Any],
        start: str,
        name: str,
        direct: bool = True,
        polls: bool = False,
    ) -> None:
        self.connection = Connection(
            address, key, lambda dealer, found: Cursor(dealer, found, want, start, name)
        )
        self.cursor = self.connection.link
        self._direct, self._polls = direct, polls
        self._tail: Tail | None = None
        self._welcome: object = None
        self._poll_until = self._pump_due = self._last_arrival = 0.0

    def read(self, timeout_s: float) -> tuple[int, int, memoryview] | None:
        cursor, now = self.cursor, monotonic()
        deadline, pumped = now + timeout_s, False
        while True:
            if cursor.deliveries:
                stretch = cursor.deliveries.popleft()
                if cursor.position < cursor.head and not cursor.reads_files:
                    cursor.fetch()  # the next one travels while this one is used
                return self._arrived(stretch, now)
            if cursor.error:
                raise cursor.error
            if now >= self._pump_due:
                self._pump(0)
                continue
            if (
                self._tail
                and cursor.ready
                and not cursor.fetching
                and (found := self._read_files(self._tail, deadline))
            ):
                return found
            cursor.fetch()
            now = monotonic()
            if now >= deadline and pumped:
                return None
            if now < self._poll_until:
                self._poll_socket(min(deadline, self._poll_until))
            else:
                self._pump(deadline - now)
            pumped, now = True, monotonic()

    def current_head(self, timeout_s: float) -> int:
        """How far the server could deliver now."""
        self.cursor.fetch(wait=False)
        with contextlib.suppress(Error):  # the next read raises it
            self.connection.wait(lambda: not self.cursor.fetching, timeout_s, "a delivery")
        return self.cursor.head

    def _arrived(self, stretch: tuple[int, int, memoryview], now: float) -> tuple[int, int, memoryview]:
        if self._polls and len(stretch[2]) < LARGE_RECORD_BYTES and now - self._last_arrival < POLL_S:
            self._poll_until = now + POLL_S
        self._last_arrival = now
        return stretch

    def _read_files(self, tail: Tail, deadline: float) -> tuple[int, int, memoryview] | None:
        cursor, counters = self.cursor, tail.counters
        if cursor.place:
            tail.seek(*cursor.place)
            cursor.place = None
        start, until = cursor.position, min(deadline, self._poll_until)
        now = monotonic()
        while (head := counters[HEAD]) <= start:
            if now >= until:
                return None
            yield_core()
            now = monotonic()
        found = tail.read(start, head)
        if not found or counters[EPOCH] != cursor.epoch or counters[TABLES_VERSION] != cursor.tables.version:
            cursor.place = (-1, -1) if found else None
            return None
        record, fields = found
        cursor.position, cursor.head = start + fields[5], head
        return self._arrived(
            (start, cursor.position, record if fields[2] & cursor.want["kinds"] else _NOTHING), now
        )

    def _poll_socket(self, until: float) -> None:
        receive = self.connection.dealer.receive
        while (message := receive()) is None:
            if monotonic() >= until:
                return
            yield_core()
        self.cursor.on_message(message, self.cursor.now)

    def _pump(self, timeout_s: float) -> None:
        self.connection.pump(timeout_s)
        cursor = self.cursor
        self._pump_due = cursor.now + _PUMP_EVERY_S
        if cursor.welcome is not self._welcome:
            self._welcome = cursor.welcome
            self._open_tail()

    def _open_tail(self) -> None:
        self._close_tail()
        cursor, directory = self.cursor, self.cursor.welcome.get("directory")
        plain = cursor.want.get("syms") is None and not cursor.want.get("notes_of")
        if directory and self._direct and plain and self.connection.dealer.is_beside(cursor.welcome):
            with contextlib.suppress(OSError, ValueError):  # as in a container that lacks the directory
                self._tail = Tail(directory, cursor.log)
        cursor.reads_files = self._tail is not None

    def _close_tail(self) -> None:
        if self._tail:
            self._tail.close()
            self._tail = None

    def close(self) -> None:
        self._close_tail()
        self.connection.close()
