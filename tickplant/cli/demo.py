from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def demo(
    quotes: Annotated[int, typer.Option(min=1_000, help="How many quotes to simulate.")] = 3_000_000,
) -> None:
    """Stream a simulated day through the whole pipeline, store it, and analyse it."""
    from rich.console import Console

    from tickplant import demo

    with tempfile.TemporaryDirectory(prefix="tickplant-demo-") as directory:
        demo.run(Path(directory), quotes, Console())
