"""Runs one query on one snapshot."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from hdb.queries.namespace import Tables
from hdb.sql import planning
from hdb.sql.engine import Engine
from hdb.sql.limits import SqlLimits
from hdb.sql.scan import sql_schema
from hdb.sql.ties import NUMBERED
from hdb.sql.times import TimeBounds
from tick.errors import DataError, Error, NotAuthorised, Timeout
from tick.values.times import instant

_BATCH_ROWS = 1 << 17
_ROUNDING_NS = 1_000  # DuckDB may compare in microseconds; it tests the rows again anyway
_HUGEINT = pa.decimal128(38, 0)
Parameters = list[Any] | dict[str, Any] | None


def stream(tables: Tables, text: str, params: Any, limits: SqlLimits | None) -> pa.RecordBatchReader:
    if not isinstance(text, str):
        raise DataError(f"a query is text, not {type(text).__name__}")
    batches = _run(tables, text, _parameters(params), limits)
    return pa.RecordBatchReader.from_batches(next(batches), batches)


def _run(tables: Tables, text: str, params: Parameters, limits: SqlLimits | None) -> Iterator[Any]:
    """The result's schema, and then its batches."""
    engine = Engine.take(limits)
    connection, reusable = engine.connection, False
    try:
        with _our_errors(engine):
            query = engine.query(text)
            plan = _prepare(engine, tables, query)
            if plan.bounds:
                connection.begin()  # so that now() is the same in the bounds and in the query
                _narrow(engine, plan.bounds, params)
            with connection.sql(plan.text, params=params).to_arrow_reader(_BATCH_ROWS) as reader:
                schema = pa.schema(
                    [
                        field.with_type(pa.int64()) if field.type == _HUGEINT else field
                        for field in reader.schema
                    ]
                )
                yield schema
                size_bytes = 0
                for batch in reader:
                    size_bytes += batch.nbytes if limits else 0
                    if limits and size_bytes > limits.result_bytes:
                        raise DataError(
                            f"the result is over the limit of {limits.result_bytes:,} bytes; ask for less"
                        )
                    yield batch if schema == reader.schema else _narrowed(batch, schema)
            if plan.bounds:
                connection.rollback()
            reusable = query.is_select
    finally:
        if reusable:
            engine.give_back()
        else:
            connection.close()
            for scan in engine.scans.values():
                scan.release()


def _prepare(engine: Engine, tables: Tables, query: planning.Query) -> planning.Plan:
    """Plan the query, and offer DuckDB the tables that it names."""
    names = [name for name in tables.names() if query.tables is None or name.lower() in query.tables]
    found = {name.lower(): tables.table(name) for name in names}
    if len(found) < len(names):
        raise DataError(f"two of the tables {', '.join(names)} differ only by case; mount one with a prefix")
    schemas = {name: sql_schema(table) for name, table in found.items()}
    plan = query.plan(schemas)
    offered = {name: (table, schemas[name]) for name, table in found.items()}
    for name, table in found.items():
        if name + NUMBERED in plan.text:
            offered[name + NUMBERED] = table, sql_schema(table, numbered=True)
    engine.offer(offered)
    for scan in engine.scans.values():
        scan.only_counts = plan.only_counts
    return plan


def _narrow(engine: Engine, bounds: TimeBounds, params: Parameters) -> None:
    named = params if isinstance(params, dict) else dict(enumerate(params or (), 1))
    wanted = {name.lower() for name in bounds.parameters}
    values = {f"p{name}": value for name, value in named.items() if str(name).lower() in wanted}
    try:
        [times] = engine.connection.execute(bounds.query, values).fetchall()
    except duckdb.Error:  # the query itself will say what is wrong, if anything is
        engine.connection.rollback()
        engine.connection.begin()
        return
    for (name, is_least, is_greatest), time in zip(bounds.ends, times, strict=True):
        scan = engine.scans[name]
        least, most = scan.times
        if time is not None:
            scan.times = (
                max(least, time - _ROUNDING_NS) if is_least else least,
                min(most, time + _ROUNDING_NS) if is_greatest else most,
            )


def _narrowed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """DuckDB sums integers as 128 bits, which Arrow can only call decimals."""
    try:
        columns = [column.cast(kind) for column, kind in zip(batch.columns, schema.types, strict=True)]
    except pa.ArrowInvalid:
        raise DataError("an integer in the result is beyond 64 bits; cast it with ::DOUBLE") from None
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _parameters(params: Any) -> Parameters:
    if isinstance(params, Mapping):
        return {name: _parameter(value) for name, value in params.items()}
    if isinstance(params, list | tuple):
        return list(map(_parameter, params))
    if params is not None:
        raise DataError(f"params is a list for ?, or a dict for $name, not {params!r}")
    return None


def _parameter(value: Any) -> Any:
    if isinstance(value, pa.Scalar):
        value = (
            np.datetime64(value.value, value.type.unit)
            if pa.types.is_timestamp(value.type)
            else value.as_py()
        )
    if isinstance(value, np.datetime64 | dt.datetime):
        return duckdb.Value(f"{np.datetime64(instant(value), 'ns')}Z", duckdb.sqltype("TIMESTAMPTZ_NS"))
    if isinstance(value, list | tuple | set | np.ndarray):
        return list(map(_parameter, value))
    return value.item() if isinstance(value, np.generic) else value


@contextmanager
def _our_errors(engine: Engine) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (duckdb.Error, OSError, pa.ArrowException) as error:  # in mid-stream, they come through Arrow
        for scan in engine.scans.values():
            if scan.failure:
                raise scan.failure from None
        raise _translated(str(error), engine.limits) from None


def _translated(message: str, limits: SqlLimits | None) -> Error:
    kind = message.partition(":")[0].lower()
    if limits and "interrupt" in kind:
        return Timeout(f"the query was stopped at its limit of {limits.seconds:g} s")
    if limits and "out of memory" in kind:
        return Error(f"the query was stopped at its limit of {limits.memory_bytes:,} bytes of memory")
    if "permission" in kind:
        return NotAuthorised(message)
    if "'-(TIMESTAMPTZ_NS, TIMESTAMPTZ" in message:
        return DataError("nanosecond times cannot be subtracted as they are; write epoch_ns(a) - epoch_ns(b)")
    return DataError(message)
