import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import hdb
import tick
from hdb.kernels.runtime import pool
from hdb.storage.parting import Parting

DAY = "2026-01-05"


def every_type(count, seed=0):
    random = np.random.default_rng(seed)
    numbers = random.integers(-100, 100, count)
    words = pa.array([f"é{number}" * (number % 3) for number in numbers], mask=numbers % 7 == 0)
    columns = {
        "time": pa.array(random.integers(0, 50, count), tick.schema(t="timestamp")[0].type),
        "sym": pa.array([f"S{number % 5}" for number in numbers]).dictionary_encode(),
        "venue": words.dictionary_encode(),
        "text": words.cast(pa.large_string()),
        "flag": pa.array(numbers > 0, mask=numbers % 5 == 0),
        "settles": pa.array(numbers.astype(np.int32), pa.date32()),
        "held": pa.array(numbers, pa.duration("ns"), mask=numbers % 2 == 0),
        "nothing": pa.nulls(count, pa.large_string()),
        "nowhere": pa.nulls(count, pa.dictionary(pa.int32(), pa.string())),
    }
    for kind in ("int8", "int16", "int32", "int64", "float32", "float64"):
        columns[kind] = pa.array(numbers.astype(kind), mask=random.random(count) < 0.1)
    return pa.table(columns)


@pytest.mark.parametrize("count", [1, 9, 1000])
def test_every_type_comes_back_from_slices_and_chunks(db, capture, plain, parted, count):
    rows = pa.concat_tables([every_type(count + 3).slice(3), every_type(0 + count, seed=1)])
    capture(db, DAY, wide=rows)
    assert db.select("wide").schema == rows.schema
    assert plain(db.select("wide")) == parted(rows)
    db.compress("wide", DAY)
    assert db.select("wide").schema == rows.schema
    assert plain(db.select("wide")) == parted(rows)


def test_a_part_is_a_plain_arrow_file_with_only_its_own_symbols(db, capture, trades, plain, parted):
    capture(db, DAY, trade=trades())
    [path] = db.files("trade")
    assert path.parent == db.path / DAY / "trade"
    table = pa.ipc.open_file(path).read_all()
    table.validate(full=True)
    assert plain(table) == parted(trades())
    assert table["sym"].chunk(0).dictionary.to_pylist() == ["AAPL", "MSFT", "NA", "a/b", "Ünï"]
    assert pl.read_ipc(path)["size"].to_list() == table["size"].to_pylist()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("symbols", "disorder"), [(1, 0), (1, 50), (2000, 0), (2000, 10**9), (50_000, 10**9)]
)
def test_large_tables_are_ordered_as_a_stable_sort_would(symbols, disorder, threads):
    random, count = np.random.default_rng(1), 300_000
    codes = (random.zipf(1.2, count) % symbols).astype(np.int32)
    times = np.arange(count) // 3 + random.integers(0, disorder + 1, count)
    labels = [f"{code:06}" for code in range(symbols)]
    rows = pa.table(
        {"time": times, "sym": pa.DictionaryArray.from_arrays(codes, labels), "row": range(count)}
    )
    before = pool.threads()
    pool.set_threads(threads)
    try:
        ordered = Parting(pa.concat_tables([rows[:77], rows[77:]]), "sym", "time").table(rows.column_names)
    finally:
        pool.set_threads(before)
    assert ordered.cast(rows.schema.set(1, pa.field("sym", pa.string()))).equals(
        rows.take(np.lexsort((times, codes))).cast(rows.schema.set(1, pa.field("sym", pa.string())))
    )


def test_a_date_copied_alone_reads_the_same_elsewhere(db, tmp_path, capture, trades, plain):
    capture(db, "2026-01-02", trade=trades("2026-01-02", syms=("X", "Y")))
    for seed in range(3):
        capture(db, DAY, trade=trades(seed=seed))
    other = hdb.Database(tmp_path / "other", create=True)
    shutil.copytree(db.path / DAY, other.path / DAY)
    other.clean()
    assert "adopt or delete" in other.verify()[0]
    assert other.adopt(other.path / DAY) == {"trade": 600}
    assert other.adopt(other.path / DAY) == {}
    columns = ["time", "sym", "size", "seq"]
    assert plain(other.select("trade", columns=columns)) == plain(db.select("trade", DAY, columns=columns))


def test_verify_finds_a_changed_byte_a_cut_and_a_missing_part(db, capture, trades):
    for day in (5, 6, 7):
        capture(db, f"2026-01-0{day}", trade=trades())
    assert db.verify() == []
    changed, cut, missing = db.files("trade")
    content = bytearray(changed.read_bytes())
    content[3000] ^= 1
    changed.write_bytes(content)
    cut.write_bytes(cut.read_bytes()[:2000])
    missing.unlink()
    problems = db.verify()
    assert ["checksum" in problems[0], "2,000 bytes" in problems[1], "missing" in problems[2]] == [True] * 3
    for day in (6, 7):
        with pytest.raises(tick.Corrupt, match=f"2026-01-0{day}/trade"):
            db.select("trade", f"2026-01-0{day}")


def test_newer_formats_and_damaged_catalogs_are_refused(db, capture, trades):
    capture(db, DAY, trade=trades())
    [part] = db.files("trade")
    part.write_bytes(part.read_bytes().replace(b'"version": 1', b'"version": 2'))
    with pytest.raises(tick.Error, match=r"version 2.*upgrade"):
        db.select("trade")
    catalog = db.path / "catalog.sqlite"
    content = catalog.read_bytes()
    catalog.write_bytes(content[:63] + b"\2" + content[64:])
    with pytest.raises(tick.Error, match=r"version 2.*upgrade"):
        hdb.Database(db.path)
    for damaged in (b"", bytes(len(content)), content[:4096]):
        catalog.write_bytes(damaged)
        with pytest.raises(tick.Corrupt, match="damaged"):
            hdb.Database(db.path).tables()


def test_a_lost_catalog_costs_no_part(db, capture, trades):
    capture(db, DAY, trade=trades())
    [part] = db.files("trade")
    (db.path / "catalog.sqlite").unlink()
    hdb.Database(db.path, create=True).save("other", trades(), date=DAY)
    assert part.exists()


def test_a_folder_with_no_database_is_not_made_one(tmp_path):
    with pytest.raises(tick.DataError, match="create=True"):
        hdb.Database(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
    assert hdb.Database(tmp_path / "new" / "50% a?b#c", create=True).tables() == []


def test_importing_loads_no_sql_engine():
    script = "import hdb, sys; assert not {'duckdb', 'dask'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_over_two_gigabytes_of_text_in_one_column(db, capture, trades):
    rows = trades(count=2200)
    texts = pc.binary_join_element_wise(pa.array(["x" * 2**20] * 100), pa.array(["", "needle"] * 50), "")
    capture(db, DAY, news=rows.append_column("text", pa.chunked_array([texts.cast(pa.large_string())] * 22)))
    news = db.select("news")
    assert news["text"].nbytes > 2.1 * 2**30
    assert hdb.contains(news["text"], "needle").tolist() == [
        size % 2 == 1 for size in news["size"].to_pylist()
    ]
