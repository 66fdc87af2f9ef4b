from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def demo(
    quotes: Annotated[int, typer.Option(min=1_000, help="How many quotes to simulate.")] = 3_000_000,
    live: Annotated[bool, typer.Option("--live", help="Instead, run a market and the web console.")] = False,
    port: Annotated[int, typer.Option(min=1, max=65_000, help="With --live, the first of the ports.")] = 5110,
) -> None:
    """Stream a simulated day through the whole pipeline, store it, and analyse it."""
    from rich.console import Console

    from tickplant import demo

    with tempfile.TemporaryDirectory(prefix="tickplant-demo-") as directory:
        if live:
            _run_live(Path(directory), port)
        else:
            demo.run(Path(directory), quotes, Console())


def _run_live(directory: Path, port: int) -> None:
    from tickplant.console import demo
    from tickplant.console.handle import login_link
    from tickplant.supervisor.supervisor import stop_signal

    told_to_stop = stop_signal()
    print(
        "Simulating some history and starting the stack (the first run also compiles the kernels)", flush=True
    )
    with demo.running(directory, port, told_to_stop) as project:
        if not told_to_stop():
            print(f"Open {login_link(project, project.key())}")
            print(f"For another link: tickplant console -c {directory}\nCtrl-C stops it", flush=True)
            demo.feed(project, told_to_stop)
