"""Options that several commands take."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="tickplant.toml or its folder; by default the nearest from here up."),
]
KeyOption = Annotated[
    Path | None, typer.Option(help="A key file; by default the one that TICKPLANT_KEY names, or the owner's.")
]
AddressOption = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="The server, when there is no tickplant.toml.")
]
