"""What the plant knows, as a fold over its log. A checkpoint is this, written down."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from tick.errors import Corrupt, PositionLost
from tick.record import layout
from tick.record.tables import Tables
from tick.values.position import Position

# Unnamed publishers that ended with no goodbye. One that is forgotten says where it was if it returns.
_REMEMBERED_PUBLISHERS = 20_000


@dataclass(slots=True)
class Source:
    """A publisher. Only named ones and processors have the fields after `time`."""

    sequence: int = 0
    time: int = 0
    name: str = ""
    user: str = ""
    instance: int = 0  # the one process that may speak under the name
    # A feed: its own last sequence, the rows logged of it if not all, and its tables. A processor: the
    # input position that its output covers, and the position from which it replays.
    mark: list[int] | None = None
    is_processor: bool = False
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)


@dataclass
class Ledger:
    log: str
    date: int
    time: int = 0  # the last stamp
    epochs: list[int] = field(default_factory=list)  # where each start of the plant began
    tables: Tables = field(default_factory=Tables)
    days: dict[int, int] = field(default_factory=dict)  # where each date began
    closing: dict[int, dict[str, int]] = field(default_factory=dict)  # where each processor was told to end
    reopened: list[int] = field(default_factory=list)  # closed dates with rows still to write
    closed: dict[str, Any] = field(default_factory=dict)  # the last close, for status
    sources: dict[int, Source] = field(default_factory=dict)
    holds: dict[str, int] = field(default_factory=dict)  # what each writer is done with

    @property
    def epoch(self) -> int:
        return len(self.epochs)

    def position(self, index: int) -> Position:
        return Position(self.log, self.epoch, index)

    def processors(self) -> dict[str, Source]:
        return {source.name: source for source in self.sources.values() if source.is_processor}

    def check(self, position: Position, head: int) -> None:
        """Raises unless the rows before `position` are the ones that this log holds."""
        if position.log != self.log:
            raise PositionLost(f"position {position} belongs to another log; this is log {self.log}")
        limit = min([head, *self.epochs[position.epoch :]]) if 0 < position.epoch <= self.epoch else -1
        if position.index > limit:
            raise PositionLost(f"position {position} is not in the log: rows before it were lost unsynced")

    def checkpoint(self) -> dict[str, Any]:
        unnamed = sorted((source.time, id_) for id_, source in self.sources.items() if not source.name)
        for _, id_ in unnamed[:-_REMEMBERED_PUBLISHERS]:
            del self.sources[id_]
        sources = {
            i: asdict(s) if s.name else {"sequence": s.sequence, "time": s.time}
            for i, s in self.sources.items()
        }
        ledger = {**vars(self), "tables": self.tables.describe(), "sources": sources}
        return {"op": "checkpoint", "format": layout.LOG_FORMAT, "ledger": ledger}

    @classmethod
    def fold(cls, segment: memoryview, offsets: list[int]) -> Ledger:
        """A segment's checkpoint, with the records at these offsets applied."""
        ledger = cls._revive(layout.note(segment))
        for offset in offsets:
            ledger.apply(layout.header(segment, offset), layout.note(segment[offset:]))
        return ledger

    @classmethod
    def _revive(cls, checkpoint: dict[str, Any]) -> Ledger:
        if checkpoint["format"] != layout.LOG_FORMAT:
            raise Corrupt(
                f"the log has format {checkpoint['format']}; this release reads {layout.LOG_FORMAT}"
            )
        saved = checkpoint["ledger"]
        sources = {id_: Source(**fields) for id_, fields in saved["sources"].items()}
        return cls(**{**saved, "tables": Tables.revive(saved["tables"]), "sources": sources})

    def apply(self, header: layout.Header, note: Any) -> None:
        self.time = max(self.time, header.time)
        if header.kind & (layout.ROWS | layout.DERIVED):
            source = self.sources.setdefault(header.source, Source())
            source.sequence, source.time = header.sequence, header.time
            source.mark = note["mark"] if note else source.mark
            return
        match note:
            case {"op": "epoch"}:
                self.epochs.append(header.position)
            case {"op": "tables", "tables": tables}:
                self.tables = Tables.revive(tables)
            case {"op": "source", "source": id_, "fields": fields}:
                source = self.sources.setdefault(id_, Source())
                for name, value in fields.items():
                    setattr(source, name, value)
            case {"op": "hold", "name": name, "position": position}:
                self.holds[name] = position
            case {"op": "forget", "name": name}:
                self.holds.pop(name, None)
                self.sources = {id_: s for id_, s in self.sources.items() if s.name != name}
            case {"op": "roll", "date": date, "next": next_date}:
                self.closing[date], self.date, self.days[next_date] = {}, next_date, header.end
            case {"op": "end", "date": date, "names": names}:
                self.closing.get(date, {}).update(dict.fromkeys(names, header.end))
            case {"op": "close", "date": date, "late": late}:
                self.closing.pop(date, None)
                self.closed = {"date": date, "late": late}
            case {"op": "reopen", "date": date}:
                self.reopened.append(date)
            case {"op": "write", "date": date}:
                self.reopened = [day for day in self.reopened if day > date]
