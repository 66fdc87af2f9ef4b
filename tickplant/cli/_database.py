"""The database that a command works on."""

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
