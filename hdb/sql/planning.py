"""From a user's text to the query that runs, or to a refusal."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

import duckdb
import pyarrow as pa

from hdb.sql.syntax import Statement, parse, reads_only_dates, unparse
from hdb.sql.ties import settle_ties
from hdb.sql.times import TimeBounds, keep_nanoseconds, time_bounds
from hdb.storage.piece import is_timed
from tick.errors import DataError, NotAuthorised

MAX_CHARACTERS = 1 << 20
_SAFE_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "json_each", "json_tree"}
# One call of these makes a value of any size, and DuckDB's memory limit does not count it.
_INFLATING_FUNCTIONS = {
    *("repeat", "range", "generate_series", "list_resize", "array_resize", "equi_width_bins"),
    *("lpad", "rpad", "printf", "format", "bitstring", "bitstring_agg"),
}
_SETTING_FUNCTIONS = {"current_setting", "getvariable", "write_log", "json_serialize_plan", "sleep_ms"}
_SETTING_VIEWS = {"pg_settings", "duckdb_logs"}
_LISTING_WORDS = {"show", "information_schema", "duckdb_views", "duckdb_columns"}
_READ_ONLY = "SQL only reads: give one SELECT. To change tables, use save, update, delete or remove"


class Plan(NamedTuple):
    text: str
    bounds: TimeBounds | None = None
    only_counts: bool = False  # it needs no more of its table than how many rows each date has


class Query:
    """A user's text, checked. It names no table outside `tables` (in lower case), unless that is None."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, text: str, restricted: bool) -> None:
        if len(text) > MAX_CHARACTERS:
            raise DataError(f"the query has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
        kinds = [statement.type.name for statement in connection.extract_statements(text)]
        self._connection, self._text = connection, text
        self._planned: tuple[Mapping[str, pa.Schema], Plan] | None = None
        self.is_select = kinds == ["SELECT"]
        self._words = words = set(re.findall(r"\w+", text.lower()))
        self.tables = None if words & _LISTING_WORDS else words
        # Getting the tree takes as long as a small query does, and most have nothing to rewrite.
        self._rewrites = self.is_select and bool(words & {"asof", "time"} or re.search(r"\.\d{7}", text))
        # A PIVOT that finds its own columns is several statements to DuckDB.
        if not self.is_select and (restricted or kinds not in (["EXPLAIN"], ["MULTI"])):
            raise (NotAuthorised if restricted else DataError)(_READ_ONLY)
        if kinds == ["MULTI"] and "asof" in words:
            raise DataError("a PIVOT over an ASOF JOIN must list its values, as in ON sym IN ('A', 'B')")
        if restricted:
            _refuse_unsafe(parse(connection, text))

    def plan(self, schemas: Mapping[str, pa.Schema]) -> Plan:
        """`schemas` has, by lower-case name, our tables that the query names."""
        if not self._planned or self._planned[0] != schemas:
            self._planned = schemas, self._plan(schemas)
        return self._planned[1]

    def _plan(self, schemas: Mapping[str, pa.Schema]) -> Plan:
        connection = self._connection
        if not self._rewrites:
            columns = {name.lower() for schema in schemas.values() for name in schema.names} - {"date"}
            may_count = self.is_select and "count" in self._words and self._words.isdisjoint(columns)
            return Plan(self._text, only_counts=may_count and reads_only_dates(parse(connection, self._text)))
        statement = parse(connection, self._text)
        ours = {name: schema for name, schema in schemas.items() if not statement.defines(name)}
        changed = keep_nanoseconds(statement)
        bounds = time_bounds(connection, statement, [name for name in ours if is_timed(ours[name])])
        changed |= settle_ties(connection, statement, {name: schema.names for name, schema in ours.items()})
        return Plan(unparse(connection, statement.tree) if changed else self._text, bounds)


def _refuse_unsafe(statement: Statement) -> None:
    if not statement.tree:
        raise NotAuthorised(_READ_ONLY)
    for table in statement.of_type("BASE_TABLE"):
        if table["table_name"].lower() in _SETTING_VIEWS:
            raise NotAuthorised(
                f"a remote query cannot read {table['table_name']}: settings are the server's"
            )
    tables = {id(table["function"]) for table in statement.of_type("TABLE_FUNCTION")}
    for function in [*statement.of_type("FUNCTION"), *statement.of_type("WINDOW_AGGREGATE")]:
        name = function["function_name"].lower()
        if id(function) in tables:
            allowed = name in _SAFE_TABLE_FUNCTIONS
        else:
            allowed = name not in _INFLATING_FUNCTIONS and name not in _SETTING_FUNCTIONS
        if not allowed:
            raise NotAuthorised(
                f"a remote query cannot call {name}(): files, settings and memory are the server's"
            )
