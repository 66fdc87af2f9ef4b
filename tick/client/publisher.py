"""Publishing: a row goes out at once when the link is idle, and rows that come quickly share a record."""

from __future__ import annotations

import atexit
import contextlib
import logging
import operator
import os
import select
import sys
import threading
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any, Self

import zmq

from tick.client.outbox import Outbox
from tick.errors import DataError, Error, Refused, Timeout, Unacknowledged
from tick.net.connection import Connection
from tick.net.keys import Key, KeyPath
from tick.record import encoder, layout
from tick.record.draft import Draft, Lane
from tick.values import times
from tick.values.cells import Cells
from tick.values.position import Position

RECORD_BYTES = 1 << 20
# After a send, rows gather for a time that grows with the rate: a record costs as much as 100 rows.
_LEAST_HOLD_S, _HOLD_PER_ROW_S, _MOST_HOLD_S = 50e-6, 4e-6, 2e-3
_BUSY_NAP_S, _RECONNECTING_NAP_S, _IDLE_NAP_S = 1e-3, 0.02, 0.25
_MOST_DEFERRED_S = 0.05
_WHOLE = -1  # in a mark: every row of that sequence number is logged
_DEFAULT: Any = object()
_open: set[Publisher] = set()


class Publisher:
    """Sends rows to a tickerplant, each exactly once and in call order. Threads may share one.

    `timeout` bounds each wait: for room, for `flush` and for `close`. `zone` is for times that have none.
    With a `name`, `publish(..., sequence=n)` skips what the plant already has from that name.
    """

    def __init__(
        self,
        address: str,
        name: str | None = None,
        *,
        key: Key | KeyPath | None = None,
        timeout: Any = 30,
        zone: str | None = None,
    ) -> None:
        if zone:
            times.time_zone(zone)
        self._timeout, self._zone, self._name = timeout, zone, name
        self._connection = Connection(
            address, key, lambda dealer, found: Outbox(dealer, found, {"name": name})
        )
        self._outbox = self._connection.link
        self._tables = self._outbox.tables
        self._mark: list[int] | None = self._outbox.welcome["mark"]
        self.skipped = 0  # calls dropped as repeats
        self._draft = Draft()
        self._order = self._draft.order
        self._lanes = self._draft.lanes  # emptied when `publish` must wait or raise, to save it a test
        self._lock = threading.RLock()
        self._send_due = 0.0
        self._ended: Error | None = None
        self._watched, self._wake = False, threading.Event()
        _open.add(self)
        threading.Thread(target=self._tend, name="tick publisher", daemon=True).start()

    @property
    def sequence(self) -> int | None:
        """The source's last sequence number that the plant has. Resuming from it is safe."""
        return None if self._mark is None else self._mark[0] - (self._mark[1] != _WHOLE)

    @property
    def schemas(self) -> dict[str, Any]:
        """The tables that this publisher may write."""
        return self._outbox.tables.schemas()

    @property
    def is_full(self) -> bool:
        """Whether so much is unacknowledged that `publish` would wait."""
        return self._outbox.is_full

    def wait_for_room(self) -> None:
        self._wait(
            lambda: not self._outbox.is_full and not self._outbox.error, self._timeout, "room to publish"
        )

    def publish(self, table: str, data: Any, sequence: int | None = None) -> None:
        """Takes a row, a list of rows, a dict of columns, a Batch, or an Arrow, pandas or polars table.

        If it raises, none of `data` was taken.
        """
        self._lock.acquire()  # `with` costs twice as much
        try:
            try:
                lane = self._lanes[table]
                row = lane.check_row(data) if type(data) is tuple else lane.encoder.row(data)
                if row is None or sequence is not None:
                    return self._add(lane, lane.encoder.columns(data), sequence)
            except (KeyError, TypeError, DataError):
                pass
            else:
                if monotonic() >= self._send_due:
                    return self._send_row(lane, row)
                lane.values += row
                self._order += lane.tag
                return None if self._watched else self._watch()
        finally:
            self._lock.release()
        return self._publish_slowly(table, data, sequence)

    def _publish_slowly(self, table: str, data: Any, sequence: int | None) -> None:
        """For a table's first rows, bad data, a full outbox or an ended connection."""
        self.wait_for_room()
        with self._lock:
            self._lanes = self._draft.lanes
            try:
                lane, columns = self._encode(table, data)
            except DataError:
                if not self._learned_new_tables():
                    raise
                lane, columns = self._encode(table, data)
            self._add(lane, columns, sequence)

    def _encode(self, table: str, data: Any) -> tuple[Lane, list[Cells]]:
        found = self._tables[table]
        lane = self._draft.lanes.get(table) or self._draft.open_lane(encoder.Encoder(found, self._zone))
        return lane, lane.encoder.columns(data)

    def _learned_new_tables(self) -> bool:
        with contextlib.suppress(Error):
            if self._outbox.ready:
                self._outbox.use_tables(self._connection.call("tables", 0.5))
        if self._outbox.tables is self._tables:
            return False
        self._send_draft()
        self._tables = self._outbox.tables
        self._draft.lanes.clear()
        return True

    def _send_row(self, lane: Lane, row: tuple[Any, ...]) -> None:
        outbox = self._outbox
        if self._order or not (record := lane.encoder.pack_lone_row(outbox.source, outbox.sequence + 1, row)):
            lane.values += row
            self._order += lane.tag
            self._send_draft()
        else:
            outbox.add(record)
            self._after_send(1)

    def _add(self, lane: Lane, columns: list[Cells], sequence: int | None) -> None:
        if sequence is not None:
            self._add_sequenced(lane, columns, sequence)
        elif encoder.size_bytes(columns) > RECORD_BYTES:
            for piece in encoder.split(columns, RECORD_BYTES):
                self._send_draft()
                self._draft.add(lane, piece)
            self._send_draft()
        else:
            self._add_piece(lane, columns)

    def _add_piece(self, lane: Lane, columns: list[Cells]) -> None:
        if columns[0].values:
            self._draft.add(lane, columns)
        if monotonic() >= self._send_due or self._draft.column_bytes >= RECORD_BYTES // 2:
            self._send_draft()
        else:
            self._watch()

    def _add_sequenced(self, lane: Lane, columns: list[Cells], sequence: int) -> None:
        if self._name is None:
            raise DataError("sequence= needs a Publisher with a name=")
        if not hasattr(sequence, "__index__") or abs(sequence := operator.index(sequence)) >= 1 << 63:
            raise DataError(f"sequence={sequence!r} must be an integer of 64 bits")
        last, logged, *tables = self._mark or (sequence - 1, _WHOLE)
        table, rows = lane.encoder.table.id, columns[0].rows
        tables = tables if sequence == last else []  # one message of the source may feed several tables
        if sequence < last or table in (tables if logged == _WHOLE else tables[:-1]):
            self._note_skipped(sequence, last)
            return
        done, tables = (min(logged, rows), tables) if table in tables else (0, [*tables, table])
        if done:
            columns = [column.cut(done, rows) for column in columns]
        if encoder.size_bytes(columns) > RECORD_BYTES:
            *pieces, columns = encoder.split(columns, RECORD_BYTES)
            for piece in pieces:  # a crash between records must not repeat the first part
                done += piece[0].rows
                self._draft.add(lane, piece)
                self._mark = [sequence, done, *tables]
                self._send_draft()
        self._mark = [sequence, _WHOLE, *tables]
        self._add_piece(lane, columns)

    def _note_skipped(self, sequence: int, last: int) -> None:
        if not self.skipped:  # in case the source has begun counting again
            message = "publisher %r skips sequence %d and others up to %d, which the plant has"
            logging.getLogger("tick").warning(message, self._name, sequence, last)
        self.skipped += 1

    def _send_draft(self) -> None:
        if rows := len(self._draft):
            note = self._mark and {"mark": self._mark}
            self._outbox.add_draft(layout.ROWS, self._draft, note)
            if rows > 1:
                self._pump()  # the other thread gets few turns while this one is busy
            self._after_send(rows)

    def _after_send(self, rows: int) -> None:
        self._send_due = monotonic() + min(_MOST_HOLD_S, _LEAST_HOLD_S + rows * _HOLD_PER_ROW_S)
        if self._outbox.unsent:
            self._lanes = {} if self._outbox.is_full else self._lanes
            self._watch()

    def _pump(self) -> None:
        self._connection.pump()
        if self._outbox.error:
            self._lanes = {}

    def _watch(self) -> None:
        if not self._watched:
            self._watched = True
            self._wake.set()

    def _tend(self) -> None:
        """Sends the last rows of a burst, takes acknowledgements and reconnects."""
        nap_s, busy_until, now = _IDLE_NAP_S, 0.0, 0.0
        while True:
            self._wake.wait(nap_s)
            # To queue for the lock would cost a busy caller a system call at each release.
            while not self._lock.acquire(blocking=monotonic() > now + _MOST_DEFERRED_S):
                sleep(_MOST_HOLD_S)
            try:
                if self._ended:
                    return
                self._wake.clear()
                now, outbox = monotonic(), self._outbox
                if self._order:
                    busy_until = now + 10 * _BUSY_NAP_S
                    if now >= self._send_due:
                        self._send_draft()
                self._pump()
                self._watched = now < busy_until
                nap_s = _IDLE_NAP_S if outbox.ready else _RECONNECTING_NAP_S
                if self._watched or (outbox.unsent and outbox.ready):
                    nap_s = min(_BUSY_NAP_S, max(0, self._send_due - now)) if self._order else _BUSY_NAP_S
            finally:
                self._lock.release()

    def _wait(self, done: Callable[[], bool], timeout: Any, what: str) -> None:
        """Leaves the lock free meanwhile, so that other threads can publish."""
        deadline = monotonic() + times.seconds(timeout)
        while True:
            with self._lock:
                if self._ended:
                    raise self._ended
                self._pump()
                if done():
                    return
                if error := self._outbox.error:
                    raise self._end(Refused, f"refused by {self._connection.address}: {error}", "not logged")
                descriptor = self._connection.dealer.socket.get(zmq.FD)
            if (left := deadline - monotonic()) <= 0:
                raise Timeout(
                    f"waited {times.seconds(timeout):g} s for {what} from {self._connection.address}"
                )
            poller = select.poll()
            poller.register(descriptor, select.POLLIN)  # type: ignore[arg-type]
            poller.poll(min(left * 1_000, 2))  # briefly, as another thread may take the edge

    def flush(self, timeout: Any = _DEFAULT) -> Position:
        """Returns, with a position after them, once all rows so far are synced to the log."""
        with self._lock:
            if not self._ended:
                self._send_draft()
                self._outbox.flush()
            last = self._outbox.sequence
        timeout = self._timeout if timeout is _DEFAULT else timeout
        self._wait(lambda: self._outbox.acknowledged >= last, timeout, "an acknowledgement")
        return self._outbox.position

    def _end(self, kind: type[Unacknowledged], cause: str, fate: str) -> Error:
        if len(self._draft):
            self._outbox.add_draft(layout.ROWS, self._draft)
        rows = self._outbox.unacknowledged(self._tables)
        count = sum(len(batch) for _, batch in rows)
        return self._close(kind(f"{cause}; {count} rows were {fate}, and are in this error's .rows", rows))

    def _close(self, error: Error) -> Error:
        self._ended, self._lanes = error, {}
        self._wake.set()
        self._connection.close()
        _open.discard(self)
        return error

    def close(self, timeout: Any = _DEFAULT) -> None:
        """Flushes. If that times out, raises Unacknowledged with the rows whose fate is unknown."""
        try:
            while not self._ended:
                self.flush(timeout)
                with self._lock:
                    if not self._order and not self._outbox.kept_bytes:
                        self._close(Error("the publisher is closed"))
        except Timeout as error:
            with self._lock:
                raise self._end(Unacknowledged, str(error), "unacknowledged") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@atexit.register
def _flush_at_exit() -> None:
    for publisher in list(_open):
        try:
            publisher.close()
        except Error as error:
            print(f"tick.Publisher: {error}", file=sys.stderr)


def _disown_after_fork() -> None:
    """In a forked child, sends on the parent's socket would succeed and vanish."""
    while _open:
        publisher = _open.pop()
        publisher._lock, publisher._lanes = threading.RLock(), {}
        publisher._ended = Error("a Publisher does not survive a fork; make a new one in this process")


os.register_at_fork(after_in_child=_disown_after_fork)
