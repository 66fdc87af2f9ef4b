from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

from tickplant.cli._options import ConfigOption, KeyOption
from tickplant.cli._output import show

app = typer.Typer()
keys = typer.Typer(help="Add and revoke users' keys.", no_args_is_help=True)
app.add_typer(keys, name="keys")
Name = Annotated[str, typer.Argument(help="The user's name.")]


@keys.command()
def add(
    name: Name,
    read: Annotated[list[str] | None, typer.Option(help="A table, or '*'. May be repeated.")] = None,
    publish: Annotated[list[str] | None, typer.Option(help="A table, or '*'. May be repeated.")] = None,
    admin: Annotated[bool, typer.Option("--admin", help="May do everything.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default NAME.key.")] = None,
    config: ConfigOption = None,
) -> None:
    """Write a key file to hand to a user. Rights given here are added to tickplant.toml."""
    from tickplant.config import load, sections, users

    def tables(given: list[str] | None) -> list[str]:
        return [table.strip() for some in given or () for table in some.split(",")]

    given = read or publish or admin
    rights = sections.Rights(read=tables(read), publish=tables(publish), admin=admin) if given else None
    users.add(load(config), name, key_file := output or Path(f"{name}.key"), rights)
    print(f"Wrote {key_file}. Give it to {name} alone, who names it in TICKPLANT_KEY or --key")


@keys.command()
def revoke(name: Name, config: ConfigOption = None) -> None:
    """End a user's connections, within a second or two, and refuse their key from then on."""
    from tickplant.config import load, users

    users.revoke(load(config), name)
    print(f"Revoked the key of {name}")


@keys.command()
def apply(config: ConfigOption = None) -> None:
    """Give running processes the rights that tickplant.toml has now."""
    from tickplant.config import load, users

    users.apply(load(config))
    print("Applied")


@keys.command("list")
def list_users(config: ConfigOption = None) -> None:
    """Show each user's rights, and whether they are in force."""
    import pyarrow as pa

    from tickplant.config import load, users

    project = load(config)
    active = users.with_keys(project)
    rows = []
    for name in {**project.users, **active}:
        user, wanted = active.get(name), project.users.get(name)
        applied = wanted and all(getattr(user, right, None) == value for right, value in wanted)
        shown = active.get(name) or project.users[name]
        state = "no key" if not user else "in force" if applied else "in force until `keys apply`"
        rights = {"read": ", ".join(shown.read), "publish": ", ".join(shown.publish), "admin": shown.admin}
        rows.append({"user": name, **rights, "state": state})
    if rows:
        show(pa.Table.from_pylist(rows))
    else:
        print("There are no users but the owner")


@keys.command()
def password(
    purpose: Annotated[Literal["kdb", "metrics"], typer.Argument(help="What it opens.")],
    key: KeyOption = None,
) -> None:
    """Print the password that stands for a key at the kdb+ listener or the metrics endpoint."""
    import tick
    from tickplant.gateways import logins

    print(logins.password(tick.Key.find(key), purpose))


@keys.command()
def curve(key: KeyOption = None) -> None:
    """Print, as JSON, the CURVE keys that a client in another language needs between hosts."""
    import json

    import tick

    found = tick.Key.find(key)
    pair = {"public": found.public, "secret": found.curve_secret.decode()}
    print(json.dumps({"server": found.server or found.public, **pair}))
