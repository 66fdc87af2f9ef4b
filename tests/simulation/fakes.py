"""A disk and a network that fail on command."""

import errno
import itertools
from collections import deque

from tick.net import wire


class Disk:
    """The log's file layer. `cached` is what reads see; `stored` is what a power loss leaves."""

    def __init__(self, random, fired):
        self.random, self.fired = random, fired
        self.cached, self.stored = {}, {}
        self.counters, self._stored_counters = [0] * 6, [0] * 6
        self.full = self.fails_next_sync = self._sync_failed = False
        self._clean = 0  # bytes of the active segment that the system will not write again
        self._active = None

    def describe(self, segment):
        return f"segment {segment}"

    def segments(self):
        return sorted(self.cached)

    def size(self, segment):
        return len(self.cached[segment])

    def read(self, segment, offset, size):
        return bytes(self.cached[segment][offset : offset + size])

    def create(self, segment, data):
        if self.full:
            raise OSError(errno.ENOSPC, "No space left on device")
        self.cached[segment], self.stored[segment] = bytearray(data), bytearray(data)

    def activate(self, segment):
        if segment != self._active:
            self._active, self._clean = segment, len(self.stored[segment])
        self._sync_failed = False

    def write(self, data, offset):
        if self.full and self.random.random() < 0.6:
            self.fired["full disk"] += 1
            raise OSError(errno.ENOSPC, "No space left on device")
        if self.full or self.random.random() < 0.02:
            self.fired["short write"] += 1
            data = data[: self.random.randrange(1, len(data) + 1)]
        self.cached[self._active][offset : offset + len(data)] = data
        self._clean = min(self._clean, offset)
        return len(data)

    def truncate(self, size):
        del self.cached[self._active][size:]
        self._clean = min(self._clean, size)

    def sync(self):
        cached, stored = self.cached[self._active], self.stored[self._active]
        if self.fails_next_sync or self._sync_failed:  # as Linux does, it gives the pages up for clean
            self.fired["failed sync"] += 1
            self.fails_next_sync, self._sync_failed, self._clean = False, True, len(cached)
            raise OSError(errno.EIO, "Input/output error")
        stored[:] = stored[: self._clean].ljust(self._clean, b"\0") + cached[self._clean :]
        self._clean = len(cached)
        if self.random.random() < 0.3:
            self._stored_counters = list(self.counters)

    def set_aside(self, segment, offset, data):
        self.fired["torn tail"] += 1

    def remove(self, segment):
        del self.cached[segment], self.stored[segment]

    def lose_power(self):
        """Some of what was unsynced is there, in any order, with holes of zeros."""
        if self._active is not None:
            stored, unsynced = self.stored[self._active], self.cached[self._active][self._clean :]
            kept = unsynced[: self.random.randrange(len(unsynced) + 1)]
            if kept and self.random.random() < 0.5:
                at = self.random.randrange(len(kept))
                old = stored[self._clean + at :][:64]
                kept[at : at + 64] = old.ljust(64, b"\0")[: len(kept) - at]
            stored[self._clean : self._clean + len(kept)] = kept
        self.cached = {segment: bytearray(data) for segment, data in self.stored.items()}
        self.counters[:], self._active = self._stored_counters, None


class Port:
    """Where a server listens. `server` takes (peer, message), or is None while it is down."""

    def __init__(self):
        self.server, self.wires = None, {}

    def send(self, peer, message):
        if peer in self.wires and not self.wires[peer].swallows:
            self.wires[peer].inbound.append(bytes(message))
        return peer in self.wires

    def go_down(self):
        self.server = None
        for connected in list(self.wires.values()):
            connected.drop()


class Wire:
    """A client's transport. Like ZeroMQ, it connects again by itself and then sends an empty message."""

    def __init__(self, network, port):
        self.network, self.port, self.client = network, port, None
        self.peer, self.swallows = None, False
        self.outbound, self.inbound = deque(), deque()
        network.wires.append(self)

    def send(self, message):
        if self.peer and not self.swallows:
            self.outbound.append(message)

    def on_welcome(self, welcome):
        pass

    def drop(self):
        self.port.wires.pop(self.peer, None)
        self.peer, self.swallows = None, False
        self.outbound.clear()

    def reconnect(self):
        self.drop()
        self.inbound.clear()

    def close(self, linger_ms=0):
        self.drop()
        self.network.wires.remove(self)

    def overtake(self):
        """The newest record takes the shortcut."""
        if len(self.outbound) > 1 and self.outbound[-1][:1] == bytes([wire.RECORD]):
            self.outbound.rotate()
            return True
        return False

    def step(self, count):
        if not self.peer and self.port.server:
            self.peer = b"%d" % next(self.network.peers)
            self.port.wires[self.peer] = self
            self.outbound.append(b"")
        for _ in range(count):
            if self.outbound:
                self.port.server(self.peer, self.outbound.popleft())
            if self.inbound and self in self.network.wires:
                self.client(self.inbound.popleft())


class Network:
    def __init__(self):
        self.wires, self.peers = [], itertools.count(1)

    def connect(self, port):
        return Wire(self, port)
