"""pandas and polars frames as Arrow, by quicker routes than their own exporters take."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import numpy as np
import pyarrow as pa

from hdb.kernels.columns.gather import take
from hdb.kernels.columns.keys import NULL, encode
from hdb.kernels.columns.views import from_numbers, numbers
from hdb.kernels.runtime.loops import Int32s, OutInt32s, at, loop
from hdb.kernels.runtime.pool import SPAN_ROWS, over, run
from tick.values.tables import to_arrow, whole


def as_table(data: Any) -> pa.Table:
    """As `to_arrow`, except that polars' text stays in its own layout, string_view."""
    if isinstance(data, pa.Table):
        return data
    polars, pandas = sys.modules.get("polars"), sys.modules.get("pandas")
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):  # `to_arrow` then names the cause
        if polars and isinstance(data, polars.DataFrame):
            if len(data) < SPAN_ROWS:
                return pa.RecordBatchReader.from_stream(data).read_all()
            return pa.table([_polars_column(polars, column) for column in data], data.columns)
        if pandas and isinstance(data, pandas.DataFrame) and data.index.names == [None]:
            columns = [column for _, column in data.items()]
            arrays = run(pa.array, columns) if len(data) > SPAN_ROWS else list(map(pa.array, columns))
            return pa.Table.from_arrays(arrays, [str(column.name) for column in columns])
    return to_arrow(data)


@loop
def _flag(codes: Int32s, flags: OutInt32s) -> None:
    for code in codes:
        flags[at(code)] = 1


def _polars_column(polars: Any, column: Any) -> pa.Array | pa.ChunkedArray:
    """polars renumbers a categorical column as it exports it, on one thread; its own codes mostly serve."""
    if column.dtype != polars.Categorical:
        return pa.chunked_array(column)
    physical = column.to_physical()
    indices, categories = pa.chunked_array(physical), (physical.max() or 0) + 1
    if categories < len(column) // 16 and not indices.null_count:
        used: Any = np.arange(categories)
    elif indices.null_count or categories > 4 * len(column) or physical.dtype != polars.UInt32:
        codes, used = encode(indices)
        indices = from_numbers(codes, pa.int32(), codes != NULL)
    else:  # the categories are shared by every frame, so most may be of no use here
        codes, ranks = numbers(indices).view(np.int32), np.zeros(categories, np.int32)
        over(len(codes), lambda start, stop: _flag(codes[start:stop], ranks))
        used = np.flatnonzero(ranks.astype(bool))
        ranks[used] = np.arange(len(used))
        indices = from_numbers(take(ranks, codes), pa.int32())
    labels = polars.Series(used).cast(physical.dtype).cat.to(column.dtype).cast(polars.String).to_arrow()
    return pa.DictionaryArray.from_arrays(whole(indices), labels, safe=False)
