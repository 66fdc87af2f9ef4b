from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tickplant.cli._options import AddressOption, ConfigOption, KeyOption
from tickplant.cli._output import OutputOption, show
from tickplant.cli._reading import with_read_options

app = typer.Typer()


def _address(process: str, address: str | None, config: Path | None) -> str:
    if address:
        return address
    from tickplant.config import load

    return load(config).address(process)


@app.command()
def tail(
    tables: Annotated[list[str] | None, typer.Argument(help="By default, all that you may read.")] = None,
    sym: Annotated[list[str] | None, typer.Option(help="Only this symbol. May be repeated.")] = None,
    start: Annotated[str, typer.Option(help="now, day, log or a position.")] = "now",
    rows: Annotated[int | None, typer.Option("--rows", "-n", min=1, help="Stop after so many.")] = None,
    address: AddressOption = None,
    config: ConfigOption = None,
    key: KeyOption = None,
) -> None:
    """Print rows as they arrive, a line of JSON each, with their table's name as `_table`."""
    import sys

    import pyarrow as pa

    import tick

    left = rows or sys.maxsize
    chain = _address("chain", address, config)
    with tick.Subscriber(chain, tables or None, sym or None, start, name="tail", key=key) as subscriber:
        for table, batch in subscriber:
            shown = batch[:left].to_arrow()
            show(shown.add_column(0, "_table", pa.repeat(table, len(shown))), format="jsonl")
            if not (left := left - len(shown)):
                return


@app.command()
@with_read_options
def publish(
    table: Annotated[str, typer.Argument(help="A table of the plant.")],
    file: Annotated[
        str, typer.Argument(help="CSV, JSON Lines, Parquet or Arrow; - is standard input.")
    ] = "-",
    address: AddressOption = None,
    config: ConfigOption = None,
    key: KeyOption = None,
    *,
    options: dict[str, Any],
) -> None:
    """Publish a file's rows, or none if one is bad. The plant stamps rows that have no time."""
    import shutil
    import sys
    import tempfile

    import tick
    from tick.values.schema import suggest

    with (
        tick.Publisher(_address("plant", address, config), key=key, timeout=600) as feed,
        tempfile.TemporaryDirectory() as folder,
    ):
        if table not in feed.schemas:
            raise tick.DataError(f"you may publish no table {table!r}{suggest(table, feed.schemas)}")
        if file == "-":
            with open(file := f"{folder}/stdin", "wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
        try:
            rows = _read(file, feed.schemas[table], options)
        except tick.DataError as error:
            raise tick.DataError(str(error).replace(f"{folder}/", "")) from None
        feed.publish(table, rows)
        position = feed.flush()
    stamped = "" if "time" in rows.column_names else ", stamped by the plant as the file has no time column"
    print(f"Published {len(rows):,} rows to {table}{stamped}; synced through position {position}")


def _read(path: str, schema: Any, options: dict[str, Any]) -> Any:
    """A file may lack the time only if it has no other column that could be it."""
    import hdb
    from hdb.loading.files import files_at
    from hdb.loading.options import Options
    from hdb.loading.reading import Reader

    untimed = {**options, "optional": ["time"]}
    readers = [Reader(file, schema, Options.of(untimed)) for file in files_at(path)]
    is_plain = not any(reader.unread or "time" in reader.schema.names for reader in readers)
    return hdb.read(path, schema, **untimed if is_plain else options)


@app.command()
def query(
    text: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT, or a table's name.")],
    format: Annotated[
        Literal["table", "csv", "json", "jsonl", "parquet"] | None,
        typer.Option("--format", "-f", help="By default a table, or as the output's suffix says."),
    ] = None,
    output: OutputOption = None,
    max_rows: Annotated[int, typer.Option(min=0, help="Rows that a table shows; 0 for all.")] = 50,
    history: Annotated[
        bool, typer.Option("--history", help="Read the database's files, which lack today, not the RDB.")
    ] = False,
    address: AddressOption = None,
    config: ConfigOption = None,
    key: KeyOption = None,
) -> None:
    """Query today and history together."""
    from rtp.queries.client import Client

    if history:
        from tickplant.config import load

        database = load(config).database()
        show(database.select(text) if text.isidentifier() else database.sql(text), output, format, max_rows)
        return
    with Client(_address("rdb", address, config), key=key) as client:
        if not address:
            _catch_up(client, _address("plant", None, config), key)
        show(client.stream("select" if text.isidentifier() else "sql", text), output, format, max_rows)


def _catch_up(client: Any, plant: str, key: Path | None) -> None:
    """So that a script's query sees what its last command published."""
    import contextlib

    import tick

    with contextlib.suppress(tick.Unreachable), tick.Control(plant, key=key) as control:
        client.wait(control.head())
