"""The database that a command works on, and where its rows go."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import hdb

DatabaseOption = Annotated[
    Path | None,
    typer.Option(
        "--db", envvar="TICKPLANT_DB", help="The database's folder; by default that of tickplant.toml."
    ),
]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", help="A .csv, .json, .jsonl or .parquet file.")
]
FormatOption = Annotated[str | None, typer.Option(help="table, csv, json, jsonl or parquet.")]


def project_of(folder: Path | None) -> Any:
    """The nearest tickplant.toml, unless `folder` is some other database than its own."""
    from tickplant import config

    project = config.load() if config.find() else None
    if folder is None and project is None:
        raise typer.BadParameter(
            "give the database's folder, as there is no tickplant.toml here", param_hint="--db"
        )
    return (
        project
        if project and (folder is None or folder.resolve() == project.database_path.resolve())
        else None
    )


def open_database(folder: Path | None, create: bool = False, mounts: list[Any] | None = None) -> hdb.Database:
    import hdb

    project = project_of(folder)
    all_mounts = [*(project.mounts if project else ()), *(mounts or ())]
    return hdb.Database(folder or project.database_path, create, all_mounts)


def show(rows: Any, output: Path | None, format: str | None, max_rows: int = 0) -> None:
    from tickplant.cli._export import export

    export(rows, output, format, max_rows)


def counted(count: int, noun: str = "row") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
