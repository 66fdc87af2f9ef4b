"""DuckDB's syntax tree: to and from text, and the walks over it."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import duckdb

from tick.errors import DataError

Node = dict[str, Any]
_COLUMNLESS = {
    *("CONSTANT", "PARAMETER", "CAST", "TYPE", "FUNCTION"),
    *("COMPARISON", "BETWEEN", "CONJUNCTION", "OPERATOR"),
}


class Statement:
    """A syntax tree, with its nodes listed by type, children first."""

    def __init__(self, serialised: str) -> None:
        self._nodes: dict[str, list[Node]] = defaultdict(list)
        self._cte_names: set[str] = set()
        try:
            document = json.loads(serialised, object_hook=self._note)
        except RecursionError:
            raise DataError("the query is nested too deeply") from None
        self.tree: Node = {} if document["error"] else next(iter(document["statements"]), {})

    def _note(self, node: Node) -> Node:
        if isinstance(kind := node.get("type"), str):
            self._nodes[kind].append(node)
        if "cte_map" in node:
            self._cte_names.update(entry["key"].lower() for entry in node["cte_map"]["map"])
        return node

    def of_type(self, kind: str) -> list[Node]:
        return self._nodes[kind]

    def defines(self, name: str) -> bool:
        """Whether a WITH anywhere gives this name to a subquery."""
        return name.lower() in self._cte_names


def parse(connection: duckdb.DuckDBPyConnection, text: str) -> Statement:
    """Its tree is empty unless the text is a plain SELECT."""
    return Statement(connection.execute("SELECT json_serialize_sql(?)", [text]).fetchall()[0][0])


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


def conjuncts(condition: Node | None) -> list[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [term for child in condition["children"] for term in conjuncts(child)]
    return [condition] if condition else []


def reads_only_dates(statement: Statement) -> bool:
    """Whether it is a query of one table that names no column but `date`, not even by `*` or by number."""
    select, tables = statement.tree.get("node", {}), statement.of_type("BASE_TABLE")
    if tables != [select.get("from_table")] or tables[0]["column_name_alias"] or select["cte_map"]["map"]:
        return False
    return all(
        node["class"] in _COLUMNLESS
        or (node["class"] == "COLUMN_REF" and node["column_names"][-1].lower() == "date")
        for node in walk(select)
        if "class" in node
    )


def alias_of(table: Node) -> str:
    return table.get("alias") or table.get("table_name", "")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
