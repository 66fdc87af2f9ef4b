"""DuckDB instances. Each runs one query at a time, with its own threads and memory, and is then reused."""

from __future__ import annotations

import os
import tempfile
import threading
from typing import Any

import duckdb
import pyarrow as pa

from hdb.kernels.runtime.pool import threads
from hdb.queries.table import Table
from hdb.sql.limits import SqlLimits
from hdb.sql.planning import Query
from hdb.sql.scan import Scan

_MOST_IDLE = 4
_REMEMBERED = 32
_idle: list[Engine] = []
_inherited: list[Engine] = []
_lock = threading.Lock()


class Engine:
    def __init__(self, limits: SqlLimits | None) -> None:
        self.limits = limits
        self.scans: dict[str, Scan] = {}
        self._queries: dict[str, Query] = {}
        config: dict[str, Any] = {
            "threads": threads(),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "arrow_large_buffer_size": True,
        }
        if limits:
            config |= {"temp_directory": "", "memory_limit": f"{limits.memory_bytes}B"}
        else:  # DuckDB's own choice is the working directory, for all to read
            self._spills = tempfile.TemporaryDirectory(prefix="tickplant-sql-")
            config["temp_directory"] = self._spills.name
        self.connection = duckdb.connect(config=config)
        self.connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
        if limits:
            self.connection.execute(
                "SET allowed_configs = ['max_execution_time'];"
                "SET enable_external_access = false; SET lock_configuration = true"
            )

    @classmethod
    def take(cls, limits: SqlLimits | None) -> Engine:
        memory_bytes = limits and limits.memory_bytes
        with _lock:
            fitting = [
                engine for engine in _idle if (engine.limits and engine.limits.memory_bytes) == memory_bytes
            ]
            if fitting:
                _idle.remove(fitting[-1])
        engine = fitting[-1] if fitting else cls(limits)
        engine.limits = limits
        if limits:  # a server gives each query what is left of its client's timeout
            engine.connection.execute(f"SET max_execution_time = {max(1, round(limits.seconds * 1000))}")
        return engine

    def give_back(self) -> None:
        for scan in self.scans.values():
            scan.release()
        with _lock:
            _idle.append(self)
            surplus, _idle[:] = _idle[:-_MOST_IDLE], _idle[-_MOST_IDLE:]
        for engine in surplus:
            engine.connection.close()

    def query(self, text: str) -> Query:
        if text not in self._queries:
            if len(self._queries) >= _REMEMBERED:
                self._queries.clear()
            self._queries[text] = Query(self.connection, text, self.limits is not None)
        return self._queries[text]

    def offer(self, tables: dict[str, tuple[Table, pa.Schema]]) -> None:
        """Make these the only tables that exist."""
        for name, scan in list(self.scans.items()):
            if name not in tables or tables[name][1] != scan.schema:
                self.connection.unregister(name)
                del self.scans[name]
        for name, (table, schema) in tables.items():
            scan = self.scans.get(name) or Scan(schema)
            scan.table = table
            if name not in self.scans:
                self.connection.register(name, scan)
                self.scans[name] = scan


def _forget_after_fork() -> None:
    """The parent's instances have no threads here, so they can be neither used nor closed."""
    global _lock
    _lock = threading.Lock()
    _inherited.extend(_idle)
    _idle.clear()


os.register_at_fork(after_in_child=_forget_after_fork)
