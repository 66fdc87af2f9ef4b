import os
import pickle
import stat
import tempfile
from pathlib import Path

import pytest

import hdb
import tick

DAY = "2026-01-05"


class Client:
    """Has only what `rtp.connect` has."""

    def __init__(self, db):
        for name in hdb.QUERIES:
            setattr(self, name, getattr(db, name))


@pytest.fixture
def market(tmp_path, capture, trades):
    market = hdb.Database(tmp_path / "market", create=True)
    capture(market, DAY, trade=trades(), fill=trades(seed=1))
    market.save("names", {"sym": ["NA"], "name": ["National"]}, "flat")
    return market


@pytest.mark.parametrize("reach", [lambda market: market, lambda market: str(market.path), Client])
def test_mounted_tables_answer_beside_private_ones_and_stay_current(
    db, market, capture, trades, plain, reach
):
    mine = hdb.Database(db.path, mounts=[reach(market)])
    mine.save("notes", {"sym": ["NA"]}, "flat")
    capture(market, "2026-01-06", trade=trades("2026-01-06"))
    assert (mine.tables(), market.tables()) == (
        ["fill", "names", "notes", "trade"],
        ["fill", "names", "trade"],
    )
    options = {"syms": ["NA", "MSFT"], "end": trades("2026-01-06")["time"][100].value}
    for query in ("select", "last"):
        assert plain(getattr(mine, query)("trade", **options)) == plain(
            getattr(market, query)("trade", **options)
        )
    assert mine.select("names").equals(market.select("names"))
    for query in (
        "SELECT size, date, seq FROM trade WHERE sym = 'NA'",
        "FROM trade ASOF JOIN fill USING (sym, time)",
    ):
        assert plain(mine.sql(f"{query} ORDER BY ALL")) == plain(market.sql(f"{query} ORDER BY ALL"))
    mine.save("orders", trades("2026-01-06", seed=2), date="2026-01-06")
    for direction in ("backward", "nearest"):
        expected = hdb.asof_join(mine.select("orders"), market.select("fill"), direction=direction)
        assert plain(mine.asof_join("orders", "fill", direction=direction)) == plain(expected)


def test_nothing_saved_alters_or_shadows_a_mounted_table(db, market, trades):
    mine = hdb.Database(db.path, mounts=[hdb.Mount(market, ["trade"])])
    mine.save("fill", trades(), date=DAY)
    assert mine.tables() == ["fill", "trade"]
    for change in [
        lambda: mine.save("trade", trades(), date=DAY),
        lambda: mine.save("TRADE", trades(), date=DAY),
        lambda: mine.remove("trade", DAY),
        lambda: mine.rename_table("fill", "trade"),
        lambda: mine.drop_column("trade", "size"),
        lambda: mine.share("trade"),
    ]:
        with pytest.raises(tick.DataError, match="is mounted"):
            change()
    with pytest.raises(tick.DataError, match=r"both .* have a table 'fill'"):
        hdb.Database(db.path, mounts=[market]).select("fill")
    apart = hdb.Database(db.path, mounts=hdb.Mount(market, prefix="us_"))
    assert apart.select("us_fill").equals(market.select("fill"))
    with pytest.raises(tick.DataError, match="shares no table 'trades'"):
        hdb.Database(db.path, mounts=[(market.path, ["trades"])])


def readable_by_others(db):
    return {path for path in db.path.rglob("*") if path.stat().st_mode & (stat.S_IROTH | stat.S_IRGRP)}


def test_files_are_private_until_shared(market, capture, trades):
    assert (readable_by_others(market), stat.S_IMODE(market.path.stat().st_mode)) == (set(), 0o700)
    market.share("trade")
    capture(market, DAY, trade=trades(), fill=trades())
    listing = market.path / "shared.sqlite"
    assert readable_by_others(market) == {listing, *market.files("trade")}
    assert b"fill" not in listing.read_bytes()
    market.unshare("trade")
    assert readable_by_others(market) == {listing}


def as_another_user(function):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.setgroups([])
            os.setgid(65534)
            os.setuid(65534)
            os.write(writer, pickle.dumps(function()))
        except Exception as error:
            os.write(writer, pickle.dumps(error))
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader, "rb") as pipe:
        return pickle.load(pipe)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_another_user_reads_what_is_shared_and_nothing_else(trades):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        db = hdb.Database(f"{folder}/db", create=True)
        for name in ("public", "private"):
            db.save(name, trades(), date=DAY)

        def look():
            other = hdb.Database(db.path)
            return {name: len(other.select(name)) for name in other.tables()}

        assert look() == {"private": 200, "public": 200}
        assert isinstance(as_another_user(look), tick.NotAuthorised)
        db.share("public")
        db.save("public", trades(), date=DAY, mode="append")
        assert as_another_user(look) == {"public": 400}
        assert isinstance(as_another_user(db.files("private")[0].read_bytes), PermissionError)
        assert isinstance(
            as_another_user(lambda: hdb.Database(db.path).remove("public", DAY)), tick.NotAuthorised
        )
