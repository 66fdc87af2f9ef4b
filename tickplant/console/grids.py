"""Arrow rows as JSON for a page."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tickplant.export import spell

MAX_ROWS, MAX_CELLS = 1_000, 100_000
MAX_CELL_CHARACTERS = 2_000
_EXACT_IN_A_BROWSER = 1 << 53


def grid(rows: pa.Table | pa.RecordBatchReader) -> dict[str, Any]:
    """The first rows, by column. `more` says whether there were others."""
    limit = min(MAX_ROWS, MAX_CELLS // max(1, len(rows.schema)))
    if isinstance(rows, pa.RecordBatchReader):
        batches, count = [], 0
        for batch in rows:
            batches.append(batch)
            if (count := count + len(batch)) > limit:
                break
        rows = pa.Table.from_batches(batches, rows.schema)
    shown = rows.slice(0, limit)
    columns = [
        {"name": name, "kind": _kind(column.type), "values": [v for c in column.chunks for v in _values(c)]}
        for name, column in zip(shown.column_names, shown.columns, strict=True)
    ]
    return {"columns": columns, "rows": len(shown), "more": len(rows) > limit}


def _kind(arrow_type: pa.DataType) -> str:
    types = pa.types
    if types.is_timestamp(arrow_type) or types.is_date(arrow_type):
        return "time"
    if types.is_duration(arrow_type):
        return "duration"
    is_number = types.is_integer(arrow_type) or types.is_floating(arrow_type) or types.is_decimal(arrow_type)
    return "number" if is_number else "text"


def _values(column: pa.Array) -> list[Any]:
    """A number that JSON or a browser would change goes as text."""
    spelt = spell(column)
    if pa.types.is_floating(spelt.type):
        texts = spelt.cast(pa.string()).to_pylist()  # the shortest that reads back, also for a float32
        return [text and (float(text) if text[-1].isdigit() else text) for text in texts]
    if _kind(spelt.type) == "number":
        return [
            v if v is None or (type(v) is int and abs(v) < _EXACT_IN_A_BROWSER) else str(v)
            for v in spelt.to_pylist()
        ]
    if pa.types.is_string(spelt.type):
        too_long = pc.greater(pc.utf8_length(spelt), MAX_CELL_CHARACTERS)
        spelt = pc.if_else(too_long, pc.utf8_replace_slice(spelt, MAX_CELL_CHARACTERS, 1 << 40, "…"), spelt)
    return spelt.to_pylist()
