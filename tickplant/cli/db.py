from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from tickplant.cli._database import DatabaseOption, open_database
from tickplant.cli._output import FormatOption, OutputOption, counted, show
from tickplant.cli._reading import SchemaOption, pairs, parse_schema, with_read_options

app = typer.Typer()
commands = typer.Typer(help="Save, share, inspect and maintain stored tables.", no_args_is_help=True)
app.add_typer(commands, name="db")

Table = Annotated[str, typer.Argument(help="The table's name.")]
Type = Annotated[str, typer.Argument(help="timestamp, date, symbol, string, bool, int64, float64...")]
Dates = Annotated[
    str | None,
    typer.Option("--date", metavar="DATE|FIRST..LAST", help="Either end of a range may be left out."),
]
Where = Annotated[str, typer.Option(help="An SQL condition, as in \"sym = 'IBM' AND price <= 0\".")]
Mounts = Annotated[
    list[str] | None,
    typer.Option(
        "--mount", metavar="PATH[:TABLE,...]", help="Another database, or some of its tables, read-only."
    ),
]


def _span(text: str | None) -> Any:
    first, dots, last = (text or "").partition("..")
    if dots and not first and not last:
        raise typer.BadParameter("give at least one end of the range", param_hint="--date")
    return (first or None, last or None) if dots else text


def _mounts(texts: list[str] | None) -> list[Any]:
    import hdb

    def mount(text: str) -> Any:
        path, colon, tables = text.rpartition(":")
        return hdb.Mount(path, tables.split(",")) if colon and not Path(text).exists() else text

    return [mount(text) for text in texts or ()]


@commands.command("list")
def list_tables(
    mount: Mounts = None, db: DatabaseOption = None, output: OutputOption = None, format: FormatOption = None
) -> None:
    """A row for each table."""
    tables = open_database(db, mounts=_mounts(mount)).describe()
    show(
        tables if output or format else tables.drop_columns(["attr_column", "parts", "columns"]),
        output,
        format,
    )


@commands.command()
def describe(
    table: Table,
    mount: Mounts = None,
    db: DatabaseOption = None,
    output: OutputOption = None,
    format: FormatOption = None,
) -> None:
    """A table's columns, and a row for each of its dates."""
    from tick.values.schema import type_name

    with open_database(db, mounts=_mounts(mount)).snapshot() as snapshot:
        if not output and not format:
            typer.echo(
                ", ".join(f"{field.name} {type_name(field.type)}" for field in snapshot.schema(table)) + "\n"
            )
        show(snapshot.describe(table), output, format)


@commands.command()
def sql(
    query: Annotated[str, typer.Argument(help="One SELECT.")],
    mount: Mounts = None,
    db: DatabaseOption = None,
    output: OutputOption = None,
    format: FormatOption = None,
) -> None:
    """Query the stored tables and any mounted ones, with no server."""
    show(open_database(db, mounts=_mounts(mount)).sql_stream(query), output, format, max_rows=50)


@commands.command()
def files(table: Table, date: Dates = None, db: DatabaseOption = None) -> None:
    """The table's files, for polars or DuckDB to read."""
    for path in open_database(db).files(table, _span(date)):
        typer.echo(path)


@commands.command()
@with_read_options
def save(
    table: Table,
    options: dict[str, Any],
    file: Annotated[str | None, typer.Argument(help="The file to save, unless --sql is given.")] = None,
    sql: Annotated[str | None, typer.Option(help="A query whose result to save.")] = None,
    schema: SchemaOption = None,
    method: Annotated[
        str, typer.Option(help="partitioned (by --date or a date column), splayed or flat.")
    ] = "partitioned",
    append: Annotated[
        bool, typer.Option("--append", help="Add to what is there, in place of replacing it.")
    ] = False,
    attr: Annotated[str | None, typer.Option(help="parted, sorted, grouped or unique.")] = None,
    attr_column: Annotated[str | None, typer.Option(help="The column that has the attribute.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Allow a very large flat or splayed table.")] = False,
    mount: Mounts = None,
    db: DatabaseOption = None,
) -> None:
    """Save a file, or a query's result, as a table."""
    if (file is None) == (sql is None):
        raise typer.BadParameter("give either a file or --sql")
    if sql and (schema or options.keys() - {"date"}):
        raise typer.BadParameter("the options for reading a file do not apply to --sql")
    database = open_database(db, create=True, mounts=_mounts(mount))
    rows = database.sql(sql) if sql else _read(file or "", parse_schema(schema), options)
    date = options.get("date") if method == "partitioned" or sql else None
    added = database.save(
        table, rows, method, date, "append" if append else "replace", attr, attr_column, force
    )
    typer.echo(f"Saved {counted(added)} to {table}.")


def _read(path: str, schema: Any, options: dict[str, Any]) -> Any:
    """Parquet and Arrow files have a schema of their own."""
    import hdb
    from hdb.loading.files import files_at
    from hdb.loading.guessing import guess
    from hdb.loading.options import Options
    from hdb.loading.reading import open_format

    file, checked = files_at(path)[0], Options.of(options)
    if schema is None and not checked.preset and open_format(file, checked, ()).types:
        schema, checked = guess(file, checked)
        options = options | {"rename": checked.rename}
    return hdb.read(path, schema, **options)


@commands.command()
def remove(
    table: Table,
    date: Dates = None,
    all_dates: Annotated[bool, typer.Option("--all-dates", help="Drop a partitioned table whole.")] = False,
    db: DatabaseOption = None,
) -> None:
    """Drop some dates of a table, or the table."""
    open_database(db).remove(table, _span(date), all_dates)


@commands.command()
def rename(table: Table, new_name: str, db: DatabaseOption = None) -> None:
    """Rename a table."""
    open_database(db).rename_table(table, new_name)


@commands.command()
def share(tables: list[str], db: DatabaseOption = None) -> None:
    """Let other users read these tables."""
    open_database(db).share(*tables)


@commands.command()
def unshare(tables: list[str], db: DatabaseOption = None) -> None:
    """Make these tables private again."""
    open_database(db).unshare(*tables)


@commands.command()
def add_column(
    table: Table,
    column: str,
    type: Type,
    default: Annotated[
        str | None, typer.Option(help="The value in the stored rows; by default null.")
    ] = None,
    db: DatabaseOption = None,
) -> None:
    """Add a column to every date."""
    from hdb.loading.values.columns import typed_value
    from tick.values.schema import schema

    value = typed_value(default, schema(**{column: type}).field(0))
    open_database(db).add_column(table, column, type, value[0])


@commands.command()
def rename_column(table: Table, column: str, new_name: str, db: DatabaseOption = None) -> None:
    """Rename a column on every date."""
    open_database(db).rename_column(table, column, new_name)


@commands.command()
def drop_column(table: Table, column: str, db: DatabaseOption = None) -> None:
    """Drop a column from every date."""
    open_database(db).drop_column(table, column)


@commands.command()
def cast_column(table: Table, column: str, type: Type, db: DatabaseOption = None) -> None:
    """Change a column's type, unless that would change a value."""
    open_database(db).cast_column(table, column, type)


@commands.command()
def update(
    table: Table,
    changes: Annotated[list[str], typer.Option("--set", metavar="COLUMN=VALUE", help="No value means null.")],
    where: Where,
    date: Dates = None,
    db: DatabaseOption = None,
) -> None:
    """Correct the rows of a date that match a condition."""
    from hdb.loading.values.columns import typed_value

    database = open_database(db)
    schema = database.schema(table)
    values = {
        name: typed_value(text or None, schema.field(name))[0] if name in schema.names else text
        for name, text in pairs(changes, "--set").items()
    }
    typer.echo(f"Changed {counted(database.update(table, values, where, _span(date)))}.")


@commands.command()
def delete(table: Table, where: Where, date: Dates = None, db: DatabaseOption = None) -> None:
    """Delete the rows of a date that match a condition."""
    typer.echo(f"Deleted {counted(open_database(db).delete(table, where, _span(date)))}.")


@commands.command()
def merge(table: Table, date: Dates = None, db: DatabaseOption = None) -> None:
    """Make each date one part, which is the quickest to read."""
    open_database(db).merge(table, _span(date))


@commands.command()
def compress(table: Table, date: Dates, db: DatabaseOption = None) -> None:
    """Turn dates into Parquet, as in --date ..2025-12-31. Queries still read them."""
    open_database(db).compress(table, _span(date))


@commands.command()
def decompress(table: Table, date: Dates = None, db: DatabaseOption = None) -> None:
    """Turn compressed dates back into Arrow."""
    open_database(db).decompress(table, _span(date))


@commands.command()
def adopt(
    folder: Annotated[Path, typer.Argument(help="A date's folder, copied from another database.")],
    db: DatabaseOption = None,
) -> None:
    """Append the parts in a date's folder."""
    for table, added in open_database(db, create=True).adopt(folder).items():
        typer.echo(f"Added {counted(added)} to {table}.")


@commands.command()
def verify(db: DatabaseOption = None) -> None:
    """Check the catalog, and every part against its checksum. Exits with 1 on a problem."""
    problems = open_database(db).verify()
    typer.echo("\n".join([*problems, f"Found {counted(len(problems), 'problem')}."]))
    raise typer.Exit(1 if problems else 0)


@commands.command()
def clean(db: DatabaseOption = None) -> None:
    """Delete what killed writers left behind."""
    open_database(db).clean()
