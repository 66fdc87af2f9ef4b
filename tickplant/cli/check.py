from __future__ import annotations

import datetime as dt
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from tickplant.cli._options import ConfigOption

app = typer.Typer()
_UNDECIDED_EXIT = 3
_SHOWN = 200


@app.command()
def check(
    rules: Annotated[
        Path | None, typer.Argument(help="A TOML file of checks; by default tickplant.toml.")
    ] = None,
    date: Annotated[str | None, typer.Option(help="By default the tables' latest date.")] = None,
    through: Annotated[str | None, typer.Option(help="Check each date up to this one.")] = None,
    database: Annotated[
        Path | None,
        typer.Option("--db", help="Check this database and keep the results in it, with no tickplant.toml."),
    ] = None,
    calendar: Annotated[str | None, typer.Option(help="The exchange, such as XLON or 24/7.")] = None,
    config: ConfigOption = None,
) -> None:
    """Run quality checks and print what did not pass. Exits with 1 on a failure, and 3 if undecided."""
    import pyarrow as pa

    import hdb
    import tick
    from hdb.checks import results
    from hdb.checks.calendar import TradingCalendar
    from hdb.checks.rules import Rule, read_rules
    from hdb.checks.running import check_live, is_live
    from tickplant.config import load
    from tickplant.scheduling.config import SchedulerConfig
    from tickplant.scheduling.context import readable, virtual_database
    from tickplant.scheduling.setup import Setup

    if database and rules:
        project, settings, db = None, SchedulerConfig(), hdb.Database(database)
    else:
        project = load(config)
        settings, rules = project.scheduler, rules or project.path
        public = readable([project.database_path, *project.mounts])
        db = hdb.Database(database) if database else virtual_database(Setup.of(project).results, public)
    sys.path.append(str(rules.absolute().parent))
    calendar = calendar or settings.calendar
    days = calendar, settings.closures_of(calendar)
    listed, found = read_rules(rules), []
    live = [rule for rule in listed if isinstance(rule, Rule) and is_live(rule)]
    if not listed:
        raise tick.DataError(f"{rules} has no [[checks]]")
    if len(live) < len(listed):
        found.append(hdb.check(db, listed, (date, through) if through else date, *days))
    if live and project and not date:
        try:
            with project.connect() as client:
                found.append(check_live(client, live, time.time_ns(), TradingCalendar(*days)))
        except (tick.Unreachable, tick.Timeout) as error:
            broken = [results.Verdicts.error(rule.name, str(error)) for rule in live]
            found.append(results.as_table(dt.date.today(), broken))
    rows = pa.concat_tables([results.SCHEMA.empty_table(), *found])
    failed, undecided = results.having(rows, results.FAILURES), results.having(rows, results.UNDECIDED)
    for row in failed[:_SHOWN].to_pylist():
        print(results.explain(row))
    if len(failed) > _SHOWN:
        print(f"and {len(failed) - _SHOWN:,} more, in the table {results.TABLE} of {db.path}")
    for row in (
        undecided.unify_dictionaries().group_by(["rule", "status"]).aggregate([([], "count_all")]).to_pylist()
    ):
        print(f"{row['rule']}: {row['status']} ({row['count_all']:,})")
    print(results.summary(rows))
    raise typer.Exit(1 if len(failed) else _UNDECIDED_EXIT if len(undecided) else 0)
