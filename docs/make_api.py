"""Writes api.md from the public names' signatures and docstrings: `python docs/make_api.py`."""

import importlib
import inspect
from pathlib import Path

PACKAGES = ("tick", "rtp", "hdb", "tickplant", "tickplant.testing")
PAGE = Path(__file__).with_name("api.md")
OURS = ("tick", "rtp", "hdb", "tickplant")


class _Shown(str):
    __repr__ = str.__str__


def _default(value):
    if value is inspect.Parameter.empty or isinstance(value, str | int | float | tuple | None):
        return value
    return _Shown(getattr(value, "__name__", "..."))


def _call(name, value):
    if (
        isinstance(value, property)
        or not callable(value)
        or (inspect.isclass(value) and issubclass(value, Exception))
    ):
        return name
    parameters = [p for p in inspect.signature(value).parameters.values() if p.name not in ("self", "cls")]
    plain = [p.replace(annotation=p.empty, default=_default(p.default)) for p in parameters]
    return f"{name}{inspect.Signature(plain)}"


def _summary(value):
    return " ".join((value.__doc__ or "").split())


def _members(cls):
    """Its own and inherited ones, less those that every process has."""
    owners = [
        base for base in cls.__mro__ if base.__module__.split(".")[0] in OURS and base.__name__ != "Process"
    ]
    found = {name: getattr(cls, name) for base in reversed(owners) for name in vars(base) if name[0] != "_"}
    return {n: v for n, v in found.items() if isinstance(v, property) or inspect.isroutine(v)}


def _entry(name, value):
    yield f"### `{name}`\n"
    if not (inspect.isclass(value) and issubclass(value, Exception)):
        yield f"`{_call(name, value)}`\n"
    yield f"{_summary(value)}\n"
    members = _members(value) if inspect.isclass(value) else {}
    yield from (
        f"- `{_call(member, one)}`{': ' * bool(_summary(one))}{_summary(one)}"
        for member, one in members.items()
    )
    yield from [""] * bool(members)


def page():
    from tick.process.handle import Process

    lines = [
        "# API reference\n",
        "Made from the source by `python docs/make_api.py`. The other pages give the rules.\n",
    ]
    lines += ["## Every process\n", "The plant, chain, RDB, RTP, scheduler and gateways all have:\n"]
    shared = {name: value for name, value in vars(Process).items() if name[0] != "_"}
    lines += [
        *(
            f"- `{_call(name, one)}`{': ' * bool(_summary(one))}{_summary(one)}"
            for name, one in shared.items()
        ),
        "",
    ]
    for package in PACKAGES:
        module, seen = importlib.import_module(package), {}
        lines.append(f"## `{package}`\n")
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            if id(value) in seen:
                lines.append(f"### `{package}.{name}`\n\nThe same as `{package}.{seen[id(value)]}`.\n")
            elif callable(value):
                lines += _entry(f"{package}.{name}", value)
                seen[id(value)] = name
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
