"""The security master: which security, or `sid`, a ticker stood for on each date."""

from __future__ import annotations

import datetime as dt
import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdb.kernels import asof_join
from hdb.kernels.columns.keys import encode
from hdb.kernels.columns.views import decoded
from hdb.loading import metrics
from hdb.loading.files import File, files_at, is_hidden, is_path, without_secrets
from hdb.loading.formats.layout import SEPARATORS, records
from hdb.loading.options import Options
from hdb.loading.reading import Reader
from tick.errors import DataError
from tick.values.schema import schema
from tick.values.tables import to_arrow, whole

if TYPE_CHECKING:
    from hdb.database import Database

TABLE = "security_master"
SCHEMA = schema(sid="symbol", ticker="symbol", start_date="date", end_date="date")
_LEAN_STILL_LISTED = dt.date(2050, 12, 31)


def load_securities(db: Database, source: Any, options: Mapping[str, Any]) -> int:
    """Replace the histories of the securities in `source`, and return how many rows it has."""
    with metrics.recorded(db, TABLE, without_secrets(os.fspath(source)) if is_path(source) else "") as report:
        if options.get("preset") == "lean":
            spells = _lean_spells(source)
        else:
            checked, required = Options.of(options), SCHEMA.names[:3]
            sources = files_at(source) if is_path(source) else [to_arrow(source)]
            spells = pa.concat_tables(Reader(each, SCHEMA, checked, required).table() for each in sources)
        report.rows_received = report.rows_added = len(spells)
        if not len(spells):
            return 0
        with db.transaction(lock=TABLE) as transaction:
            if TABLE in db.tables():
                old = db.select(TABLE, columns=SCHEMA.names)
                replaced = pc.is_in(decoded(old["sid"]), whole(decoded(spells["sid"])))
                spells = pa.concat_tables([old.filter(pc.invert(replaced)), spells])
            _check(spells)
            transaction.save(TABLE, spells, method="flat")
    return report.rows_added


def _lean_spells(source: str | os.PathLike[str]) -> pa.Table:
    """QuantConnect LEAN's map files: one for each security, named for its sid.

    The first row gives the first trading day, and each later one the last day under a ticker.
    """
    path = Path(source).expanduser()
    paths = sorted(path.glob("*.csv")) if path.is_dir() else [path]
    spells = []
    for file in (file for each in paths if not is_hidden(each.name) for file in files_at(each)):
        first, *rows = _lean_rows(file)
        sid, start = Path(file.name).stem.upper(), first["date"]
        for row in rows or [first]:
            end = None if row["date"] >= _LEAN_STILL_LISTED else row["date"]
            spells.append({"sid": sid, "ticker": row["ticker"].upper(), "start_date": start, "end_date": end})
            start = row["date"] + dt.timedelta(days=1)
    if not spells:
        raise DataError(f"{source} holds no map files")
    return pa.Table.from_pylist(spells, SCHEMA)


def _lean_rows(file: File) -> list[dict[str, Any]]:
    text = file.head(4096).decode(errors="replace")  # the exchange, a third column, may be absent
    width = max((len(record.cells) for each in SEPARATORS for record in records(text, each)), default=2)
    options = Options(names=["date", "ticker"] + [""] * (width - 2))
    return Reader(file, schema(date="date", ticker="string"), options, ["date", "ticker"]).table().to_pylist()


def _check(spells: pa.Table) -> None:
    rows = sorted(spells.to_pylist(), key=lambda row: (row["ticker"], row["start_date"]))
    for row in rows:
        if row["end_date"] and row["end_date"] < row["start_date"]:
            raise DataError(f"ticker {row['ticker']!r} ends on {row['end_date']}, before it starts")
    for row, after in itertools.pairwise(rows):
        if row["ticker"] == after["ticker"] and after["start_date"] <= (row["end_date"] or dt.date.max):
            raise DataError(
                f"on {after['start_date']} ticker {row['ticker']!r} "
                f"is both {row['sid']!r} and {after['sid']!r}; "
                "end_date is the last day under a ticker, so end the first before the second starts"
            )


def sids_of(spells: pa.Table, assets: pa.ChunkedArray, dates: pa.ChunkedArray) -> pa.ChunkedArray:
    """Null where a ticker is not listed on its date. Case counts only where the master has both spellings."""
    codes, labels = encode(assets)
    tickers = encode(spells["ticker"])
    upper = pc.utf8_upper(tickers.labels)
    repeated = upper.value_counts()
    upper = pc.if_else(
        pc.is_in(upper, repeated.field("values").filter(pc.greater(repeated.field("counts"), 1))), None, upper
    )
    labels = labels.cast(tickers.labels.type)
    known = pc.coalesce(pc.index_in(labels, tickers.labels), pc.index_in(pc.utf8_upper(labels), upper))
    left = pa.table({"day": dates.cast(pa.int32()), "key": np.asarray(known.fill_null(-1))[codes]})
    right = spells.select(["sid", "end_date"]).append_column("day", spells["start_date"].cast(pa.int32()))
    found = asof_join(left, right.append_column("key", pa.array(tickers.codes)), on="day", by="key")
    return pc.if_else(pc.less(found["end_date"], dates).fill_null(False), None, found["sid"])
