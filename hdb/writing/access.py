"""Sharing tables with other users, and taking in parts copied from elsewhere."""

from __future__ import annotations

import datetime as dt
import glob
import os
import stat
from collections.abc import Sequence

from hdb.storage import disk
from hdb.storage.edit import Edit
from hdb.storage.opening import open_part
from hdb.writing.change import changing, existing
from hdb.writing.transaction import Transaction
from tick.errors import Corrupt, DataError

_OTHERS_PASS = stat.S_IXGRP | stat.S_IXOTH


def set_shared(root: str, names: Sequence[str], shared: bool) -> None:
    if not names:
        raise DataError("name at least one table")

    def mark(edit: Edit) -> None:
        for name in names:
            edit.put_table(existing(edit, name)._replace(shared=shared))

    with changing(root) as change:
        change.edit(mark)
    mode = stat.S_IMODE(os.stat(root).st_mode)
    if shared and not mode & _OTHERS_PASS:  # a folder that its owner opened to one group stays so
        os.chmod(root, mode | _OTHERS_PASS)


def adopt(transaction: Transaction, folder: str, date: dt.date) -> None:
    """Append the parts in a copy of a date's folder."""
    paths = sorted(
        path for kind in ("arrow", "parquet") for path in glob.glob(f"*/*.{kind}", root_dir=folder)
    )
    if not paths:
        raise DataError(f"{folder} holds no parts; give a date's folder, with a folder in it for each table")
    for path in paths:
        part = open_part(f"{folder}/{path}")
        rows = part.in_arrival_order()
        try:
            rows.validate(full=True)
        except ValueError as error:
            raise Corrupt(f"the part {folder}/{path} is damaged: {error}") from None
        transaction.save(
            os.path.dirname(path),
            rows,
            date=date,
            mode="append",
            attr=part.attr,
            attr_column=part.key,
            key=f"part:{disk.checksum(f'{folder}/{path}')}",
        )
