"""A part compressed as Parquet: each key's rows together, in the order that they arrived."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from hdb.storage import disk
from hdb.storage.catalog import TableInfo
from hdb.storage.mapping import map_file
from hdb.storage.part import VERSION
from hdb.storage.part_writer import Written
from hdb.storage.parting import Parting
from hdb.storage.piece import EVERYTHING, Where, project, time_range
from hdb.storage.unordered import Unordered
from tick.errors import Corrupt
from tick.values.schema import TYPES

_GROUP_ROWS = 1 << 17


def write_parquet(path: str, rows: pa.Table, table: TableInfo) -> Written:
    import pyarrow.parquet as pq

    parted = table.attr_column if table.attr == "parted" else None
    order = Parting(rows, parted, None).source_rows() if parted else np.arange(len(rows))
    rows = rows.combine_chunks()
    symbols = [field.name for field in rows.schema if field.type == TYPES["symbol"]]
    # Symbols go as text, or every row group would repeat the whole dictionary.
    schema = pa.schema(
        [field.with_type(pa.string()) if field.name in symbols else field for field in rows.schema],
        {
            "tickplant.version": str(VERSION),
            "tickplant.parted": parted or "",
            "tickplant.symbols": ",".join(symbols),
        },
    )
    steps = [field.name for field in schema if pa.types.is_timestamp(field.type)]
    options = {
        "compression": "zstd",
        "use_dictionary": [name for name in schema.names if name not in steps],
        "column_encoding": dict.fromkeys(steps, "DELTA_BINARY_PACKED"),
    }
    with disk.NewFile(path) as file, pq.ParquetWriter(file, schema, **options) as writer:
        for start in range(0, len(rows), _GROUP_ROWS):
            writer.write_table(rows.take(order[start : start + _GROUP_ROWS]).cast(schema))
    return Written(len(rows), file.size_bytes, file.checksum, *time_range(rows))


class ParquetPart:
    ordered = False

    def __init__(self, path: str) -> None:
        import pyarrow.parquet as pq

        self._path = path
        self._content = map_file(path)
        try:
            self._metadata = pq.read_metadata(pa.BufferReader(self._content))
            notes = {name.decode(): value.decode() for name, value in self._metadata.metadata.items()}
            version = int(notes["tickplant.version"])
        except (pa.ArrowException, OSError, KeyError) as error:
            raise Corrupt(f"the part {path} is damaged: {error}") from None
        disk.refuse_newer(path, version, VERSION)
        self._parted = notes["tickplant.parted"] or None
        self.attr, self.key = "parted" if self._parted else None, self._parted
        self._symbols = [name for name in notes["tickplant.symbols"].split(",") if name]
        self._names = self._metadata.schema.names

    def __len__(self) -> int:
        return self._metadata.num_rows

    def _load(self, columns: Sequence[str], where: Where) -> Unordered:
        import pyarrow.parquet as pq

        groups = list(range(self._metadata.num_row_groups))
        if self._parted and self._parted in self._symbols and self._parted in where.values:
            place = self._names.index(self._parted)
            bounds = [self._metadata.row_group(group).column(place).statistics for group in groups]
            keys = sorted(map(str, where.values[self._parted]))
            groups = [
                group
                for group, bound in zip(groups, bounds, strict=True)
                if not (bound and bound.has_min_max)
                or bisect.bisect_left(keys, bound.min) < bisect.bisect_right(keys, bound.max)
            ]
        wanted = {*columns, *where.columns, self._parted}
        names = [name for name in self._names if name in wanted] or self._names[:1]
        source = pa.BufferReader(self._content)
        try:
            file = pq.ParquetFile(source, metadata=self._metadata, read_dictionary=self._symbols)
            return Unordered(file.read_row_groups(groups, names).replace_schema_metadata(), self._parted)
        except (pa.ArrowException, OSError) as error:
            raise Corrupt(f"the part {self._path} is damaged: {error}") from None

    def read(self, columns: Sequence[str], where: Where = EVERYTHING) -> pa.Table:
        return project(self._load(columns, where).read(columns, where), columns)

    def counts(self) -> tuple[pa.Array, np.ndarray]:
        return self._load([], EVERYTHING).counts()

    def edges(self, key: str, where: Where, last: bool) -> pa.Table:
        return self._load(self._names, where).edges(key, where, last)

    def in_arrival_order(self) -> pa.Table:
        return self.read(self._names)
