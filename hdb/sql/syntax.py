"""DuckDB's syntax tree: to and from text, and the walks over it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import duckdb

from tick.errors import DataError

Node = dict[str, Any]


def parse(connection: duckdb.DuckDBPyConnection, text: str) -> Node | None:
    """The tree of one statement, or None unless it is a plain SELECT."""
    [(serialised,)] = connection.execute("SELECT json_serialize_sql(?)", [text]).fetchall()
    try:
        tree = json.loads(serialised)
    except RecursionError:
        raise DataError("the query is nested too deeply") from None
    return None if tree["error"] else tree["statements"][0]


def unparse(connection: duckdb.DuckDBPyConnection, statement: Node) -> str:
    tree = json.dumps({"error": False, "statements": [statement]})
    return connection.execute("SELECT json_deserialize_sql(?)", [tree]).fetchall()[0][0]


def walk(tree: Any) -> Iterator[Node]:
    """Every node, parents first."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending.extend(node.values())
        elif isinstance(node, list):
            pending.extend(node)


def of_type(tree: Any, kind: str) -> list[Node]:
    return [node for node in walk(tree) if node.get("type") == kind]


def cte_names(tree: Node) -> set[str]:
    names = {entry["key"] for node in walk(tree) if "cte_map" in node for entry in node["cte_map"]["map"]}
    return {name.lower() for name in names}


def conjuncts(condition: Node | None) -> list[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [term for child in condition["children"] for term in conjuncts(child)]
    return [condition] if condition else []


def alias_of(table: Node) -> str:
    return table.get("alias") or table.get("table_name", "")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
