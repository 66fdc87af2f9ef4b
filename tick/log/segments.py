"""A log as a row of segment files: appending, syncing, and finding a position."""

from __future__ import annotations

import bisect
import contextlib
from typing import Any, NamedTuple

from tick.errors import Halted, PositionLost
from tick.log.files import HEAD, SYNCED, SYNCED_BYTES, Files, Reader
from tick.record import layout

SEGMENT_BYTES = 128 << 20  # a restart reads the last segment whole
_LANDMARK_BYTES = 256 << 10
_RECENT_PLACES = 4_096
_SEGMENTS_WITH_LANDMARKS = 64


def write_all(files: Files, data: Any, offset: int) -> None:
    written = files.write(data, offset)
    while written < len(data):
        written += files.write(data[written:], offset + written)


class Place(NamedTuple):
    """Where a record starts."""

    position: int
    segment: int
    offset: int


class Segments:
    """Reads by position. There is no index on disk: places are learned by reading, a stretch at a time."""

    def __init__(self, files: Files | Reader) -> None:
        self.files = files
        self.segments = files.segments()
        self._recent: dict[int, Place] = {}
        self._landmarks: dict[int, list[Place]] = {}

    def locate(self, position: int) -> Place:
        """The nearest known record at or before a position."""
        number = bisect.bisect_right(self.segments, position) - 1
        if number < 0:
            raise PositionLost(f"position {position} has been deleted; the log starts at {self.segments[0]}")
        segment = self.segments[number]
        if (place := self._recent.get(position)) and place.segment == segment:
            return place
        landmarks = self._landmarks.get(segment) or [Place(segment, segment, 0)]
        return landmarks[bisect.bisect_left(landmarks, (position + 1,)) - 1]

    def learn(self, place: Place) -> None:
        if len(self._recent) >= _RECENT_PLACES:
            self._recent.clear()
        self._recent[place.position] = place
        landmarks = self._landmarks.get(place.segment)
        if landmarks is None:
            if len(self._landmarks) >= _SEGMENTS_WITH_LANDMARKS:
                del self._landmarks[next(iter(self._landmarks))]
            landmarks = self._landmarks[place.segment] = [Place(place.segment, place.segment, 0)]
        after = bisect.bisect_left(landmarks, place)
        if (
            place.offset - landmarks[after - 1].offset >= _LANDMARK_BYTES
            and place not in landmarks[after:][:1]
        ):
            landmarks.insert(after, place)

    def read(self, place: Place, limit_bytes: int) -> bytes:
        """The bytes from a place on: at least one whole record, if there is one."""
        data = self.files.read(place.segment, place.offset, limit_bytes)
        if len(data) == limit_bytes and limit_bytes < layout.header(data).size <= layout.MAX_RECORD_BYTES:
            return self.files.read(place.segment, place.offset, layout.header(data).size)
        return data


class Log(Segments):
    """The writer's side. `head` is the position after the last record; `synced` is on disk for certain."""

    files: Files

    def __init__(self, files: Files, head: int, size: int) -> None:
        super().__init__(files)
        self.head, self.size = head, size
        self.synced, self.synced_size = 0, size
        self.segment = self.segments[-1]
        self._counters = files.counters
        self._counters[HEAD] = head
        self._last: tuple[int, Any] = (-1, b"")
        self._landmark_due = 0

    def append(self, record: Any, span: int) -> None:
        """On OSError, such as a full disk, the log is as it was."""
        try:
            write_all(self.files, record, self.size)
        except OSError:
            self._cut_back(self.size)
            raise
        position = self.head
        self._counters[HEAD] = self.head = position + span
        self._last = (position, record)
        self.size += len(record)
        if self.size >= self._landmark_due:
            self._landmark_due = self.size + _LANDMARK_BYTES
            self.learn(self.end())

    def _cut_back(self, size: int) -> None:
        try:
            self.files.truncate(size)
        except OSError as error:
            raise Halted(f"cannot repair {self.files.describe(self.segment)}: {error}") from error

    def end(self) -> Place:
        return Place(self.head, self.segment, self.size)

    def last_record(self, position: int) -> Any:
        """The newest record, if it starts at `position`."""
        return self._last[1] if self._last[0] == position else None

    def read(self, place: Place, limit_bytes: int) -> bytes:
        if place.segment == self.segment and self.size - place.offset < limit_bytes:
            return self.files.read(place.segment, place.offset, self.size - place.offset)
        return super().read(place, limit_bytes)

    def sync(self) -> None:
        try:
            self.files.sync()
        except OSError as error:
            raise self.sync_failed(error) from error
        self.mark_synced(self.end())

    def mark_synced(self, end: Place) -> None:
        if end.position > self.synced:
            self._counters[SYNCED] = self.synced = end.position
            self._counters[SYNCED_BYTES] = self.synced_size = end.offset

    def sync_failed(self, error: OSError) -> Halted:
        """Drops what is unsynced: the page cache may still show it, and a restart would believe that."""
        with contextlib.suppress(OSError):
            self.files.truncate(self.synced_size)
        self._counters[HEAD] = self.synced
        return Halted(f"cannot sync {self.files.describe(self.segment)}: {error}; restart to recover")

    def begin_segment(self, checkpoint: bytes) -> None:
        self.sync()
        try:
            self.files.create(self.head, checkpoint)
            self.files.activate(self.head)
        except OSError as error:
            if self.head in self.files.segments():  # appending to the old one would now fork the log
                raise Halted(f"cannot open {self.files.describe(self.head)}: {error}") from error
            raise
        self.segments.append(self.head)
        self.segment, self.size, self._landmark_due = self.head, len(checkpoint), 0
        self._last = (self.head, checkpoint)
        self._counters[HEAD] = self.head = self.head + 1
        self.mark_synced(self.end())

    def delete_before(self, position: int) -> None:
        while len(self.segments) > 1 and self.segments[1] <= position:
            self.files.remove(self.segments[0])
            del self.segments[0]
