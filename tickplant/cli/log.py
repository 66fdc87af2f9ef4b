from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()
log = typer.Typer(help="Check, mend or replay a tickerplant's log.", no_args_is_help=True)
app.add_typer(log, name="log")
LogDirectory = Annotated[Path, typer.Argument(help="The log directory.")]


@log.command()
def verify(directory: LogDirectory = Path("log")) -> None:
    """Check every record's checksum and position. Exits with 1 if any is damaged."""
    from tick.log import repair

    found = repair.verify(directory)
    print("\n".join(map(str, found)) or "Every record is intact.")
    raise typer.Exit(bool(found))


@log.command()
def repair(directory: LogDirectory = Path("log")) -> None:
    """Keep every intact record and name what is lost. Stop the plant first; damaged files are kept."""
    from tick.log import repair

    found = repair.repair(directory)
    for damage in found:
        print(f"Lost: {damage}")
    print("Repaired. Each original is kept as <name>.damaged." if found else "Every record is intact.")


@log.command()
def replay(
    directory: LogDirectory,
    database: Annotated[Path, typer.Argument(help="The database; it is made if need be.")],
    date: Annotated[str, typer.Option(help="The trading date, such as 2026-01-05.")],
) -> None:
    """Rebuild one date of a database from the log alone."""
    import hdb
    from rtp.capture.replay import replay_date

    for table, rows in replay_date(directory, hdb.Database(database, create=True), date).items():
        print(f"{table}: {rows:,} rows")
