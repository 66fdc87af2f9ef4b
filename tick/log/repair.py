"""Checks every record of a log, and mends a damaged one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tick.errors import Corrupt
from tick.log.files import SYNCED, Directory, Reader, write_atomically
from tick.log.ledger import Ledger
from tick.log.reading import open_files
from tick.record import layout, scan
from tick.values.times import as_datetime

_LONGEST_GAP = (1 << 32) - 1  # what one record can span


@dataclass(frozen=True)
class Damage:
    segment: int
    file: str
    offset: int
    size: int
    start: int  # the first position lost
    end: int | None  # the position after the last one lost; None at the end of the log
    after_ns: int

    def __str__(self) -> str:
        lost = (
            f"from position {self.start} on"
            if self.end is None
            else f"positions {self.start} to {self.end - 1}"
        )
        when = f", logged after {as_datetime(self.after_ns).isoformat()}" if self.after_ns else ""
        count = "" if self.end is None else f" ({self.end - self.start} rows or events)"
        return f"{self.file}: {self.size} bytes at byte {self.offset} are damaged: {lost}{count}{when}"


def _damage_in(files: Reader, segment: int, following: int | None) -> Iterator[Damage]:
    data = files.read(segment, 0, files.size(segment))
    buffer, at, position, time_ns = np.frombuffer(data, np.uint8), 0, segment, 0
    while True:
        offsets, size, position, _ = scan.walk(buffer[at:], position)
        time_ns = layout.header(data, at + int(offsets[-1])).time if size else time_ns
        at += size
        if at == len(data) and data and following in (None, position):
            return
        skipped = scan.next_intact(buffer[at:], position)
        end = following if skipped < 0 else layout.header(data, at + skipped).position
        yield Damage(
            segment,
            files.describe(segment),
            at,
            len(data) - at if skipped < 0 else skipped,
            position,
            end,
            time_ns,
        )
        if skipped < 0 or end is None:
            return
        at, position = at + skipped, end


def _all_damage(files: Reader) -> list[Damage]:
    segments = files.segments()
    following = [*segments[1:], None]
    return [damage for pair in zip(segments, following, strict=True) for damage in _damage_in(files, *pair)]


def verify(directory: str | os.PathLike[str]) -> list[Damage]:
    """All damage. A last record that is unsynced and incomplete is none: a plant may be writing it."""
    files = open_files(directory)
    synced = files.synced()
    return [damage for damage in _all_damage(files) if damage.end is not None or damage.start < synced]


def repair(directory: str | os.PathLike[str]) -> list[Damage]:
    """Puts a gap in place of each damage, so that all other records keep their positions.

    The plant must be stopped. Each damaged file is kept beside its repair, as `<name>.damaged`.
    """
    open_files(directory)
    with contextlib.closing(Directory(directory)) as files:
        found = verify(directory)
        for segment in sorted({damage.segment for damage in found}):
            mended = _mended(files, segment, [damage for damage in found if damage.segment == segment])
            path = Path(files.describe(segment))
            names = (f"{path}.damaged{number or ''}" for number in range(1 << 20))
            os.link(path, next(name for name in names if not os.path.exists(name)))
            write_atomically(path, mended)
        return found


def _mended(files: Directory, segment: int, found: list[Damage]) -> bytes:
    data, pieces, at = files.read(segment, 0, files.size(segment)), [], 0
    for damage in found:
        pieces.append(data[at : damage.offset])
        at, start = damage.offset + damage.size, damage.start
        # Consumers may hold any position that was synced, so the gap must reach it.
        end = damage.end or (files.counters[SYNCED] if files.counters[SYNCED] < 1 << 62 else start + 1)
        if start == segment:
            pieces.append(_checkpoint_for(files, segment))
            start += 1
        for first in range(start, end, _LONGEST_GAP):
            pieces.append(
                layout.event(layout.STATE, first, 0, 0, {"op": "gap"}, min(end - first, _LONGEST_GAP))
            )
    return b"".join([*pieces, data[at:]])


def _checkpoint_for(files: Directory, segment: int) -> bytes:
    """A lost checkpoint is what the segment before it adds up to."""
    earlier = [other for other in files.segments() if other < segment]
    if not earlier:
        raise Corrupt(
            f"the checkpoint that opens {files.describe(segment)} is lost, and no earlier segment has it"
        )
    data = memoryview(files.read(earlier[-1], 0, files.size(earlier[-1])))
    ledger = Ledger.fold(data, scan.walk(np.frombuffer(data, np.uint8), earlier[-1])[0].tolist())
    return layout.event(layout.STATE, segment, ledger.date, ledger.time, ledger.checkpoint())
