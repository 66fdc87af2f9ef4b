"""For users' own tests: a clock that moves only when told, and a stack that cleans up after itself."""

from __future__ import annotations

import contextlib
import mmap
import os
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import pyarrow as pa

import tick
from tick.values import times
from tickplant.stack import Stack

__all__ = ["ManualClock", "temporary_stack", "wait_until"]
T = TypeVar("T")


class ManualClock:
    """Pass it as `clock=`. Calling it gives nanoseconds, in this process and in any that it is handed to."""

    def __init__(self, start: Any = "2026-01-05T14:30:00Z") -> None:
        descriptor, path = tempfile.mkstemp(prefix="tickplant-clock-")
        os.write(descriptor, bytes(8))
        os.close(descriptor)
        weakref.finalize(self, os.unlink, path)
        self.__setstate__(path)
        self.set(start)

    def __getstate__(self) -> str:
        return self._path

    def __setstate__(self, path: str) -> None:
        self._path = path
        with open(path, "r+b") as file:
            self._time = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")

    def __call__(self) -> int:
        return self._time[0]

    def set(self, when: Any, zone: str | None = None) -> None:
        self._time[0] = times.instant(when, zone)

    def advance(self, duration: Any) -> None:
        self._time[0] += times.nanoseconds(duration)


@contextlib.contextmanager
def temporary_stack(tables: Mapping[str, pa.Schema], **options: Any) -> Iterator[Stack]:
    """A `Stack` with a quick chain, in a folder that is deleted afterwards."""
    with (
        tempfile.TemporaryDirectory(prefix="tickplant-") as directory,
        Stack(tables, directory, **{"interval": "5ms", **options}) as stack,
    ):
        yield stack


def wait_until(condition: Callable[[], T], timeout: Any = 60) -> T:
    """Gives the condition's first true value. For what has no position to wait on, such as a status."""
    deadline = time.monotonic() + times.seconds(timeout)
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise tick.Timeout(f"the condition was still {value!r} after {times.seconds(timeout):g} s")
        time.sleep(0.01)
    return value
