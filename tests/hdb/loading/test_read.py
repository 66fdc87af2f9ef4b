import bz2
import csv
import datetime as dt
import gzip
import io
import json
import lzma
import re
import zipfile

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hdb
import tick

TRADE = tick.schema(time="timestamp", sym="symbol", price="float64", size="int64")
CLEAN = """time,sym,price,size
2026-01-15 09:30:00,NA,1234.5,1200
2026-01-15 13:30:01,0700,0.25,7
2026-01-16 09:30:02,END,,300
"""
ROWS = [
    {"time": dt.datetime(2026, 1, 15, 9, 30, 0, tzinfo=dt.UTC), "sym": "NA", "price": 1234.5, "size": 1200},
    {"time": dt.datetime(2026, 1, 15, 13, 30, 1, tzinfo=dt.UTC), "sym": "0700", "price": 0.25, "size": 7},
    {"time": dt.datetime(2026, 1, 16, 9, 30, 2, tzinfo=dt.UTC), "sym": "END", "price": None, "size": 300},
]
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def dates_as(pattern):
    return re.sub(r"2026-01-(\d\d)", pattern, CLEAN)


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "signs": CLEAN.replace(",7", ",+7"),
    "whole numbers with a point": CLEAN.replace("1200", "1200.0"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "header case and spaces": " Time ,SYM,Price, Size\n" + BODY,
    "space after separators": CLEAN.replace(",", ", "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "titles": "Trades, January\nsep=,\nAccount,12\n\n" + CLEAN,
    "row count": CLEAN + "\n(3 rows)\n",
    "remark": CLEAN + "Data provided by Example Inc.\n",
    "total": CLEAN + "Total,,1234.75,1507\n",
    "separator after each row": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "more columns": CLEAN.replace("\n", ",x\n"),
    "n/a": CLEAN.replace(",,", ",N/A,"),
    "day first": dates_as(r"\1/01/2026"),
    "month first": dates_as(r"1/\1/2026"),
    "dots": dates_as(r"\1.01.2026"),
    "month name": dates_as(r"\1-Jan-2026"),
    "long month name": dates_as(r"January \1 2026"),
    "digits": dates_as(r"202601\1"),
    "twelve hours": CLEAN.replace("09:30:00", "9:30 AM").replace("13:30:01", "1:30:01 pm"),
    "some offsets": CLEAN.replace("09:30:00", "04:30:00-0500").replace(" 13:30:01", "T13:30:01Z"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_same_table(write, content):
    table = hdb.read(write(content), TRADE)
    assert table.schema == TRADE
    assert table.to_pylist() == ROWS


@pytest.mark.parametrize("above", ["", "\ufeff", "Trades for January\n\n", HEADER + "\n"])
def test_names_stand_in_for_a_header(write, above):
    assert hdb.read(write(above + BODY), TRADE, names=TRADE.names).to_pylist() == ROWS


def zipped(**members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def written(write_to):
    out = pa.BufferOutputStream()
    write_to(out, pa.Table.from_pylist(ROWS))
    return out.getvalue().to_pybytes()


def ipc(new):
    def write_to(out, table):
        with new(out, table.schema) as writer:
            writer.write_table(table)

    return written(write_to)


JSON_LINES = "\n".join(json.dumps({k: v for k, v in row.items() if v}, default=str) for row in ROWS[::-1])
PACKED = {
    "gzip": gzip.compress(CLEAN.encode()),
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(
        a=CLEAN[: CLEAN.index("2026-01-16")], __MACOSX="junk", b=HEADER + "\n" + CLEAN.splitlines()[-1]
    ),
    "parquet": written(lambda out, table: pq.write_table(table, out)),
    "gzipped parquet": gzip.compress(written(lambda out, table: pq.write_table(table, out))),
    "arrow file": ipc(pa.ipc.new_file),
    "arrow stream": ipc(pa.ipc.new_stream),
    "json lines": "\n\n".join(JSON_LINES.splitlines()[::-1]).encode(),
}


@pytest.mark.parametrize("content", PACKED.values(), ids=PACKED)
def test_the_content_tells_the_format_and_a_cut_file_is_refused(write, content):
    assert hdb.read(write(content, "no_suffix"), TRADE).to_pylist() == ROWS
    with pytest.raises(tick.DataError, match="cut"):
        hdb.read(write(content[:-25], "cut"), TRADE)


def test_a_url_is_read():
    fsspec.filesystem("memory").pipe("/read/trades.gz", PACKED["gzip"])
    assert hdb.read("memory://read/trades.gz", TRADE).to_pylist() == ROWS


def test_json_numbers_stay_text_where_the_schema_says_so(write):
    path = write('{"id": 12345678901234567890, "n": "5"}\n{"id": "007", "late/key": true}\n')
    assert hdb.read(path, {"id": "string", "n": "int8", "late_key": "bool"}).to_pydict() == {
        "id": ["12345678901234567890", "007"],
        "n": [5, None],
        "late_key": [None, True],
    }


BAD = [
    (CLEAN.replace("0.25", "0.2x"), "line 3, column 'price': '0.2x' is not a number"),
    (CLEAN.replace(",7", ",7.5"), "line 3, column 'size': '7.5' is not a whole number"),
    (CLEAN.replace(",7", ",0x10"), "line 3, column 'size': '0x10' is not a number"),
    (CLEAN.replace(",7", ",9223372036854775808"), "line 3, column 'size'.*fits int64"),
    (CLEAN.replace("0.25", "1e999"), "line 3, column 'price'.*too large"),
    (
        "Title here\n\n" + CLEAN.replace("\n", "\n,,,\n").replace("01-16", "02-30"),
        "line 9, column 'time'.*calendar",
    ),
    (CLEAN.replace("13:30", "25:30"), "line 3.*not a time on the clock"),
    (CLEAN.replace("2026-01-16", "2926-01-16"), "line 4.*outside the years"),
    (CLEAN.replace("1234.5", "1,234.5"), "line 2: .* has 5 values, not 4"),
    (CLEAN[:-9], "line 4: .* has 2 values, not 4; is it cut short"),
    (CLEAN[:-16], "line 4: .* has 1 values, not 4; is it cut short"),
    (CLEAN.replace(",7", ',"7'), "line 3: a quote is opened and never closed"),
    (CLEAN.replace("NA", "Né").encode("cp1252"), "line 2: it is not UTF-8 text; give the file's encoding"),
    (CLEAN.replace("price", "prize"), "no column 'price'; did you mean 'prize'"),
    (CLEAN.replace("sym", "price"), "both 'price' and 'price'"),
    (BODY, "no header .* names="),
    ("", "is empty"),
    (dates_as(r"02/01/2026"), "line 2, column 'time'.*day or the month first; say which with day_first"),
    (dates_as(r"\1/01/2026").replace("16/01", "01/16"), "line 4.*other order"),
    (SEMICOLONS.replace("1234,5", "1,234").replace("0,25", "2"), "line 2.*decimal mark or a thousands mark"),
    (SEMICOLONS.replace("1234,5", "1.234").replace("0,25", "2"), "line 2.*decimal mark or a thousands mark"),
    (re.sub(r"2026\S+ \S{8}", "1768469400000", CLEAN), "line 2.*give its unit with time_format"),
    (re.sub(r"2026\S+ ", "", CLEAN), "line 2.*time of day with no date; give date="),
    (JSON_LINES.replace("0.25", '"x"'), "line 2, column 'price': 'x' is not a number"),
    (f"[{JSON_LINES}]", "line 1.*one object a line"),
    (zipped(**{"[Content_Types].xml": ""}), "workbook; save the sheet as CSV"),
]


@pytest.mark.parametrize(("content", "message"), BAD, ids=[message for _, message in BAD])
def test_bad_input_is_named_with_its_place(write, content, message):
    with pytest.raises(tick.DataError, match=f"file.csv.*{message}"):
        hdb.read(write(content), TRADE)


def test_the_first_bad_line_is_reported_however_far_in(write, small_blocks):
    lines = [f'{number},"two\nlines"' for number in range(900)]
    lines[700], lines[800] = "x,y", "z,y"
    with pytest.raises(tick.DataError, match="line 1402, column 'n': 'x'"):
        hdb.read(write(gzip.compress("\n".join(["n,text", *lines]).encode())), {"n": "int64"})


def test_a_typed_file_names_the_row_that_would_change(write):
    path = write(PACKED["parquet"])
    with pytest.raises(tick.DataError, match=r"row 1, column 'price': 1234\.5 cannot be read as int64"):
        hdb.read(path, {"price": "int64"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"zones": "UTC"}, "no option 'zones'; did you mean 'zone'"),
        ({"zone": "New York"}, "unknown time zone"),
        ({"scale": {"prize": 2}}, "scale names 'prize'.*did you mean 'price'"),
        ({"scale": 100}, "scale"),
        ({"time_format": "millis"}, "time_format is a pattern"),
        ({"time_format": "%Q"}, "cannot have %Q"),
        ({"time_format": "%d/%m/%Y"}, "line 2.*does not match"),
        ({"names": ["time", "sym"]}, "has 4 columns, but names= has 2"),
        ({"constants": {"size": "many"}}, "'many', is not a number"),
    ],
)
def test_a_wrong_option_says_how_to_mend_it(write, options, message):
    with pytest.raises(tick.DataError, match=message):
        hdb.read(write(CLEAN), TRADE, **options)


def test_answers_settle_what_is_ambiguous(write):
    path = write("day;n\n01/02/2026;1,234\n")
    schema = {"day": "date", "n": "float64"}
    assert hdb.read(path, schema, day_first=True, decimal=",").to_pylist() == [
        {"day": dt.date(2026, 2, 1), "n": 1.234}
    ]
    assert hdb.read(path, schema, day_first=False, decimal=".").to_pylist() == [
        {"day": dt.date(2026, 1, 2), "n": 1234}
    ]
    assert hdb.read(write(CLEAN.encode("utf-16")), TRADE, encoding="utf-16").to_pylist() == ROWS


NEW_YORK = {"zone": "America/New_York"}


@pytest.mark.parametrize(
    ("text", "options", "utc"),
    [
        ("1768469400", {"time_format": "s"}, "2026-01-15 09:30:00"),
        ("1768469400.123456789", {"time_format": "s", **NEW_YORK}, "2026-01-15 09:30:00.123456789"),
        ("1768469400000000001", {}, "2026-01-15 09:30:00.000000001"),
        ("34200001", {"time_format": "ms", "date": "2026-07-01", **NEW_YORK}, "2026-07-01 13:30:00.001"),
        ("34200", {"time_format": "s", "date": "2026-03-08", **NEW_YORK}, "2026-03-08 13:30:00"),
        ("9:30:00.5", {"date": "2026-01-15", **NEW_YORK}, "2026-01-15 14:30:00.5"),
        ("2026.01.15D09:30:00.000000001", {}, "2026-01-15 09:30:00.000000001"),
        ("20260115 093000065", {"time_format": "%Y%m%d %H%M%S%f"}, "2026-01-15 09:30:00.065"),
        ("Jan 5 12:05AM 26", {"time_format": "%b %d %I:%M%p %y"}, "2026-01-05 00:05:00"),
        ("2026-11-01 01:30", {"repeated_hour": "first", **NEW_YORK}, "2026-11-01 05:30:00"),
        ("2026-11-01 01:30", {"repeated_hour": "second", **NEW_YORK}, "2026-11-01 06:30:00"),
        ("2026-11-01 01:30-05:00", NEW_YORK, "2026-11-01 06:30:00"),
    ],
)
def test_times_in_each_form(write, text, options, utc):
    times = hdb.read(write(f"time,n\n,1\n{text},2\n"), {"time": "timestamp", "n": "int8"}, **options)["time"]
    assert times.combine_chunks() == pa.array([None, utc + "Z"]).cast(TRADE.field("time").type)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("2026-11-01 01:30", NEW_YORK, "occurs twice in America/New_York.*repeated_hour"),
        ("2026-03-08 02:30", NEW_YORK, "never occurs in America/New_York"),
        ("1768469400000", {"time_format": "s"}, "outside the years.*is that its unit"),
        ("34200000", {"time_format": "s", "date": "2026-01-15"}, "over two days from midnight"),
        ("34200000", {"time_format": "ms", **NEW_YORK}, "no date; give date="),
    ],
)
def test_doubtful_times_are_refused(write, text, options, message):
    with pytest.raises(tick.DataError, match=f"line 2, column 'time': '{text}'.*{message}"):
        hdb.read(write(f"time\n{text}\n"), {"time": "timestamp"}, **options)


def test_accountants_negatives_and_dates_at_midnight(write):
    path = write("day,n\n2026-01-15T00:00:00+09:00,(1.5)\n12/31/1999 0:00,2-\nNA,NaN\n")
    assert hdb.read(path, {"day": "date", "n": "float64"}).to_pydict() == {
        "day": [dt.date(2026, 1, 15), dt.date(1999, 12, 31), None],
        "n": [-1.5, -2, None],
    }


def test_a_bad_first_row_is_no_comment(write):
    with pytest.raises(tick.DataError, match="line 2, column 'a': '#DIV/0!'"):
        hdb.read(write("# a comment\n#DIV/0!,1\n2,3\n"), {"a": "int8"}, names=["a", "b"])


def test_a_time_of_day_takes_the_date_column(write):
    path = write("Date,Time\n15/01/2026,09:30:00\n15/01/2026,13:30:01\n16/01/2026,09:30:02\n")
    assert hdb.read(path, {"time": "timestamp"})[0].to_pylist() == [row["time"] for row in ROWS]


def test_scaling_gives_the_nearest_float(write):
    path = write("a,b\n" + "".join(f"{n},{n / 100}\n" for n in range(2000)))
    table = hdb.read(path, {"a": "float64", "b": "int64"}, scale={"a": 1e-4, "b": 100})
    assert table.to_pydict() == {"a": [n / 10_000 for n in range(2000)], "b": list(range(2000))}


def test_a_last_row_for_the_ticker_end_is_no_trailer(write):
    path = write("sym,time\nIBM,2026-01-15\nEND,2026-01-15\n")
    assert len(hdb.read(path, {"sym": "symbol", "time": "timestamp"})) == 2
    assert len(hdb.read(path, {"sym": "symbol"})) == 2


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.text('ab",;\n\r é', min_size=1, max_size=30).map("x{}".format), max_size=60),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_any_text_survives_wherever_blocks_end(write, small_blocks, texts, separator, quoting):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, quoting=quoting).writerows([("n", "text"), *enumerate(texts)])
    table = hdb.read(write(out.getvalue()), {"n": "int64", "text": "string"})
    assert table.to_pydict() == {"n": list(range(len(texts))), "text": texts}
