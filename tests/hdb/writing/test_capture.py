import datetime as dt

import pyarrow as pa
import pytest

import hdb
import tick

MONDAY, TUESDAY, WEDNESDAY = (dt.date(2026, 1, day) for day in (5, 6, 7))


def at(index, log="log"):
    return tick.Position(log, 1, index)


def test_spilled_rows_show_only_to_a_live_snapshot_until_their_date_is_written(db, trades, plain, parted):
    first, second, third = trades(seed=1), trades(seed=2), trades(TUESDAY, seed=3)
    schemas = {"trade": first.schema}
    db.capture({(MONDAY, "trade"): first}, schemas, None, at(1), None)
    assert (len(db.select("trade")), len(db.last("trade")), db.dates(), db.files("trade")) == (0, 0, [], [])
    asked = []
    snapshot = db.snapshot(lambda position: asked.append(position) or [hdb.LiveRows(MONDAY, "trade", second)])
    assert asked == [snapshot.position] == [at(1)]

    db.capture({(MONDAY, "trade"): second, (TUESDAY, "trade"): third}, schemas, at(1), at(2), MONDAY)
    assert plain(db.select("trade")) == plain(snapshot.select("trade")) == parted(first, second)
    assert db.dates() == [MONDAY]
    assert db.snapshot(lambda position: []).dates() == [MONDAY, TUESDAY]
    assert db.captured() == at(2)


def test_a_capture_from_the_wrong_place_or_log_changes_nothing(db, trades):
    rows, schemas = {(MONDAY, "trade"): trades()}, {"trade": trades().schema}
    db.capture(rows, schemas, None, at(5), MONDAY)
    for start, end in [(None, at(5)), (at(4), at(9)), (at(5), at(4)), (at(5), at(6, "other"))]:
        with pytest.raises(tick.PositionLost):
            db.capture(rows, schemas, start, end, MONDAY)
    with pytest.raises(tick.PositionLost, match="belongs to the log log, not to other"):
        db.capture(rows, schemas, at(5, "other"), at(6, "other"), MONDAY)
    assert (db.captured(), len(db.select("trade"))) == (at(5), 200)


def test_empty_days_and_tables_answer_with_their_schema(db, capture, trades):
    none = trades().slice(0, 0)
    for date, rows in [(MONDAY, trades()), (TUESDAY, none), (WEDNESDAY, trades(WEDNESDAY))]:
        capture(db, date, trade=rows, quiet=none)
    assert (db.tables(), db.dates("trade"), db.dates("quiet")) == (
        ["quiet", "trade"],
        [MONDAY, WEDNESDAY],
        [],
    )
    for answer in (
        db.select("trade", TUESDAY),
        db.select("quiet"),
        db.last("quiet"),
        db.last("trade", "NONE"),
    ):
        assert answer.schema == none.schema and len(answer) == 0


def test_columns_match_by_name_across_dates(db, capture, trades, plain, parted):
    rows = trades(count=8)
    wider = rows.append_column("venue", pa.array(["N"] * 8).dictionary_encode())
    capture(db, MONDAY, trade=rows)
    capture(db, TUESDAY, trade=wider)
    capture(db, WEDNESDAY, trade=wider.select(["time", "sym", "venue", "size", "price"]))
    assert plain(db.select("trade")) == [{**row, "venue": None} for row in parted(rows)] + parted(wider) * 2
    assert db.select("trade", MONDAY, columns=["venue"])["venue"].to_pylist() == [None] * 8
    assert db.last("trade", date=MONDAY).schema == wider.schema


def test_one_bad_table_fails_the_whole_capture_by_name(db, capture, trades):
    rows = trades(count=2)
    capture(db, MONDAY, fill=rows)
    with pytest.raises(tick.DataError, match="table 'fill': column 'size' is stored as int64, not float64"):
        capture(db, TUESDAY, trade=rows, fill=rows.set_column(3, "size", pa.array([1.0, 2.0])))
    with pytest.raises(tick.DataError, match="table 'fill': column 'time' has nulls"):
        capture(db, TUESDAY, trade=rows, fill=rows.set_column(0, "time", pa.nulls(2, rows["time"].type)))
    assert (db.tables(), db.dates(), db.captured().index) == (["fill"], [MONDAY], 1)
    assert len(list(db.path.rglob("*.arrow"))) == 1


def test_a_feed_keeps_its_own_date_and_seq_columns(db, capture, trades):
    rows = trades(count=1).append_column("date", pa.array([WEDNESDAY])).append_column("seq", pa.array([77]))
    capture(db, MONDAY, trade=rows)
    assert db.select("trade", MONDAY, columns=["date", "seq"]).to_pylist() == [{"date": WEDNESDAY, "seq": 77}]


def test_replay_replaces_captured_rows_and_keeps_loaded_ones(db, capture, trades, plain, parted):
    capture(db, MONDAY, trade=trades(seed=1), fill=trades(seed=1))
    db.save("trade", trades(seed=2), date=MONDAY, mode="append")
    db.files("trade")[0].unlink()
    chunks = [("trade", trades(seed=3)), ("trade", trades(seed=4, syms=["Z"]))]
    schemas = dict.fromkeys(["trade", "fill"], trades().schema)

    def failing():
        yield from chunks
        raise tick.Corrupt("the log is damaged")

    with pytest.raises(tick.Corrupt, match="the log"):
        db.recapture(MONDAY, failing(), schemas, at(1))
    with pytest.raises(tick.PositionLost):
        db.recapture(MONDAY, chunks, schemas, at(0))
    assert len(db.select("fill")) == 200

    assert db.recapture(MONDAY, chunks, schemas, at(1)) == {"trade": 400, "fill": 0}
    assert plain(db.select("trade")) == parted(chunks[0][1], chunks[1][1], trades(seed=2))
    assert (db.captured(), db.dates("fill"), db.verify()) == (at(1), [], [])
    db.merge("trade")
    with pytest.raises(tick.DataError, match="merged in one part"):
        db.recapture(MONDAY, chunks, schemas, at(1))
