"""Ticks at rest: the historical database, its queries and the analytics kernels."""

from hdb.checks import check
from hdb.database import Database
from hdb.kernels import Parted, asof_join, bars, contains, find, markouts, quote_stats, window_join
from hdb.loading.reading import read
from hdb.queries.snapshot import Snapshot
from hdb.queries.sources import Mount
from hdb.queries.table import LiveRows
from hdb.sql.limits import SqlLimits

QUERIES = (
    "tables",
    "schema",
    "dates",
    "describe",
    "select",
    "last",
    "asof_join",
    "window_join",
    "markouts",
    "bars",
    "quote_stats",
    "contains",
    "find",
)
"""The methods of a snapshot that a remote client may call."""

__all__ = [
    "QUERIES",
    "Database",
    "LiveRows",
    "Mount",
    "Parted",
    "Snapshot",
    "SqlLimits",
    "asof_join",
    "bars",
    "check",
    "contains",
    "find",
    "markouts",
    "quote_stats",
    "read",
    "window_join",
]
