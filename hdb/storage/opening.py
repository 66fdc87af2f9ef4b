"""Opens a part, whichever its format."""

from __future__ import annotations

from hdb.storage.parquet_part import ParquetPart
from hdb.storage.part import Part
from tick.errors import Corrupt, Error, NotAuthorised


def open_part(path: str) -> Part | ParquetPart:
    try:
        return ParquetPart(path) if path.endswith(".parquet") else Part(path)
    except FileNotFoundError:
        raise Corrupt(f"the part {path} is missing") from None
    except PermissionError:
        raise NotAuthorised(f"the part {path} is not shared") from None
    except OSError as error:
        raise Error(f"cannot read the part {path}: {error}") from error
