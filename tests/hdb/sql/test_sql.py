import datetime as dt
import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hdb
import tick
from hdb.queries.table import Table

MONDAY, TUESDAY, WEDNESDAY = (dt.date(2026, 1, day) for day in (5, 6, 7))
LIMITS = hdb.SqlLimits()


@pytest.fixture(scope="module")
def market(tmp_path_factory, capture, trades):
    db = hdb.Database(tmp_path_factory.mktemp("db"), create=True)
    for seed, date in enumerate([MONDAY, TUESDAY, TUESDAY]):
        capture(db, date, trade=trades(date, seed=seed), quote=trades(date, 500, seed=10 + seed))
    db.compress("quote", MONDAY)
    names = {"sym": ["NA", "AAPL", "MSFT"], "id": [1, 5, 9], "held": pa.array([1, 2, 3], pa.duration("ns"))}
    db.save("Names", names, "flat", attr="sorted", attr_column="id")
    db.save("ids", {"id": [9, 1, 9]}, "flat", attr="grouped", attr_column="id")
    live = [
        hdb.LiveRows(WEDNESDAY, name, trades(WEDNESDAY, seed=seed))
        for seed, name in enumerate(["trade", "quote"], 20)
    ]
    return db.snapshot(lambda position: live)


@pytest.fixture(scope="module")
def reference(market):
    """DuckDB on whole tables, with nothing pushed down."""
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'UTC'")
    for name in market.tables():
        added = ["date", "seq"] if market.dates(name) else ["seq"]
        connection.register(name, market.select(name, columns=[*market.schema(name).names, *added]))
    return lambda text, params=None: connection.sql(text, params=params).to_arrow_table()


@pytest.fixture
def rows_read(monkeypatch):
    counts, scan = [], Table.scan

    def counting(*arguments):
        for rows in scan(*arguments):
            counts.append(len(rows))
            yield rows

    monkeypatch.setattr(Table, "scan", counting)
    return counts


AT = "'2026-01-06 00:00:00.000000020'"


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * FROM trade",
        "SELECT count(*) FROM TRADE",
        "SELECT seq, date FROM quote WHERE sym IN ('NA', 'Ünï', NULL) AND date != '2026-01-06'",
        "SELECT size FROM trade WHERE (sym = 'NA' OR sym = 'AAPL') AND sym IN ('NA', 'MSFT')",
        "SELECT size FROM trade WHERE sym = 'NA' OR date = '2026-01-05'",
        "SELECT size FROM trade WHERE sym != 'NA' AND date IN ('2026-01-05', '2026-01-07')",
        "SELECT size FROM trade WHERE sym COLLATE NOCASE = 'na'",
        "SELECT size FROM trade WHERE date < '2026-01-06' OR date > '2026-01-06'",
        f"SELECT size, seq FROM trade t WHERE t.time >= {AT} AND '2026-01-07' > time",
        f"SELECT size FROM trade WHERE time = {AT} OR price > 45",
        f"SELECT size FROM trade WHERE NOT time > {AT}",
        f"SELECT size FROM trade WHERE time BETWEEN DATE '2026-01-05' + 1 AND {AT}",
        f"SELECT a.size, b.size FROM trade a JOIN trade b USING (sym, price) WHERE a.time > {AT}",
        f"SELECT t.size, q.size FROM trade t LEFT JOIN quote q USING (sym, price) WHERE t.time > {AT}",
        f"WITH trade AS (SELECT time + INTERVAL 1 DAY AS time FROM quote) FROM trade WHERE time > {AT}",
        f"SELECT size FROM (SELECT size, time + INTERVAL 1 DAY AS time FROM trade) WHERE time > {AT}",
        "SELECT size FROM trade WHERE time < now() + INTERVAL 100 YEAR",
        "SELECT size, id FROM trade JOIN names USING (sym) WHERE id BETWEEN 2 AND 9 AND id < 9",
        "SELECT id, seq FROM ids WHERE id IN (9, 4)",
    ],
)
def test_reading_less_changes_no_answer(market, reference, plain, text):
    ours, expected = (
        plain(table.rename_columns(list("abcdef")[: table.num_columns]))
        for table in (market.sql(text), reference(text))
    )
    assert sorted(ours, key=str) == sorted(expected, key=str) != []


def test_filters_read_only_their_parts_and_offsets(market, rows_read):
    query = "SELECT count(*) AS n FROM quote WHERE date = ? AND sym = ?"
    assert market.sql(query, [TUESDAY, "NA"])["n"][0].as_py() == sum(rows_read) > 0
    rows_read.clear()
    query = """SELECT count(*) AS n FROM quote
        WHERE sym = $sym AND time >= $start AND time < '2026-01-07'::DATE - INTERVAL 1 HOUR"""
    assert (
        market.sql(query, {"sym": "NA", "start": "2026-01-05T12:00:00Z"})["n"][0].as_py()
        == sum(rows_read)
        > 0
    )


@pytest.mark.parametrize(
    ("text", "reads"),
    [
        ("SELECT count(*) FROM trade", False),
        ("SELECT count(*) AS n FROM Quote q WHERE q.date > '2026-01-05'", False),
        ("SELECT date, count(*) FROM quote WHERE dayofweek(date) != 2 GROUP BY date ORDER BY date", False),
        ("SELECT count(*) FROM trade WHERE date = '2020-01-01'", False),
        ("SELECT count(*) FROM trade WHERE sym = 'NA'", True),
        ("SELECT count(#1) FROM trade", True),
        ("SELECT count(DISTINCT t) FROM trade t", True),
        ("SELECT count(COLUMNS('^t')) FROM trade", True),
        ("SELECT count(date) FROM trade t(date, a, b, c, d)", True),
        ("SELECT count(*) FROM (SELECT DISTINCT * FROM trade)", True),
        ("SELECT count(*) FROM trade a NATURAL JOIN trade b", True),
    ],
)
def test_counts_by_date_come_from_the_catalog_and_todays_rows(market, reference, rows_read, text, reads):
    assert market.sql(text).to_pylist() == reference(text).to_pylist()
    assert bool(rows_read) == reads
    assert market.sql("SELECT min(size) FROM trade")[0].null_count == 0


def test_vwap_and_median_span_history_and_today(market):
    frame = market.select("trade").to_pandas()
    query = "SELECT sum(price * size) / sum(size) AS vwap, median(price) AS median, sum(size) AS n FROM trade"
    answer = market.sql(query)
    assert answer.schema.field("n").type == pa.int64()
    assert list(answer.to_pylist()[0].values()) == pytest.approx(
        [np.average(frame["price"], weights=frame["size"]), frame["price"].median(), frame["size"].sum()]
    )


def test_nanoseconds_survive_literals_parameters_and_results(market):
    moment = pd.Timestamp(AT.strip("'"), tz="UTC")
    expected = sorted(market.select("trade", start=moment, end=moment.value + 1)["size"].to_pylist())
    cases = [(text, None) for text in (AT, f"TIMESTAMP {AT}", f"{AT}::TIMESTAMPTZ")]
    cases += [
        ("?", [value])
        for value in (
            moment,
            moment.to_datetime64(),
            moment.isoformat(),
            pa.scalar(moment, pa.timestamp("ns", "UTC")),
        )
    ]
    for value, params in cases:
        found = market.sql(f"SELECT time, size FROM trade WHERE time = {value} ORDER BY size", params)
        assert found["size"].to_pylist() == expected != []
        assert found["time"][0].value == moment.value
    assert market.sql("SELECT held FROM names")["held"].to_pylist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("join", "options"),
    [
        ("quote q USING (sym, time)", {}),
        ("quote q ON t.sym = q.sym AND q.time <= t.time", {}),
        ("quote q ON t.sym = q.sym AND t.time > q.time", {"strict": True}),
        ("quote q ON t.sym = q.sym AND t.time <= q.time", {"direction": "forward"}),
        ("quote q ON t.time >= q.time", {"by": None}),
        ("(SELECT sym, time, size FROM quote) q USING (sym, time)", {}),
        ("recent q ON t.sym = q.sym AND q.at_time > t.time", {"direction": "forward", "strict": True}),
    ],
)
def test_asof_join_gives_the_kernels_rows_ties_included(market, join, options):
    query = f"""
        WITH recent AS (SELECT sym, time AS at_time, size FROM quote)
        SELECT t.size, q.size AS size_right FROM trade t ASOF LEFT JOIN {join} ORDER BY t.size"""
    expected = hdb.asof_join(market.select("trade"), market.select("quote"), **options)
    assert (
        market.sql(query).to_pydict() == expected.select(["size", "size_right"]).sort_by("size").to_pydict()
    )


@pytest.mark.parametrize("right", ["quote", "(FROM quote)", "stored"])
@pytest.mark.parametrize("count", [1, 63, 64, 1000])
def test_the_last_of_many_tied_quotes_wins_at_any_size(tied, right, count):
    query = f"""
        WITH stored AS MATERIALIZED (FROM quote)
        SELECT DISTINCT * EXCLUDE (i, date, seq)
        FROM (SELECT i, 'A' AS sym, 5 AS at_time FROM range({count}) r(i))
        ASOF JOIN {right} q USING (sym, at_time)"""
    assert tied.sql(query).to_pylist() == [{"sym": "A", "at_time": 5, "arrived": 599_999}]


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    db, codes = hdb.Database(tmp_path_factory.mktemp("tied"), create=True), np.zeros(200_000, np.int32)
    for first in range(0, 600_000, 200_000):
        rows = {
            "sym": pa.DictionaryArray.from_arrays(codes, ["A"]),
            "at_time": codes,
            "arrived": np.arange(200_000) + first,
        }
        db.save("quote", rows, date=MONDAY, mode="append")
    return db


def test_a_symbol_filter_reaches_both_sides_of_an_asof_join(market, rows_read):
    market.sql("SELECT * FROM trade ASOF JOIN quote USING (sym, time) WHERE trade.sym = 'NA'")
    assert sum(rows_read) == sum(len(market.select(name, syms="NA")) for name in ("trade", "quote"))


@pytest.mark.parametrize(
    ("text", "params", "message"),
    [
        ("SELEC 1", None, "syntax error"),
        ("SELECT prize FROM trade", None, "prize"),
        ("SELECT * FROM trades", None, "trades"),
        ("DELETE FROM trade", None, "only reads"),
        ("SELECT 1; SELECT 2", None, "one SELECT"),
        ("", None, "one SELECT"),
        ("SELECT time - time FROM trade", None, "epoch_ns"),
        ("SELECT sum(epoch_ns(time)) FROM trade", None, "beyond 64 bits"),
        ("SELECT size FROM trade WHERE time > 'noon'", None, "noon"),
        ("SELECT size FROM trade WHERE time > ?", [], "parameter"),
        ("SELECT ?", [dt.datetime(2026, 1, 5)], "no zone"),
        ("SELECT ?", "A", "params is a list"),
        ("FROM trade ASOF FULL JOIN quote USING (sym, time)", None, "ASOF LEFT JOIN"),
        ("FROM (SELECT 1 a) ASOF JOIN (SELECT 1 b) ON a >= b", None, "names its tables"),
    ],
)
def test_a_bad_query_names_its_cause_and_the_next_one_runs(market, text, params, message):
    with pytest.raises(tick.DataError, match=message):
        market.sql(text, params)
    assert market.sql("SELECT count(*) AS n FROM trade").to_pylist() == [{"n": 800}]


def test_the_owner_may_pivot_explain_and_read_files(market, tmp_path):
    (tmp_path / "watch.csv").write_text("sym\nAAPL\n")
    assert len(market.sql(f"FROM names JOIN '{tmp_path}/watch.csv' USING (sym)")) == 1
    assert market.sql("PIVOT (SELECT sym, id FROM names) ON sym USING max(id)").to_pylist() == [
        {"AAPL": 5, "MSFT": 9, "NA": 1}
    ]
    assert "quote" in market.sql("SHOW TABLES")["name"].to_pylist()
    assert len(market.sql("EXPLAIN SELECT * FROM trade"))


@pytest.mark.parametrize(
    "text",
    [
        "FROM '{folder}/secret.csv'",
        "FROM read_text('{folder}/secret.csv')",
        "FROM glob('{folder}/*')",
        "FROM query('FROM trade')",
        "COPY (SELECT 1) TO '{folder}/out.csv'",
        "ATTACH '{folder}/out.db'",
        "SET memory_limit = '99GB'",
        "EXPLAIN ANALYZE CREATE TABLE t AS SELECT 1",
        "SELECT 1; DROP VIEW trade",
        "SELECT current_setting('home_directory')",
        "FROM pg_settings",
        "SELECT 'x'.repeat(2000000000)",
        "SELECT len(range(1000000000))",
    ],
)
def test_a_limited_query_reaches_no_file_setting_or_second_statement(market, tmp_path, text):
    (tmp_path / "secret.csv").write_text("a\n1\n")
    with pytest.raises((tick.NotAuthorised, tick.DataError)):
        market.sql_stream(text.format(folder=tmp_path), limits=LIMITS).read_all()
    assert [path.name for path in tmp_path.iterdir()] == ["secret.csv"]


def test_a_table_outside_only_does_not_exist_even_after_another_query_read_it(db, trades):
    for name in ("open", "secret"):
        db.save(name, trades(), date=MONDAY)
    guest = db.snapshot(only=["open"])
    for text in ("FROM secret", "FROM temp.main.secret", "DESCRIBE secret", 'FROM "secret:numbered"'):
        db.snapshot().sql_stream("FROM open ASOF JOIN secret USING (sym, time)", limits=LIMITS).read_all()
        with pytest.raises(tick.DataError, match="does not exist"):
            guest.sql_stream(text, limits=LIMITS)
    assert guest.sql_stream("SHOW TABLES", limits=LIMITS).read_all()["name"].to_pylist() == ["open"]


@pytest.mark.parametrize(
    ("text", "limits", "error", "message"),
    [
        ("SELECT max(hash(i)) FROM range(1e12::BIGINT) r(i)", {"seconds": 0.1}, tick.Timeout, "0.1 s"),
        (
            "SELECT median(i) FROM range(1e9::BIGINT) r(i)",
            {"memory_bytes": 30 << 20},
            tick.Error,
            "of memory",
        ),
        ("FROM range(1e12::BIGINT)", {"result_bytes": 5 << 20}, tick.DataError, "result is over"),
    ],
)
def test_a_runaway_query_is_stopped(market, text, limits, error, message):
    market.sql_stream("SELECT 1", limits=LIMITS).read_all()  # its instance is reused, but not its limits
    with pytest.raises(error, match=message):
        market.sql_stream(text, limits=hdb.SqlLimits(**limits)).read_all()


def test_an_open_stream_holds_up_no_other_query_and_may_be_dropped(market):
    endless = market.sql_stream("SELECT size, i FROM trade, range(1e12::BIGINT) r(i)", limits=LIMITS)
    assert len(endless.read_next_batch())
    started = threading.Barrier(3)

    def count(sym):
        started.wait()
        return market.sql_stream("FROM trade WHERE sym = ?", [sym], LIMITS).read_all().num_rows

    with ThreadPoolExecutor(3) as threads:
        counts = list(threads.map(count, ["NA", "AAPL", "x"]))
    del endless
    assert counts == [len(market.select("trade", syms=sym)) for sym in ("NA", "AAPL", "x")]


def test_queries_join_private_and_mounted_tables_and_report_damage(db, tmp_path, trades):
    db.save("trade", trades(), date=MONDAY)
    mine = hdb.Database(tmp_path / "mine", create=True, mounts=[db])
    mine.save("watch", {"sym": ["NA"]}, "flat")
    assert len(mine.sql("FROM trade JOIN watch USING (sym)")) == len(db.select("trade", syms="NA"))
    db.files("trade")[0].unlink()
    with pytest.raises(tick.Corrupt, match="is missing"):
        hdb.Database(db.path).sql("FROM trade")


def test_rows_are_corrected_by_an_sql_condition(db, trades, plain):
    for seed in range(2):
        db.save("trade", trades(seed=seed), date=MONDAY, mode="append")
    before = plain(db.select("trade", columns=["sym", "size", "seq"]))
    kept = [row["size"] for row in before if not (row["sym"] == "NA" and row["seq"] % 50 == 1)]
    assert db.delete("trade", "sym = 'NA' AND seq % 50 = 1 -- bad ticks", MONDAY) == 400 - len(kept) == 2
    assert db.select("trade")["size"].to_pylist() == kept
    for condition in ("size", "max(size) > 0"):
        with pytest.raises(tick.DataError):
            db.delete("trade", condition, MONDAY)
