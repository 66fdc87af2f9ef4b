"""Finding and reading tickplant.toml, and saying what is wrong with it."""

from __future__ import annotations

import os
import sys
import tomllib
import typing
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tick.errors import DataError
from tick.values.schema import suggest
from tickplant.config.project import Project

FILE_NAME = "tickplant.toml"
_SHOWN_MISTAKES = 10


def find(path: str | os.PathLike[str] | None = None) -> Path | None:
    """The file or folder given, else TICKPLANT_CONFIG, else the nearest file from this folder up."""
    if given := path or os.environ.get("TICKPLANT_CONFIG"):
        found = Path(given).expanduser().absolute()
        return found / FILE_NAME if found.is_dir() else found
    nearby = (folder / FILE_NAME for folder in [Path.cwd(), *Path.cwd().parents])
    # It names code to run, so somebody else's, as in /tmp, is never picked up unasked.
    return next((file for file in nearby if file.is_file() and _is_trusted(file)), None)


def _is_trusted(file: Path) -> bool:
    return file.parent == Path.cwd() or file.stat().st_uid in (0, os.getuid())


def load(path: str | os.PathLike[str] | None = None) -> Project:
    """Also puts the file's folder on `sys.path`, for its `module:function` names."""
    found = find(path)
    if found is None:
        raise DataError(f"there is no {FILE_NAME} here or above; `tickplant init` writes one")
    try:
        project = Project.at(found, tomllib.loads(found.read_text("utf-8-sig")))
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the cause.
        mistakes = sorted(error.errors(), key=lambda mistake: mistake["type"] != "extra_forbidden")
        raise DataError("\n".join(f"{found}: {_explain(m)}" for m in mistakes[:_SHOWN_MISTAKES])) from None
    except OSError as error:
        raise DataError(f"cannot read {found}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{found} is not TOML in UTF-8: {error}") from None
    if str(project.root) not in sys.path:
        sys.path.append(str(project.root))
    return project


def _explain(mistake: Any) -> str:
    place = [part for part in mistake["loc"] if part != "[key]"]
    key = ".".join(map(str, place))
    if mistake["type"] == "extra_forbidden":
        return f"unknown key {key}{suggest(place[-1], _fields_at(place[:-1]))}"
    if mistake["type"] == "missing":
        return f"{key} is missing"
    if mistake["type"] == "value_error":
        return f"{key}: {mistake['ctx']['error']}".removeprefix(": ")
    return f"{key}: {mistake['msg'].replace('Input', 'it')}, not {mistake['input']!r:.60}"


def _fields_at(place: list[Any]) -> dict[str, Any]:
    """The keys of the section at that place, and their types."""
    fields = _fields_of(Project)
    for part in place:
        if part in fields:
            kind = fields[part]
            fields = _fields_of(kind)
            if typing.get_origin(kind) in (dict, list):  # the next part is a name or a number
                fields = {None: kind}
        else:
            fields = _fields_of(fields[None])
    return fields


def _fields_of(kind: Any) -> dict[Any, Any]:
    for inner in (kind, *typing.get_args(kind)):
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            return {field.alias or name: field.annotation for name, field in inner.model_fields.items()}
    return {}
