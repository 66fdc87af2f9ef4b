"""The other engines. Each loads Arrow tables into its own best form, which is not timed, and runs a query."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from hdb.kernels.runtime.pool import threads

Tables = dict[str, pa.Table]
Runner = Iterator[Callable[[Any], Any]]


@contextlib.contextmanager
def polars(tables: Tables, engine: str = "in-memory") -> Runner:
    import polars as pl

    frames = SimpleNamespace(**{name: pl.from_arrow(table).lazy() for name, table in tables.items()})
    yield lambda query: query(pl, frames).collect(engine=engine)


@contextlib.contextmanager
def pandas(tables: Tables) -> Runner:
    import pandas as pd

    frames = SimpleNamespace(**{name: table.to_pandas(split_blocks=True) for name, table in tables.items()})
    yield lambda query: query(pd, frames)


@contextlib.contextmanager
def duckdb(tables: Tables) -> Runner:
    import duckdb

    with duckdb.connect(config={"threads": threads()}) as connection:
        connection.execute("set enable_progress_bar = false")
        for name, table in tables.items():
            connection.register("source", _with_integer_times(table))
            columns = "*"
            if "sym" in table.column_names:
                connection.register("symbols", pa.table({"sym": table["sym"].chunk(0).dictionary}))
                connection.execute("create type if not exists symbol as enum (select sym from symbols)")
                columns = "* replace (sym::symbol as sym)"
            connection.execute(f"create table {name} as select {columns} from source")
        yield lambda query: connection.sql(query).to_arrow_table()


@contextlib.contextmanager
def clickhouse(tables: Tables) -> Runner:
    from chdb.session import Session

    with Session() as session:
        session.query(f"set max_threads = {threads()}, join_use_nulls = 1")
        for name, table in tables.items():
            types = {"time": "Int64", "size": "Int64", "sym": "LowCardinality(String)", "text": "String"}
            columns = ", ".join(f"{column} {types.get(column, 'Float64')}" for column in table.column_names)
            session.query(f"create or replace table {name} ({columns}) engine = Memory")
            source = _with_integer_times(table)  # noqa: F841 - ClickHouse finds it by name
            session.query(f"insert into {name} select * from Python(source)")
        yield lambda query: session.query(query, "ArrowTable")


@contextlib.contextmanager
def rayforce(tables: Tables) -> Runner:
    import rayforce as rf

    frames = SimpleNamespace(**{name: to_rayforce(table) for name, table in tables.items()})

    def answer(query: Any) -> Any:
        result = query(rf, frames)
        return result.execute() if hasattr(result, "execute") else result

    yield answer


def to_rayforce(table: pa.Table) -> Any:
    import rayforce as rf

    columns = {}
    for name, column in zip(table.column_names, _with_integer_times(table).columns, strict=True):
        if name == "sym":
            symbols = column.dictionary_encode().combine_chunks()
            names = rf.Vector(symbols.dictionary.to_pylist(), ray_type=rf.Symbol)
            indices = rf.Vector.from_numpy(symbols.indices.to_numpy().astype("i8"))
            columns[name] = rf.Expression(rf.Operation.AT, names, indices).execute()
        else:
            columns[name] = rf.Vector.from_numpy(column.to_numpy())
    return rf.Table(columns)


def _with_integer_times(table: pa.Table) -> pa.Table:
    if "time" not in table.column_names:
        return table
    return table.set_column(table.column_names.index("time"), "time", table["time"].cast(pa.int64()))


ENGINES: dict[str, Callable[[Tables], Any]] = {
    "polars": polars,
    "polars streaming": lambda tables: polars(tables, "streaming"),
    "pandas": pandas,
    "DuckDB": duckdb,
    "ClickHouse": clickhouse,
    "Rayforce": rayforce,
}
