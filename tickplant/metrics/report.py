"""Statuses as tables for a terminal."""

from __future__ import annotations

from typing import Any

from rich import box, filesize
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tickplant.export import printable
from tickplant.metrics.monitor import Status


def show(statuses: list[Status], console: Console) -> None:
    numbers = (Column(name, justify="right") for name in ("pid", "rows/s", "lag", "memory", "restarts"))
    words = (Column(name, no_wrap=True) for name in ("process", "state", "address"))
    table = Table(*words, *numbers, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for status in statuses:
        table.add_row(
            Text(status["name"]),
            Text("healthy", "green") if status["healthy"] else Text("FAULT", "bold red"),
            Text(status["address"]),
            str(status["pid"] or ""),
            _count(status["rate"]),
            _count(status.get("lag")),
            filesize.decimal(status["resident_bytes"]) if "resident_bytes" in status else "",
            _count(status["restarts"]),
        )
    console.print(table)
    for line in _notes(statuses):
        console.print(Text(printable(line)), soft_wrap=True)  # subscribers choose their own names


def _notes(statuses: list[Status]) -> list[str]:
    plant, notes = statuses[0], []
    if "syncs" in plant:
        sync_ms = 1_000 * plant["sync_seconds"] / max(1, plant["syncs"])
        notes.append(
            f"date {plant['date']}, position {plant['index']:,}; since the plant started: "
            f"{plant['rows']:,} rows, {plant['refusals']:,} refusals, {sync_ms:.1f} ms a sync"
        )
        notes += [
            f"subscriber {s['name']} ({s['user']}): lag {s['lag']:,}"
            for s in plant["subscribers"]
            if s["lag"]
        ]
    notes += [
        f"{s['name']}: {s['refusals']:,} refusals, last {s['last_refusal']}"
        for s in statuses
        if s.get("last_refusal")
    ]
    return notes + [f"{status['name']}: {status['error']}" for status in statuses if not status["healthy"]]


def _count(number: Any) -> str:
    return "" if number is None else f"{number:,.0f}"
