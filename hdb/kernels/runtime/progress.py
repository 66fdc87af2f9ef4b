"""A line of progress on a terminal, for work that turns out to be long."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

Item = TypeVar("Item")
QUIET_SECONDS = 1.0
_ERASE_LINE = "\r\x1b[K"
_line: showing | None = None


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class showing:
    """Owns the progress line for a `with` block, unless an outer block does."""

    def __init__(self, label: str) -> None:
        self.label, self.began = label, time.monotonic()
        self.shown = self.counts_itself = False

    def __enter__(self) -> showing:
        global _line
        if _line is None and _on_main_thread():
            _line = self
        return self

    def __exit__(self, *error: object) -> None:
        global _line
        if _line is self:
            _line = None
        if self.shown:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)

    def show(self, done: int, total: int) -> None:
        elapsed = time.monotonic() - self.began
        if elapsed >= QUIET_SECONDS and _line is self and sys.stderr and sys.stderr.isatty():
            self.shown = True
            print(
                f"{_ERASE_LINE}{self.label}: {done}/{total}, {elapsed:.0f} s",
                end="",
                file=sys.stderr,
                flush=True,
            )


def reporter() -> Callable[[int, int], None] | None:
    """Where the current step of a kernel reports how many of its pieces are done."""
    return _line.show if _line and not _line.counts_itself and _on_main_thread() else None


def track(items: Collection[Item], label: str) -> Iterator[Item]:
    """The items, counted on the progress line."""
    with showing(label) as line:
        for done, item in enumerate(items):
            line.counts_itself = True
            line.show(done, len(items))
            yield item
