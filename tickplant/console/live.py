"""The live page: each symbol's latest row, and one symbol's prices, from a conflating subscriber."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from time import monotonic
from typing import Any

import numpy as np
import pyarrow as pa

import tick
from rtp.queries.client import Client
from tick.values.times import SECOND
from tickplant.config import Project
from tickplant.console.grids import grid

MAX_SYMBOLS = 100
_HISTORY_NS, _HISTORY_STEP_NS = 120 * SECOND, SECOND // 4
_POLL_S, _STALLED_AFTER_S = 0.15, 3
_SERIES = {"trades": ["price"], "quotes": ["bid", "ask"]}


def follow(project: Project, key: tick.Key, table: str | None, sym: str | None, prefix: str) -> Iterator[Any]:
    """Everything, then changes. It ends after a stall: starting afresh spares the plant a catch-up."""
    chain = project.address("chain")
    with tick.Control(chain, key=key) as control:
        schemas = control.schemas()
    if not schemas:
        raise tick.NotAuthorised("not authorised: you may read no streamed table")
    table = table or next(iter(schemas))
    charted = {
        series: next(
            (name for name in [table, *schemas] if name in schemas and _has(schemas[name], columns)), None
        )
        for series, columns in _SERIES.items()
    }
    wanted = {table, *filter(None, charted.values())}
    with tick.Subscriber(chain, wanted, start="now", conflate=True, name="console", key=key) as subscriber:
        with Client(project.address("rdb"), key=key, timeout=10) as rdb:
            with contextlib.suppress(tick.Timeout):
                rdb.wait(subscriber.position, 1)
            shown: dict[str, None] = {}
            latest = _chosen(rdb.last(table, date="today"), shown, prefix)
            sym = sym or next(iter(shown), None)
            history = {
                series: _history(rdb, name, sym, series) for series, name in charted.items() if name and sym
            }
        began = monotonic()
        yield {"tables": list(schemas), "table": table, "sym": sym, "latest": grid(latest), **history}
        while monotonic() - began < _STALLED_AFTER_S and (sym or not shown):
            began, update = monotonic(), {}
            for turn in range(len(wanted)):
                if not (pair := subscriber.poll(0 if turn else _POLL_S)):
                    break
                name, batch = pair
                if name == table:
                    update["latest"] = grid(_chosen(batch.to_arrow(), shown, prefix))
                for series in (series for series, source in charted.items() if source == name):
                    update[series] = _points(batch[batch["sym"] == sym].to_arrow(), series)
            yield update or None


def _has(schema: pa.Schema, columns: list[str]) -> bool:
    kinds = [schema.field(name).type for name in columns if name in schema.names]
    return sum(pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in kinds) == len(columns)


def _chosen(rows: pa.Table, shown: dict[str, None], prefix: str) -> pa.Table:
    """The rows of the symbols on show, which new ones join while there is room."""
    syms = rows["sym"].to_pylist()
    if len(shown) < MAX_SYMBOLS:
        new = sorted({sym for sym in syms if sym.lower().startswith(prefix.lower())} - shown.keys())
        shown |= dict.fromkeys(new[: MAX_SYMBOLS - len(shown)])
    return rows.filter(pa.array([sym in shown for sym in syms], pa.bool_()))


def _history(rdb: Client, table: str, sym: str, series: str) -> dict[str, list[Any]]:
    rows = rdb.last(table, syms=[sym], date="today")
    if len(rows):
        start = rows["time"][0].value - _HISTORY_NS
        rows = rdb.select(table, "today", [sym], start, columns=["time", *_SERIES[series]])
        steps = rows["time"].cast(pa.int64()).to_numpy() // _HISTORY_STEP_NS
        rows = rows.take(np.flatnonzero(np.diff(steps, append=-1)))
    return _points(rows, series)


def _points(rows: pa.Table, series: str) -> dict[str, list[Any]]:
    columns = {name: rows[name].to_numpy().astype(float) for name in _SERIES[series]}
    columns["time"] = rows["time"].cast(pa.int64()).to_numpy() / 1e6
    finite = np.isfinite(list(columns.values())).all(axis=0)
    return {name: values[finite].tolist() for name, values in columns.items()}
