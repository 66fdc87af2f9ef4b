"""The options of every command that reads a user's file."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

SchemaOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME=TYPE,...", help="The columns to keep, as in time=timestamp,sym=symbol,size=int64."
    ),
]
_Pairs = list[str] | None
# The name in hdb.read, and the option's flag, type, placeholder and help
_OPTIONS: dict[str, tuple[str, Any, str | None, str]] = {
    "names": ("--names", str | None, "A,B,...", "The columns in order, for a file with no header."),
    "rename": ("--rename", _Pairs, "THEIRS=OURS", "Our name for one of the file's columns."),
    "constants": ("--constant", _Pairs, "COLUMN=VALUE", "A column that the file lacks."),
    "scale": ("--scale", _Pairs, "COLUMN=FACTOR", "Multiply a column, as in price=0.0001."),
    "null_if": ("--null-if", _Pairs, "COLUMN=VALUE", "A value that means none, as in bid=0."),
    "time_format": ("--time-format", _Pairs, "[COLUMN=]FORMAT", "A strptime pattern, or s, ms, us or ns."),
    "zone": ("--zone", str | None, "ZONE", "The zone of times with no offset; by default UTC."),
    "date": ("--date", str | None, "DATE", "The date of a file that has only times of day."),
    "day_first": ("--day-first/--month-first", bool | None, None, "How to read 01/02/2026."),
    "repeated_hour": ("--repeated-hour", str | None, "first|second", "For local times that occur twice."),
    "separator": ("--separator", str | None, "CHARACTER", "By default, whichever of , ; | and tab fits."),
    "decimal": ("--decimal", str | None, ".|,", "The decimal mark."),
    "encoding": ("--encoding", str | None, "NAME", "By default UTF-8."),
    "preset": ("--preset", str | None, "NAME", "A vendor's layout: nyse_taq."),
}


def pairs(items: Iterable[str], option: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not equals or name.strip() in found:
            raise typer.BadParameter(
                f"write NAME=VALUE, with each name once, not {item!r}", param_hint=option
            )
        found[name.strip()] = value.strip()
    return found


def parse_schema(text: str | None) -> dict[str, str] | None:
    return None if text is None else pairs(text.replace(":", "=").split(","), "--schema")


def _value(name: str, given: Any) -> Any:
    if name == "names":
        return [each.strip() for each in given.split(",")]
    if name == "time_format" and len(given) == 1 and "=" not in given[0]:
        return given[0]
    return pairs(given, _OPTIONS[name][0]) if isinstance(given, list) else given


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `hdb.read`, gathered in its parameter `options`."""
    signature = inspect.signature(command, eval_str=True)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "options"]
    for name, (flag, kind, metavar, text) in _OPTIONS.items():
        option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Reading the file")
        annotation = Annotated[kind, option]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _OPTIONS}
        options = {name: _value(name, value) for name, value in given.items() if value not in (None, [])}
        command(**arguments, options=options)

    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
