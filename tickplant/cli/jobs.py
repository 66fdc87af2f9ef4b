from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tickplant.cli._options import AddressOption, ConfigOption, KeyOption
from tickplant.cli._output import FormatOption, show

if TYPE_CHECKING:
    from tickplant.scheduling.setup import Setup

app = typer.Typer()
jobs = typer.Typer(help="Scheduled jobs and persistent queries.", no_args_is_help=True)
app.add_typer(jobs, name="jobs")

UserOption = Annotated[str | None, typer.Option(help="Only this user's.")]
_NAME = "A script, checks.toml or dataset:NAME, with USER/ before it if several users have one."


def _reach(
    config: Path | None, address: str | None, key: Path | None
) -> tuple[Callable[..., Any], Setup | None]:
    """The scheduler's own user reads its files, so it need not be running. Everyone else asks it."""
    import rtp
    from tickplant.config import load
    from tickplant.scheduling.jobs import Jobs
    from tickplant.scheduling.setup import Setup

    if not address:
        project = load(config)
        setup = Setup.of(project)
        nearest = next(path for path in (setup.directory, *setup.directory.parents) if os.path.exists(path))
        if not key and nearest.stat().st_uid == os.geteuid():
            local = Jobs(setup)
            return (lambda name, *arguments, **options: getattr(local, name)(*arguments, **options)), setup
        address = project.address("scheduler")
    return rtp.connect(address, key=key).call, None


@jobs.command("list")
def list_jobs(
    user: UserOption = None,
    format: FormatOption = None,
    config: ConfigOption = None,
    address: AddressOption = None,
    key: KeyOption = None,
) -> None:
    """Show each job with its next run and last status. Exits with 1 if a schedule has a mistake."""
    from tickplant.export import printable

    rows = _reach(config, address, key)[0]("jobs", user=user)
    show(rows.filter(rows["problem"].is_null()).drop_columns("problem"), format=format)
    if problems := rows["problem"].drop_null().to_pylist():
        print(printable("\n".join(problems)), file=sys.stderr)
        raise typer.Exit(1)


@jobs.command("next")
def next_runs(
    count: Annotated[int, typer.Option("--count", "-n", min=1, max=1_000, help="How many.")] = 10,
    user: UserOption = None,
    format: FormatOption = None,
    config: ConfigOption = None,
    address: AddressOption = None,
    key: KeyOption = None,
) -> None:
    """Show the coming runs."""
    show(_reach(config, address, key)[0]("upcoming", count, user=user), format=format)


@jobs.command()
def history(
    job: Annotated[str | None, typer.Argument(help=_NAME)] = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many.")] = 30,
    user: UserOption = None,
    format: FormatOption = None,
    config: ConfigOption = None,
    address: AddressOption = None,
    key: KeyOption = None,
) -> None:
    """Show the latest runs."""
    import pyarrow as pa

    rows = _reach(config, address, key)[0]("runs", job, limit=count, user=user).drop_columns("change")
    if format in (None, "table"):
        rows = rows.drop_columns("output")
        rows = rows.cast(
            pa.schema(
                (f.name, pa.timestamp("s", "UTC") if pa.types.is_timestamp(f.type) else f.type)
                for f in rows.schema
            ),
            safe=False,
        )
    show(rows, format=format)


@jobs.command()
def logs(
    run: Annotated[str, typer.Argument(help="A run's id, or a job's name for its latest run.")],
    config: ConfigOption = None,
    address: AddressOption = None,
    key: KeyOption = None,
) -> None:
    """Print a run's output."""
    from tickplant.export import printable

    print(printable(_reach(config, address, key)[0]("logs", run)), end="")


@jobs.command()
def run(
    job: Annotated[str, typer.Argument(help=_NAME)],
    date: Annotated[str | None, typer.Option(help="The run date; by default today.")] = None,
    through: Annotated[str | None, typer.Option(help="Backfill each scheduled date up to this one.")] = None,
    config: ConfigOption = None,
    address: AddressOption = None,
    key: KeyOption = None,
) -> None:
    """Run a job now, wait for it and print its output. Exits with 1 unless every run succeeds."""
    from tickplant.export import printable
    from tickplant.scheduling.engine import driving
    from tickplant.scheduling.history import UNFINISHED
    from tickplant.scheduling.jobs import MAX_ROWS

    call, setup = _reach(config, address, key)
    waiting, failures = set(call("request", job, [date, through] if through else date)), 0
    changes, seen = functools.partial(call, "runs", limit=MAX_ROWS), 0
    with driving(setup, frozenset(waiting)) as step:
        while waiting:
            step()
            for row in reversed(changes(after=seen).to_pylist()):
                seen = max(seen, row["change"])
                if row["id"] in waiting and row["status"] not in UNFINISHED:
                    waiting.remove(row["id"])
                    failures += row["status"] != "succeeded"
                    print(printable(call("logs", row["id"])), end="")
                    outcome = f"{row['user']}/{row['job']} for {row['date']}: {row['status']}"
                    print(printable("; ".join(filter(None, [outcome, row["note"]]))), file=sys.stderr)
    raise typer.Exit(int(failures > 0))
