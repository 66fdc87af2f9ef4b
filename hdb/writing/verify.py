"""Checks a database against its catalog."""

from __future__ import annotations

import glob
import os

from hdb.kernels.runtime.progress import track
from hdb.storage import disk
from hdb.storage.catalog import Catalog, PartInfo, Versions
from hdb.storage.commit import listed_for_cleaning
from hdb.storage.opening import open_part
from tick.errors import Error


def verify(root: str) -> list[str]:
    """What is wrong, a line for each problem."""
    # In this order, a file that a writer is adding or dropping meanwhile is always accounted for.
    files = {path for kind in ("arrow", "parquet") for path in glob.glob(f"*/*/*.{kind}", root_dir=root)}
    files -= listed_for_cleaning(root)
    try:
        pin = Versions(root).pin()
        catalog = pin.catalog
        if (damage := catalog.run("PRAGMA integrity_check")[0][0]) != "ok":
            return [f"the catalog of {root} is damaged: {damage}"]
        parts = [part for name in catalog.names() for part in catalog.parts(name)]
    except Error as error:
        return [str(error)]
    problems = [problem for part in track(parts, "verifying") if (problem := _check(catalog, part))]
    strays = files - catalog.paths() - listed_for_cleaning(root)
    return problems + [
        f"{path} is not in the catalog, so no query reads it; adopt or delete it"
        for path in sorted(strays)
        if os.path.exists(f"{root}/{path}")
    ]


def _check(catalog: Catalog, part: PartInfo) -> str | None:
    path = f"{catalog.root}/{part.path}"
    try:
        if (size_bytes := os.path.getsize(path)) != part.size_bytes:
            return f"{part.path} has {size_bytes:,} bytes, not {part.size_bytes:,}"
        if disk.checksum(path) != part.checksum:
            return f"{part.path} fails its checksum"
        if (rows := len(open_part(path))) != part.rows:
            return f"{part.path} has {rows:,} rows, not {part.rows:,}"
    except FileNotFoundError:
        return f"{part.path} is missing"
    except (OSError, Error) as error:
        return f"{part.path} cannot be read: {error}"
    return None
