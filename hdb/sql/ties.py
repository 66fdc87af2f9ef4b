"""Makes ASOF JOIN settle ties as `hdb.asof_join` does.

Of right rows with equal keys and time, DuckDB takes any. So the right side is first cut to one such row:
the last to arrive when the join looks back, and the first when it looks forward.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import duckdb

from hdb.sql.syntax import Node, Statement, alias_of, conjuncts, of_type, parse, quoted
from tick.errors import DataError

NUMBERED = ":numbered"  # after a table's name: that table with the columns of ARRIVAL too
ARRIVAL = ("tickplant:date", "tickplant:seq")
_LOOKS_BACK = {
    "COMPARE_GREATERTHAN": True,
    "COMPARE_GREATERTHANOREQUALTO": True,
    "COMPARE_LESSTHAN": False,
    "COMPARE_LESSTHANOREQUALTO": False,
}


def settle_ties(
    connection: duckdb.DuckDBPyConnection, statement: Statement, tables: Mapping[str, Sequence[str]]
) -> bool:
    """Rewrite every ASOF join. `tables` has our tables' columns. Returns whether there was one."""
    joins = [join for join in statement.of_type("JOIN") if join["ref_type"] == "ASOF"]
    for join in joins:
        right = join["right"]
        if join["join_type"] in ("RIGHT", "FULL", "OUTER") or right["type"] == "JOIN":
            raise DataError("write ASOF JOIN or ASOF LEFT JOIN, with one table or subquery on the right")
        plain = right["type"] == "BASE_TABLE" and not (right["column_name_alias"] or right["sample"])
        columns = tables.get(right["table_name"].lower()) if plain else None
        known = columns and {name.lower() for name in columns}
        keys, looks_back = _condition(join, alias_of(right).lower(), known or None)
        order = " DESC" if looks_back else ""
        if known:
            text = _one_of_each_stored(right["table_name"], sorted(keys & known), "sym" in known, order)
        else:
            text = _one_of_each(sorted(keys), order)
        wrapper = parse(connection, f"FROM ({text}) AS {quoted(alias_of(right) or 'unnamed_subquery')}")
        join["right"] = wrapper.tree["node"]["from_table"]
        if not known:
            [placeholder] = wrapper.of_type("BASE_TABLE")
            placeholder.clear()
            placeholder.update(right)
    return bool(joins)


def _condition(join: Node, alias: str, known: set[str] | None) -> tuple[set[str], bool]:
    """The names in the condition that may be the right side's, and whether the join looks back."""
    if join["using_columns"]:
        return {name.lower() for name in join["using_columns"]}, True

    def is_right(reference: Node) -> bool | None:
        *qualifiers, name = (part.lower() for part in reference["column_names"])
        return qualifiers[-1] == alias if qualifiers else None if known is None else name in known

    references = of_type(join["condition"], "COLUMN_REF")
    keys = {column["column_names"][-1].lower() for column in references if is_right(column) is not False}
    for term in conjuncts(join["condition"]):
        if term["type"] in _LOOKS_BACK:
            first, second = (
                {is_right(c) for c in of_type(term[side], "COLUMN_REF")} for side in ("left", "right")
            )
            if len(first) == len(second) == 1 and first != second:
                return keys, _LOOKS_BACK[term["type"]] == (second == {True} or first == {False})
    raise DataError("an ASOF JOIN needs USING, or a comparison that names its tables, as in t.time >= q.time")


def _one_of_each_stored(table: str, keys: list[str], has_symbols: bool, order: str) -> str:
    """Filters on the keys pass through this window, down to the parts."""
    date, seq = map(quoted, ARRIVAL)
    arrival = [date, "sym", seq] if has_symbols and "sym" not in keys else [date, seq]
    return f"""
        SELECT * EXCLUDE ({date}, {seq}) FROM {quoted(table.lower() + NUMBERED)}
        QUALIFY 1 = row_number() OVER (
            PARTITION BY {", ".join(map(quoted, keys)) or "NULL"}
            ORDER BY {", ".join(column + order for column in arrival)}
        )"""


def _one_of_each(keys: list[str], order: str) -> str:
    """For a subquery, whose columns only DuckDB knows, and whose rows arrive in its own order."""
    names = ", ".join("'" + key.replace("'", "''") + "'" for key in keys)
    return f"""
        SELECT * EXCLUDE ("tickplant:key", "tickplant:row") FROM (
            SELECT *, row(*COLUMNS(lambda name: lower(name) IN ({names}))) AS "tickplant:key",
                row_number() OVER () AS "tickplant:row"
            FROM placeholder
        )
        QUALIFY 1 = row_number() OVER (PARTITION BY "tickplant:key" ORDER BY "tickplant:row"{order})"""
