"""The groups of a live operator: each distinct key keeps one number for as long as the operator lives."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from rtp.intraday.codes import Codes
from tick.client.subscriber import listed
from tick.errors import DataError
from tick.values import cells
from tick.values.batch import Batch
from tick.values.cells import DTYPES, Cells
from tick.values.schema import TYPES, suggest

Named = dict[str, tuple[str, Cells]]
_ALL_VALID = np.frombuffer(b"", np.uint8)


def kind_of(batch: Batch, name: str) -> str:
    if name not in batch.kinds:
        raise DataError(f"no column {name!r}{suggest(name, batch.kinds)}")
    return batch.kinds[name]


def validity(column: Cells) -> np.ndarray:
    """A byte a row, or none at all if no row is null."""
    return np.frombuffer(column.valid, np.uint8) if column.valid else _ALL_VALID


def times_of(batch: Batch, name: str = "time") -> np.ndarray:
    if kind_of(batch, name) not in ("timestamp", "int64") or 0 in bytes(batch.cells(name).valid or b""):
        raise DataError(f"column {name!r} must be timestamps, with no nulls")
    times = np.frombuffer(batch.cells(name).values, np.int64)
    times.flags.writeable = False
    return times


def floats_of(batch: Batch, name: str) -> np.ndarray:
    """Read-only, with NaN for null."""
    if not (kind := kind_of(batch, name)).startswith(("int", "float", "bool")):
        raise DataError(f"column {name!r} must be numbers, not {kind}")
    column = batch.cells(name)
    values = np.frombuffer(column.values, DTYPES[kind]).astype(np.float64, copy=False)
    values = np.where(validity(column), values, np.nan) if column.valid else values
    values.flags.writeable = False
    return values


def parse_aggregate(name: str, spec: Any, functions: Sequence[str]) -> tuple[int, list[str]]:
    """The number of the function in `name=(function, column, ...)`, and its columns."""
    function, *columns = spec if isinstance(spec, tuple | list) and spec else (spec,)
    if function not in functions:
        raise DataError(f"{name}: no function {function!r}{suggest(function, functions)}")
    if len(columns) not in {"count": (0, 1), "weighted_mean": (2,)}.get(function, (1,)):
        example = "'price', 'size'" if function == "weighted_mean" else "'price'"
        raise DataError(f"write {name}=({function!r}, {example})")
    return functions.index(function), columns


class Numbers:
    """Carries one column of any type as int64 or float64, and back. Text goes by code."""

    def __init__(self, name: str, kind: str) -> None:
        self.name, self.kind = name, kind
        self.dtype = np.dtype(np.float64 if kind.startswith("float") else np.int64)
        self._stored = DTYPES[kind] if kind.startswith("float") else np.dtype(f"i{DTYPES[kind].itemsize}")
        self._codes = Codes() if kind in ("symbol", "string") else None

    def read(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Read-only values, and their validity."""
        if (kind := kind_of(batch, self.name)) != self.kind and not (
            self._codes and kind in ("symbol", "string")
        ):
            raise DataError(f"column {self.name!r} was {self.kind}, and is now {kind}")
        column = batch.cells(self.name)
        if self._codes:
            if kind == "string" and len(batch):
                column = cells.from_arrow(cells.to_arrow(column, "string"), "symbol")
            values = self._codes.encode(column if len(batch) else Cells(b"", 8)).astype(np.int64)
        else:
            values = np.frombuffer(column.values, self._stored).astype(self.dtype, copy=False)
        values.flags.writeable = False
        return values, validity(column)

    def write(self, values: np.ndarray, valid: np.ndarray | None = None) -> Cells:
        flags = None if valid is None or valid.all() else valid.astype(np.bool_).tobytes()
        if not self._codes:
            return Cells(values.astype(self._stored, copy=False).tobytes(), self._stored.itemsize, flags)
        symbols = self._codes.decode(values)._replace(valid=flags)
        if self.kind == "symbol":
            return symbols
        text = cells.to_arrow(symbols, "symbol").cast(TYPES["string"])
        return cells.from_arrow(text, "string") if len(text) else cells.nulls("string", 0)


class Groups:
    """`by` is a column, several, or None for one group. A null key is a group like any other."""

    def __init__(self, by: str | Sequence[str] | None, outputs: Collection[str] | None = None) -> None:
        self.by = listed(by, "by") or []
        if outputs is not None and (not outputs or set(outputs) & set(self.by)):
            raise DataError("give aggregates, named apart from the keys, such as high=('max', 'price')")
        self.kinds: dict[str, str] = {}
        self._codes = Codes()
        self._keys: list[Numbers] = []

    @property
    def count(self) -> int:
        return self._codes.count

    def encode(self, batch: Batch) -> np.ndarray:
        """Each row's group, as int32."""
        if not self.kinds:
            self.kinds = {name: kind_of(batch, name) for name in self.by}
            self._keys = [Numbers(name, kind) for name, kind in self.kinds.items()]
        if self._is_sym_alone:
            if kind_of(batch, "sym") != "symbol":
                raise DataError(f"column 'sym' was symbol, and is now {batch.kinds['sym']}")
            column = batch.cells("sym")
            return self._codes.encode(_nulls_apart(column) if column.valid else column)
        words = np.zeros((len(batch), len(self._keys) + 1), np.int64)  # the last word has the nulls
        for number, key in enumerate(self._keys):
            values, valid = key.read(batch)
            words[:, number] = (values + 0).view(np.int64)  # makes -0.0 the same key as 0.0
            if len(valid):
                words[valid == 0, number] = 0
                words[valid == 0, -1] |= 1 << number
        return self._codes.encode(Cells(words.tobytes(), words.strides[0] if len(words) else 8))

    @property
    def _is_sym_alone(self) -> bool:
        return self.kinds == {"sym": "symbol"}

    def touched(self, codes: np.ndarray) -> np.ndarray:
        return self._codes.distinct(codes)

    def columns_in(self, batch: Batch) -> Named:
        return {name: (batch.kinds[name], batch.cells(name)) for name in self.by}

    def columns(self, codes: np.ndarray) -> Named:
        """The key columns of these groups."""
        if not len(codes):
            return {name: (kind := self.kinds.get(name, "symbol"), cells.nulls(kind, 0)) for name in self.by}
        return {name: (self.kinds[name], one) for name, one in zip(self.by, self._cells(codes), strict=True)}

    def _cells(self, codes: np.ndarray) -> list[Cells]:
        words = self._codes.words(codes).view(np.int64)
        if self._is_sym_alone:
            is_null = words[:, 0] == _NULL_SYMBOL
            if not is_null.any():
                return [Cells(words.tobytes(), 8 * words.shape[1])]
            words[is_null] = 0
            return [Cells(words.tobytes(), 8 * words.shape[1], (~is_null).tobytes())]
        return [
            key.write(np.ascontiguousarray(words[:, number]).view(key.dtype), words[:, -1] >> number & 1 == 0)
            for number, key in enumerate(self._keys)
        ]


_NULL_SYMBOL = -1  # no UTF-8 text has these bytes


def _nulls_apart(column: Cells) -> Cells:
    words = np.frombuffer(column.values, np.int64).reshape(-1, column.width // 8).copy()
    words[validity(column) == 0] = [_NULL_SYMBOL] + [0] * (words.shape[1] - 1)
    return Cells(words.tobytes(), column.width)


def grown(state: np.ndarray, count: int, fill: Any = 0) -> np.ndarray:
    """`state`, with room for `count` groups."""
    if len(state) >= count:
        return state
    larger = np.zeros((2 * count, *state.shape[1:]), state.dtype)
    if fill:
        larger[len(state) :] = fill
    larger[: len(state)] = state
    return larger
