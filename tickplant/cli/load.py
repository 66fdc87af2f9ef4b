from __future__ import annotations

import shlex
from typing import Annotated, Any

import typer

from tickplant.cli._database import DatabaseOption, open_database, project_of
from tickplant.cli._output import FormatOption, OutputOption, counted, show
from tickplant.cli._reading import SchemaOption, parse_schema, with_read_options

app = typer.Typer()
_PREVIEW_ROWS = 5


@app.command()
@with_read_options
def load(
    files: Annotated[list[str], typer.Argument(help="Paths or URLs: CSV, Parquet, Arrow or JSON Lines.")],
    options: dict[str, Any],
    table: Annotated[
        str | None, typer.Option("--table", "-t", help="The table to add to. Without it, nothing is stored.")
    ] = None,
    schema: SchemaOption = None,
    accept_guess: Annotated[
        bool, typer.Option("--accept-guess", help="With no schema, use the guess.")
    ] = False,
    method: Annotated[str | None, typer.Option(help="partitioned, splayed or flat.")] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the dates that the files cover.")
    ] = False,
    roll_at: Annotated[
        str | None, typer.Option(help="When a date ends, as in '17:00 America/New_York'.")
    ] = None,
    db: DatabaseOption = None,
    output: OutputOption = None,
    format: FormatOption = None,
) -> None:
    """Load files into a table, all or nothing. Without --table, show or convert them."""
    columns: Any = parse_schema(schema)
    if table is None:
        if columns is None and not options.get("preset"):
            columns, options = _guess(files[0], options, preview=not accept_guess)
            if not accept_guess:
                return
        _convert(files, columns, options, output, format)
        return
    if output or format:
        raise typer.BadParameter(
            "give --table to store the rows, or --output or --format to write them, not both"
        )
    project, database = project_of(db), open_database(db, create=True)
    if project and table in project.schemas:  # so that late ticks go to the dates of the live ones
        roll_at = roll_at or project.plant.roll_at
        columns = columns or (None if options.get("preset") else project.schemas[table])
    if columns is None and not options.get("preset") and table not in database.tables():
        columns, options = _guess(files[0], options, preview=not accept_guess)
        if not accept_guess:
            raise typer.Exit(1)
    added = database.load(
        files, table, columns, method, "replace" if replace else "append", roll_at, **options
    )
    typer.echo(
        f"Added {counted(added)} to {table}." + ("" if added else " The files are empty or loaded already.")
    )


def _convert(
    files: list[str], columns: Any, options: dict[str, Any], output: Any, format: str | None
) -> None:
    import pyarrow as pa

    from hdb.loading.files import files_at
    from hdb.loading.options import Options
    from hdb.loading.reading import Reader
    from tick.errors import DataError

    readers = [Reader(file, columns, Options.of(options)) for path in files for file in files_at(path)]
    for reader in readers:
        if reader.schema != readers[0].schema:
            raise DataError(
                f"{reader.name} has other columns than {readers[0].name}; convert them one by one"
            )
    batches = (batch for reader in readers for batch in reader.batches())
    show(pa.RecordBatchReader.from_batches(readers[0].schema, batches), output, format, max_rows=20)


def _guess(path: str, options: dict[str, Any], preview: bool) -> tuple[Any, dict[str, Any]]:
    import pyarrow as pa

    from hdb.loading.files import files_at
    from hdb.loading.guessing import guess
    from hdb.loading.options import Options
    from hdb.loading.reading import Reader
    from tick.values.schema import type_name

    file = files_at(path)[0]
    schema, guessed = guess(file, Options.of(options), usual_names=True)
    flags = ["--schema", ",".join(f"{field.name}={type_name(field.type)}" for field in schema)]
    for theirs, ours in guessed.rename.items():
        flags += [] if theirs in options.get("rename", ()) else ["--rename", f"{theirs}={ours}"]
    typer.echo(f"With no schema, my guess is:\n  {shlex.join(flags)}", err=not preview)
    if preview:
        first = next(Reader(file, schema, guessed).batches(), None)
        show(pa.Table.from_batches([first[:_PREVIEW_ROWS]] if first else [], schema))
        typer.echo("Nothing is stored. Add those options, corrected if need be, or --accept-guess.")
    return schema, options | {"rename": guessed.rename}


@app.command()
def loads(
    name: Annotated[str | None, typer.Argument(help="One table or dataset.")] = None,
    db: DatabaseOption = None,
    output: OutputOption = None,
    format: FormatOption = None,
) -> None:
    """Show every load and upload: its files, rows, time and outcome."""
    metrics = open_database(db).load_metrics(name)
    brief = [
        "dataset",
        "start_time",
        "status",
        "rows_received",
        "rows_added",
        "delta_rows_added",
        "filenames",
        "error",
    ]
    show(metrics if output or format else metrics.select(brief), output, format)
