"""Every error that Tickplant raises."""

from __future__ import annotations

from typing import Any


class Error(Exception):
    """The base of all Tickplant errors."""


class DataError(Error, ValueError):
    """The caller's data or arguments are wrong. Nothing was changed."""


class Timeout(Error, TimeoutError):
    """A wait ran out."""


class Corrupt(Error):
    """A stored file is damaged."""


class Unreachable(Error, ConnectionError):
    """Nobody answers at an address."""


class NotAuthorised(Error, PermissionError):
    """The key is unknown, or lacks the right."""


class PositionLost(Error):
    """A position belongs to another log, was never synced, or has been deleted."""


class Halted(Error):
    """A process has stopped consuming, and says why."""


class Unacknowledged(Error):
    """A publisher ended with rows that the plant has not acknowledged.

    `rows` holds them as `(table, batch)` pairs, in the order they were published.
    """

    def __init__(self, message: str, rows: list[tuple[str, Any]] | None = None) -> None:
        super().__init__(message)
        self.rows = rows or []

    @property
    def count(self) -> int:
        return sum(len(batch) for _, batch in self.rows)


class Refused(Unacknowledged):
    """The plant refused a publisher. None of `rows` was logged."""


def describe(error: BaseException) -> dict[str, str]:
    """The form in which an error crosses a socket."""
    if isinstance(error, Error):
        ours = next(kind for kind in type(error).__mro__ if kind.__module__ == __name__)
        return {"error": ours.__name__, "message": str(error)}
    return {"error": "Error", "message": f"{type(error).__name__}: {error}"}


def revive(described: dict[str, Any]) -> Error:
    """The inverse of `describe`."""
    kind = globals().get(described["error"])
    return (kind if isinstance(kind, type) and issubclass(kind, Error) else Error)(described["message"])
