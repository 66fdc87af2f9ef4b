"""A place in a log."""

from __future__ import annotations

from dataclasses import dataclass, field

from tick.errors import DataError


@dataclass(frozen=True, order=True)
class Position:
    """The place just after the first `index` rows and events of one log.

    `epoch` counts the plant's starts. It tells a place that a power loss erased from the one that
    has the same index now. Save a position as `str(position)`.
    """

    log: str
    epoch: int = field(compare=False)
    index: int

    def __str__(self) -> str:
        return f"{self.log}:{self.epoch}:{self.index}"

    @classmethod
    def parse(cls, text: str | Position) -> Position:
        if isinstance(text, Position):
            return text
        parts = text.strip().split(":") if isinstance(text, str) else []
        if len(parts) != 3 or not all(part.isdecimal() and len(part) < 19 for part in parts[1:]):
            raise DataError(f"{text!r} is not a log position")
        return cls(parts[0], int(parts[1]), int(parts[2]))
