"""Of many waiting rows, the latest of each table and symbol."""

from __future__ import annotations

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tick.values.batch import Batch

Pair = tuple[str, Batch]
# The position after it, and a pair, a date that has ended, or nothing.
Item = tuple[int, Pair | dt.date | None]
_SPARE_ROWS = 4_096


class _Latest:
    """Thins its rows only once they have tripled, so the cost does not grow with the symbols held."""

    def __init__(self) -> None:
        self._batches: list[Batch] = []
        self._room = _SPARE_ROWS

    def add(self, batch: Batch) -> None:
        self._batches.append(batch)
        self._room -= len(batch)
        if self._room < 0:
            self._batches = [self.rows()]
            self._room = 2 * len(self._batches[0]) + _SPARE_ROWS

    def rows(self) -> Batch:
        batch = Batch.concat(self._batches)
        symbols, count = batch.cells("sym"), len(batch)
        padded = pa.Array.from_buffers(pa.binary(symbols.width), count, [None, pa.py_buffer(symbols.values)])
        encoded = padded.dictionary_encode()
        last = np.zeros(len(encoded.dictionary), np.int64)
        np.maximum.at(last, np.frombuffer(encoded.buffers()[1], np.int32, count), np.arange(count))
        return batch[np.sort(last)]


def conflated(items: Iterable[Item], start: int) -> list[Item]:
    """Between ends of day, one pair for each table. The position moves with the last."""
    result: list[Item] = []
    tables: dict[str, _Latest] = defaultdict(_Latest)
    end = start

    def release() -> None:
        for left, (name, latest) in enumerate(tables.items(), 1 - len(tables)):
            result.append((start if left else end, (name, latest.rows())))
        tables.clear()

    for position, item in items:
        if isinstance(item, dt.date):
            release()
            result.append((start := position, item))
        elif item:
            tables[item[0]].add(item[1])
        end = position
    release()
    return [*result, (end, None)]
