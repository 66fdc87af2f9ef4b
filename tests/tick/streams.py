"""Tables and small tools for tests of the stream."""

import socket
import threading
import time

import numpy as np

import tick
from tick.log.files import Directory
from tick.log.ledger import Source
from tick.plant.calendar import Calendar
from tick.plant.sequencer import Sequencer
from tick.record import layout
from tick.record.draft import Draft
from tick.record.encoder import Encoder
from tick.record.tables import Tables, kinds_of
from tick.values.schema import TYPES

TABLES = {
    "trade": tick.schema(time="timestamp", sym="symbol", price="float64", size="int64"),
    "quote": tick.schema(time="timestamp", sym="symbol", bid="float64", size="int64"),
    "every": tick.schema(time="timestamp", sym="symbol", **{f"a_{kind}": kind for kind in TYPES}),
}
KNOWN = Tables().evolved(kinds_of(TABLES))
ENCODERS = {table.name: Encoder(table) for table in KNOWN}
NOON = 1_767_614_400 * 10**9  # 2026-01-05T12:00Z
ALLOWED = np.ones(layout.MAX_TABLES, np.bool_)


def trades(start, stop, sym="A"):
    return {"sym": np.full(stop - start, sym), "price": np.ones(stop - start), "size": np.arange(start, stop)}


def read_until(subscriber, position, timeout=60):
    """Every pair up to a position."""
    pairs, deadline = [], time.monotonic() + timeout
    while subscriber.position < position:
        assert time.monotonic() < deadline, f"stuck at {subscriber.position}"
        pairs += filter(None, [subscriber.poll(0.01)])
    return pairs


def sizes(pairs):
    return [size for _, batch in pairs for size in batch["size"].tolist()]


def record_of(*calls, source=2, sequence=1):
    """A publisher's record of these (table, data) calls."""
    draft = Draft()
    for table, data in calls:
        draft.add(draft.lanes.get(table) or draft.open_lane(ENCODERS[table]), ENCODERS[table].columns(data))
    return layout.unsealed(layout.ROWS, source, sequence, draft.sections())


class Writer:
    """A plant's log with no process around it."""

    def __init__(self, directory, clock=lambda: NOON, roll_at="00:00 UTC", tables=TABLES, **options):
        self.files = Directory(directory)
        try:
            self.sequencer = Sequencer(self.files, kinds_of(tables), Calendar(roll_at), clock, **options)
        except BaseException:
            self.files.close()
            raise
        self.log, self.ledger = self.sequencer.log, self.sequencer.ledger

    def publish(self, *calls):
        source = self.ledger.sources.setdefault(2, Source())
        return self.sequencer.append(record_of(*calls, sequence=source.sequence + 1), source, ALLOWED)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.log.sync()
        self.files.close()


class Proxy:
    """A loopback TCP proxy. `swallow` leaves its present connections open, but silent in those directions."""

    def __init__(self, address):
        self._target = ("127.0.0.1", int(address.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._pairs, self._silenced = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def swallow(self, requests=True):
        self._silenced |= {
            end for client, server in self._pairs for end in ([client, server] if requests else [server])
        }

    def _accept(self):
        try:
            while True:
                pair = self._listener.accept()[0], socket.create_connection(self._target)
                self._pairs.append(pair)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()
        except OSError:
            return

    def _copy(self, source, target):
        try:
            while data := source.recv(1 << 16):
                if source not in self._silenced:
                    target.sendall(data)
            if source not in self._silenced:
                target.shutdown(socket.SHUT_RDWR)
        except OSError:
            return

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        for end in (self._listener, *(end for pair in self._pairs for end in pair)):
            end.close()
