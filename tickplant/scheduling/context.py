"""What a script is given when the scheduler runs it."""

from __future__ import annotations

import datetime as dt
import functools
import json
import os
import threading
import zoneinfo
from collections.abc import Iterable, Sequence
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import hdb
    import rtp

VARIABLE = "TICKPLANT_JOB"
FORMAT = 1
MAX_SERVED_BYTES = 256 << 20
MAX_SERVED_TABLES = 100


class Job:
    """`session_open` and `session_close` are None on a date with no trading."""

    def __init__(self, facts: dict[str, Any]) -> None:
        zone = zoneinfo.ZoneInfo(facts["zone"])
        self._facts, self._sending = facts, threading.Lock()
        self.user: str = facts["user"]
        self.date = dt.date.fromisoformat(facts["date"])
        self.slot = dt.datetime.fromtimestamp(facts["slot"] // 10**9, zone)
        hours = [dt.datetime.fromtimestamp(time_ns // 10**9, zone) for time_ns in facts["session"] or ()]
        self.session_open: dt.datetime | None = hours[0] if hours else None
        self.session_close: dt.datetime | None = hours[1] if hours else None
        self.calendar: str = facts["calendar"]
        self.closures: list[str] = facts["closures"]

    @functools.cached_property
    def db(self) -> hdb.Database:
        """The user's own tables, and read-only beside them their mounts and the public tables."""
        facts = self._facts
        public = [self.rdb] if facts["rdb"] else readable(facts["public"])
        return virtual_database(facts["database"], [*public, *facts["mounts"]])

    @functools.cached_property
    def rdb(self) -> rtp.Client:
        """A query sent here runs beside the ticks, and only its answer travels."""
        import rtp
        from tick.errors import Error

        if not self._facts["rdb"]:
            raise Error("this job has no RDB: the scheduler knows of none, or the folder has no user.key")
        return rtp.connect(self._facts["rdb"])

    def serve(self, name: str, table: Any) -> None:
        """Offers the table as `USER_name` at the scheduler's address, for as long as the run lasts."""
        from hdb.writing.preparing import typed
        from tick.errors import DataError
        from tick.values.schema import check_name
        from tick.values.tables import to_arrow

        rows = typed(check_name(name, "table"), to_arrow(table), None, {"sym"})
        if rows.nbytes > MAX_SERVED_BYTES:
            raise DataError(f"table {name!r} is over the {MAX_SERVED_BYTES >> 20} MiB that a job may serve")
        self.send("table", name, rows)

    @functools.cached_property
    def _channel(self) -> Connection:
        return Connection(self._facts["channel"])

    def send(self, kind: str, name: str, content: Any) -> None:
        """Returns once the scheduler has it."""
        from rtp.queries import values

        with self._sending:
            self._channel.send_bytes(values.pack([kind, name, content]))
            self._channel.recv_bytes()


@functools.cache
def job() -> Job:
    """The run that this process belongs to."""
    facts = json.loads(os.environ.get(VARIABLE, "{}"))
    if facts.get("format") == FORMAT:
        return Job(facts)
    from tick.errors import Error

    if facts:
        raise Error("the scheduler is a newer Tickplant than this job's Python has")
    raise Error("this is not a job; run the script with `tickplant jobs run NAME`")


def readable(databases: Iterable[Any]) -> list[Any]:
    """Those that exist, and are this user's or share something."""
    from hdb.storage.catalog import OWN, SHARED

    return [path for path in databases if any(os.access(f"{path}/{name}", os.R_OK) for name in (OWN, SHARED))]


def virtual_database(path: Any, sources: Sequence[Any]) -> hdb.Database:
    import hdb
    from hdb.checks.results import TABLE

    mounts = []
    for source in sources:
        names = (source if hasattr(source, "tables") else hdb.Database(source)).tables()
        wanted = [name for name in names if name != TABLE]  # each database has its own results
        mounts.append(hdb.Mount(source, None if wanted == names else wanted))
    return hdb.Database(path, create=True, mounts=mounts)
