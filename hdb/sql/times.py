"""Nanosecond times in a query, which DuckDB neither keeps in a literal nor pushes down to a scan."""

from __future__ import annotations

import copy
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import duckdb

from hdb.sql.syntax import Node, Statement, alias_of, conjuncts, of_type, parse, unparse, walk

_FINER_THAN_MICROSECONDS = re.compile(r":\d\d\.\d{6}0*[1-9]")
_MICROSECOND_TYPES = {"timestamp", "datetime", "timestamptz", "timestamp with time zone"}
_STEADY_FUNCTIONS = re.compile(r"[-+*]|to_\w+|trunc|timezone|now|today|make_(date|timestamp\w*)|date_trunc")
# For `time <op> value`: whether the value is the least time wanted, and whether it is the greatest.
_BOUNDS = {
    "COMPARE_EQUAL": (True, True),
    "COMPARE_GREATERTHAN": (True, False),
    "COMPARE_GREATERTHANOREQUALTO": (True, False),
    "COMPARE_LESSTHAN": (False, True),
    "COMPARE_LESSTHANOREQUALTO": (False, True),
}


class TimeBounds(NamedTuple):
    """`query` gives, for each of `ends`, a time in nanoseconds. Its parameters are named `p<name>`."""

    query: str
    parameters: set[str]
    ends: list[tuple[str, bool, bool]]  # a table; is the time a least one; is it a greatest one


def keep_nanoseconds(statement: Statement) -> bool:
    """Retype literals such as TIMESTAMP '... 09:30:00.123456789'. Returns whether there was one."""
    found = False
    for cast in statement.of_type("OPERATOR_CAST"):
        kind, text = cast.get("type_expr", {}), cast["child"].get("literal", {}).get("text", "")
        if kind.get("type_name", "").lower() in _MICROSECOND_TYPES and _FINER_THAN_MICROSECONDS.search(text):
            kind.update(type_name="timestamptz_ns", qualified_name={"path": ["timestamptz_ns"]})
            found = True
    return found


def time_bounds(
    connection: duckdb.DuckDBPyConnection, statement: Statement, timed: Collection[str]
) -> TimeBounds | None:
    """What WHERE clauses say of the times of the `timed` tables that the query names just once."""
    mentions = Counter(table["table_name"].lower() for table in statement.of_type("BASE_TABLE"))
    ends, values = [], []
    for select in statement.of_type("SELECT_NODE"):
        for table in () if select["sample"] else _filterable(select["from_table"]):
            name = table["table_name"].lower()
            if name in timed and mentions[name] == 1:
                for column, value, sides in _comparisons(select["where_clause"]):
                    names = [part.lower() for part in column.get("column_names", ())]
                    if names in (["time"], [alias_of(table).lower(), "time"]) and _is_steady(value):
                        ends.append((name, *sides))
                        values.append(copy.deepcopy(value))
    if not ends:
        return None
    parameters = set()
    for parameter in of_type(values, "VALUE_PARAMETER"):
        parameters.add(parameter["identifier"])
        parameter["identifier"] = f"p{parameter['identifier']}"
    query = parse(connection, "SELECT " + ", ".join(["epoch_ns(NULL::TIMESTAMPTZ_NS)"] * len(ends)))
    for cast, value in zip(query.of_type("OPERATOR_CAST"), values, strict=True):
        cast["child"] = value
    return TimeBounds(unparse(connection, query.tree), parameters, ends)


def _filterable(table: Node) -> Iterator[Node]:
    """The tables whose rows may be filtered before the joins with the same result as after."""
    if table["sample"] or table.get("column_name_alias"):
        return
    if table["type"] == "BASE_TABLE":
        yield table
    elif table["type"] == "JOIN" and table["ref_type"] in ("REGULAR", "NATURAL", "CROSS", "ASOF"):
        if table["join_type"] in ("INNER", "LEFT", "SEMI", "ANTI"):
            yield from _filterable(table["left"])
        if table["join_type"] == "INNER" and table["ref_type"] != "ASOF":
            yield from _filterable(table["right"])


def _comparisons(condition: Node | None) -> Iterator[tuple[Node, Node, tuple[bool, bool]]]:
    for term in conjuncts(condition):
        if term["type"] == "COMPARE_BETWEEN":
            yield term["input"], term["lower"], (True, False)
            yield term["input"], term["upper"], (False, True)
        elif term["type"] in _BOUNDS:
            is_least, is_greatest = _BOUNDS[term["type"]]
            yield term["left"], term["right"], (is_least, is_greatest)
            yield term["right"], term["left"], (is_greatest, is_least)


def _is_steady(value: Node) -> bool:
    """Whether an expression has one value throughout a transaction."""
    return all(
        node["class"] in ("CONSTANT", "PARAMETER", "CAST", "TYPE")
        or (node["class"] == "FUNCTION" and _STEADY_FUNCTIONS.fullmatch(node["function_name"].lower()))
        for node in walk(value)
        if "class" in node
    )
