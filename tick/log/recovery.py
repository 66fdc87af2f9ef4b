"""Opens a log after any kind of stop. Only the last segment is read: it starts with a checkpoint.

| After the last intact record            | Verdict                                    |
|-----------------------------------------|--------------------------------------------|
| nothing                                 | whole                                      |
| damage at or beyond the synced position | torn by a crash: cut it off                |
| the file ends within a record           | torn by a full disk: cut it off            |
| other damage before the synced position | corrupt: refuse, and change nothing        |
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable

import numpy as np

from tick.errors import Corrupt
from tick.log.files import SYNCED, SYNCED_BYTES, Files
from tick.log.ledger import Ledger
from tick.log.segments import Log, write_all
from tick.record import layout, scan


def recover(files: Files, new_ledger: Callable[[], Ledger]) -> tuple[Log, Ledger]:
    if not files.segments():
        ledger = new_ledger()
        files.create(0, layout.event(layout.STATE, 0, ledger.date, 0, ledger.checkpoint()))
    segment = files.segments()[-1]
    data = memoryview(files.read(segment, 0, files.size(segment)))
    buffer = np.frombuffer(data, np.uint8)
    offsets, size, head, stopped = scan.walk(buffer, segment)
    files.activate(segment)
    if size < len(data) or not size:
        cut_short = stopped == scan.CUT_SHORT and not _is_only_missized(data[size:])
        torn = head >= files.counters[SYNCED] or (cut_short and scan.next_intact(buffer[size:], head) < 0)
        if not torn or not size:
            raise Corrupt(
                f"{files.describe(segment)} is damaged at byte {size}, position {head}; nothing was changed. "
                "Run `tickplant log repair` to keep every other record"
            )
        files.truncate(size)
        logging.getLogger("tick").warning(
            "cut %d torn bytes off %s", len(data) - size, files.describe(segment)
        )
        with contextlib.suppress(OSError):  # only evidence, and the disk may be full
            files.set_aside(segment, size, bytes(data[size:]))
    ledger = Ledger.fold(data, offsets.tolist())
    # After a failed sync the system may hold bytes that it will never write, unless they are written again.
    synced_bytes = files.counters[SYNCED_BYTES] if files.counters[SYNCED] > segment else 0
    if synced_bytes < size:
        write_all(files, data[synced_bytes:size], synced_bytes)
    files.counters[SYNCED] = min(files.counters[SYNCED], head)
    return Log(files, head, size), ledger


def _is_only_missized(tail: memoryview) -> bool:
    """Whether the last record is all there, and just its size field is wrong."""
    resized = bytearray(tail)
    resized[layout.AT_SIZE : layout.AT_KIND] = (len(tail) & 0xFFFFFFFF).to_bytes(4, "little")
    return len(tail) >= layout.HEADER_BYTES and layout.is_intact(bytes(resized))
