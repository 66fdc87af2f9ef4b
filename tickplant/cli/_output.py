"""Where a command's rows go."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", help="A .csv, .json, .jsonl or .parquet file.")
]
FormatOption = Annotated[str | None, typer.Option(help="table, csv, json, jsonl or parquet.")]


def show(rows: Any, output: Path | None = None, format: str | None = None, max_rows: int = 0) -> None:
    from tickplant.export import export

    export(rows, output, format, max_rows)


def counted(count: int, noun: str = "row") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
