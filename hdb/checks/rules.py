"""Rules as users write them: what to measure, and the test that the value must pass."""

from __future__ import annotations

import math
import os
import pkgutil
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tick.errors import DataError
from tick.values.schema import suggest
from tick.values.times import SECOND, nanoseconds

OF_ONE_COLUMN = ("sum", "mean", "median", "min", "max", "last", "nulls")
METRICS = ("count", *OF_ONE_COLUMN, "duplicates", "crossed", "gap", "stale")
MAX_LOOKBACK = 2_520
_DEFAULT_CHECKS = dict.fromkeys(("nulls", "duplicates", "crossed"), "== 0")
_DEFAULT_COLUMNS = {"crossed": ("bid", "ask"), "gap": ("time",), "stale": ("time",)}
_HEADER = re.compile(r"\s*\[+\s*checks?\s*\]", re.IGNORECASE)  # also as it is mistyped
_FORMS = (
    "'> 0', 'between 1 and 5', 'within 20% of median' (or mean, or ema), 'within 3 std', 'changes' "
    "or 'module:function'"
)


class Measure(NamedTuple):
    table: str
    metric: str
    columns: tuple[str, ...]
    by: tuple[str, ...]
    where: str

    def __str__(self) -> str:
        by, where = f" by {', '.join(self.by)}" * bool(self.by), f" where {self.where}" * bool(self.where)
        return f"{self.table}: {self.metric}({', '.join(self.columns)}){by}{where}"


class Limits(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    strict: bool = False


class Band(NamedTuple):
    """`width` is a fraction of the centre, or for "std" a number of standard deviations about the mean."""

    centre: Literal["median", "mean", "ema", "std"]
    width: float
    alpha: float = 0


class Changes(NamedTuple):
    """The value may not have stood still for the whole lookback."""


Test = Limits | Band | Changes | Callable[[float, list[float]], Any]


class Rule(NamedTuple):
    name: str
    measure: Measure
    test: Test
    lookback: int
    origin: str


class BadRule(NamedTuple):
    origin: str
    cause: str


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


class _Row(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    table: str
    metric: str
    column: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()
    by: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()
    where: str = ""
    lookback: int = Field(0, ge=0, le=MAX_LOOKBACK)
    check: Any = None
    alpha: float | None = Field(None, gt=0, le=1)
    name: str = ""


def read_rules(source: Any) -> list[Rule | BadRule]:
    """From the path of a TOML file with `[[checks]]`, or from rows. A bad one does not stop the rest."""
    if isinstance(source, str | os.PathLike):
        rows = _rows_of_file(Path(source))
    else:
        listed = [source] if isinstance(source, Mapping | Rule) else source
        rows = [(f"check {number}", row) for number, row in enumerate(listed, 1)]
    rules: list[Rule | BadRule] = []
    named: dict[str, str] = {}
    for origin, row in rows:
        try:
            rule = row if isinstance(row, Rule | BadRule) else _parse(row, origin)
            if isinstance(rule, Rule) and named.setdefault(rule.name, rule.origin) != rule.origin:
                raise DataError(f"it repeats the check or the name at {named[rule.name]}")
        except DataError as error:
            rule = BadRule(origin, str(error))
        rules.append(rule)
    return rules


def _rows_of_file(path: Path) -> Iterable[tuple[str, Any]]:
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise DataError(f"cannot read the checks in {path}: {error}") from None
    lines = text.split("\n")
    starts = [n for n, line in enumerate(lines) if _HEADER.match(line)]
    if not starts:
        return _rows_of_lines(path, lines, 0, len(lines))
    # Each is parsed alone, so that one missing quote costs one check.
    spans = zip(starts, [*starts[1:], len(lines)], strict=True)
    return [row for start, stop in spans for row in _rows_of_lines(path, lines, start, stop)]


def _rows_of_lines(path: Path, lines: list[str], start: int, stop: int) -> list[tuple[str, Any]]:
    origin = f"{path}, line {start + 1}"
    try:
        rows = tomllib.loads("\n" * start + "\n".join(lines[start:stop]) + "\n").get("checks")
    except tomllib.TOMLDecodeError as error:
        return [(origin, BadRule(origin, str(error)))]
    if rows is None and not _HEADER.match(lines[start]):
        return []
    if not isinstance(rows, list):
        return [(origin, BadRule(origin, "head each check with exactly [[checks]]"))]
    return [(origin if len(rows) == 1 else f"{path}, check {n}", row) for n, row in enumerate(rows, 1)]


def _parse(given: Any, origin: str) -> Rule:
    if not isinstance(given, Mapping):
        raise DataError(f"a check is a mapping with table, metric and check, not {given!r}")
    for key in given:
        if key not in _Row.model_fields:
            raise DataError(f"there is no setting {key!r}{suggest(key, _Row.model_fields)}")
    try:
        row = _Row(**{key: value for key, value in given.items() if value is not None})
    except ValidationError as error:
        raise DataError("; ".join(f"{e['loc'][0]}: {e['msg'].lower()}" for e in error.errors())) from None
    measure = _measure(row)
    check = _DEFAULT_CHECKS.get(measure.metric) if row.check is None else row.check
    test = _test(check, row)
    least = 2 if isinstance(test, Band) and test.centre == "std" else int(isinstance(test, Band | Changes))
    if row.lookback < least:
        raise DataError(f"{check!r} needs a lookback of at least {least} trading days")
    if row.alpha and not (isinstance(test, Band) and test.centre == "ema"):
        raise DataError("alpha is only for a check against the ema")
    if measure.metric == "stale" and not (isinstance(test, Limits) and measure.by in ((), ("sym",))):
        raise DataError("stale takes a limit such as '< 30s', over the whole table or by sym")
    terms = [getattr(check, "__name__", check), f"over {row.lookback} days" * bool(row.lookback)]
    name = " ".join(str(term) for term in [measure, *terms, row.alpha and f"alpha {row.alpha}"] if term)
    return Rule(row.name or name, measure, test, row.lookback, origin)


def _measure(row: _Row) -> Measure:
    metric = row.metric.lower()
    if metric not in METRICS:
        raise DataError(f"there is no metric {row.metric!r}{suggest(metric, METRICS)}")
    columns = row.column or _DEFAULT_COLUMNS.get(metric, ())
    allowed = {"count": (0, 1), "crossed": (2,), "duplicates": (len(columns),)}.get(metric, (1,))
    if len(columns) not in allowed:
        raise DataError(f"{metric} takes {'two columns' if metric == 'crossed' else 'one column'}")
    if metric in ("gap", "stale") and columns != ("time",):
        raise DataError(f"{metric} goes by the column 'time'")
    return Measure(row.table, metric, columns, tuple(dict.fromkeys(row.by)), row.where)


def _test(check: Any, row: _Row) -> Test:
    def number(text: Any) -> float:
        return _number(str(text), in_seconds=row.metric.lower() in ("gap", "stale"))

    if callable(check):
        return check
    if isinstance(check, list | tuple) and len(check) == 2:
        check = "between {} and {}".format(*check)
    text = " ".join(check.lower().split()) if isinstance(check, str) else ""
    if found := re.fullmatch(r"(<=?|>=?|==?) ?(.+)", text):
        sign, limit = found[1], number(found[2])
        low, high = -math.inf if "<" in sign else limit, math.inf if ">" in sign else limit
        return Limits(low, high, strict="=" not in sign)
    if found := re.fullmatch(r"between (.+) and (.+)", text):
        if number(found[1]) > number(found[2]):
            raise DataError(f"in {check!r} the lower limit is above the upper")
        return Limits(number(found[1]), number(found[2]))
    if found := re.fullmatch(r"within ([\d.]+ ?%?) of (?:the )?(median|mean|ema)", text):
        if found[2] == "ema" and not row.alpha:
            raise DataError("the ema needs alpha, the weight of the latest day, from 0 to 1")
        return Band(found[2], _number(found[1]), row.alpha or 0)  # type: ignore[arg-type]
    if found := re.fullmatch(r"within ([\d.]+) (?:std|standard deviations?)", text):
        return Band("std", _number(found[1]))
    if text == "changes":
        return Changes()
    if re.fullmatch(r"[\w.]+:[\w.]+", text):
        try:
            return pkgutil.resolve_name(check.strip())
        except Exception as error:
            raise DataError(f"cannot import {check!r}: {error!r}") from None
    raise DataError(f"check is {'missing' if check is None else repr(check)}; write it like {_FORMS}")


def _number(text: str, in_seconds: bool = False) -> float:
    try:
        value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        value = nanoseconds(text) / SECOND if in_seconds else math.nan
    if math.isnan(value):
        raise DataError(f"{text!r} is not a number; write it like 1000, 0.5 or 20%")
    return value
