"""The production state machines, each with the few lines that its process's loop would add."""

import threading

import rtp
from rtp.capture.memory import WANT, Memory
from rtp.processing.engine import Engine
from rtp.processing.run import Rebuild, Run, first_request
from rtp.queries.code import Code
from tick.client.cursor import Cursor
from tick.client.outbox import Outbox
from tick.errors import Halted, PositionLost, revive
from tick.net.keys import Key, KeyRing
from tick.net.link import Link
from tick.plant.calendar import Calendar
from tick.plant.chain import FEED, Chain
from tick.plant.plant import Plant
from tick.plant.sequencer import Sequencer
from tick.record import decode, layout
from tick.record.draft import Draft
from tick.record.encoder import Encoder
from tick.values.times import date_of

KEY = Key(bytes(32))
KEYS = KeyRing(KEY)
_KEYED = {"time": "timestamp", "sym": "symbol", "id": "int64"}
TABLES = {
    "trade": _KEYED,
    "quote": _KEYED | {"venue": "string"},
    "counted": _KEYED | {"rows": "int64", "batches": "int64"},
    "closing": _KEYED,
}


def rows_of(records, tables):
    """Each row as (date, table, sym, id, ...), in log order."""
    for record in layout.split(memoryview(records)):
        date = date_of(layout.header(record).date)
        for section, start, stop, _ in decode.runs(decode.sections(record, tables)):
            batch = section.cut(start, stop)
            columns = [
                batch[name].tolist() for name in TABLES[section.table.name] if name not in ("time", "venue")
            ]
            yield from ((date, section.table.name, *row) for row in zip(*columns, strict=True))


class Node:
    def __init__(self, world, port=None):
        self.world, self.port, self.links = world, port, []

    def link(self, kind, *arguments):
        transport = self.world.network.connect(self.port)
        link = kind(transport, KEY, *arguments)
        transport.client = lambda message: link.on_message(message, self.world.now)
        self.links.append(link)
        return link

    def kill(self):
        while self.links:
            self.links.pop().transport.close()

    def tick(self):
        if not self.links:
            self.start()
        for link in self.links:
            link.on_time(self.world.now)
            if link.error and not isinstance(link.error, PositionLost):
                raise link.error
        self.step()

    @property
    def lost(self):
        lost = any(link.error for link in self.links)
        assert not lost or self.world.may_have_lost_unsynced
        return lost


class PlantNode(Node):
    plant = syncing = None

    def tick(self):
        try:
            self.step() if self.plant else self.start()
        except Halted:
            self.kill()

    def start(self):
        world = self.world
        try:
            sequencer = Sequencer(world.disk, TABLES, Calendar(), lambda: world.clock_ns, world.segment_bytes)
        except OSError:
            return
        self.plant = Plant(sequencer, KEYS, self.port.send, world.now, close_timeout_s=world.close_timeout_s)
        self.port.server = self.on_message

    def on_message(self, peer, message):
        try:
            self.plant.on_message(peer, message, self.world.now)
        except Halted:
            self.kill()

    def step(self):
        plant, now = self.plant, self.world.now
        if self.syncing:
            try:
                self.world.disk.sync()
            except OSError as error:
                raise plant.log.sync_failed(error) from None
            plant.on_synced(self.syncing, now)
        plant.on_time(now)
        self.syncing = plant.log.end() if plant.wants_sync(now) else None
        for _ in range(min(3, len(plant.outflow.behind))):
            plant.serve_one_behind()

    def kill(self):
        self.plant = self.syncing = None
        self.port.go_down()


class ChainNode(Node):
    chain = None

    def start(self):
        self.chain = Chain(
            self.link(Cursor, FEED, "now", "chain"), self.world.chain_port.send, self.connect, 0.1
        )

    def connect(self, peer):
        upstream = self.world.network.connect(self.port)
        upstream.client = lambda message: self.chain.on_plant(peer, message)
        return upstream

    def step(self):
        self.chain.on_time(self.world.now)
        if self.chain.feed.ready:
            self.world.chain_port.server = lambda peer, message: self.chain.on_client(
                peer, message, self.world.now
            )

    def kill(self):
        super().kill()
        while self.chain and self.chain.relays:
            self.chain.relays.popitem()[1].upstream.close()
        self.world.chain_port.go_down()


class Feed(Node):
    """`lives` has, for each time it was started, the outbox and the ids in each of its records."""

    def __init__(self, world, port):
        super().__init__(world, port)
        self.lives = []

    def start(self):
        self.outbox, self.draft = self.link(Outbox), Draft()
        self.lives.append((self.outbox, []))

    def step(self):
        outbox, world, random = self.outbox, self.world, self.world.random
        assert not outbox.error
        if not (outbox.log and world.publishing and random.random() < 0.6):
            return
        ids = [next(world.ids) for _ in range(random.choice((1, 1, 2, 5)))]
        for id_ in ids:
            name, sym = random.choice(("trade", "quote")), random.choice(("A", "B", "A LONGER SYMBOL"))
            lane = self.draft.lanes.get(name) or self.draft.open_lane(
                world.encoders(outbox.tables[name], Encoder)
            )
            self.draft.add(
                lane, lane.encoder.columns((sym, id_, random.choice(("X", None)))[: 2 + (name == "quote")])
            )
        outbox.add_draft(layout.ROWS, self.draft)
        self.lives[-1][1].append(ids)
        if random.random() < 0.2:
            outbox.flush()


class Reader(Node):
    """A subscriber that saves its position with its rows, and resumes from it after a kill."""

    def __init__(self, world, port, tables, syms):
        super().__init__(world, port)
        self.want = {"kinds": layout.ROWS | layout.DERIVED, "tables": tables, "syms": syms}
        self.rows, self.saved = [], "log"

    def start(self):
        self.cursor = self.link(Cursor, self.want, self.saved, "reader")

    def step(self):
        cursor = self.cursor
        while cursor.deliveries:
            _, end, records = cursor.deliveries.popleft()
            self.rows += rows_of(records, cursor.tables.only(self.want["tables"]))
            self.saved = str(cursor.at(end))
        cursor.fetch()
        if self.lost:
            self.world.fired["subscriber raised"] += 1
            self.rows, self.saved = [], "log"
            self.kill()

    def has_reached(self, head):
        return self.links and self.cursor.ready and self.saved.endswith(f":{head}")


class Rdb(Node):
    """Also stands in for its database."""

    captured = memory = request = None

    def __init__(self, world, port):
        super().__init__(world, port)
        self.stored, self.closed = [], []

    def start(self):
        self.cursor, self.control = (
            self.link(Cursor, WANT, str(self.captured or "log"), "rdb"),
            self.link(Link),
        )
        self.memory = self.request = None

    def step(self):
        cursor = self.cursor
        if self.lost:
            assert self.memory, "the catalog holds a position that was never synced"
            self.kill()
            return
        if cursor.ready and not self.memory:
            self.memory = Memory(cursor, self.captured, self.world.rdb_budget_bytes, spills=True)
        while cursor.deliveries:
            self.memory.apply(*cursor.deliveries.popleft()[1:])
        cursor.fetch()
        if self.memory and (run := self.memory.runs[0]).end:
            self.request = self.request or self.control.request("head", position=str(run.end))
            if reply := self.control.replies.pop(self.request, None):
                self.request = None
                if "error" not in reply:
                    run.write(self)
                    assert self.memory.drop_written(self.captured)
                elif isinstance(revive(reply), PositionLost):
                    self.kill()

    def capture(self, rows, schemas, start, end, final):
        assert start == self.captured
        self.stored += [(*key, table) for key, table in rows.items()]
        self.captured = end
        self.closed += [final] if final else []
        self.world.fired["end of day" if final else "spill"] += 1

    def has_reached(self, head):
        return self.links and self.cursor.ready and self.memory and self.memory.has_reached(head)


class Processor(Node):
    def __init__(self, world, port, name, reads, **code):
        super().__init__(world, port)
        self.name, self.reads, self.code = name, reads, Code(**code)
        self.identity = self.run = self.reopened = None
        self.skipped = {}

    def start(self):
        self.identity = self.identity or {
            "name": self.name,
            "reads": self.reads,
            "instance": next(self.world.ids),
        }
        self.outbox, self.cursor, self.run, self.ending = self.link(Outbox, self.identity), None, None, False

    def kill(self):
        super().kill()
        self.identity, self.reopened, self.skipped = None, None, {}

    def step(self):
        outbox, cursor = self.outbox, self.cursor
        if self.lost or (self.ending and not outbox.kept_bytes):
            self.skipped = {} if self.lost else self.skipped
            Node.kill(self)
        elif not cursor and outbox.ready:
            self.cursor = self.link(Cursor, *first_request(outbox, self.reopened), self.name)
            self.welcome = outbox.welcome
        elif cursor and cursor.ready and not self.ending:
            if not self.run:
                engine = Engine(
                    self.code, lambda: cursor.tables, self.reads, False, "daily", threading.Lock()
                )
                self.run = Run(self.name, engine, outbox, cursor, None, self.skipped, self.reopened)
            self.follow()

    def follow(self):
        try:
            while self.cursor.deliveries:
                self.run.apply(*self.cursor.deliveries.popleft()[1:])
        except Rebuild as rebuild:
            self.world.fired["rebuild"] += 1
            self.reopened, self.ending = rebuild.date, True
        assert all("Poison" in cause for cause in self.skipped.values()), self.skipped
        if self.run.has_output or self.ending or self.world.random.random() < 0.5:
            self.run.commit()
        self.cursor.fetch()

    def has_reached(self, head):
        idle = (
            self.links and self.run and not (self.ending or self.run.is_replaying or self.outbox.kept_bytes)
        )
        return idle and self.cursor.ready and self.run.processed >= head


class Poison(Exception):
    pass


def counter(world):
    """For each trade: its id, and how many rows and batches its date has had."""

    def count(table, data, ctx):
        world.fired["replay"] += ctx.replaying
        state = ctx.state
        state["batches"] += 1
        rows = state["rows"].scan(data)["rows"]
        if world.poisons.intersection(data["id"].tolist()):
            raise Poison
        ctx.emit(
            "counted", {**data.columns("sym", "id"), "rows": rows, "batches": [state["batches"]] * len(data)}
        )

    return {"state": lambda: {"batches": 0, "rows": rtp.Running(None, rows="count")}, "post_processor": count}


def closer():
    """At the end of each date: how many rows the counter emitted in it."""

    def add(table, data, ctx):
        ctx.state["rows"] = ctx.state.get("rows", 0) + len(data)

    return {
        "post_processor": add,
        "on_end_of_day": lambda ctx: ctx.emit("closing", ("ALL", ctx.state.get("rows", 0))),
    }
