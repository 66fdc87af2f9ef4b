"""The ZeroMQ loops around the plant and the chain."""

from __future__ import annotations

import contextlib
import queue
import select
import threading
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

from tick.client.cursor import Cursor
from tick.client.stream import POLL_S
from tick.log import selection
from tick.log.files import Directory
from tick.log.segments import Place
from tick.log.tail import LARGE_RECORD_BYTES
from tick.net import shortcut, wire
from tick.net.connection import Connection
from tick.net.sockets import Dealer, Router, allow_many_sockets, wait_readable, yield_core
from tick.plant import sequencer
from tick.plant.calendar import Calendar
from tick.plant.chain import FEED, Chain
from tick.plant.plant import SYNC_EVERY_S, Plant
from tick.process.alarm import Alarm
from tick.process.service import Listen

_MESSAGES_PER_TURN = 16
_MOST_DATAGRAMS = 1_024
_DATAGRAM_BYTES = shortcut.TICKET_BYTES + shortcut.MAX_RECORD_BYTES
_TIME_STEP_S = 0.01
_IDLE_NAP_S = 0.25


class Syncer:
    """Syncs the log on a thread of its own, one sync at a time."""

    def __init__(self, sync: Callable[[], None]) -> None:
        self._sync = sync
        self._requests: queue.SimpleQueue[Place] = queue.SimpleQueue()
        self.alarm = Alarm()
        self.busy = False
        self.outcome: tuple[Place, float] | OSError | None = None
        threading.Thread(target=self._run, name="log sync", daemon=True).start()

    def begin(self, end: Place) -> None:
        self.busy = True
        self._requests.put(end)

    def take(self) -> tuple[Place, float] | OSError | None:
        outcome, self.outcome, self.busy = self.outcome, None, False
        return outcome

    def _run(self) -> None:
        while True:
            end, began = self._requests.get(), monotonic()
            try:
                self._sync()
                self.outcome = (end, monotonic() - began)
            except OSError as error:
                self.outcome = error
            self.alarm.ring()


class PlantService:
    def __init__(
        self,
        listen: Listen,
        directory: str,
        tables: Mapping[str, Mapping[str, str]],
        roll_at: str,
        clock: Callable[[], int],
        **options: Any,
    ) -> None:
        allow_many_sockets()
        files, keys = Directory(directory), listen.keys()
        sequencer.compile_kernels()
        selection.compile_kernels()
        log = sequencer.Sequencer(files, tables, Calendar(roll_at), clock)
        self._router = Router(listen.host, listen.port, keys)
        self._shortcut = shortcut.listen()
        name = self._shortcut and self._shortcut.getsockname()
        direct = {"port": self._router.port, "directory": directory, "shortcut": name}
        self._plant = Plant(log, keys, self._router.send, monotonic(), direct=direct, **options)
        self._syncer = Syncer(files.sync)
        self._poller = select.poll()
        for source in filter(None, (self._shortcut, self._router.descriptor, self._syncer.alarm.descriptor)):
            self._poller.register(source, select.POLLIN)
        self._poll_until = self._last_record = self._time_due = 0.0
        self.address, self.stopping = self._router.address, False

    def serve(self) -> None:
        plant, syncer = self._plant, self._syncer
        while not self.stopping:
            more = self._take_messages()
            now = monotonic()
            if syncer.outcome:
                self._finish_sync(now)
            if now >= self._time_due:
                self._time_due = now + _TIME_STEP_S
                plant.on_time(now)
            if not syncer.busy and plant.wants_sync(now):
                syncer.begin(plant.log.end())
            if plant.outflow.behind:
                plant.serve_one_behind()
            elif not more and not self._router.has_input():  # asked last, as a send can use up the signal
                self._await_input()
        self._drain()

    def _take_messages(self) -> bool:
        """A bounded turn. True if there may be more."""
        for _ in range(_MESSAGES_PER_TURN):
            if (received := self._router.receive()) is None:
                return False
            self._take_datagrams()  # any that its sender sent earlier are there by now
            peer, message = received
            self._plant.on_message(peer, message, now := monotonic())
            if len(message) >= LARGE_RECORD_BYTES:
                break
            if message and message[0] == wire.RECORD:
                self._after_small_record(now)
        return True

    def _take_datagrams(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(_MOST_DATAGRAMS if self._shortcut else 0):
                self._take_datagram()

    def _take_datagram(self) -> None:
        datagram = self._shortcut.recv(_DATAGRAM_BYTES)  # type: ignore[union-attr]
        self._plant.on_datagram(datagram, now := monotonic())
        self._after_small_record(now)

    def _after_small_record(self, now: float) -> None:
        if now - self._last_record < POLL_S:
            self._poll_until = now + POLL_S
            yield_core()  # the subscriber may be waiting for this core
        self._last_record = now

    def _await_input(self) -> None:
        poll, plant, alarm = self._poller.poll, self._plant, self._syncer.alarm
        while not (ready := poll(0)) and monotonic() < self._poll_until:
            yield_core()
        if not ready:
            unsynced = plant.log.synced < plant.log.head
            ready = poll(1_000 * min(plant.clock_due_s(), SYNC_EVERY_S / 2 if unsynced else _IDLE_NAP_S))
        for descriptor, _ in ready:
            if descriptor == alarm.descriptor:
                alarm.clear()
            elif descriptor != self._router.descriptor:
                self._take_datagram()
        if not ready:
            self._time_due = 0

    def _finish_sync(self, now: float) -> None:
        outcome = self._syncer.take()
        if isinstance(outcome, OSError):
            raise self._plant.log.sync_failed(outcome)
        if outcome:
            self._plant.on_synced(outcome[0], now, outcome[1])

    def _drain(self) -> None:
        deadline = monotonic() + 1
        self._take_datagrams()
        while monotonic() < deadline and (received := self._router.receive()):
            self._plant.on_message(*received, monotonic())
        self._plant.log.sync()
        self._plant.release()
        self._router.close()

    def status(self) -> dict[str, Any]:
        return self._plant.status()


class ChainService:
    def __init__(self, listen: Listen, tickerplant: str, interval_s: float) -> None:
        allow_many_sockets()
        selection.compile_kernels()
        self._router = Router(listen.host, listen.port, listen.keys())
        name = f"chain {self._router.address}"
        self._feed = Connection(
            tickerplant, listen.key, lambda dealer, key: Cursor(dealer, key, FEED, "now", name)
        )
        self._chain = Chain(
            self._feed.link,
            self._router.send,
            lambda _: Dealer(tickerplant, listen.key, must_answer=False),
            interval_s,
        )
        self.address, self.stopping = self._router.address, False

    def serve(self) -> None:
        chain, router = self._chain, self._router
        while not self.stopping:
            upstreams: dict[Any, Any] = {relay.upstream.socket: peer for peer, relay in chain.relays.items()}
            until_fetch_s = (
                _IDLE_NAP_S if chain.feed.fetching or not chain.feed.ready else chain.fetch_due - monotonic()
            )
            ready = wait_readable(
                [router.socket, self._feed.dealer.socket, *upstreams], min(until_fetch_s, _IDLE_NAP_S)
            )
            for peer in (upstreams[socket] for socket in ready if socket in upstreams):
                while peer in chain.relays and (message := chain.relays[peer].upstream.receive()):
                    chain.on_plant(peer, message)
            for _ in range(4 * _MESSAGES_PER_TURN):
                if (received := router.receive()) is None:
                    break
                chain.on_client(*received, monotonic())
            self._feed.pump()
            chain.on_time(monotonic())
        self._feed.close()
        router.close()

    def status(self) -> dict[str, Any]:
        return self._chain.status()
