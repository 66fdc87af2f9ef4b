"""The `tickplant` command. Each public module here has an `app` with its own commands.

They import the product inside their functions, so that `--help` is quick.
"""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys

import typer


def build() -> typer.Typer:
    app = typer.Typer(
        help="Capture, process, store and query market data.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            app.add_typer(importlib.import_module(f"{__name__}.{module.name}").app)
    return app


def main() -> None:
    try:
        build()(prog_name="tickplant")
    except BrokenPipeError:  # as in `tickplant tail | head`
        os._exit(0)
    except Exception as error:
        from tick.errors import Error

        if not isinstance(error, Error | OSError):
            raise
        print(f"tickplant: {error}", file=sys.stderr)
        sys.exit(1)
