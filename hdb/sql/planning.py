"""From a user's text to the query that runs, or to a refusal."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

import duckdb
import pyarrow as pa

from hdb.sql.syntax import Node, cte_names, of_type, parse, unparse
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
_READ_ONLY = "SQL only reads: give one SELECT. To change tables, use save, update, delete or remove"


class Reading(NamedTuple):
    """What a query's text alone tells."""

    tables: frozenset[str] | None  # in lower case; None if it may read any
    is_select: bool


class Plan(NamedTuple):
    text: str
    bounds: TimeBounds | None


def read(connection: duckdb.DuckDBPyConnection, text: str, restricted: bool) -> Reading:
    if len(text) > MAX_CHARACTERS:
        raise DataError(f"the query has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    kinds = [statement.type.name for statement in connection.extract_statements(text)]
    tree = parse(connection, text) if kinds == ["SELECT"] else None
    if tree:
        if restricted:
            _refuse_unsafe(tree)
        return Reading(_mentioned(tree), True)
    # A PIVOT that finds its own columns is several statements to DuckDB.
    if restricted or kinds not in (["EXPLAIN"], ["MULTI"]):
        raise (NotAuthorised if restricted else DataError)(_READ_ONLY)
    if kinds == ["MULTI"] and re.search(r"\basof\b", text, re.IGNORECASE):
        raise DataError("a PIVOT over an ASOF JOIN must list its values, as in ON sym IN ('A', 'B')")
    return Reading(None, False)


def plan(connection: duckdb.DuckDBPyConnection, text: str, schemas: Mapping[str, pa.Schema]) -> Plan:
    """`schemas` has, by lower-case name, our tables that the query names."""
    tree = parse(connection, text)
    assert tree
    shadowed = cte_names(tree)
    ours = {name: schema for name, schema in schemas.items() if name not in shadowed}
    changed = keep_nanoseconds(tree)
    bounds = time_bounds(connection, tree, [name for name, schema in ours.items() if is_timed(schema)])
    changed |= settle_ties(connection, tree, {name: schema.names for name, schema in ours.items()})
    return Plan(unparse(connection, tree) if changed else text, bounds)


def _mentioned(tree: Node) -> frozenset[str] | None:
    tables = of_type(tree, "BASE_TABLE")
    functions = {
        table["function"].get("function_name", "").lower() for table in of_type(tree, "TABLE_FUNCTION")
    }
    about_tables = of_type(tree, "SHOW_REF") or any(table["schema_name"] for table in tables)
    if about_tables or functions & {"query", "query_table"}:
        return None
    return frozenset(table["table_name"].lower() for table in tables)


def _refuse_unsafe(tree: Node) -> None:
    for table in of_type(tree, "BASE_TABLE"):
        if table["table_name"].lower() in _SETTING_VIEWS:
            raise NotAuthorised(
                f"a remote query cannot read {table['table_name']}: settings are the server's"
            )
    tables = {id(table["function"]) for table in of_type(tree, "TABLE_FUNCTION")}
    for function in [*of_type(tree, "FUNCTION"), *of_type(tree, "WINDOW_AGGREGATE")]:
        name = function["function_name"].lower()
        if id(function) in tables:
            allowed = name in _SAFE_TABLE_FUNCTIONS
        else:
            allowed = name not in _INFLATING_FUNCTIONS and name not in _SETTING_FUNCTIONS
        if not allowed:
            raise NotAuthorised(
                f"a remote query cannot call {name}(): files, settings and memory are the server's"
            )
