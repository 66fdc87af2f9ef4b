"""JSON Lines. DuckDB gives each value as text, so that the schema decides its type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hdb.loading.files import File
from hdb.loading.formats.base import Block, Raw, TextFormat
from hdb.loading.options import Options
from tick.values.tables import whole

_IS_OBJECT = "CASE WHEN json_valid(line) THEN json_type(line) = 'OBJECT' ELSE false END"


class JsonLines(TextFormat):
    def __init__(self, file: File, options: Options) -> None:
        import duckdb  # slow to import

        super().__init__(file, options)
        self._engine = duckdb.connect(config={"threads": 1, "enable_external_access": False})
        self.names = []
        for piece in self.pieces({}):  # a key may first appear on any line
            self.names += [key for key in piece.parse().columns if key not in self.names]

    def parse(self, block: Block, wanted: Mapping[str, pa.DataType]) -> Raw:
        """With nothing `wanted`, gives the keys that occur."""
        texts = pc.split_pattern(pa.array([self.text(block)]), "\n").flatten()
        numbers = pc.indices_nonzero(pc.not_equal(pc.utf8_trim_whitespace(texts), ""))

        def line_of(row: int) -> int:
            return self.line_at(block.offset) + numbers[row].as_py()

        with self._engine.cursor() as connection:
            connection.register("lines", pa.table({"line": texts.take(numbers)}))

            def select(columns: str, *params: Any) -> list[pa.Array]:
                table = connection.sql(f"SELECT {columns} FROM lines", params=params).to_arrow_table()
                return [whole(column) for column in table.columns]

            if not wanted:
                if (row := pc.index(select(_IS_OBJECT)[0], False).as_py()) >= 0:
                    shown = texts[numbers[row].as_py()].as_py()[:80]
                    raise self.error(
                        line_of(row), f"{shown!r} is not JSON Lines, which has one object a line"
                    )
                return Raw(dict.fromkeys(select("json_keys(line)")[0].flatten().unique().to_pylist()), 0, str)
            pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in wanted]
            [values] = select("json_extract_string(line, ?)", pointers)
        columns = {name: pc.list_element(values, place) for place, name in enumerate(wanted)}
        return Raw(columns, len(values), lambda row: f"line {line_of(row)}")
