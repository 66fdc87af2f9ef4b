"""A line of progress on a terminal, for work that turns out to be long."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
QUIET_SECONDS = 1.0
_ERASE_LINE = "\r\x1b[K"
_line: _Line | None = None


class _Line:
    def __init__(self, label: str) -> None:
        self.label = label
        self.began = time.monotonic()
        self.shown = False
        self.counts_itself = False

    def show(self, done: int, total: int) -> None:
        elapsed = time.monotonic() - self.began
        if elapsed >= QUIET_SECONDS:
            self.shown = True
            sys.stderr.write(f"{_ERASE_LINE}{self.label}: {done}/{total}, {elapsed:.0f} s")
            sys.stderr.flush()


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def showing(label: str) -> Iterator[_Line | None]:
    """Own the terminal's progress line, unless an outer call does."""
    global _line
    if _line or not (_on_main_thread() and sys.stderr and sys.stderr.isatty()):
        yield None
        return
    line = _line = _Line(label)
    try:
        yield line
    finally:
        _line = None
        if line.shown:
            sys.stderr.write(_ERASE_LINE)
            sys.stderr.flush()


def reporter() -> Callable[[int, int], None] | None:
    """Where the current step of a kernel reports how many of its pieces are done."""
    return _line.show if _line and not _line.counts_itself and _on_main_thread() else None


def track(items: Collection[Item], label: str) -> Iterator[Item]:
    """The items, counted on the progress line."""
    with showing(label) as line:
        for done, item in enumerate(items):
            if line:
                line.counts_itself = True
                line.show(done, len(items))
            yield item
