"""`db.dataset`: uploads that never overwrite, and queries with no look-ahead."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hdb.checks.calendar import TradingCalendar
from hdb.datasets import panel, securities
from hdb.datasets.definition import Definition, dataset_names, recall, remember
from hdb.datasets.intake import take_in
from hdb.datasets.polling import Arrival, arrivals
from hdb.datasets.revisions import STAMPS, Changes, History, compare
from hdb.datasets.stamping import known_time, moment, stamped
from hdb.kernels.columns.views import decoded
from hdb.loading import metrics
from hdb.loading.files import File, files_at, is_path, modified, without_secrets
from hdb.loading.options import Options, as_schema, folded
from hdb.loading.reading import Source
from hdb.queries.arguments import date_span
from hdb.queries.snapshot import Snapshot
from hdb.queries.sources import absolute
from hdb.writing.transaction import Transaction
from tick.errors import DataError
from tick.values.schema import TYPES, check_name, suggest, type_name
from tick.values.tables import to_arrow
from tick.values.times import nanoseconds

if TYPE_CHECKING:
    from hdb.database import Database

_MAX_PARTS = 32


class Upload(NamedTuple):
    """What an upload did with its rows. Those that no other field counts were known already."""

    received: int
    new: int
    changed: int
    withdrawn: int
    unmapped: int
    unmapped_assets: list[str]


class Dataset:
    """Made by `Database.dataset`. Its rows are in the tables `<name>` and `<name>_deltas`."""

    def __init__(
        self, db: Database, name: str, source: Any, settings: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        self._db, self.name = db, check_name(name, "dataset")
        self._deltas, self._meta, self._polled = (
            check_name(f"{name}_{end}", "table") for end in ("deltas", "meta", "source")
        )
        self._settings = _checked({key: value for key, value in settings.items() if value is not None})
        Options.of(options)
        self._options = dict(options)
        with db.snapshot() as snapshot:
            self._definition(snapshot)
        if source is not None:
            self.define(source)

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, {self._db!r})"

    def _definition(self, snapshot: Snapshot) -> Definition:
        """What is stored, under what this handle was given."""
        stored, names = recall(snapshot, self._meta), snapshot.names()
        if stored is None:
            if taken := [name for name in (self.name, self._deltas) if name in names]:
                raise DataError(f"table {taken[0]!r} is not a dataset; choose another name")
            if not {"date", "asset"} <= self._settings.keys():
                known = dataset_names(snapshot)
                raise DataError(
                    f"there is no dataset {self.name!r}{suggest(self.name, known)} "
                    f"(a new one needs date= and asset=)"
                )
        elif stored["known_at"] is not None:
            for key in ("date", "asset", "master"):
                if folded(str(self._settings.get(key, stored[key]))) != folded(str(stored[key])):
                    raise DataError(
                        f"dataset {self.name!r} was made with {key}={stored[key]!r}, which cannot change"
                    )
        options = (stored["options"] if stored else {}) | self._options
        options = {option: value for option, value in options.items() if value is not None}
        return Definition(**{**(stored or {}), **self._settings, "options": options})

    def define(self, source: Any = None) -> None:
        """Store this handle's settings, as an upload also does, and the `source` for `refresh`."""
        with self._db.transaction(lock=self.name) as transaction, self._db.snapshot() as snapshot:
            remember(transaction, self._meta, dataclasses.asdict(self._definition(snapshot)))
            if source is not None:
                if not is_path(source):
                    raise DataError(f"source is a folder or a URL, not {type(source).__name__}")
                url = os.fspath(source)
                state = recall(snapshot, self._polled) or {"seen": {}}
                remember(transaction, self._polled, state | {"url": url if "://" in url else absolute(url)})

    def upload(
        self,
        file_or_table: Any,
        known_at: Any = None,
        schema: Any = None,
        complete: bool | None = None,
        **options: Any,
    ) -> Upload:
        """Add what is new or changed, as known at `known_at`, or else now. `options` are those of `hdb.read`.

        A first upload with no `known_at` is history: each row became known `lag` after its date.
        A `complete` upload is the whole dataset, and withdraws the rows that it lacks.
        """
        name = without_secrets(os.fspath(file_or_table)) if is_path(file_or_table) else ""
        with metrics.recorded(self._db, self.name, name, self._deltas) as report:
            sources: Sequence[Source] = files_at(file_or_table) if name else [to_arrow(file_or_table)]
            report.source_last_updated = modified(file_or_table) if name else None
            with self._db.transaction(lock=self.name) as transaction:
                done = self._add(transaction, report, sources, known_at, schema, complete, options)
        return self._finished(done)

    def refresh(self) -> list[Upload]:
        """Upload the source's new and changed files, oldest first. A bad file holds back those after it."""
        done: list[Upload] = []
        with contextlib.ExitStack() as stack:  # the poll is a load of its own only if no file is
            report = stack.enter_context(metrics.recorded(self._db, self.name, "", self._deltas))
            with self._db.snapshot() as snapshot:
                state = self._source(snapshot)
            found = arrivals(state["url"])
            report.source_last_updated = max((each.modified for each in found if each.modified), default=None)
            for number, arrival in enumerate(each for each in found if _is_new(each, state)):
                if number:
                    stack.close()
                    report = stack.enter_context(
                        metrics.recorded(self._db, self.name, arrival.name, self._deltas)
                    )
                report.filenames, report.source_last_updated = arrival.name, arrival.modified
                if upload := self._take(arrival, report):
                    done.append(self._finished(upload))
        return done

    def _source(self, snapshot: Snapshot) -> dict[str, Any]:
        if (state := recall(snapshot, self._polled)) is None:
            raise DataError(f"dataset {self.name!r} has no source to refresh from; give it one with source=")
        return state

    def _take(self, arrival: Arrival, report: metrics.Load) -> Upload | None:
        with self._db.transaction(lock=self.name) as transaction, self._db.snapshot() as snapshot:
            state = self._source(snapshot)
            if not _is_new(arrival, state):  # another process took it meanwhile
                return None
            arrival.require_whole()
            done = self._add(transaction, report, arrival.files(), None, None, None, {})
            arrival.require_whole()  # a writer may have begun meanwhile
            state["seen"][arrival.name] = arrival.version
            remember(transaction, self._polled, state)
        return done

    def _add(
        self,
        transaction: Transaction,
        report: metrics.Load,
        sources: Sequence[Source],
        known_at: Any,
        schema: Any,
        complete: bool | None,
        options: Mapping[str, Any],
    ) -> Upload:
        report.bytes = sum(each.size_bytes if isinstance(each, File) else each.nbytes for each in sources)
        with self._db.snapshot() as snapshot:
            definition = self._definition(snapshot)
            history = None if definition.known_at is None else self._history(snapshot)
            mapped = securities.TABLE in snapshot.names() if definition.master is None else definition.master
            spells = snapshot.select(securities.TABLE) if mapped else None
        intake = take_in(sources, definition, history and _own_columns(history, definition), schema, options)
        report.rows_received = len(intake.rows)
        if not len(intake.rows):
            return Upload(0, 0, 0, 0, 0, [])
        when = known_time(known_at, definition, intake)
        rows = stamped(intake, spells, when, definition.lag if history is None and known_at is None else None)
        unmapped = rows.filter(rows["sid"].is_null())[intake.asset] if rows["sid"].null_count else pa.nulls(0)
        assets = sorted(map(str, decoded(unmapped).unique().to_pylist()))
        report.rows_unmapped = len(unmapped)
        if history is None and len(unmapped) == len(rows):
            raise DataError(
                f"the security master lists none of the assets ({', '.join(assets[:5])}) on their dates; "
                "load their histories, or if they are not securities, make the dataset with master=False"
            )
        rows = rows.filter(rows["sid"].is_valid()) if assets else rows
        complete = definition.complete if complete is None else complete
        earlier = history or History.of(rows[:0], rows[:0])
        if not complete and len(rows):
            first, last = pc.min_max(rows["asof_date"]).values()
            earlier = earlier.where(
                pc.and_(
                    pc.greater_equal(earlier.rows["asof_date"], first),
                    pc.less_equal(earlier.rows["asof_date"], last),
                )
            )
        changes = compare(earlier, rows, intake.values, intake.asset, when if complete else None)
        self._save(transaction, changes, history is None)
        settled = {"master": mapped, "known_at": pc.max(rows["timestamp"]).value if history is None else when}
        if history is None and schema is not None:
            settled["schema"] = {field.name: type_name(field.type) for field in intake.rows.schema}
        if history is None and options.get("rename"):
            settled["options"] = {**definition.options, "rename": dict(options["rename"])}
        remember(transaction, self._meta, dataclasses.asdict(definition) | settled)
        report.rows_added, report.delta_rows_added = len(changes.new), len(changes.deltas)
        changed = len(changes.deltas) - changes.returned - changes.withdrawn
        return Upload(
            len(intake.rows),
            len(changes.new) + changes.returned,
            changed,
            changes.withdrawn,
            len(unmapped),
            assets,
        )

    def _save(self, transaction: Transaction, changes: Changes, first: bool) -> None:
        for table, rows in ((self.name, changes.new), (self._deltas, changes.deltas)):
            if len(rows):
                transaction.save(table, rows, method="splayed", mode="append", force=True)
            elif first:
                transaction.create(table, rows.schema, "splayed")

    def _finished(self, done: Upload) -> Upload:
        with self._db.snapshot() as snapshot:
            tables = [name for name in (self.name, self._deltas) if name in snapshot.names()]
            crowded = [name for name in tables if len(snapshot.table(name).parts()) > _MAX_PARTS]
        for table in crowded:
            self._db.merge(table)
        if done.unmapped:
            shown = ", ".join(done.unmapped_assets[:10]) + ", ..." * (len(done.unmapped_assets) > 10)
            warnings.warn(
                f"dataset {self.name!r}: {done.unmapped:,} rows were left out, "
                f"as the security master does not list {shown} on their dates",
                stacklevel=3,
            )
        return done

    def _history(self, snapshot: Snapshot) -> History:
        if self._definition(snapshot).known_at is None:
            raise DataError(f"dataset {self.name!r} has no rows yet; upload some first")
        return History.of(snapshot.select(self.name), snapshot.select(self._deltas))

    def as_of(self, when: Any = None, zone: str | None = None) -> pa.Table:
        """What was known at `when` (default: now), by sid and date. A bare date is its midnight."""
        with self._db.snapshot() as snapshot:
            history = self._history(snapshot)
        if when is not None:
            history = history.where(
                pc.less_equal(history.rows["timestamp"], pa.scalar(moment(when, zone), TYPES["timestamp"]))
            )
        return history.standing()

    def deltas(self) -> pa.Table:
        """Every revision and withdrawal, in order of arrival."""
        with self._db.snapshot() as snapshot:
            self._history(snapshot)
            return snapshot.select(self._deltas)

    def panel(self, first: Any, last: Any) -> pa.Table:
        """A row for each trading day and security, with its latest value known before that day's open."""
        span = date_span((first, last))
        if not span.first or not span.last:
            raise DataError("a panel needs its first and last dates")
        with self._db.snapshot() as snapshot:
            history, calendar = self._history(snapshot), self._definition(snapshot).calendar
        return panel.panel(history, *panel.sessions(calendar, span.first, span.last))

    def share(self) -> None:
        """Let other users mount it. Its source, which may hold a password, stays private."""
        self._db.share(self.name, self._deltas, self._meta)

    def remove(self) -> None:
        """Drop the dataset, with all of its history."""
        with self._db.transaction(lock=self.name) as transaction:
            for table in {self.name, self._deltas, self._meta, self._polled}.intersection(self._db.tables()):
                transaction.remove(table)


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    for key, kind in (("date", str), ("asset", str), ("calendar", str), ("master", bool), ("complete", bool)):
        if not isinstance(settings.get(key, kind()), kind):
            raise DataError(f"{key} is {'a name' if kind is str else 'True or False'}, not {settings[key]!r}")
    if "lag" in settings:
        settings["lag"] = nanoseconds(settings["lag"])
        if not 0 <= settings["lag"] < nanoseconds("36500d") or 0 < settings["lag"] < nanoseconds("1s"):
            raise DataError("lag is how long after its date a row became known, written like '1d' or '18h'")
    if "schema" in settings:
        settings["schema"] = {field.name: type_name(field.type) for field in as_schema(settings["schema"])}
    if "calendar" in settings:
        TradingCalendar(settings["calendar"])
    return settings


def _is_new(arrival: Arrival, state: dict[str, Any]) -> bool:
    return not arrival.version or state["seen"].get(arrival.name) != arrival.version


def _own_columns(history: History, definition: Definition) -> pa.Schema:
    """The user's columns. Their date column may itself be asof_date."""
    renamed = definition.options.get("rename", {}).get(definition.date, definition.date)
    added = {*STAMPS.names} - ({"asof_date"} if folded(renamed) == "asofdate" else set())
    return pa.schema(field for field in history.rows.schema if field.name not in added)
