from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tickplant.cli._database import DatabaseOption, open_database
from tickplant.cli._output import FormatOption, OutputOption, counted, show
from tickplant.cli._reading import SchemaOption, parse_schema, with_read_options

if TYPE_CHECKING:
    from hdb.datasets.dataset import Upload

app = typer.Typer()
commands = typer.Typer(
    help="Keep point-in-time datasets, and query them with no look-ahead.", no_args_is_help=True
)
app.add_typer(commands, name="dataset")

Name = Annotated[str, typer.Argument(help="The dataset's name.")]
DateColumn = Annotated[str | None, typer.Option(help="The column with the date that each row is about.")]
AssetColumn = Annotated[str | None, typer.Option(help="The column with each row's ticker or other asset.")]
Complete = Annotated[
    bool | None,
    typer.Option("--complete/--partial", help="A complete file withdraws the rows that it lacks."),
]
_SHOWN_ROWS = 50


def _report(done: Upload) -> None:
    typer.echo(
        f"Received {counted(done.received)}: "
        f"{done.new:,} new, {done.changed:,} changed, {done.withdrawn:,} withdrawn."
    )


@commands.callback()
def _plain_warnings() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"tickplant: {message}\n"


@commands.command()
@with_read_options
def define(
    name: Name,
    options: dict[str, Any],
    date_column: DateColumn = None,
    asset_column: AssetColumn = None,
    schema: SchemaOption = None,
    source: Annotated[str | None, typer.Option(help="A folder or URL for `refresh` to poll.")] = None,
    lag: Annotated[
        str | None, typer.Option(help="How long after its date a row of history became known; by default 1d.")
    ] = None,
    calendar: Annotated[
        str | None, typer.Option(help="The exchange of a panel's days; by default XNYS.")
    ] = None,
    master: Annotated[
        bool | None, typer.Option(help="Map assets through the security master; by default, if there is one.")
    ] = None,
    complete: Complete = None,
    db: DatabaseOption = None,
) -> None:
    """Make a dataset, or change its settings."""
    if "date" in options:
        raise typer.BadParameter(
            "it belongs to one upload; to name the column, use --date-column", param_hint="--date"
        )
    settings: dict[str, Any] = {"lag": lag, "calendar": calendar, "master": master, "complete": complete}
    database = open_database(db, create=True)
    database.dataset(name, date_column, asset_column, parse_schema(schema), **settings, **options).define(
        source
    )


@commands.command()
@with_read_options
def upload(
    name: Name,
    file: Annotated[str, typer.Argument(help="A path or URL.")],
    options: dict[str, Any],
    date_column: DateColumn = None,
    asset_column: AssetColumn = None,
    schema: SchemaOption = None,
    known_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="When it was published; by default now.")
    ] = None,
    complete: Complete = None,
    db: DatabaseOption = None,
) -> None:
    """Add what is new or changed in a file. A first upload names its date and asset columns."""
    dataset = open_database(db, create=True).dataset(name, date_column, asset_column)
    _report(dataset.upload(file, known_at, parse_schema(schema), complete, **options))


@commands.command()
def refresh(name: Name, db: DatabaseOption = None) -> None:
    """Upload the new and changed files at the dataset's source."""
    uploads = open_database(db).dataset(name).refresh()
    for done in uploads:
        _report(done)
    if not uploads:
        typer.echo("The source has nothing new.")


@commands.command("list")
def list_datasets(db: DatabaseOption = None) -> None:
    """The names of the datasets."""
    from hdb.datasets.definition import dataset_names

    for name in dataset_names(open_database(db).snapshot()):
        typer.echo(name)


@commands.command()
def as_of(
    name: Name,
    when: Annotated[str | None, typer.Argument(help="A time or a date; by default now.")] = None,
    zone: Annotated[str | None, typer.Option(help="The zone of a time with no offset.")] = None,
    db: DatabaseOption = None,
    output: OutputOption = None,
    format: FormatOption = None,
) -> None:
    """What was known at a time."""
    show(open_database(db).dataset(name).as_of(when, zone), output, format, _SHOWN_ROWS)


@commands.command()
def deltas(
    name: Name, db: DatabaseOption = None, output: OutputOption = None, format: FormatOption = None
) -> None:
    """Every revision and withdrawal."""
    show(open_database(db).dataset(name).deltas(), output, format, _SHOWN_ROWS)


@commands.command()
def panel(
    name: Name,
    first: str,
    last: str,
    db: DatabaseOption = None,
    output: OutputOption = None,
    format: FormatOption = None,
) -> None:
    """For each trading day and security, the latest value known before the open."""
    show(open_database(db).dataset(name).panel(first, last), output, format, _SHOWN_ROWS)


@commands.command()
@with_read_options
def securities(
    file: Annotated[
        str,
        typer.Argument(
            help="Rows of sid, ticker, start_date and end_date; or with --preset lean, a folder of map files."
        ),
    ],
    options: dict[str, Any],
    db: DatabaseOption = None,
) -> None:
    """Load ticker histories into the security master."""
    typer.echo(f"Loaded {counted(open_database(db, create=True).load_securities(file, **options))}.")


@commands.command()
def share(name: Name, db: DatabaseOption = None) -> None:
    """Let other users mount a dataset."""
    open_database(db).dataset(name).share()


@commands.command()
def remove(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    db: DatabaseOption = None,
) -> None:
    """Drop a dataset, with all of its history."""
    dataset = open_database(db).dataset(name)
    if yes or typer.confirm(
        f"Drop {name}? When each value became known cannot be worked out again.", abort=True
    ):
        dataset.remove()
