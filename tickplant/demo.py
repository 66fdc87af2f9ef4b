"""The whole pipeline on a simulated day."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

import hdb
import rtp
import tick
from tickplant.market import Market
from tickplant.stack import Stack

TABLES = {
    **Market.tables,
    "aggregate": tick.schema(
        time="timestamp", sym="symbol", min_px="float64", max_px="float64", spread_px="float64"
    ),
}
_SHOWN = ["AAPL", "MSFT", "NVDA"]
_SHOWN_ROWS = 4


def price_ranges() -> rtp.Running:
    return rtp.Running(by="sym", min_px=("min", "price"), max_px=("max", "price"))


def aggregate(table: str, data: tick.Batch, ctx: rtp.Context) -> None:
    px = ctx.state.update(data)
    low, high = px["min_px"], px["max_px"]
    ctx.emit("aggregate", {"sym": px["sym"], "min_px": low, "max_px": high, "spread_px": high - low})


def start_stack(directory: Path, console: Console) -> Stack:
    with console.status("Starting plant, chain, RDB and RTP (the first run also compiles the kernels)"):
        stack = Stack(TABLES, directory)
        stack.processor("ranges", subscriptions=["trade"], state=price_ranges, post_processor=aggregate)
    return stack


def run(directory: Path, quotes: int, console: Console) -> None:
    with start_stack(directory, console) as stack:
        _stream(stack, quotes, console)
        with stack.connect() as client:
            _show(console, "Running ranges, from the live RDB", lambda: client.last("aggregate", syms=_SHOWN))
        with console.status("Writing the day"):
            began = time.perf_counter()
            stack.end_of_day()
        console.print(f"\nEnd of day written in {time.perf_counter() - began:.2f} s", highlight=False)
    db = stack.database()
    trades, quoted, news = db.select("trade"), db.select("quote"), db.select("news")
    title = f"As-of join of {len(trades):,} trades to {len(quoted):,} quotes"
    _show(console, title, lambda: hdb.asof_join(trades, quoted.select(["time", "sym", "bid", "ask"])))
    columns = ["sym", "max_bid", "min_ask", "avg_mid", "avg_spread", "count"]
    _show(
        console, "Bid and ask statistics by symbol", lambda: hdb.quote_stats(quoted, by="sym").select(columns)
    )
    title = f"'merger' in {len(news):,} headlines"
    _show(console, title, lambda: news.filter(hdb.contains(news["headline"], "merger")))


def _stream(stack: Stack, quotes: int, console: Console) -> None:
    batches = list(Market(start=time.time_ns()).batches(quotes))
    total = sum(len(columns["sym"]) for _, columns in batches)
    layout = (TextColumn("{task.description}"), BarColumn(), TextColumn("{task.completed:,.0f} rows"))
    with Progress(*layout, console=console) as progress, stack.publisher() as feed:
        published, captured = (progress.add_task(name, total=total) for name in ("published", "in the RDB"))
        began = time.perf_counter()
        for number, (table, columns) in enumerate(batches):
            feed.publish(table, columns)
            progress.advance(published, len(columns["sym"]))
            if number % 60 == 0:
                progress.update(captured, completed=stack.rdb.status().get("rows", 0))
        feed.flush()
        stack.drain()
        took_s = time.perf_counter() - began
        progress.update(captured, completed=stack.rdb.status().get("rows", 0))
    summary = f"{total:,} rows logged, synced, processed and captured in {took_s:.2f} s"
    console.print(summary, highlight=False)


def _show(console: Console, title: str, query: Callable[[], pa.Table]) -> None:
    with console.status("Loading the kernels"):
        query()
    began = time.perf_counter()
    result = query()
    took_ms = 1_000 * (time.perf_counter() - began)
    console.print(f"\n[bold]{title}[/bold]: {len(result):,} rows in {took_ms:.1f} ms", highlight=False)
    shown, table = result.slice(0, _SHOWN_ROWS), Table(*result.column_names)
    if "time" in shown.column_names:
        shown = shown.set_column(0, "time", shown["time"].cast(pa.timestamp("us", "UTC"), safe=False))
    for row in shown.to_pylist():
        table.add_row(*(Text(_cell(value)) for value in row.values()))
    console.print(table)


def _cell(value: Any) -> str:
    if hasattr(value, "strftime"):
        return value.strftime("%H:%M:%S.%f")
    return f"{value:,.3f}" if isinstance(value, float) else "" if value is None else str(value)
