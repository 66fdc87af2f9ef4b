from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from tickplant.cli._options import ConfigOption, KeyOption

app = typer.Typer()
_RATE_OVER_S = 0.3


def _log_to_stderr() -> None:
    import logging

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("tickplant").setLevel(logging.INFO)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="Where to write it.")] = Path(),
    port: Annotated[int, typer.Option(min=1, max=65_000, help="The plant's; the others follow it.")] = 5010,
) -> None:
    """Write a working project: tickplant.toml and a processor."""
    from tickplant.config import template

    print("Wrote", ", ".join(map(str, template.write(folder, port))))
    print("Start it with `tickplant up`" + (f" in {folder}" if folder != Path() else ""))


@app.command()
def up(
    names: Annotated[list[str] | None, typer.Argument(help="Only these processes.")] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once all is serving.")] = False,
    config: ConfigOption = None,
) -> None:
    """Start the project's processes, and restart any that ends, until `down` or a signal."""
    from tickplant.config import load
    from tickplant.supervisor import background, supervisor

    project = load(config)
    if detach:
        pid = background.start(project, names or [])
        print(f"Up, under process {pid}. Its messages go to {background.output_file(project)}")
    else:
        _log_to_stderr()
        supervisor.supervise(project, names or [])


@app.command()
def run(
    name: Annotated[str, typer.Argument(help="plant, chain, rdb, a processor's name, ...")],
    config: ConfigOption = None,
) -> None:
    """Serve one process in the foreground, for systemd or another host."""
    from tickplant.config import load
    from tickplant.supervisor import supervisor

    _log_to_stderr()
    supervisor.run_alone(load(config), name)


@app.command()
def down(
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait.")] = 300, config: ConfigOption = None
) -> None:
    """Stop what `up` started, and wait until it has ended."""
    from tickplant.config import load
    from tickplant.supervisor import background

    print(
        "Stopped" if background.stop(load(config), timeout) else "Nothing that `up` started is running here"
    )


@app.command()
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Every counter, as JSON.")] = False,
    config: ConfigOption = None,
    key: KeyOption = None,
) -> None:
    """Show each process's health, rate, lag and memory. Exits with 1 unless all are healthy."""
    import contextlib
    import json
    import time

    from rich.console import Console

    import tick
    from tickplant.config import load
    from tickplant.metrics import monitor, report

    with contextlib.closing(monitor.Monitor(load(config), tick.Key.find(key))) as watcher:
        statuses = watcher.sample()
        if all(status["healthy"] for status in statuses):  # a rate takes two samples
            time.sleep(_RATE_OVER_S)
            statuses = watcher.sample()
    if as_json:
        print(json.dumps({status["name"]: status for status in statuses}, indent=1, default=str))
    else:
        report.show(statuses, Console())
    raise typer.Exit(0 if all(status["healthy"] for status in statuses) else 1)


@app.command()
def eod(
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for each process.")] = 600,
    config: ConfigOption = None,
    key: KeyOption = None,
) -> None:
    """Write all that is in memory to the database now. The date moves only at `roll_at`."""
    import rtp
    import tick
    from tickplant.config import load

    project = load(config)
    with tick.Control(project.address("plant"), key=key) as plant:
        behind = []
        for name in project.processors:
            try:
                with rtp.connect(project.address(name), key=key) as processor:
                    processor.drain(timeout)
            except tick.Error as error:  # the rest is still worth writing
                behind.append(f"not all that processor {name!r} makes of them: {error}")
        position = plant.end_of_day(timeout)
    with rtp.connect(project.address("rdb"), key=key) as rdb:
        rdb.wait(position, timeout)
    if behind:
        raise tick.Error("the ticks are written, but " + "\nand ".join(behind))
    print(f"Written to {project.database_path}, through position {position}")


@app.command()
def console(config: ConfigOption = None, key: KeyOption = None) -> None:
    """Print a link that logs you in to the web console, once, within ten minutes."""
    import tick
    from tickplant.config import load
    from tickplant.console.handle import login_link

    print(login_link(load(config), tick.Key.find(key)))
