"""What every section of tickplant.toml is made of, and how a mistake in one is told."""

from __future__ import annotations

import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, ValidationError

from tick.errors import DataError
from tick.values import times
from tick.values.schema import suggest


def _positive_duration(value: Any) -> str:
    if not isinstance(value, str) or times.nanoseconds(value) <= 0:
        raise ValueError(f"{value!r} is not a duration such as '30s' or '2h'")
    return value


def _known_zone(name: str) -> str:
    times.time_zone(name)
    return name


Duration = Annotated[str, BeforeValidator(_positive_duration)]
Zone = Annotated[str, AfterValidator(_known_zone)]
Memory = Annotated[ByteSize, Field(ge=1 << 24)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise DataError("; ".join(cls.mistakes(error))) from None

    @classmethod
    def mistakes(cls, error: ValidationError) -> list[str]:
        # A misspelt key is also a missing one, and the spelling is the cause.
        found = sorted(error.errors(), key=lambda mistake: mistake["type"] != "extra_forbidden")
        return [_explain(cls, mistake) for mistake in found]

    def anchored(self, root: Path) -> Self:
        """The same settings, with their paths taken from `root`."""

        def fix(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(fix, value))
            if isinstance(value, Settings):
                return value.anchored(root)
            return root / value.expanduser() if isinstance(value, Path) else value

        return self.model_copy(update={name: fix(value) for name, value in self})


def _explain(model: type[Settings], mistake: Any) -> str:
    place = [part for part in mistake["loc"] if part != "[key]"]
    key = ".".join(map(str, place))
    if mistake["type"] == "extra_forbidden":
        return f"unknown key {key}{suggest(place[-1], _fields_at(model, place[:-1]))}"
    if mistake["type"] == "missing":
        return f"{key} is missing"
    if mistake["type"] == "value_error":
        return f"{key}: {mistake['ctx']['error']}".removeprefix(": ")
    return f"{key}: {mistake['msg'].replace('Input', 'it')}, not {mistake['input']!r:.60}"


def _fields_at(model: type[Settings], place: list[Any]) -> dict[str, Any]:
    """The keys of the section at that place, and their types."""
    fields = _fields_of(model)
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
