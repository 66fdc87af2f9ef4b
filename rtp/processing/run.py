"""One run of a processor as a state machine: replay silently, then commit output with the input it covers.

Each commit also says where batches were cut, which were skipped, and which code ran. A run first reads
those notes, then the input, so that the replay makes the very calls that built the state before.
"""

from __future__ import annotations

import array
import bisect
import itertools
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rtp.processing.checkpoints import Checkpoints
from rtp.processing.engine import Engine, Output
from rtp.queries.code import Code, version_of
from tick.client.cursor import Cursor
from tick.client.outbox import Outbox
from tick.client.publisher import RECORD_BYTES
from tick.errors import Halted
from tick.record import decode, layout
from tick.record.draft import Draft
from tick.record.tables import Tables
from tick.values.batch import Batch
from tick.values.position import Position

KEPT_TRACEBACKS = 10
_LONGEST_BATCH = layout.MAX_RECORD_BYTES // 8  # in positions


class Rebuild(Exception):
    """The state cannot be trusted, or lacks a date: commit, then start a new run."""

    def __init__(self, date: int | None, old_code_failure: str | None = None) -> None:
        self.date, self.old_code_failure = date, old_code_failure


def notes_request(source: int) -> dict[str, Any]:
    return {"kinds": layout.DERIVED, "notes_of": source}


def first_request(outbox: Outbox, date: int | None = None) -> tuple[dict[str, Any], str]:
    """What a run's cursor subscribes to first, and from where. `date` is a closed one to take up again."""
    welcome = outbox.welcome
    since = welcome["mark"][1] if date is None else min(welcome["mark"][1], dict(welcome["days"])[date])
    return notes_request(outbox.source), str(Position(outbox.log, welcome["epoch"], since))


class Run:
    """`skipped` maps a position to its traceback. It outlives the run, for failures that a replay meets.

    `old_code` has the dumps of earlier code, each loaded only if the replay reaches a call that it made.
    """

    def __init__(
        self,
        name: str,
        engine: Engine,
        outbox: Outbox,
        cursor: Cursor,
        checkpoints: Checkpoints,
        skipped: dict[int, str] | None,
        reopened: int | None = None,
        old_code: Iterable[bytes] = (),
    ) -> None:
        self._name, self.engine, self._outbox, self._cursor = name, engine, outbox, cursor
        self._checkpoints, self._skipped, self._reopened = checkpoints, skipped, reopened
        self.covered, self._since = outbox.welcome["mark"]  # of the last commit
        self._replay_until, self._notes_until = self.covered, outbox.welcome["head"]
        self._starts: dict[int, int] = dict(outbox.welcome["days"])
        self._origin = self.processed = cursor.position
        self._first_date = max(date for date, start in self._starts.items() if start <= self._origin)
        self._old_cuts, self._old_skips = array.array("q"), set(skipped or ())
        self._code = engine.code
        self._dumps = {version_of(dumped): dumped for dumped in old_code}
        self._loaded = {engine.code.version: engine.code}
        self._old_versions: deque[tuple[int, int]] = deque()  # each after the position that it ran up to
        self._uncut: list[tuple[int, str, Batch]] = []  # the start of a replayed batch
        self._draft, self._draft_date = Draft(), self._first_date
        self._cuts, self._skips = array.array("q"), list[int]()
        self._must_commit = False
        self._known = self._wanted = Tables()
        self.reading_notes = True
        self.rows = 0
        if self._origin not in self._starts.values():
            if engine.resets:  # it was reset="never" before
                self._origin = self.processed = self._starts[self._first_date]
            else:
                engine.lasting_state, engine.days = checkpoints.load(self._origin)
        if self._origin >= self.covered:
            self._read_input()

    @property
    def is_replaying(self) -> bool:
        return self.reading_notes or self.processed < self._replay_until

    def _is_silent(self, end: int) -> bool:
        return end <= self._replay_until

    def _read_input(self) -> None:
        self.reading_notes = False
        names = self.engine.subscriptions
        # With no subscriptions it takes every feed, but no processor's rows, which could be its own.
        kinds = layout.ROWS | layout.CLOCK | layout.DAY | (0 if names is None else layout.DERIVED)
        self._cursor.restart(str(self._cursor.at(self._origin)), {"kinds": kinds, "tables": names})

    def use(self, code: Code) -> None:
        """From the next call on."""
        if code is not self._code and not self.is_replaying and self.processed > self.covered:
            self._must_commit = True
            self.commit()
        self._code = code

    def _code_at(self, end: int) -> Code:
        old = self._old_versions
        while old and old[0][0] < end:
            old.popleft()
        if not old or (version := old[0][1]) == self._code.version:
            return self._code
        if version in self._dumps and version not in self._loaded:
            try:  # its libraries would go over the newest code's
                self._loaded[version] = Code.load(self._dumps[version], with_libraries=False)
            except Exception as error:
                raise Rebuild(self._reopened, self._failure(error, end)) from None
        return self._loaded.get(version, self._code)

    def apply(self, end: int, records: memoryview) -> None:
        """Raises Halted or Rebuild at a batch that fails. What came before it can still be committed."""
        if self.reading_notes:
            self._note_cuts(end, records)
            return
        for record in layout.split(records):
            header = layout.header(record)
            if header.kind & (layout.CLOCK | layout.DAY):
                self._replay_uncut()
                self._on_event(header, layout.note(record))
                self.processed = header.end
            else:
                self._on_rows(header.date, decode.sections(record, self._tables(), header))
        if end >= self._replay_until:
            self._replay_uncut()
        self.processed = end

    def _note_cuts(self, end: int, records: memoryview) -> None:
        for record in layout.split(records):
            note = layout.note(record)
            self._old_cuts.frombytes(note["cuts"])
            self._old_skips.update(note["skips"])
            if self._old_versions and self._old_versions[-1][1] == note["code"]:
                self._old_versions.pop()
            self._old_versions.append((note["mark"][0], note["code"]))
        if end >= self._notes_until:
            self._read_input()

    def _tables(self) -> Tables:
        if self._cursor.tables is not self._known:
            self._known = self._cursor.tables
            self._wanted = self._known.only(self.engine.subscriptions)
        return self._wanted

    def _on_rows(self, date: int, sections: list[decode.Section]) -> None:
        ends: dict[decode.Section, np.ndarray] = {}
        for section, start, stop, end in decode.runs(sections):
            if self.processed < self._replay_until:
                if section not in ends:
                    ends[section] = section.ends()
                start = self._replay(date, section, ends[section], start, stop)
            if start < stop:
                self._replay_uncut()
                self._on_batch(date, section.table.name, section.cut(start, stop), end)

    def _replay(self, date: int, section: decode.Section, ends: np.ndarray, start: int, stop: int) -> int:
        """Replays a stretch's covered rows in their old batches, and gives the first row not covered."""
        stop = min(stop, int(ends.searchsorted(self._replay_until, "right")))
        if self._uncut and self._uncut[0][:2] != (date, section.table.name):
            self._replay_uncut()
        while start < stop:
            number = bisect.bisect_left(self._old_cuts, ends[start])
            cut = self._old_cuts[number] if number < len(self._old_cuts) else self._replay_until
            until = min(stop, int(ends.searchsorted(cut, "right")))
            self._uncut.append((date, section.table.name, section.cut(start, until)))
            start, self.processed = until, int(ends[until - 1])
            if not 0 < cut - self.processed < _LONGEST_BATCH:
                self._replay_uncut()
        return start

    def _replay_uncut(self) -> None:
        if self._uncut:
            (date, table, _), pieces, self._uncut = self._uncut[0], self._uncut, []
            self._on_batch(date, table, Batch.concat([piece for _, _, piece in pieces]), self.processed)

    def _is_gone(self, date: int) -> bool:
        return date < self._first_date and date not in self.engine.days and self.engine.resets

    def _on_batch(self, date: int, table: str, batch: Batch, end: int) -> None:
        replaying = self._is_silent(end)
        if self._is_gone(date):
            if not replaying:  # a straggler, whose date's state is gone
                raise Rebuild(date)
        else:
            self._call(date, end, lambda: self.engine.on_batch(date, table, batch, replaying), is_batch=True)
        self.rows += len(batch)
        self.processed = end

    def _on_event(self, header: layout.Header, note: Any) -> None:
        engine, end = self.engine, header.end
        replaying = self._is_silent(end)
        if header.kind == layout.CLOCK:
            self._call(header.date, end, lambda: engine.on_clock(header.date, header.time, replaying))
            engine.set_clock(header.date, header.time)  # also if its timers were skipped
        elif note["op"] == "roll":
            engine.set_clock(note["date"], note["ends"])
            self._starts[note["next"]] = end
            self._must_commit = self._must_commit or not replaying
        elif note["op"] == "close" or (note["op"] == "end" and self._name in note["names"]):
            date = note["date"]
            if date in engine.days:
                self._call(date, end, lambda: engine.on_end(date, replaying))
                engine.days[date].ended = True
            if note["op"] == "close":
                self._close(date, end)
            self._must_commit = self._must_commit or not replaying  # which tells the plant that it has passed

    def _close(self, date: int, end: int) -> None:
        engine = self.engine
        with engine.guard:
            kept = {self._reopened} if end <= self._replay_until else set()
            engine.days = {
                number: day for number, day in engine.days.items() if number > date or number in kept
            }
        self._first_date = max(self._first_date, min(number for number in self._starts if number > date))
        if end <= self._replay_until:
            return
        if engine.resets:
            self._since = max(self._since, self._starts[self._first_date])
            return
        if not self._outbox.kept_bytes and not self._must_commit:
            self._checkpoints.delete_before(self._since)
        self._checkpoints.save(end, (engine.lasting_state, engine.days))
        self._since = end

    def _call(self, date: int, end: int, call: Callable[[], Output], is_batch: bool = False) -> None:
        live = end > self._replay_until
        if end in self._old_skips and not live:
            return
        if (
            live
            and len(self._draft)
            and (date != self._draft_date or self._draft.column_bytes >= RECORD_BYTES)
        ):
            self.commit()
        failed, self.engine.code = False, self._code_at(end)
        try:
            output = call()
        except BaseException as error:  # exit() too
            if self.engine.code is not self._code:  # as when a file that it read is gone
                raise Rebuild(self._reopened, self._failure(error, end)) from None
            self._on_failure(error, end)
            output, failed = [], True
        if live:
            self._keep(date, output)
            self._cuts.extend([end] * is_batch)
            self._skips.extend([end] * failed)
            self.processed = end
        if failed and self.engine.touched:
            raise Rebuild(self._reopened)

    def _failure(self, error: BaseException, end: int) -> str:
        return f"failed at position {self._cursor.at(end)}: {''.join(traceback.format_exception(error))}"

    def _on_failure(self, error: BaseException, end: int) -> None:
        cause = f"processor {self._name!r} {self._failure(error, end)}"
        if self._skipped is None:
            raise Halted(cause)
        self._skipped[end] = cause
        for older in itertools.islice(reversed(self._skipped), KEPT_TRACEBACKS, KEPT_TRACEBACKS + 1):
            self._skipped[older] = ""

    def _keep(self, date: int, output: Output) -> None:
        lanes = self._draft.lanes
        if any(lanes[e.table.name].encoder is not e for e, _ in output if e.table.name in lanes):
            self.commit()  # a table has gained a column
        for encoder, columns in output:
            lane = self._draft.lanes.get(encoder.table.name)
            if lane is None or lane.encoder is not encoder:
                lane = self._draft.open_lane(encoder)
            self._draft.add(lane, columns)
            self._draft_date = date

    @property
    def has_output(self) -> bool:
        return bool(len(self._draft) or self._must_commit or self._skips)

    def commit(self) -> None:
        """Hands the outbox everything up to `processed` as one record."""
        if not (self.has_output or self._cuts):
            return
        note = {
            "from": self.covered,
            "mark": [self.processed, self._since],
            "epoch": self._cursor.epoch,
            "cuts": self._cuts.tobytes(),
            "skips": self._skips,
            "code": self._code.version,
        }
        self._outbox.add_draft(layout.DERIVED, self._draft, note, self._draft_date)
        self.covered, self._cuts, self._skips, self._must_commit = self.processed, array.array("q"), [], False
