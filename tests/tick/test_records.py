"""Encoding, the plant's check, merging and decoding, with no process."""

import contextlib
import datetime as dt
import decimal
import pickle
import random
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tick
from rtp.intraday.buffers import Growing
from rtp.intraday.table import Intraday
from tests.tick.streams import ALLOWED, ENCODERS, KNOWN, NOON, TABLES, record_of
from tick.log.selection import Selection
from tick.record import accept, decode, layout
from tick.record.encoder import Encoder
from tick.values import cells

RULES, SCRATCH = accept.rules_for(KNOWN), accept.new_scratch()
TEXT = st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=12)
VALUES = {
    "timestamp": st.integers(-(2**62), 2**62),
    "date": st.dates(),
    "duration": st.integers(-(2**62), 2**62),
    "symbol": TEXT,
    "string": st.text(st.characters(codec="utf-8"), max_size=30),
    "bool": st.booleans(),
    **{f"int{bits}": st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": st.floats(allow_nan=False, width=bits) for bits in (32, 64)},
}
SYMS = st.sampled_from(["A", "AB", "ABCDEFGH", "ABCDEFGHI", "é", ""])
EVERY = st.tuples(st.integers(NOON, NOON + 99), SYMS, *(st.none() | values for values in VALUES.values()))
TRADE = st.tuples(st.integers(NOON, NOON + 99), SYMS, VALUES["float64"], st.none() | VALUES["int64"])
CALLS = st.tuples(st.just("every"), EVERY) | st.tuples(st.just("trade"), TRADE)
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def sealed(record, position=0, date=0):
    buffer = np.frombuffer(bytearray(record), np.uint8)
    span = accept.accept(buffer, RULES, ALLOWED, SCRATCH, position, date, NOON)
    if span < 0:
        raise accept.explain(span, KNOWN)
    return buffer.tobytes()


def arrow(table, rows):
    columns = zip(*rows, strict=True) if rows else [[]] * len(TABLES[table])
    return pa.table(
        [pa.array(c, field.type) for c, field in zip(columns, TABLES[table], strict=True)], TABLES[table]
    )


def plain(table):
    """Python values, with times as integers so that none is out of range."""
    exact = [c.cast(pa.int64()) if str(c.type).startswith(("time", "dur")) else c for c in table.columns]
    return list(zip(*(column.to_pylist() for column in exact), strict=True))


def decoded(records):
    return [
        (section.table.name, row)
        for record in layout.split(memoryview(records))
        for section, start, stop, _ in decode.runs(decode.sections(record, KNOWN))
        for row in plain(section.cut(start, stop).to_arrow())
    ]


def published(table, data, encoder=None):
    return tick.Batch.of(KNOWN[table].kinds, (encoder or ENCODERS[table]).columns(data))


@seeded
@given(st.lists(EVERY, min_size=1, max_size=6), st.sampled_from([1, 90]))
def test_every_input_form_gives_the_same_rows(rows, repeats):
    rows *= repeats
    table = arrow("every", rows)
    forms = [
        rows,
        [dict(zip(table.column_names, row, strict=True)) for row in rows],
        dict(zip(table.column_names, map(list, zip(*rows, strict=True)), strict=True)),
        table,
        pa.concat_tables([table.slice(0, 1), table.slice(1)]).select(table.column_names[::-1]),
        pl.from_arrow(table),
        table.to_pandas(types_mapper=pd.ArrowDtype),
        pickle.loads(pickle.dumps(published("every", rows))),
    ]
    for data in forms:
        assert decoded(sealed(record_of(("every", data)))) == [("every", row) for row in rows]


@seeded
@given(st.lists(st.lists(CALLS, min_size=1, max_size=5), min_size=1, max_size=5), st.data())
def test_a_merge_gives_the_wanted_rows_in_order_from_any_position(records, data):
    log, position, flat = b"", 0, [call for calls in records for call in calls]
    for calls in records:
        log += sealed(record_of(*calls), position, date=data.draw(st.integers(0, 1)))
        position += len(calls)
    start = data.draw(st.integers(0, position - 1))
    tables, syms = (
        data.draw(st.sampled_from([None, ["trade"], ["every"]])),
        data.draw(st.none() | st.lists(SYMS)),
    )
    cut = Selection({"kinds": layout.ROWS, "tables": tables, "syms": syms}, KNOWN).cut(log + log[:70], start)
    wanted = [
        (name, row)
        for name, row in flat[start:]
        if name in (tables or TABLES) and row[1] in (syms or [row[1]] * (syms is None))
    ]
    assert (decoded(b"".join(cut.records)), cut.end) == (wanted, position)


@seeded
@given(st.lists(st.lists(EVERY, min_size=1, max_size=11), min_size=1, max_size=4))
def test_growing_columns_hold_what_was_appended(batches):
    table, earlier = Intraday(dt.date.min, "every"), []
    for rows in batches:
        table.append(published("every", rows))
        earlier.append(table.live())
    rows = []
    for live, appended in zip(earlier, batches, strict=True):
        rows += appended
        live.rows.validate(full=True)
        assert plain(live.rows) == rows
        latest = {row[1]: number for number, row in sorted(enumerate(rows), key=lambda pair: pair[1][0])}
        assert dict(zip(live.rows["sym"].chunk(0).dictionary.to_pylist(), live.last, strict=True)) == latest


def test_a_large_column_is_unchanged_by_having_its_pages_fetched_ahead():
    column, values = Growing(np.int64), np.arange(6_000_000)
    for piece in np.array_split(values, 100):
        column.append(piece)
    assert np.array_equal(column.values, values)


def test_many_long_symbols_are_encoded_in_memory_near_their_size():
    names = [f"SPXW  261218C{number:08d}" for number in range(100_000)]
    column = pa.array(names)
    tracemalloc.start()
    encoded = cells.from_arrow(column, "symbol")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cells.to_numpy(encoded, "symbol").tolist() == names
    assert peak < 8 * column.nbytes


def test_a_lone_row_packs_as_the_general_way_does():
    encoder = ENCODERS["trade"]
    assert encoder.pack_lone_row(2, 1, encoder.check_row(("AB", 1.5, 7))) == record_of(
        ("trade", ("AB", 1.5, 7))
    )
    assert encoder.pack_lone_row(2, 1, encoder.check_row(("ABCDEFGHI", 1.5, 7))) is None


def test_stamps_rise_from_row_to_row_across_tables():
    calls = [
        ("trade", ("A", 1.0, 1)),
        ("quote", ("A", 1.0, 2)),
        ("trade", (NOON - 5, "A", 1.0, 3)),
        ("trade", ("A", 1.0, 4)),
    ]
    record = sealed(record_of(*calls))
    assert [row[0] - NOON for _, row in decoded(record)] == [0, 1, -5, 3]
    assert layout.is_intact(record)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (("A", "1.5", 1), "column 'price' takes float64: str '1.5'"),
        (("A", 1.5, 1.7), "column 'size' takes int64: float 1.7"),
        (("A", 1.5, True), "column 'size' takes int64: bool"),
        (("A", 1.5, 2**63), "column 'size'.*out of range"),
        (("A", 2**53 + 1, 1), "column 'price'.*rounded"),
        ((None, 1.5, 1), "column 'sym' may not be null"),
        ((None, "A", 1.5, 1), "column 'time' may not be null"),
        ((7, 1.5, 1), "column 'sym' takes symbol: int 7"),
        (("A\0B", 1.5, 1), "column 'sym'.*zero byte"),
        (("\ud800", 1.5, 1), "column 'sym'"),
        (("A" * 257, 1.5, 1), "column 'sym'.*limit of 256"),
        (("A", 1.5), "has the columns time, sym, price, size, but a row has 2"),
        ((NOON // 10**9, "A", 1.5, 1), "looks like seconds"),
        ((NOON // 10**6, "A", 1.5, 1), "looks like milliseconds"),
        ((float(NOON), "A", 1.5, 1), "column 'time'"),
        (("2200-01-01T00:00Z", "A", 1.5, 1), "1971 to 2099"),
        ((dt.datetime(2026, 1, 5), "A", 1.5, 1), "has no zone"),
        ({"sym": "A", "price": 1.5}, "column 'size' is missing"),
        ({"sym": "A", "prize": 1.5, "size": 1}, "no column 'prize'; did you mean 'price'"),
        ({"sym": ["A", "B"], "price": [1.5], "size": [1, 2]}, "differ in length.*'price' has 1"),
        ({"sym": ["A"], "price": 1.5, "size": [1]}, "column 'price' must be a column"),
        ({"sym": ["A"], "price": [1.5], "size": np.array([1.7])}, "column 'size' takes int64"),
        ({"sym": ["A"], "price": np.array([2**53 + 1]), "size": [1]}, "column 'price' takes float64"),
        ({"sym": ["A"], "price": [1.5], "size": np.array([2**63], np.uint64)}, "column 'size' takes int64"),
        (
            {"sym": np.array(["A\0B"] * 300), "price": [1.5] * 300, "size": [1] * 300},
            "column 'sym'.*zero byte",
        ),
        (
            {"time": np.array([NOON // 10**3]), "sym": ["A"], "price": [1.5], "size": [1]},
            "looks like microseconds",
        ),
        (
            {"time": np.array(["NaT"], "M8[ns]"), "sym": ["A"], "price": [1.5], "size": [1]},
            "'time' may not be null",
        ),
        (
            pa.table({"sym": pa.array([None], pa.string()), "price": [1.5], "size": [1]}),
            "'sym' may not be null",
        ),
        (
            pa.table({"sym": pa.array([b"\xff"]).view(pa.string()), "price": [1.5], "size": [1]}),
            "column 'sym'",
        ),
        (
            pa.table(
                {"sym": pa.array([b"\xff"] * 300).view(pa.string()), "price": [1.5] * 300, "size": [1] * 300}
            ),
            "column 'sym'.*UTF8",
        ),
        (
            pa.table({"sym": ["A"], "price": ["1.5"], "size": [1]}),
            "column 'price' takes float64: string was given",
        ),
        (
            pa.table([["A"], [1.5], [1], [2]], ["sym", "price", "size", "size"]),
            "column 'size' is given twice",
        ),
        (pd.DataFrame({"sym": ["A", None], "price": 1.5, "size": 1}), "'sym' may not be null"),
        ([("A", 1.5, 1), 5], "5 is not a row"),
        ("A,1.5,1", "expected a table"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(tick.DataError, match=f"table 'trade'.*{message}"):
        ENCODERS["trade"].columns(data)


def test_exact_conversions_are_taken():
    naive, nanos = dt.datetime(2026, 1, 5, 7), "2026-01-05T07:00:00.000000001-05:00"
    rows = [
        (naive, np.str_("A"), 2, 3.0),
        (nanos, "A", decimal.Decimal("0.1"), np.int8(3)),
        (pd.Timestamp(nanos), "A", None, pd.NA),
    ]
    batch = published("trade", rows, Encoder(KNOWN["trade"], zone="America/New_York"))
    assert plain(batch.to_arrow()) == [
        (NOON, "A", 2.0, 3),
        (NOON + 1, "A", 0.1, 3),
        (NOON + 1, "A", None, None),
    ]
    frame = pd.DataFrame(
        {"sym": pd.Categorical(["A"]), "price": np.nan, "size": np.int32(1)},
        pd.DatetimeIndex(["2026-01-05 12:00"], name="time"),
    )
    assert plain(published("trade", frame).to_arrow()) == [(NOON, "A", None, 1)]


def test_a_batch_reads_as_numpy_and_filters_by_mask():
    batch = published("trade", [(NOON, "é", None, 2**62 + 1), (NOON, "B", 1.5, None), (NOON, "B", 2.5, 1)])
    assert (batch["sym"] == "B").tolist() == [False, True, True]
    assert np.isnan(batch["price"][0]) and batch["size"].tolist() == [2**62 + 1, None, 1]
    assert batch[batch["size"] > 0]["sym"].tolist() == ["é", "B"]
    assert batch.to_pandas()["size"][0] == 2**62 + 1
    assert pl.DataFrame(batch)["price"].to_list() == [None, 1.5, 2.5]
    assert batch[batch["price"] > 9].to_arrow().schema == TABLES["trade"]
    assert not any(batch[name].flags.writeable for name in batch.column_names)
    with pytest.raises(tick.DataError, match="did you mean 'price'"):
        batch["prices"]


def test_no_mutated_record_is_accepted_unless_it_reads_as_valid_rows():
    choice, every = (
        random.Random(0),
        (NOON, "é", 1, dt.date(2026, 1, 5), 1, "venue name", "héllo", True, 1, None, 1, 1, 1.0, 1.0),
    )
    sound = [
        record_of(("trade", ("A", 1.5, 1))),
        record_of(("every", every), ("trade", ("A", 1.5, None)), ("every", every)),
    ]
    selection, verdicts = Selection({"kinds": layout.ROWS, "syms": ["A", "é"]}, KNOWN), set()
    for _ in range(20_000):
        record = bytearray(choice.choice(sound))
        for _ in range(choice.choice((1, 1, 2, 8))):
            at = choice.choice(
                (choice.randrange(8, 16), choice.randrange(56, 120), choice.randrange(len(record)))
            )
            record[at] = choice.choice((0, 1, 2, 8, 0x80, 0xFF, choice.randrange(256)))
        record[layout.AT_KIND : layout.AT_SECTIONS] = b"\1\0"  # the plant checks the kind before this
        with contextlib.suppress(tick.Corrupt):
            [section.to_arrow() for section in decode.sections(memoryview(record), KNOWN)]
        try:
            logged = sealed(record)
        except tick.DataError as error:
            verdicts.add(str(error).rpartition("' ")[2])
            continue
        verdicts.add("accepted")
        for one in layout.split(memoryview(logged + b"".join(selection.cut(logged, 0).records))):
            for section in decode.sections(one, KNOWN):
                section.to_arrow().validate(full=True)
    assert len(verdicts) >= 7 and "accepted" in verdicts
