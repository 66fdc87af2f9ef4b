"""One seeded run: random steps and faults, then calm, then the invariants. `World(seed).run()` repeats it."""

import itertools
import random
from collections import Counter, defaultdict

from tests.simulation import nodes
from tests.simulation.fakes import Disk, Network, Port
from tick.record import layout
from tick.values.times import DAY, date_of

FAULTS = (
    "kill",
    "power loss",
    "dropped link",
    "half-open link",
    "lost message",
    "overtaking",
    "disk fills",
    "sync fails",
    "roll",
    "clock steps back",
    "freeze",
)


class World:
    def __init__(self, seed, rounds=60):
        self.random = choice = random.Random(seed)
        self.rounds, self.fired, self.ids = rounds, Counter(), itertools.count(1)
        self.now, self.clock_ns = 0.0, 20_500 * DAY
        self.publishing = self.may_have_lost_unsynced = False
        self.faults = choice.sample(
            FAULTS, choice.randint(2, len(FAULTS))
        )  # fewer kinds make each more common
        self.segment_bytes, self.rdb_budget_bytes = (
            choice.choice((2_000, 1 << 20)),
            choice.choice((40_000, 1 << 30)),
        )
        self.close_timeout_s = choice.choice((1, 1e9))
        self.poisons = set(choice.sample(range(200), choice.choice((0, 0, 4))))
        self.disk, self.network = Disk(choice, self.fired), Network()
        self.plant_port, self.chain_port = Port(), Port()
        self._encoders, self._frozen_until = {}, defaultdict(float)

        def port():
            return choice.choice((self.plant_port, self.chain_port))

        self.plant, self.rdb = nodes.PlantNode(self, self.plant_port), nodes.Rdb(self, port())
        self.feeds = [nodes.Feed(self, port()) for _ in range(2)]
        self.readers = [nodes.Reader(self, port(), None, None), nodes.Reader(self, port(), ["quote"], ["A"])]
        self.processors = [
            nodes.Processor(self, port(), "counter", ["trade"], **nodes.counter(self)),
            nodes.Processor(self, port(), "closer", ["counted"], **nodes.closer()),
        ]
        self.consumers = [*self.readers, self.rdb, *self.processors]
        self.nodes = [self.plant, nodes.ChainNode(self, self.plant_port), *self.feeds, *self.consumers]

    def encoders(self, table, make, cache={}):  # noqa: B006  (shared by all seeds, for speed)
        return cache.get(table.name) or cache.setdefault(table.name, make(table))

    def run(self):
        self.settle()
        self.publishing = True
        for _ in range(self.rounds):
            self.round(0.85)
            if self.random.random() < 0.25:
                self.inject(self.random.choice(self.faults))
        self.publishing = self.disk.full = self.disk.fails_next_sync = False
        self._frozen_until.clear()
        self.clock_ns += DAY
        self.settle()
        self.check()
        return self.fired

    def round(self, share):
        step_s = self.random.choice((0.01, 0.05, 0.4))
        self.now, self.clock_ns = self.now + step_s, self.clock_ns + int(step_s * 1e9 * self.publishing)
        for node in self.nodes:
            if self.random.random() < share and self.now >= self._frozen_until[node]:
                node.tick()
        for wire in list(self.network.wires):
            if self.random.random() < share and wire in self.network.wires:
                wire.step(self.random.choice((1, 2, 8)))

    def inject(self, fault):
        choice, wires = self.random.choice, self.network.wires
        if fault == "kill":
            choice([self.plant, *self.processors, *self.nodes]).kill()
        elif fault == "power loss":
            self.plant.kill()
            self.disk.lose_power()
            self.may_have_lost_unsynced = True
        elif fault == "dropped link" and wires:
            choice(wires).drop()
        elif fault == "half-open link" and wires:
            choice(wires).swallows = True
        elif fault == "lost message":  # of the kinds that a full queue or the shortcut can drop
            queues = [
                q for wire in wires for q in (wire.inbound, wire.outbound) if q and b"\xa2id" not in q[0][:40]
            ]
            if not queues:
                return
            choice(queues).popleft()
        elif fault == "overtaking" and not any(wire.overtake() for wire in wires):
            return
        elif fault == "disk fills":
            self.disk.full = not self.disk.full
        elif fault == "sync fails":
            self.disk.fails_next_sync = self.may_have_lost_unsynced = True
        elif fault == "roll":
            self.clock_ns += DAY * choice((1, 1, 3))
        elif fault == "clock steps back":
            self.clock_ns -= choice((1_000, DAY // 2))
        elif fault == "freeze":
            self._frozen_until[choice(self.nodes)] = self.now + choice((1, 5))
        self.fired[fault] += 1

    def settle(self):
        for _ in range(3_000):
            self.round(1)
            plant = self.plant.plant
            quiet = plant and not (plant.ledger.closing or plant.ledger.reopened)
            sent = all(feed.links and feed.outbox.log and not feed.outbox.kept_bytes for feed in self.feeds)
            if quiet and sent and all(node.has_reached(plant.log.head) for node in self.consumers):
                return
        raise AssertionError("no progress, although the faults have stopped")

    def check(self):
        self.disk.sync()
        self.disk.lose_power()  # only what is truly stored counts
        data, tables = (
            b"".join(self.disk.cached[segment] for segment in self.disk.segments()),
            self.plant.plant.ledger.tables,
        )
        records = list(layout.split(memoryview(data)))
        headers = [layout.header(record) for record in records]
        assert all(map(layout.is_intact, records))
        assert [header.position for header in headers[1:]] == [header.end for header in headers[:-1]]
        logged = list(nodes.rows_of(data, tables))
        self.check_feeds([row[3] for row in logged if row[1] in ("trade", "quote")])
        days = [
            layout.note(record)
            for record, header in zip(records, headers, strict=True)
            if header.kind == layout.DAY
        ]
        self.check_derived(logged, days)
        assert self.readers[0].rows == logged
        assert self.readers[1].rows == [row for row in logged if row[1:3] == ("quote", "A")]
        history, expected = defaultdict(list), defaultdict(list)
        live = [(rows.date, rows.table, rows.rows) for rows in self.rdb.memory.beyond(self.rdb.captured)]
        for date, table, rows in self.rdb.stored + live:
            history[date, table] += rows["id"].to_pylist()
        for date, table, _, id_, *_ in logged:
            expected[date, table].append(id_)
        assert history == expected
        assert {date_of(note["date"]) for note in days if note["op"] == "roll"} == set(self.rdb.closed)

    def check_feeds(self, ids):
        """Each feed's rows are there once and in order: all that were acknowledged, and perhaps more."""
        assert len(set(ids)) == len(ids)
        for outbox, records in (life for feed in self.feeds for life in feed.lives):
            published = [id_ for record in records for id_ in record]
            found = [id_ for id_ in ids if id_ in published]
            assert found == published[: len(found)]
            assert len(found) >= sum(map(len, records[: outbox.acknowledged]))

    def check_derived(self, logged, days):
        by_date = defaultdict(lambda: defaultdict(list))
        for date, table, _, *values in logged:
            by_date[date][table].append(values)
        rolls = [note["date"] for note in days if note["op"] == "roll"]
        assert rolls == sorted(set(rolls))
        on_time = self.close_timeout_s > 1 and not (self.fired["kill"] or self.may_have_lost_unsynced)
        for date in {*by_date, *map(date_of, rolls)}:
            trades, counted = [id_ for (id_,) in by_date[date]["trade"]], by_date[date]["counted"]
            ids = [id_ for id_, _, _ in counted]
            assert ids == [id_ for id_ in trades if id_ in ids or not self.poisons.intersection(trades)]
            assert not self.poisons.intersection(ids)
            assert [rows for _, rows, _ in counted] == list(range(1, len(ids) + 1))
            batches = [number for number, _ in itertools.groupby(number for _, _, number in counted)]
            assert batches == list(range(1, len(batches) + 1))
            closing = by_date[date]["closing"]
            assert len(closing) == (date in map(date_of, rolls))
            if (
                closing
                and on_time
                and not set(self.fired) & {"dropped link", "half-open link", "lost message", "rebuild"}
            ):
                assert closing == [[len(ids)]]
