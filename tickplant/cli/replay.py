from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()
_PACING_STEP_S = 0.005


@app.command()
def replay(
    database: Annotated[Path, typer.Argument(help="The database to read.")],
    address: Annotated[str, typer.Argument(help="The tickerplant, as host:port.")],
    date: Annotated[str, typer.Option(help="The date, or the first of several.")],
    through: Annotated[str | None, typer.Option(help="The last date.")] = None,
    table: Annotated[
        list[str] | None,
        typer.Option(help="A table; repeat for more, in the order for ties. Default: all the plant has."),
    ] = None,
    speed: Annotated[float, typer.Option(min=0, help="A multiple of recorded speed; 0 is flat out.")] = 1,
    restamp: Annotated[bool, typer.Option(help="Have the plant stamp new times.")] = False,
) -> None:
    """Publish stored dates to a tickerplant, merged by time. Nights are skipped."""
    import hdb
    import tick
    from rtp.processing.stored import chosen_dates, in_time_order, streamed_tables
    from tick.values.schema import suggest

    db, count = hdb.Database(database).snapshot(), 0
    with tick.Publisher(address) as feed:
        shared = [name for name in streamed_tables(db) if name in feed.schemas]
        for name in table or ():
            if name not in shared:
                raise tick.DataError(
                    f"table {name!r} must be in both the database and the plant{suggest(name, shared)}"
                )
        for day in chosen_dates(db, table or shared, (date, through or date)):
            began = None
            for name, batch in in_time_order(db, table or shared, day, int(speed * _PACING_STEP_S * 1e9)):
                time_ns = int(batch["time"].view("i8")[-1])
                began = began or (time.monotonic(), time_ns)
                if speed:
                    time.sleep(max(0, began[0] + (time_ns - began[1]) / 1e9 / speed - time.monotonic()))
                feed.publish(name, batch.columns(*batch.column_names[restamp:]))
                count += len(batch)
    print(f"{count:,} rows published")
